"""Networks of the paper's kind (Fig. 5): squeeze-and-excitation residual blocks, with attention in the decoder.

Group normalisation stands in for batch normalisation, so an image's result depends on no other image or device.
At a `stride` above 1 the same blocks run on a coarser grid. A mark that survives blurring has no finer detail anyway.
"""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from hiwl_jax.colour import RGB_TO_OPPONENT
from hiwl_jax.networks.base import Network, NetworkConfig
from hiwl_jax.networks.layers import depth_to_space, enlarge, layers_in, shrink, space_to_depth

_MESSAGE_DEPTHS = 5
_MESSAGE_STRIDE = 8
_LAST_STRIDE = 16
_QUIET = 1.5 / 255  # Detail below this is rounding noise, and is not amplified.
_WINDOW = 8


def _normalise(features: jax.Array) -> jax.Array:
    return nn.GroupNorm(num_groups=1)(features)


def _blur(images: jax.Array, factor: int) -> jax.Array:
    return jax.image.resize(shrink(images, factor), images.shape, "linear")


def _local_contrast(images: jax.Array, factor: int) -> jax.Array:
    """Detail finer than `factor` pixels, in opponent colours, over its own local strength."""
    detail = (images - _blur(images, factor)) @ RGB_TO_OPPONENT
    return detail * jax.lax.rsqrt(_blur(detail**2, 4) + _QUIET**2)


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
        width, stride, grid = self.config.width, self.config.stride, self.config.image_size // _MESSAGE_STRIDE
        message_width = max(width // 4, 8)
        message = dense(grid * grid * message_width)(signs).reshape(-1, grid, grid, message_width)
        while message.shape[1] < self.config.image_size // stride:
            message = depth_to_space(convolution(4 * message_width)(message))
        folded = min(stride, 2)  # The side of the block of samples that each position reads and writes.
        features = convolution(width)(space_to_depth(shrink(2 * covers - 1, stride // folded), folded))
        block = nn.remat(SqueezeExciteBlock) if stride == 1 else SqueezeExciteBlock  # Full-size features fill memory.
        for _ in range(_MESSAGE_DEPTHS):
            features += dense(width)(jnp.concatenate([_normalise(features), message], -1))
            for _ in range(self.config.depth):
                features = block(self.dtype)(features)
        residuals = depth_to_space(dense(3 * folded**2)(_normalise(features)), folded) * 8 / 255
        return jax.image.resize(residuals, covers.shape, "cubic")


class DeepDecoder(nn.Module):
    """F_de: halves the image's size down to a sixteenth, and reads a logit for each bit from what is left."""

    config: NetworkConfig
    dtype: DTypeLike

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        dense, convolution = layers_in(self.dtype)
        reduction = max(self.config.stride // 4, 1)
        images = shrink(images, reduction)
        # Early in training the mark is faint beside the cover, so the decoder also gets the amplified fine detail.
        if self.config.stride == 1:
            details = [jnp.tanh(16 * (images - enlarge(shrink(images))))]
        else:
            details = [_local_contrast(images, factor) for factor in (2, 8)]
        features = jnp.concatenate([2 * images - 1, *details], -1)
        for level in range(int(math.log2(_LAST_STRIDE // reduction))):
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
