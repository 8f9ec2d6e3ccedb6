"""Networks of the paper's kind (Fig. 5): squeeze-and-excitation residual blocks, with attention in the decoder.

Group normalisation stands in for batch normalisation, so an image's result depends on no other image or device.
"""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from hiwl_jax.networks.base import Network, NetworkConfig
from hiwl_jax.networks.layers import depth_to_space, enlarge, layers_in, shrink, space_to_depth

_MESSAGE_DEPTHS = 5
_DECODER_LEVELS = 4
_WINDOW = 8


def _normalise(features: jax.Array) -> jax.Array:
    return nn.GroupNorm(num_groups=1)(features)


class SqueezeExciteBlock(nn.Module):
    """A residual block whose channels are reweighted by their means over the image (Hu et al., 2018)."""

    dtype: DTypeLike

    @nn.compact
    def __call__(self, features: jax.Array) -> jax.Array:
        dense, convolution = layers_in(self.dtype)
        width = features.shape[-1]
        hidden = nn.relu(convolution(width)(_normalise(features)))
        hidden = convolution(width, kernel_init=nn.initializers.zeros)(hidden)
        squeezed = nn.relu(dense(max(width // 8, 2))(hidden.mean((1, 2), keepdims=True)))
        return features + hidden * nn.sigmoid(dense(width)(squeezed))


class WindowAttention(nn.Module):
    """Self-attention within square windows of at most 8 x 8 positions, added to its input."""

    @nn.compact
    def __call__(self, features: jax.Array) -> jax.Array:
        count, size, _, width = features.shape
        window = math.gcd(size, _WINDOW)
        tokens = space_to_depth(nn.LayerNorm()(features), window).reshape(-1, window**2, width)
        tokens += self.param("position", nn.initializers.normal(0.02), tokens.shape[1:])
        heads = math.gcd(width, max(width // 32, 1))
        tokens = nn.MultiHeadAttention(heads, out_kernel_init=nn.initializers.zeros)(tokens)
        return features + depth_to_space(tokens.reshape(count, size // window, size // window, -1), window)


class DeepEncoder(nn.Module):
    """F_en's residual. Joins the message, enlarged to the image's size, to the cover's features at five depths."""

    config: NetworkConfig
    dtype: DTypeLike

    @nn.compact
    def __call__(self, covers: jax.Array, signs: jax.Array) -> jax.Array:
        dense, convolution = layers_in(self.dtype)
        width, grid = self.config.width, self.config.image_size // 8
        message_width = max(width // 4, 8)
        message = dense(grid * grid * message_width)(signs).reshape(-1, grid, grid, message_width)
        for _ in range(3):
            message = depth_to_space(convolution(4 * message_width)(message))
        features = convolution(width)(2 * covers - 1)
        for _ in range(_MESSAGE_DEPTHS):
            features += dense(width)(jnp.concatenate([_normalise(features), message], -1))
            for _ in range(self.config.depth):
                features = nn.remat(SqueezeExciteBlock)(self.dtype)(features)
        return dense(3)(_normalise(features)) * 8 / 255


class DeepDecoder(nn.Module):
    """F_de: halves the image's size four times, and reads a logit for each bit from what is left."""

    config: NetworkConfig
    dtype: DTypeLike

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        dense, convolution = layers_in(self.dtype)
        # Early in training the mark is faint beside the cover, so the decoder also gets the amplified fine detail.
        features = jnp.concatenate([2 * images - 1, jnp.tanh(16 * (images - enlarge(shrink(images))))], -1)
        for level in range(_DECODER_LEVELS):
            features = convolution(self.config.decoder_width * 2**level)(space_to_depth(features))
            for _ in range(self.config.depth):
                features = SqueezeExciteBlock(self.dtype)(features)
            if level > 0:
                features = WindowAttention()(features)
        flat = _normalise(features).reshape(len(images), -1)
        return dense(self.config.bits)(flat / 4)


class DeepNetwork(Network):
    """The paper's kind of encoder and decoder. It reads an edited image as it is, with no geometric search."""

    def setup(self) -> None:
        self.encoder = DeepEncoder(self.config, self.dtype)
        self.decoder = DeepDecoder(self.config, self.dtype)

    def uncapped_residual(self, covers: jax.Array, signs: jax.Array) -> jax.Array:
        return self.encoder(covers, signs)

    def decode(self, images: jax.Array, visible: jax.Array) -> jax.Array:
        return self.decoder(images)[None]
