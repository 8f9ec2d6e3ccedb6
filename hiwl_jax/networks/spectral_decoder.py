"""The spectral decoder's front: it turns an image into evidence for a faint pattern.

The best detector of a faint signal weighs each observation by the inverse of the noise's covariance. Here the noise
is the cover. Within a few pixels a cover's colours mostly vary along one line, so the front estimates that local
covariance for each of its filters and inverts it. A small network then corrects the weights.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from hiwl_jax.colour import RGB_TO_YCBCR
from hiwl_jax.networks.filtering import (
    ENERGY_FLOOR,
    colour_responses,
    colour_slopes,
    convolve_by_twos,
    local_mean,
    oriented_filters,
    pad,
    stored,
)
from hiwl_jax.networks.layers import depth_to_space, enlarge, shrink

_LARGEST_LOG_TRUST = 6.0


class Front(nn.Module):
    """From images (N, H, W, 3) to evidence (N, H / 2, W / 2, 3), which correlates with the planes of a mark."""

    filters: int
    width: int
    depth: int

    def _context(self, inputs: jax.Array) -> jax.Array:
        fine = nn.relu(nn.Dense(self.width)(inputs))
        coarse = shrink(fine)
        for _ in range(self.depth):
            overall = nn.Dense(self.width)(coarse.mean((1, 2), keepdims=True))
            hidden = nn.relu(nn.Conv(self.width, (3, 3))(coarse) + overall)
            coarse += nn.Conv(self.width, (3, 3), kernel_init=nn.initializers.zeros)(hidden)
        return nn.relu(nn.Conv(self.width, (3, 3))(fine) + enlarge(coarse))

    def _gathered(self, weighted: jax.Array) -> jax.Array:
        """Merges the filters into three planes. Four cells at a time, as a convolution with three outputs is slow."""
        bank = oriented_filters(5, 2, self.filters)[:, :, None, :, None] * np.diag([1, 0.5, 0.6])[:, None]
        kernel = self.param("gathering", lambda _: bank.reshape(5, 5, -1, 3))
        shifted = [jnp.pad(kernel, ((y, 1 - y), (x, 1 - x), (0, 0), (0, 0))) for y, x in np.ndindex(2, 2)]
        return depth_to_space(convolve_by_twos(pad(weighted, 2), jnp.concatenate(shifted, -1)))

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        grey, blue, red = responses = colour_responses(self, images, RGB_TO_YCBCR, self.filters)
        blue_on_grey, red_on_grey, red_on_blue = slopes = colour_slopes(self, responses)
        blue -= blue_on_grey * grey
        red -= red_on_grey * grey + red_on_blue * blue
        decorrelated = jnp.concatenate([grey, blue, red], -1)
        log_energy = jnp.log(stored(local_mean(decorrelated**2)) + ENERGY_FLOOR)
        normalised = decorrelated * jnp.exp(-log_energy / 2)

        inputs = [normalised, log_energy / 3, 4 * shrink(images) - 2, *map(jnp.tanh, slopes)]
        context = self._context(jnp.concatenate(inputs, -1))
        log_trust, cover = (nn.Dense(3 * self.filters, kernel_init=nn.initializers.zeros)(context) for _ in range(2))
        log_trust = _LARGEST_LOG_TRUST * jnp.tanh(log_trust / _LARGEST_LOG_TRUST)
        grey, blue, red = jnp.split(stored(jnp.exp(log_trust - 0.3 * log_energy) * (normalised - cover)), 3, -1)

        # The transpose of the decorrelation completes the inverse covariance.
        blue -= red_on_blue * red
        grey -= blue_on_grey * blue + red_on_grey * red
        return self._gathered(stored(jnp.concatenate([grey, blue, red], -1)))
