"""The Flax LPIPS and Inception against their PyTorch originals. Run with `make test-pretrained`."""

import jax
import numpy as np
import pytest

from hiwl_jax.metrics import quality
from hiwl_jax.metrics.inception import Inception, load_inception_params
from hiwl_jax.metrics.pretrained import download_weights

pytestmark = pytest.mark.pretrained


def as_tensor(images):
    import torch

    return torch.tensor(images / 255).float().permute(0, 3, 1, 2)


def torch_weights(name):
    import torch

    return {key: torch.tensor(value) for key, value in download_weights(name).items()}


def test_lpips_matches_the_authors_package(crops, marked, monkeypatch):
    import lpips

    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")  # Its own weights are in PyTorch's oldest format.
    original = lpips.LPIPS(net="vgg", pnet_rand=True, verbose=False)
    vgg = torch_weights("timm/vgg16.tv_in1k")
    original.net.load_state_dict({key: vgg[f"features.{key.split('.', 1)[1]}"] for key in original.net.state_dict()})
    for changed in (marked[:2], crops[2:4]):
        expected = original(as_tensor(crops[:2]), as_tensor(changed), normalize=True).mean().item()
        assert quality.lpips(crops[:2], changed) == pytest.approx(expected, rel=1e-3)


def test_inception_matches_torchvision(crops):
    import torch
    import torchvision

    original = torchvision.models.inception_v3(init_weights=False)
    missing = original.load_state_dict(torch_weights("timm/inception_v3.tv_in1k"), strict=False).missing_keys
    assert all(key.startswith("AuxLogits") for key in missing)
    original.fc = torch.nn.Identity()
    resized = torch.nn.functional.interpolate(as_tensor(crops[:2]), 299, mode="bilinear")
    expected = original.eval()(torchvision.transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])(resized))
    ours = jax.jit(Inception().apply)(load_inception_params(), crops[:2] / 255)
    np.testing.assert_allclose(ours, expected.detach().numpy(), atol=1e-3)
