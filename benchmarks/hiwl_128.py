"""Times marking and reading with `hiwl-128`. Run it on an idle machine.

python benchmarks/hiwl_128.py [--data=FOLDER]
"""

from pathlib import Path

import numpy as np
from absl import app, flags, logging
from skimage import data
from timing import milliseconds

import hiwl_jax
from hiwl_jax.evaluation import SUITES, load_covers
from hiwl_jax.evaluation.edits import Trial
from hiwl_jax.pixels import crop

DATA = flags.DEFINE_string("data", None, "A folder of pictures, in place of scikit-image's photos.")
_GEOMETRIC = ("resize", "crop", "pip", "padding", "rotate", "shear", "affine")


def _numpy_add(images: np.ndarray, residual: np.ndarray) -> np.ndarray:
    return np.clip(np.rint(images + residual), 0, 255).astype(np.uint8)


def main(_: list[str]) -> None:
    logging.set_verbosity(logging.ERROR)
    rng, model = np.random.default_rng(0), hiwl_jax.load("hiwl-128")
    if DATA.value:
        covers = load_covers(Path(DATA.value), 128, 100)
    else:
        photos = [data.astronaut(), data.coffee(), data.chelsea(), data.rocket()] * 25
        covers = np.stack([crop(photo, 128, (rng.random(), rng.random())) for photo in photos])
    bits = rng.random(64) < 0.5
    residual = model.residual(bits)
    print(f"make a residual      {milliseconds(model.residual, bits):7.2f} ms")
    for count in (1, 1000, 10_000):
        batch = np.resize(covers, (count, 128, 128, 3))
        ours, plain = (milliseconds(add, batch, residual, repeats=21) for add in (hiwl_jax.add_residual, _numpy_add))
        print(f"add to {count:6} crops  {ours:7.2f} ms; NumPy float32 {plain:.2f} ms, {plain / ours:.1f} times as long")
    print(f"latent encode        {milliseconds(model.encode, covers, bits) / len(covers):7.2f} ms a crop")

    marked = hiwl_jax.add_residual(covers, residual)
    trials = [Trial(marked[i], covers[i], covers[i - 1], rng) for i in range(len(covers))]
    batches = {"unedited": marked, "one alone": marked[:1], "unmarked": covers}
    batches |= {name: np.stack([SUITES["released"][name](trial) for trial in trials]) for name in _GEOMETRIC}
    times = {}
    for name, batch in batches.items():
        times[name] = milliseconds(model.decode, batch, repeats=1) / len(batch)
        print(f"decode {name:13} {times[name]:7.2f} ms a crop")
    print(f"mean of geometric    {np.mean([times[name] for name in _GEOMETRIC]):7.2f} ms a crop")


if __name__ == "__main__":
    app.run(main)
