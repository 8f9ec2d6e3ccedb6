"""Times whole `hiwl` commands, start-up included, beside the least that each job could cost. Run it on an idle machine.

python benchmarks/commands.py [--photos=FOLDER] [--count=60] [--repeats=5]
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from absl import flags
from sample_folders import fresh_output, make_folder

from experiments.launch import launch

COUNT = flags.DEFINE_integer("count", 60, "The 12 MP JPEGs to mark.", lower_bound=1)
REPEATS = flags.DEFINE_integer("repeats", 5, "Timed runs of each command, after one that fills caches.", lower_bound=1)
_READ_TARGET, _EMBED_TARGET = 1.7, 2.5
_HIWL = "-m", "hiwl_jax.cli"
# It prints its own time, so that Python's start-up does not count against Pillow.
_PILLOW = """
import concurrent.futures, pathlib, sys, time
from PIL import Image
folder, output = map(pathlib.Path, sys.argv[1:])
wall, cpu = time.perf_counter(), time.process_time()
with concurrent.futures.ThreadPoolExecutor(2) as pool:
    list(pool.map(lambda path: Image.open(path).save(output / path.name, quality="keep"), folder.iterdir()))
print(time.perf_counter() - wall, time.process_time() - cpu)
"""
Seconds = Sequence[float]  # By the clock, and of the processor.


def _python(*arguments: object) -> bytes:
    return subprocess.run([sys.executable, *map(str, arguments)], check=True, stdout=subprocess.PIPE).stdout


def _timed(*arguments: object) -> Seconds:
    def now() -> np.ndarray:
        return np.array([time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])])

    start = now()
    _python(*arguments)
    return (now() - start).tolist()


def _compare(title: str, ours: Callable[[], Seconds], floor: Callable[[], Seconds], target: float) -> None:
    """The two take turns, so that a change in the machine's speed affects both alike."""
    _, *runs = [(ours(), floor()) for _ in range(1 + REPEATS.value)]
    (wall, cpu), (floor_wall, floor_cpu) = np.median(runs, 0)
    print(
        f"{title}: {wall:.2f} s against {floor_wall:.2f} s, or {wall / floor_wall:.2f} times (target {target}); "
        f"in processor time {cpu:.2f} s against {floor_cpu:.2f} s, or {cpu / floor_cpu:.2f} times",
        flush=True,
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
        os.environ |= {"PYTHONPYCACHEPREFIX": str(root / "bytecode"), "XDG_CACHE_HOME": str(root / "cache")}
        _python(*_HIWL, "keygen", key := root / "benchmark.key")
        marking = "--text", "benchmark", "--key", key
        _python(*_HIWL, "embed", make_folder(root / "small", 1, (640, 480)), "--output", root / "marked", *marking)
        _compare(
            'hiwl read of a 640 x 480 JPEG, against python -c "import jax, cv2"',
            lambda: _timed(*_HIWL, "read", root / "marked/0.jpg", "--key", key),
            lambda: _timed("-c", "import jax, cv2"),
            _READ_TARGET,
        )
        folder = make_folder(root / "large", COUNT.value, (4000, 3000))
        _compare(
            f"hiwl embed of {COUNT.value} JPEGs of 12 MP, against Pillow's open and save on two threads",
            lambda: _timed(*_HIWL, "embed", folder, "--output", fresh_output(folder), *marking),
            lambda: list(map(float, _python("-c", _PILLOW, folder, fresh_output(folder)).split())),
            _EMBED_TARGET,
        )


if __name__ == "__main__":
    launch(main)
