"""The discriminator, F_a of Eq. 5, which tries to tell marked images from covers."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from hiwl_jax.networks.layers import layers_in


class Discriminator(nn.Module):
    """Convolutions and a mean. Returns a logit for each image, positive where it takes the image for unmarked."""

    width: int
    depth: int
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        dense, convolution = layers_in(self.dtype)
        features = 2 * images - 1
        for _ in range(self.depth):
            features = nn.leaky_relu(convolution(self.width, kernel_init=nn.initializers.he_normal())(features), 0.2)
        return dense(1)(features.mean((1, 2)))[:, 0]
