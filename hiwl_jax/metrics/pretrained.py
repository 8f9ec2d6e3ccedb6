"""ImageNet networks from Hugging Face, for LPIPS and FID."""

from types import ModuleType

import jax
import numpy as np

from watermark_common.extras import import_extra

_MEAN, _DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)


def import_perceptual(module: str) -> ModuleType:
    """Imports one of the packages of the `perceptual` extra."""
    return import_extra(module, "perceptual", "LPIPS or FID")


def download_weights(name: str) -> dict[str, np.ndarray]:
    """The weights in a Hugging Face repository, by their PyTorch names. They are downloaded once, and then cached."""
    hub, safetensors = import_perceptual("huggingface_hub"), import_perceptual("safetensors.numpy")
    return safetensors.load_file(hub.hf_hub_download(name, "model.safetensors"))


def imagenet_normalise(images: jax.Array) -> jax.Array:
    """Images in [0, 1], standardised by ImageNet's mean and deviation as these networks expect."""
    return (images - _MEAN) / _DEVIATION
