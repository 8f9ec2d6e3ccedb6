"""The models behind a marker: the one that writes, and those that read older formats. Each loads when first used."""

import functools
import os
from collections.abc import Callable

import jax

from hiwl_jax.forking import check_usable
from hiwl_jax.mark.layout import PILOTS, Layout, format_of
from hiwl_jax.mark.painter import Painter
from hiwl_jax.mark.payload import CODED_BITS
from hiwl_jax.model import Model, load, read_config

_CURRENT, _FORMAT_1 = "photo", "photo-1"
_ARCHITECTURES = {1: "tiled", 2: "spectral"}
_LAYOUTS_KEPT = 32


def _load_on_cpu(name: str | os.PathLike[str]) -> Model:
    """A model whose work stays on the CPU, since JAX computes where the weights were placed.

    JAX takes three quarters of a GPU's memory when it first puts an array there, which would starve a generator.
    """
    try:
        cpu = jax.local_devices(backend="cpu")[0]
    except RuntimeError:  # JAX_PLATFORMS leaves the CPU out.
        return load(name)
    with jax.default_device(cpu):
        model = load(name)
    return Model(model.config, jax.device_put(model.params, cpu))


_shipped = functools.cache(_load_on_cpu)


class Models:
    """Making one starts neither JAX nor TensorStore, whose threads a forked process would lose."""

    def __init__(self, model: str | os.PathLike[str] | Model) -> None:
        config = model.config if isinstance(model, Model) else read_config(model)
        self.format = format_of(config.bits) or 0
        if _ARCHITECTURES.get(self.format) != config.architecture or config.tile_size != 64:
            raise ValueError(
                f"Got a {config.architecture} model of {config.bits} bits; "
                f"expected a spectral one of {CODED_BITS[2] + PILOTS[2]}, as --preset=photo trains."
            )
        self._given = model
        self._layout = functools.lru_cache(_LAYOUTS_KEPT)(lambda model, key: Layout(key, model.scanner))

    @functools.cached_property
    def _own(self) -> Model:
        if isinstance(self._given, Model):
            return self._given
        return _shipped(self._given) if self._given in (_CURRENT, _FORMAT_1) else _load_on_cpu(self._given)

    @functools.cached_property
    def _painter(self) -> Painter:
        return Painter(self._own)

    def writer(self, key: bytes) -> tuple[Layout, Painter]:
        """What marking under a key needs."""
        check_usable()
        if self._given == _FORMAT_1:
            raise ValueError(f"The model {_FORMAT_1} is only for reading old marks; mark with {_CURRENT}.")
        return self._layout(self._own, key), self._painter

    def readers(self, key: bytes) -> list[Callable[[], Layout]]:
        """A key's layout in each format that is read, newest first."""
        check_usable()
        older = [lambda: self._layout(_shipped(_FORMAT_1), key)] if self.format > 1 else []
        return [lambda: self._layout(self._own, key), *older]
