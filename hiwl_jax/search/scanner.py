"""Scanners: a decoder's front, run over images of any size with one compilation."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import cv2
import jax
import jax.numpy as jnp
import numpy as np
import scipy.fft

from hiwl_jax.colour import RGB_TO_OPPONENT
from hiwl_jax.networks import Network, SpectralNetwork, TiledNetwork
from hiwl_jax.networks.base import Params
from hiwl_jax.networks.tiled_decoder import Evidence, fold
from hiwl_jax.search.alignment import Template
from hiwl_jax.search.coordinates import Box, bounds, resample, translation, whole
from watermark_common.threads import thread_map

Patch = tuple[slice, slice]
_GREY = 128
_HELPERS = 64
_FEW_PATCHES = 5
_KERNEL_REACH = 3  # Cells.


class Scan(NamedTuple):
    """What a front saw in an image."""

    evidence: np.ndarray  # The evidence map.
    placement: np.ndarray  # Of a mark in the map, if the scan undid its edit.
    folded: Evidence | None = None  # For a tiled decoder's head.


@functools.partial(jax.jit, static_argnums=0)
def _carriers(network: Network, params: Params) -> jax.Array:
    bound: Any = network.bind(params)
    return bound.carriers()


@functools.partial(jax.jit, static_argnums=0)
def _tiled_front(
    network: TiledNetwork, params: Params, patch: jax.Array, visible: jax.Array, origin: jax.Array, total: Evidence
) -> tuple[jax.Array, Evidence]:
    """One patch's evidence map, and `total` with its folded evidence added."""
    bound = network.bind(params)
    evidence = bound.front(patch[None] / 255, visible[None, ..., None] / 255)
    folded = (jnp.roll(fold(part, network.config.tile_size // 2), origin, (2, 1)) for part in evidence)
    return bound.head.gather(evidence.weighted)[0], Evidence(*map(jnp.add, total, folded, strict=False))


@functools.partial(jax.jit, static_argnums=0)
def _head(network: TiledNetwork, params: Params, folded: Evidence, carriers: jax.Array, pilots: jax.Array) -> jax.Array:
    folded = Evidence(*(part / network.config.views for part in folded))
    return network.bind(params).head(folded, carriers, pilots)[-1, 0]


@functools.partial(jax.jit, static_argnums=(0, 1))
def _spectral_front(network: SpectralNetwork, wide: bool, params: Params, patch: jax.Array) -> jax.Array:
    bound = network.bind(params)
    return (bound.wide_front if wide else bound.front)(patch[None] / 255)[0]


def levelled(evidence: np.ndarray) -> np.ndarray:
    """Tones down the most trusted spots. One spot can hold all the bits, but it shows neither repeats nor position."""
    energy = cv2.blur(np.einsum("hwc,hwc->hw", evidence, evidence), (7, 7))
    return evidence / np.sqrt(np.abs(energy) + 0.5 * energy.mean() + np.float32(1e-30))[..., None]


def _in_cells(patch: Patch) -> Patch:
    rows, columns = patch
    return np.s_[rows.start // 2 : rows.stop // 2, columns.start // 2 : columns.stop // 2]


def _shared_among_cores[Result](scan: Callable[[Sequence[Patch]], Result], patches: list[Patch]) -> list[Result]:
    """A patch is too small for XLA to share well among cores, so a large image shares its patches instead."""
    return thread_map(scan, [patches[::2], patches[1::2]] if len(patches) > _FEW_PATCHES else [patches])


class Scanner:
    """Runs a front in patches of the size that it was trained at."""

    def __init__(self, network: Network, params: Params) -> None:
        self.config, self._network, self._params = network.config, network, params

    @functools.cached_property
    def carriers(self) -> np.ndarray:
        return np.asarray(_carriers(self._network, self._params))

    @functools.cached_property
    def template(self) -> Template:
        """For a raw message, which no key has mixed."""
        return Template(self.carriers, self.config.pilots, _HELPERS)

    @functools.cached_property
    def turned_templates(self) -> list[Template]:
        """`template` after one, two and three quarter turns anticlockwise."""
        return [Template(np.rot90(self.carriers, turns, (1, 2)).copy(), self.config.pilots) for turns in (1, 2, 3)]

    @functools.cached_property
    def kernels(self) -> np.ndarray:
        """A small filter (3, 7, 7) for each plane, which gives white noise the carriers' spectrum and power."""
        power = np.sum(np.abs(scipy.fft.fft2(self.carriers, axes=(1, 2))) ** 2, 0)
        responses = np.moveaxis(scipy.fft.ifft2(np.sqrt(power), axes=(0, 1)).real, -1, 0)
        taps = np.arange(-_KERNEL_REACH, _KERNEL_REACH + 1)
        kernels = responses[:, taps[:, None], taps]
        kernels -= kernels.mean((1, 2), keepdims=True)
        wanted = np.sum(responses**2, (1, 2)) / power[..., 0].size
        return (kernels * np.sqrt(wanted / np.sum(kernels**2, (1, 2)))[:, None, None]).astype(np.float32)

    @property
    def palette(self) -> np.ndarray:
        """The RGB colour of each of the carriers' planes, as rows."""
        return RGB_TO_OPPONENT.T

    def _scan_patches(
        self, image: np.ndarray, visible: np.ndarray, patches: list[Patch], origin: tuple[int, int], out: np.ndarray
    ) -> Evidence | None:
        """Fills `out` with the evidence map, and returns whatever else the decoder needs."""
        raise NotImplementedError

    def scan(self, image: np.ndarray, visible: np.ndarray | None = None, origin: tuple[int, int] = (0, 0)) -> Scan:
        """Scans a uint8 image, trusting it only where `visible` (H, W) is 255.

        `origin` is the cell of the mark at the image's top left.
        """
        (height, width, _), size = image.shape, self.config.image_size
        visible = np.full((height, width), 255, np.uint8) if visible is None else visible
        margins = 0, -height % size, 0, -width % size
        image = cv2.copyMakeBorder(image, *margins, cv2.BORDER_REPLICATE)
        visible = cv2.copyMakeBorder(visible, *margins, cv2.BORDER_CONSTANT)
        corners = ((top, left) for top in range(0, height, size) for left in range(0, width, size))
        patches = [np.s_[top : top + size, left : left + size] for top, left in corners]
        evidence = np.zeros((image.shape[0] // 2, image.shape[1] // 2, 3), np.float32)
        folded = self._scan_patches(image, visible, [each for each in patches if visible[each].any()], origin, evidence)
        evidence = self._finished(evidence[: (height + 1) // 2, : (width + 1) // 2])
        return Scan(evidence, translation(-origin[0], -origin[1]), folded)

    def _finished(self, evidence: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(evidence)

    def scan_rectified(self, image: np.ndarray, transform: np.ndarray, region: Box | None = None) -> Scan:
        """Undoes `transform`, from the mark's pixels to the image's, and scans what lies in `region` of the mark."""
        reach = np.array(bounds(whole(image), np.linalg.inv(transform)))
        if region is not None:
            reach = np.r_[np.maximum(reach[:2], region[:2]), np.minimum(reach[2:], region[2:])]
        left, top = (reach[:2] // 2 * 2).tolist()
        box = left, top, max(int(reach[2]), left + 2), max(int(reach[3]), top + 2)
        visible = resample(np.full(image.shape[:2], 255, np.uint8), transform, box, cv2.INTER_NEAREST)
        return self.scan(self._rectified(image, transform, box, visible), visible, (left // 2, top // 2))

    def _rectified(self, image: np.ndarray, transform: np.ndarray, box: Box, visible: np.ndarray) -> np.ndarray:
        return resample(image, transform, box, cv2.INTER_CUBIC, cv2.BORDER_REFLECT)

    def logits(self, scan: Scan, template: Template) -> np.ndarray:
        """The soft bits of a rectified scan."""
        return template.fit(scan.evidence, scan.placement).scores[: template.bits]

    @property
    def thorough(self) -> Scanner:
        """The scanner for a second look at a likely mark."""
        return self


class TiledScanner(Scanner):
    """A tiled decoder, whose head reads the filters' folded responses."""

    def _scan_patches(
        self, image: np.ndarray, visible: np.ndarray, patches: list[Patch], origin: tuple[int, int], out: np.ndarray
    ) -> Evidence:
        def scan(share: Sequence[Patch]) -> Evidence:
            total = self._nothing
            for patch in share:
                corner = np.array([patch[1].start, patch[0].start]) // 2 + origin
                out[_in_cells(patch)], total = _tiled_front(
                    self._network, self._params, image[patch], visible[patch], corner, total
                )
            return total

        totals = jax.device_get(_shared_among_cores(scan, patches))
        return Evidence(*map(sum, zip(*totals, strict=True)))  # type: ignore[arg-type]

    @functools.cached_property
    def _nothing(self) -> Evidence:
        cells = self.config.tile_size // 2
        zeros = Evidence(*np.zeros((2, 1, cells, cells, self.config.filters), np.float32))
        return jax.device_put(zeros, jax.tree.leaves(self._params)[0].sharding)  # Beside the weights.

    def _finished(self, evidence: np.ndarray) -> np.ndarray:
        return levelled(evidence)

    def _rectified(self, image: np.ndarray, transform: np.ndarray, box: Box, visible: np.ndarray) -> np.ndarray:
        """As in training: linear, and on grey."""
        rectified = resample(image, transform, box, cv2.INTER_LINEAR, cv2.BORDER_REPLICATE)
        return cv2.copyTo(rectified, visible, np.full_like(rectified, _GREY))

    def logits(self, scan: Scan, template: Template) -> np.ndarray:
        pilots = np.ones(len(template.carriers) - template.bits, np.float32)
        return np.asarray(_head(self._network, self._params, scan.folded, template.carriers, pilots))


class SpectralScanner(Scanner):
    """A spectral decoder's quick front, or its `wide` one."""

    def __init__(self, network: Network, params: Params, wide: bool = False) -> None:
        super().__init__(network, params)
        self._wide = wide

    def _scan_patches(
        self, image: np.ndarray, visible: np.ndarray, patches: list[Patch], origin: tuple[int, int], out: np.ndarray
    ) -> None:
        def scan(share: Sequence[Patch]) -> None:
            for patch in share:
                out[_in_cells(patch)] = _spectral_front(self._network, self._wide, self._params, image[patch])

        _shared_among_cores(scan, patches)
        out[visible[::2, ::2] == 0] = 0

    @functools.cached_property
    def palette(self) -> np.ndarray:
        return np.r_[np.ones((1, 3), np.float32), self._params["params"]["appearance"]["colours"]]

    @property
    def thorough(self) -> SpectralScanner:
        return SpectralScanner(self._network, self._params, wide=self.config.wide_width > 0)
