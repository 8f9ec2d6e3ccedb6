"""LPIPS-VGG (Zhang et al., 2018) in Flax: a quality measure, and a training loss."""

import importlib.metadata
import importlib.util

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from hiwl_jax.metrics.pretrained import download_weights, imagenet_normalise, import_perceptual
from hiwl_jax.networks.base import Params
from hiwl_jax.networks.layers import layers_in, space_to_depth

_BLOCKS = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))


class Lpips(nn.Module):
    """The distance (N,) between two batches of images, each at least 16 pixels a side."""

    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, references: jax.Array, images: jax.Array) -> jax.Array:
        # Two passes rather than one joined batch, so that no gradient is computed for the references.
        pair = [imagenet_normalise(references), imagenet_normalise(images)]
        dense, _ = layers_in(self.dtype)
        distance = jnp.zeros(len(images))
        for block, (width, depth) in enumerate(_BLOCKS):
            if block > 0:
                pair = [_max_pool(features) for features in pair]
            for _ in range(depth):
                convolution = dense(width)
                pair = [nn.relu(convolution(_neighbourhoods(features))) for features in pair]
            first, second = (x * jax.lax.rsqrt(jnp.sum(x**2, -1, keepdims=True) + 1e-20) for x in pair)
            head = self.param(f"head_{block}", nn.initializers.ones, (width,))
            distance += jnp.mean((first - second) ** 2 @ head, (1, 2))
        return distance


def _neighbourhoods(features: jax.Array) -> jax.Array:
    """Makes a 3 x 3 convolution a matrix product, whose gradient needs no flipped copy of VGG's large kernels."""
    _, height, width, _ = features.shape
    padded = jnp.pad(features, ((0, 0), (1, 1), (1, 1), (0, 0)))
    return jnp.concatenate([padded[:, y : y + height, x : x + width] for y in range(3) for x in range(3)], -1)


def _max_pool(features: jax.Array) -> jax.Array:
    _, height, width, channels = features.shape
    blocks = space_to_depth(features[:, : height // 2 * 2, : width // 2 * 2])
    return blocks.reshape(*blocks.shape[:3], 4, channels).max(3)


def load_lpips_params() -> Params:
    """VGG-16 from Hugging Face, and the linear heads that the authors' `lpips` package ships."""
    torch = import_perceptual("torch")
    if importlib.util.find_spec("lpips") is None:  # Only its files are needed, and importing it is slow.
        import_perceptual("lpips")
    vgg = download_weights("timm/vgg16.tv_in1k")
    layers = sorted({int(name.split(".")[1]) for name in vgg if name.startswith("features.")})
    params: Params = {
        f"Dense_{index}": {
            "kernel": vgg[f"features.{layer}.weight"]
            .transpose(2, 3, 1, 0)
            .reshape(-1, len(vgg[f"features.{layer}.bias"])),
            "bias": vgg[f"features.{layer}.bias"],
        }
        for index, layer in enumerate(layers)
    }
    path = importlib.metadata.distribution("lpips").locate_file("lpips/weights/v0.1/vgg.pth")
    # The file predates the format that `weights_only` reads. It is as trusted as the pinned package that installs it.
    heads = torch.load(str(path), map_location="cpu", weights_only=False)
    params |= {f"head_{block}": heads[f"lin{block}.model.1.weight"].numpy().ravel() for block in range(len(_BLOCKS))}
    return jax.device_put({"params": params})
