"""A model from elsewhere, as `capacity` needs it: timm's ImageNet ResNet-18 as a pure function and a checkpoint.

pip install huggingface-hub
python -m examples.timm_resnet18 resnet18
"""

import sys

import flax.linen as nn
import jax
import numpy as np

import capacity_jax

Weights = dict[str, jax.Array]


def _layer(weights: Weights, x: jax.Array, conv: str, norm: str, stride: int = 1) -> jax.Array:
    kernel = weights[f"{conv}.weight"]
    x = jax.lax.conv_general_dilated(
        x, kernel, (stride, stride), [(len(kernel) // 2,) * 2] * 2, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )
    scale = weights[f"{norm}.weight"] * jax.lax.rsqrt(weights[f"{norm}.running_var"] + 1e-5)
    return (x - weights[f"{norm}.running_mean"]) * scale + weights[f"{norm}.bias"]


def apply(weights: Weights, images: jax.Array) -> jax.Array:
    """Logits for pictures (N, H, W, 3) in [0, 1]. Normalising belongs here, since triggers are plain pictures."""
    x = (images - np.array([0.485, 0.456, 0.406], "f")) / np.array([0.229, 0.224, 0.225], "f")
    x = nn.max_pool(nn.relu(_layer(weights, x, "conv1", "bn1", 2)), (3, 3), (2, 2), ((1, 1), (1, 1)))
    for block in (f"layer{stage}.{index}" for stage in (1, 2, 3, 4) for index in (0, 1)):
        stride = 2 if f"{block}.downsample.0.weight" in weights else 1
        branch = nn.relu(_layer(weights, x, f"{block}.conv1", f"{block}.bn1", stride))
        shortcut = _layer(weights, x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if stride == 2 else x
        x = nn.relu(_layer(weights, branch, f"{block}.conv2", f"{block}.bn2") + shortcut)
    return x.mean((1, 2)) @ weights["fc.weight"] + weights["fc.bias"]


def download() -> capacity_jax.Classifier:
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    # PyTorch puts a kernel's output filters first, and Flax last.
    weights = {name: array.transpose(2, 3, 1, 0) if array.ndim == 4 else array.T for name, array in weights.items()}
    return capacity_jax.Classifier(apply, weights)


if __name__ == "__main__":
    capacity_jax.save_model(download(), sys.argv[1])
