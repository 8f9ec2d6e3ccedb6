"""Inception v3 up to its 2,048 pooled features, for FID. The weights are torchvision's, as in the HiWL code."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from hiwl_jax.metrics.pretrained import download_weights, imagenet_normalise
from hiwl_jax.networks.base import Params


class Inception(nn.Module):
    """For pretrained weights only: each layer takes its shape from its kernel, which has batch norm folded in."""

    def _chain(self, features: jax.Array, *names: str, stride: int = 1, padding: str = "SAME") -> jax.Array:
        """Convolutions in turn. The stride and padding are the last one's."""
        for name in names:
            layer, last = self.variables["params"][name], name == names[-1]
            features = jax.lax.conv_general_dilated(
                features,
                layer["kernel"],
                (stride, stride) if last else (1, 1),
                padding if last else "SAME",
                dimension_numbers=("NHWC", "HWIO", "NHWC"),
            )
            features = nn.relu(features + layer["bias"])
        return features

    def _branch(self, features: jax.Array, name: str, length: int, halving: bool = False) -> jax.Array:
        names = [f"{name}_{index + 1}" for index in range(length)] if length > 1 else [name]
        return self._chain(features, *names, stride=2 if halving else 1, padding="VALID" if halving else "SAME")

    def _fork(self, features: jax.Array, name: str, length: int) -> jax.Array:
        features = self._chain(features, *(f"{name}_{index + 1}" for index in range(length - 1)))
        return jnp.concatenate([self._chain(features, f"{name}_{length}{side}") for side in "ab"], -1)

    def _mixed(self, features: jax.Array, block: str, branches: dict[str, int]) -> jax.Array:
        run = self._fork if block in ("7b", "7c") else self._branch
        prefix, pooled = f"Mixed_{block}.branch", nn.avg_pool(features, (3, 3), padding="SAME")
        middle = [run(features, prefix + name, length) for name, length in branches.items()]
        return jnp.concatenate(
            [self._chain(features, prefix + "1x1"), *middle, self._chain(pooled, prefix + "_pool")], -1
        )

    def _reduced(self, features: jax.Array, block: str, branches: dict[str, int]) -> jax.Array:
        halved = [
            self._branch(features, f"Mixed_{block}.branch{name}", length, True) for name, length in branches.items()
        ]
        return jnp.concatenate([*halved, nn.max_pool(features, (3, 3), (2, 2))], -1)

    def __call__(self, images: jax.Array) -> jax.Array:
        features = imagenet_normalise(jax.image.resize(images, (len(images), 299, 299, 3), "linear", antialias=False))
        features = self._chain(features, "Conv2d_1a_3x3", stride=2, padding="VALID")
        features = self._chain(features, "Conv2d_2a_3x3", padding="VALID")
        features = nn.max_pool(self._chain(features, "Conv2d_2b_3x3"), (3, 3), (2, 2))
        features = nn.max_pool(self._chain(features, "Conv2d_3b_1x1", "Conv2d_4a_3x3", padding="VALID"), (3, 3), (2, 2))
        for block in ("5b", "5c", "5d"):
            features = self._mixed(features, block, {"5x5": 2, "3x3dbl": 3})
        features = self._reduced(features, "6a", {"3x3": 1, "3x3dbl": 3})
        for block in ("6b", "6c", "6d", "6e"):
            features = self._mixed(features, block, {"7x7": 3, "7x7dbl": 5})
        features = self._reduced(features, "7a", {"3x3": 2, "7x7x3": 4})
        for block in ("7b", "7c"):
            features = self._mixed(features, block, {"3x3": 2, "3x3dbl": 3})
        return features.mean((1, 2))


def load_inception_params() -> Params:
    """Downloads torchvision's Inception v3 weights, and folds each batch norm into its convolution."""
    weights, params = download_weights("timm/inception_v3.tv_in1k"), {}
    for name in (key.removesuffix(".conv.weight") for key in weights if key.endswith(".conv.weight")):
        scale = weights[f"{name}.bn.weight"] / np.sqrt(weights[f"{name}.bn.running_var"] + 1e-3)
        params[name] = {
            "kernel": weights[f"{name}.conv.weight"].transpose(2, 3, 1, 0) * scale,
            "bias": weights[f"{name}.bn.bias"] - weights[f"{name}.bn.running_mean"] * scale,
        }
    return jax.device_put({"params": params})
