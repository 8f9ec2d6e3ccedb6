"""A trained model: load it, make residuals, mark images and read them."""

import dataclasses
import functools
import os
from typing import Any

import cv2
import jax
import jax.numpy as jnp
import numpy as np

from hiwl_jax.forking import check_usable
from hiwl_jax.networks import Network, NetworkConfig, SpectralNetwork, TiledNetwork, build_network
from hiwl_jax.networks.base import Params
from hiwl_jax.pixels import as_images, describe
from hiwl_jax.search.detection import Detection, detect
from hiwl_jax.search.scanner import Scanner, SpectralScanner, TiledScanner
from hiwl_jax.shipped import shipped_folder, shipped_names, shipped_params, stored_settings
from watermark_common.batching import in_batches
from watermark_common.io.files import local_path
from watermark_common.threads import thread_map

_FORMAT, _VERSION = "hiwl-model", 1
_SMALLEST_SIDE = 16
_CHUNK = 8


@functools.partial(jax.jit, static_argnums=0)
def _residuals(network: Network, params: Params, covers: jax.Array, bits: jax.Array) -> jax.Array:
    return 255 * network.bind(params).residual(covers / 255, 2.0 * bits - 1)


@functools.partial(jax.jit, static_argnums=0)
def _logits(network: Network, params: Params, images: jax.Array) -> jax.Array:
    return network.bind(params).decode(images / 255, jnp.ones((*images.shape[:3], 1)))[-1]


class Model:
    """A HiWL encoder and decoder. Images are uint8 RGB (N, H, W, 3), and messages are booleans or 0s and 1s."""

    def __init__(self, config: NetworkConfig, params: Params) -> None:
        self.config, self.params = config, jax.device_put(params)
        self.network = build_network(config)
        self._size = config.image_size, config.image_size

    def __repr__(self) -> str:
        config = self.config
        return f"Model({config.architecture}, {config.bits} bits in {config.image_size} x {config.image_size})"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.config, jax.device_get(self.params))

    def _as_bits(self, bits: Any, *leading: tuple[int, ...]) -> np.ndarray:
        bits, shapes = np.asarray(bits), [(*shape, self.config.bits) for shape in leading]
        if bits.shape not in shapes or bits.dtype.kind not in "biuf":
            raise ValueError(
                f"Got bits as {describe(bits)}; expected booleans of shape {' or '.join(map(str, shapes))}."
            )
        if not np.isin(bits, (0, 1)).all():
            raise ValueError(f"Got the value {bits[~np.isin(bits, (0, 1))][0]} in bits; expected only 0 and 1.")
        return bits.astype(bool)

    def residual(self, bits: Any, reference: Any = None) -> np.ndarray:
        """Eq. 7: the float pattern (size, size, 3), in levels out of 255, that writes `bits` on any cover.

        The encoder sees `reference`, one uint8 image of the model's size, or else a flat grey.
        """
        reference = np.full((*self._size, 3), 128, np.uint8) if reference is None else np.asarray(reference)
        if reference.dtype != np.uint8 or reference.shape != (*self._size, 3):
            raise ValueError(f"Got a reference as {describe(reference)}; expected uint8 of shape {(*self._size, 3)}.")
        return np.array(_residuals(self.network, self.params, reference[None], self._as_bits(bits, ())[None]))[0]

    def encode(self, images: Any, bits: Any) -> np.ndarray:
        """The latent path: runs the encoder on each image. `bits` is one message for all, or one for each."""
        images = as_images(images, self._size)
        bits = np.broadcast_to(self._as_bits(bits, (), (len(images),)), (len(images), self.config.bits))

        def mark(rows: np.ndarray) -> np.ndarray:
            residuals = np.asarray(_residuals(self.network, self.params, images[rows], bits[rows]))
            return np.rint(images[rows] + residuals).clip(0, 255).astype(np.uint8)

        return in_batches(mark, len(images), _CHUNK, pad_to_size=True) if len(images) else images.copy()

    def decode(self, images: Any) -> np.ndarray:
        """The message (N, bits) in each image, however it was edited. An unmarked image gives arbitrary bits."""
        return self.logits(images) > 0

    def logits(self, images: Any) -> np.ndarray:
        """Soft outputs (N, bits): positive for a 1, and larger the surer the decoder is."""
        if isinstance(self.network, TiledNetwork):
            logits = [detection.logits for detection in self.locate(images)]
            return np.array(logits, np.float32).reshape(-1, self.config.bits)

        def read(chunk: np.ndarray) -> jax.Array:
            fitted = np.stack([cv2.resize(image, self._size, interpolation=cv2.INTER_AREA) for image in chunk])
            return _logits(self.network, self.params, fitted)

        images = _readable(images)
        if not len(images):
            return np.empty((0, self.config.bits), np.float32)
        return in_batches(lambda rows: read(images[rows]), len(images), _CHUNK, pad_to_size=True)

    def locate(self, images: Any) -> list[Detection]:
        """For each image: the logits, the geometric edit that the search found, and how likely that is."""
        return thread_map(functools.partial(detect, self.scanner), list(_readable(images)))

    @functools.cached_property
    def scanner(self) -> Scanner:
        if isinstance(self.network, SpectralNetwork):
            return SpectralScanner(self.network, self.params)
        if not isinstance(self.network, TiledNetwork):
            raise ValueError("Got a deep model, which has no geometric search; expected a tiled one.")
        return TiledScanner(self.network, self.params)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes the weights, without the training state, as an Orbax checkpoint that `load` opens."""
        from watermark_common.training import checkpoints  # Orbax is slow to import.

        checkpoints.refuse_existing(folder := local_path(folder))
        checkpoints.save(folder, 0, checkpoint_settings(self.config), params=self.params)


def _readable(images: Any) -> np.ndarray:
    images = as_images(images)
    if min(images.shape[1:3]) < _SMALLEST_SIDE:
        raise ValueError(f"Got images as {describe(images)}; expected at least {_SMALLEST_SIDE} pixels a side.")
    return images


def checkpoint_settings(config: NetworkConfig) -> dict[str, Any]:
    return {"format": _FORMAT, "version": _VERSION, "network": dataclasses.asdict(config)}


def read_config(name: str | os.PathLike[str]) -> NetworkConfig:
    """A model's settings, without its weights. It takes what `load` takes."""
    shipped = shipped_names()
    if not (folder := shipped_folder(str(name)) if name in shipped else local_path(name)).is_dir():
        raise FileNotFoundError(f"Got {str(name)!r}; expected a checkpoint folder or one of: {', '.join(shipped)}.")
    settings = stored_settings(folder)
    found = settings.get("format"), settings.get("version")
    if found != (_FORMAT, _VERSION):
        raise ValueError(
            f"{folder} has format {found[0]!r}, version {found[1]}; expected {_FORMAT!r}, version {_VERSION}."
        )
    try:
        return NetworkConfig(**settings["network"])
    except (KeyError, TypeError) as error:
        raise ValueError(f"{folder} has settings that this release cannot read: {error}") from error


def load(name: str | os.PathLike[str] = "hiwl-128") -> Model:
    """Opens a shipped model by name, or the latest step in a folder that training or `Model.save` wrote.

    >>> load("hiwl-128")
    Model(tiled, 64 bits in 128 x 128)
    """
    check_usable()
    config = read_config(name)
    if name in shipped_names():  # The tests check these, so the checks below need not slow every start.
        return Model(config, shipped_params(str(name)))

    from watermark_common.training import checkpoints  # Orbax is slow to import.

    folder = local_path(name)
    params = checkpoints.restore_tree(folder, "params")
    expected = jax.eval_shape(build_network(config).initial_params, jax.random.key(0))
    if jax.tree.map(np.shape, params) != jax.tree.map(np.shape, expected):
        raise ValueError(f"{folder} has weights of other shapes than its settings give; expected those of {config}.")
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(params)):
        raise ValueError(f"{folder} has weights with NaN or infinity; expected finite values.")
    return Model(config, params)
