"""The picture side's workloads: the distortions, SSIM, and each preset's training step."""

import dataclasses
import functools
from collections.abc import Iterator

import cv2
import jax
import numpy as np

from benchmarks.accelerator.workload import Workload
from hiwl_jax.distortions import TABLE_1, distort, draw, parse_mix
from hiwl_jax.networks import NetworkConfig, build_network
from hiwl_jax.training import PRESETS, TrainingConfig, losses
from hiwl_jax.training.batches import make_batch
from hiwl_jax.training.data import Source, load_batch
from hiwl_jax.training.resident import load_resident, locate_batch
from hiwl_jax.training.stages import Constants, initial_state, train_step

_SMALL = {"image_size": 32, "width": 4, "depth": 1, "decoder_width": 4}
_TIMED = ("hiwl-128", False), ("photo", False), ("gpu", False), ("gpu", True), ("paper", True)  # With bfloat16 or not.
_COMPARED = ("smoke", False), ("deep-smoke", True)


def made_up_picture(seed: int, height: int = 400, width: int = 600) -> np.ndarray:
    """Clouds of colour with detail at every scale, as uint8 RGB, so that the check needs no data."""
    rng = np.random.default_rng(seed)
    octaves = (cv2.resize(rng.normal(size=(2**level, 2**level, 3)), (width, height)) / level for level in range(2, 9))
    return np.clip(128 + 60 * sum(octaves), 0, 255).astype(np.uint8)


def training_step(name: str, bfloat16: bool, small: bool) -> Workload:
    """One step of a preset, fed as training feeds it. LPIPS is left out, since its weights are a download."""
    network_config, config = PRESETS[name]
    config = dataclasses.replace(config, bfloat16=bfloat16, lpips_weight=0.0)
    if small:
        network_config = dataclasses.replace(network_config, **_SMALL)  # type: ignore[arg-type]
        config = dataclasses.replace(config, patch_size=min(config.patch_size, network_config.image_size))
    network, (crops, masks, constants) = build_network(network_config), _first_crops(network_config, config)
    arguments = initial_state(network, config), make_batch(network, config, config.steps - 1, crops, masks), constants
    label = f"HiWL step, `{name}`, {'bfloat16' if bfloat16 else 'float32'}"
    return Workload(label, functools.partial(train_step, network, config), arguments, config.batch_size, exact=False)


def _first_crops(network: NetworkConfig, config: TrainingConfig) -> tuple[object, np.ndarray, Constants]:
    source = Source(2, functools.cache(made_up_picture))
    crops, masks = load_batch(source, network, config, 0)
    if resident := load_resident(source, network, config):
        return locate_batch(resident, network, config, 0), masks, Constants(pixels=resident.pixels)
    return crops, masks, Constants()


def workloads(small: bool) -> Iterator[Workload]:
    size, count = (32, len(TABLE_1)) if small else (128, 8 * len(TABLE_1))
    images = np.stack([made_up_picture(seed, size, size) for seed in range(count)]) / np.float32(255)
    mix = parse_mix(", ".join(TABLE_1))
    arguments = draw(jax.random.key(0), mix, count, 1), images, images[::-1], np.roll(images, 1, 0)
    yield Workload("The 18 distortions", functools.partial(distort, mix), arguments, count, exact=True)
    yield Workload("SSIM", losses.ssim_loss, (images, images[::-1]), count, exact=True)
    for name, bfloat16 in _COMPARED if small else _TIMED:
        yield training_step(name, bfloat16, small)
