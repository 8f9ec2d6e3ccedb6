"""Fits the perceptual loss's constants to Butteraugli, on random patterns over crops of large pictures.

python -m experiments.hiwl.fit_visibility --data=photos

It needs `butteraugli_main` from libjxl 0.7, and rewrites hiwl_jax/training/visibility.json.
"""

import json
import subprocess
import tempfile
from pathlib import Path

import cv2
import jax
import jax.numpy as jnp
import numpy as np
import optax
from absl import flags

from experiments.launch import launch
from hiwl_jax.colour import RGB_TO_OPPONENT
from hiwl_jax.search.coordinates import resized
from hiwl_jax.training.visibility import FITTED, Eye, visibility
from watermark_common.io.images import list_images, read_image

DATA = flags.DEFINE_string("data", None, "A folder of pictures, at least 1,024 pixels long.", required=True)
CROPS = flags.DEFINE_integer("crops_per_picture", 40, "How many patterns to score on each picture.")
_SIDE, _SCREEN_SIDE = 48, 102  # Of a crop at the mark's scale, and on a screen.
_STEPS, _BATCH, _HELD_OUT = 1200, 32, 200
_PEAK_NORM = 40
_START = Eye(
    log_cones=jnp.log(jnp.array([[0.3, 0.22, 0.02], [0.63, 0.69, 0.02], [0.08, 0.1, 0.2]])),
    log_dark_current=jnp.log(jnp.array([0.147, 0.147, 0.28])),
    band_weights=jnp.tile(jnp.diag(jnp.array([0.3, 0.7, 0.2])), (4, 1, 1)),
    pooled_shares=jnp.zeros(4),
    masking=jnp.log(jnp.array([3.0, 1.0, 2.0, 1.0])),
)


def _random_pattern(rng: np.random.Generator) -> np.ndarray:
    """One to three colours, each in a band of its own, with peaks that may be cut. It fades out towards the border."""
    radius = np.hypot(*np.meshgrid(*[np.fft.fftfreq(_SIDE)] * 2)) + 1e-9
    pattern = np.zeros((_SIDE, _SIDE, 3))
    for _ in range(rng.integers(1, 4)):
        band = np.exp(-((np.log(radius / rng.uniform(0.04, 0.24)) / rng.uniform(0.2, 0.6)) ** 2)) * (radius < 0.25)
        waves = np.fft.ifft2(np.fft.fft2(rng.normal(size=radius.shape)) * band).real
        colour = (
            rng.normal(size=3)
            * rng.choice([0.2, 1], 3)
            @ np.array([np.ones(3), 1.5 * RGB_TO_OPPONENT[:, 2], [0, 0, 4]])
        )
        pattern += np.tanh(waves / waves.std() * rng.uniform(0.1, 1.5))[..., None] * colour
    fade = np.clip((np.minimum(np.arange(_SIDE), np.arange(_SIDE)[::-1]) - 3) / 8, 0, 1)
    return pattern * (rng.uniform(1.2, 4) / pattern.std()) * np.outer(fade, fade)[..., None]


def _butteraugli(cover: np.ndarray, marked: np.ndarray) -> list[float]:
    """The largest distance, and the mean of its 3-, 6- and 12-norms."""
    with tempfile.TemporaryDirectory() as folder:
        paths = f"{folder}/cover.ppm", f"{folder}/marked.ppm"
        for path, image in zip(paths, (cover, marked), strict=True):
            cv2.imwrite(path, image[..., ::-1])
        words = subprocess.run(["butteraugli_main", *paths], capture_output=True, check=True).stdout.split()
    return [float(words[0]), float(words[-1])]


def _examples(path: Path, rng: np.random.Generator) -> list[tuple[np.ndarray, np.ndarray, list[float]]]:
    picture = read_image(path)
    screen, examples = resized(picture, 1024 / max(picture.shape))[0], []
    for _ in range(CROPS.value):
        top, left = rng.integers(np.array(screen.shape[:2]) - _SCREEN_SIDE)
        cover, pattern = screen[top : top + _SCREEN_SIDE, left : left + _SCREEN_SIDE], _random_pattern(rng)
        enlarged = cv2.resize(pattern, cover.shape[:2], interpolation=cv2.INTER_CUBIC)
        marked = np.rint(cover + enlarged).clip(0, 255).astype(np.uint8)
        small = cv2.resize(cover, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
        if (scores := _butteraugli(cover, marked))[0] > 1:  # A fainter pattern is mostly rounded away.
            examples.append((small / 255, np.clip(small + pattern, 0, 255) / 255, scores))
    return examples


def _misfit(eye: Eye, covers: jax.Array, marked: jax.Array, scores: jax.Array) -> jax.Array:
    """The root mean square of the log of predicted over true distance."""
    logs = jnp.log(visibility(eye, covers, marked))
    peak, *norms = (
        jnp.exp((jax.nn.logsumexp(power * logs, (1, 2)) - np.log(count)) / power)
        for power, count in ((_PEAK_NORM, 2), (3, _SIDE**2), (6, _SIDE**2), (12, _SIDE**2))
    )
    return jnp.sqrt(jnp.mean(jnp.log(jnp.stack([peak, sum(norms) / 3], 1) / scores) ** 2))


def main() -> None:
    rng = np.random.default_rng(0)
    examples = [example for path in list_images(Path(DATA.value)) for example in _examples(path, rng)]
    arrays = [np.array(each, np.float32) for each in zip(*examples, strict=True)]
    optimiser = optax.adam(optax.cosine_decay_schedule(0.02, _STEPS))

    @jax.jit
    def step(eye: Eye, state: optax.OptState, batch: list[jax.Array]) -> tuple[Eye, optax.OptState]:
        updates, state = optimiser.update(jax.grad(_misfit)(eye, *batch), state)
        return optax.apply_updates(eye, updates), state

    eye, state = _START, optimiser.init(_START)
    for _ in range(_STEPS):
        rows = rng.integers(_HELD_OUT, len(examples), size=_BATCH)
        eye, state = step(eye, state, [each[rows] for each in arrays])
    fields = (
        f'"{name}": {json.dumps(np.array(value, float).round(4).tolist())}' for name, value in eye._asdict().items()
    )
    FITTED.write_text("{\n  " + ",\n  ".join(fields) + "\n}\n")
    print(f"Misfit on held-out pictures: {_misfit(eye, *(jnp.asarray(each[:_HELD_OUT]) for each in arrays)):.1%}")


if __name__ == "__main__":
    launch(main)
