"""The tiled decoder's two halves, run on images of any size with one compilation each."""

import functools
from typing import NamedTuple

import cv2
import jax
import jax.numpy as jnp
import numpy as np

from hiwl_jax.networks import TiledNetwork
from hiwl_jax.networks.base import Params
from hiwl_jax.networks.tiled_decoder import Evidence, fold
from hiwl_jax.search.alignment import Template
from hiwl_jax.search.frames import Box, bounds, resample, translation, whole
from watermark_common.threads import thread_map

_GREY = 128
_SCOUTS = 64
_FEW_PATCHES = 9


class Scan(NamedTuple):
    evidence: np.ndarray  # The evidence map.
    placement: np.ndarray  # Of a mark in the map, if the scan undid its edit.
    folded: Evidence


@functools.partial(jax.jit, static_argnums=0)
def _front(
    network: TiledNetwork, params: Params, patch: jax.Array, visible: jax.Array, origin: jax.Array, total: Evidence
) -> tuple[jax.Array, Evidence]:
    """One patch's evidence map, and `total` with its folded evidence added."""
    bound = network.bind(params)
    evidence = bound.front(patch[None] / 255, visible[None, ..., None] / 255)
    folded = (jnp.roll(fold(part, network.config.tile_size // 2), origin, (2, 1)) for part in evidence)
    return bound.head.gather(evidence.weighted)[0], Evidence(*map(jnp.add, total, folded))


@functools.partial(jax.jit, static_argnums=0)
def _head(network: TiledNetwork, params: Params, folded: Evidence, carriers: jax.Array, pilots: jax.Array) -> jax.Array:
    folded = Evidence(*(part / network.config.views for part in folded))
    return network.bind(params).head(folded, carriers, pilots)[-1, 0]


@functools.partial(jax.jit, static_argnums=0)
def _carriers(network: TiledNetwork, params: Params) -> jax.Array:
    return network.bind(params).carriers()


def _levelled(evidence: np.ndarray) -> np.ndarray:
    """Tones down the most trusted spots. One spot can hold all the bits, but it shows neither repeats nor position."""
    energy = cv2.blur(np.einsum("hwc,hwc->hw", evidence, evidence), (7, 7))
    return evidence / np.sqrt(np.abs(energy) + 0.5 * energy.mean() + np.float32(1e-30))[..., None]


class Scanner:
    def __init__(self, network: TiledNetwork, params: Params) -> None:
        self.config, self._network, self._params = network.config, network, params
        self.template = Template(np.asarray(_carriers(network, params)), self.config.pilots, _SCOUTS)
        cells = self.template.cells
        self._nothing = jax.device_put(Evidence(*np.zeros((2, 1, cells, cells, self.config.filters), np.float32)))

    def scan(self, image: np.ndarray, visible: np.ndarray | None = None, origin: tuple[int, int] = (0, 0)) -> Scan:
        """Runs the front on a uint8 image, in patches of the size that it was trained at.

        It trusts only where `visible` (H, W) is 255. `origin` is the cell of the mark at the image's top left.
        """
        (height, width, _), size = image.shape, self.config.image_size
        visible = np.full((height, width), 255, np.uint8) if visible is None else visible
        margins = 0, -height % size, 0, -width % size
        image = cv2.copyMakeBorder(image, *margins, cv2.BORDER_REPLICATE)
        visible = cv2.copyMakeBorder(visible, *margins, cv2.BORDER_CONSTANT)
        rows, columns = image.shape[0] // size, image.shape[1] // size
        evidence = np.zeros((rows, size // 2, columns, size // 2, 3), np.float32)

        def scan_patches(places: list[tuple[int, ...]]) -> Evidence:
            total = self._nothing
            for row, column in places:
                patch = np.s_[row * size : (row + 1) * size, column * size : (column + 1) * size]
                if visible[patch].any():
                    corner = np.array([column, row]) * size // 2 + origin
                    evidence[row, :, column], total = _front(
                        self._network, self._params, image[patch], visible[patch], corner, total
                    )
            return total

        # A patch is too small for XLA to share well among cores, so a large image shares its patches instead.
        places = list(np.ndindex(rows, columns))
        shares = [places[::2], places[1::2]] if len(places) > _FEW_PATCHES else [places]
        totals = jax.device_get(thread_map(scan_patches, shares))
        folded = Evidence(*map(sum, zip(*totals, strict=True)))  # type: ignore[arg-type]
        joined = evidence.reshape(rows * size // 2, -1, 3)[: (height + 1) // 2, : (width + 1) // 2]
        return Scan(_levelled(joined), translation(-origin[0], -origin[1]), folded)

    def scan_rectified(self, image: np.ndarray, transform: np.ndarray, region: Box | None = None) -> Scan:
        """Undoes `transform`, from the mark's pixels to the image's, and scans what lies in `region` of the mark."""
        reach = np.array(bounds(whole(image), np.linalg.inv(transform)))
        if region is not None:
            reach = np.r_[np.maximum(reach[:2], region[:2]), np.minimum(reach[2:], region[2:])]
        left, top = (reach[:2] // 2 * 2).tolist()
        box = left, top, max(int(reach[2]), left + 2), max(int(reach[3]), top + 2)
        visible = resample(np.full(image.shape[:2], 255, np.uint8), transform, box, cv2.INTER_NEAREST)
        rectified = resample(image, transform, box, cv2.INTER_LINEAR, cv2.BORDER_REPLICATE)
        return self.scan(cv2.copyTo(rectified, visible, np.full_like(rectified, _GREY)), visible, (left // 2, top // 2))

    def logits(self, scan: Scan, template: Template) -> np.ndarray:
        pilots = np.ones(len(template.carriers) - template.bits, np.float32)
        return np.asarray(_head(self._network, self._params, scan.folded, template.carriers, pilots))
