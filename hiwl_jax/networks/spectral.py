"""The architecture of the shipped `photo` model: a tile of learned waves, trained to be hard to see."""

import jax
import jax.numpy as jnp

from hiwl_jax.masking import BLOCK
from hiwl_jax.networks.base import Network
from hiwl_jax.networks.spectral_decoder import Front
from hiwl_jax.networks.spectral_encoder import Appearance, Spectrum
from hiwl_jax.networks.tiled_decoder import fold
from hiwl_jax.networks.tiled_encoder import cells_to_pixels

_WIDE_FILTERS, _WIDE_DEPTH = 8, 2
_MASK_FEATURES = 6


class SpectralNetwork(Network):
    """The residual never depends on the cover; only the mask does. The decoder has a quick front and a wide one."""

    def setup(self) -> None:
        self.spectrum, self.appearance = Spectrum(self.config), Appearance()
        self.front = Front(self.config.filters, self.config.width, self.config.depth)
        if self.config.wide_width:
            self.wide_front = Front(_WIDE_FILTERS, self.config.wide_width, _WIDE_DEPTH)

    def carriers(self) -> jax.Array:
        """Each bit's tile (bits, cells, cells, 3), as planes, in levels."""
        return self.spectrum.draw(jnp.eye(self.config.bits))

    def residual(self, covers: jax.Array, signs: jax.Array) -> jax.Array:
        planes = cells_to_pixels(self.spectrum.draw(signs), *covers.shape[1:3])
        return self.appearance.coloured(self.appearance.limited(planes)) / 255

    def masked(self, residuals: jax.Array, masks: jax.Array) -> jax.Array:
        palette = self.appearance.palette()
        gains = jax.image.resize(self.appearance.gains(masks), residuals.shape, "linear")
        return (residuals @ jnp.linalg.inv(palette) * gains) @ palette

    def decode(self, images: jax.Array, visible: jax.Array) -> jax.Array:
        def logits(front: Front) -> jax.Array:
            folded = fold(front(images) * visible[:, ::2, ::2], self.config.tile_size // 2)
            return self.spectrum.correlate(folded.reshape(-1, self.config.views, *folded.shape[1:]).mean(1))

        return jnp.stack([logits(self.front), *([logits(self.wide_front)] if self.config.wide_width else [])])

    def __call__(self, covers: jax.Array, signs: jax.Array) -> jax.Array:
        masks = jnp.zeros((*covers[:, ::BLOCK, ::BLOCK].shape[:3], _MASK_FEATURES))
        marked = covers + self.masked(self.residual(covers, signs), masks)
        return self.decode(marked, jnp.ones_like(covers[..., :1]))
