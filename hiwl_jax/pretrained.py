"""ImageNet networks from Hugging Face, for LPIPS and FID."""

import importlib.util

import jax
import numpy as np


def require_perceptual_extra() -> None:
    for module in ("huggingface_hub", "safetensors", "lpips", "torch"):
        if importlib.util.find_spec(module) is None:
            raise ModuleNotFoundError(f'LPIPS and FID need {module}: pip install "hiwl-jax[perceptual]".')


def download_weights(name: str) -> dict[str, np.ndarray]:
    require_perceptual_extra()
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    return load_file(hf_hub_download(name, "model.safetensors"))


def imagenet_normalise(images: jax.Array) -> jax.Array:
    return (images - np.array([0.485, 0.456, 0.406], np.float32)) / np.array([0.229, 0.224, 0.225], np.float32)
