"""Times `capacity embed` and `verify` beside loading and saving the same file, each as a whole process.

python benchmarks/spread.py --checkpoint=model.safetensors
python benchmarks/spread.py --gigabytes=4

The second makes up a model of that size, whose largest tensor is a quarter of it. Run both on an idle machine.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags
from safetensors.numpy import save_file

from experiments.launch import launch

CHECKPOINT = flags.DEFINE_string("checkpoint", None, "A safetensors file.")
GIGABYTES = flags.DEFINE_float("gigabytes", 0.35, "Without one, the size of the model to make up.")
REPEATS = flags.DEFINE_integer("repeats", 3, "Runs of each job.", 1)
_WIDTH = 2048
_COPY = "import sys, ml_dtypes; from safetensors.numpy import *; save_file(load_file(sys.argv[1]), sys.argv[2])"
# A child of this process would start with this one's peak as its own, so each job reports for itself. It needs Linux.
_PEAK = "import atexit, os; atexit.register(lambda: os.system(f'grep VmHWM /proc/{os.getpid()}/status >&2')); "
_CAPACITY = "import sys; from capacity_jax.cli import main; sys.exit(main())"


def _make_up(path: Path) -> None:
    rng, rows = np.random.default_rng(0), int(GIGABYTES.value * 2**30 / 4 / _WIDTH)
    heights = [rows // 4] + [3 * _WIDTH] * round(rows / 4 / _WIDTH)
    save_file({str(at): rng.random((height, _WIDTH), np.float32) - 0.5 for at, height in enumerate(heights)}, path)


def _run(program: str, *arguments: object) -> tuple[float, float, float, str]:
    """Seconds on the clock, seconds of processor time, the peak in GB, and what the program printed."""
    before, start = os.times(), time.perf_counter()
    command = [sys.executable, "-c", _PEAK + program, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    used = sum(os.times()[2:4]) - sum(before[2:4])
    return time.perf_counter() - start, used, int(done.stderr.split()[-2]) / 2**20, done.stdout


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        key, output, clean = Path(name, "key"), Path(name, "output"), Path(CHECKPOINT.value or Path(name, "clean"))
        if not CHECKPOINT.value:
            _make_up(clean)
        commitment = _run(_CAPACITY, "keygen", key, "--identity", "our team", "--checkpoint", clean)[-1]
        jobs: dict[str, tuple[Any, ...]] = {
            "loading and saving": (_COPY, clean, output),
            "embed": (_CAPACITY, "embed", "--key", key, "--checkpoint", clean, "--output", output),
            "verify": (_CAPACITY, "verify", "--key", key, "--commitment", commitment, "--checkpoint", output),
        }
        runs: dict[str, list[tuple[float, ...]]] = {job: [] for job in jobs}
        for _ in range(REPEATS.value):
            for job, command in jobs.items():
                if job != "verify":
                    output.unlink(missing_ok=True)
                runs[job].append(_run(*command)[:3])
        medians = {job: [statistics.median(each) for each in zip(*laps, strict=True)] for job, laps in runs.items()}
        for job, (seconds, used, peak) in medians.items():
            ratio = seconds / medians["loading and saving"][0]
            print(f"{job}: {seconds:.2f} s ({ratio:.1f}x), {used:.2f} s of processor time, {peak:.2f} GB at the peak")


if __name__ == "__main__":
    launch(main)
