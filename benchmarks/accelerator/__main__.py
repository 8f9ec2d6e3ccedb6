"""Checks this machine's accelerator, and writes a short report. It needs no data and no download.

python -m benchmarks.accelerator [--report=FILE] [--small]
"""

import functools
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import jax
import numpy as np
from absl import flags

from benchmarks.accelerator import capacity, hiwl
from benchmarks.accelerator.commands import run_commands
from benchmarks.accelerator.workload import Workload
from benchmarks.timing import milliseconds
from experiments.launch import launch
from watermark_common.io.files import write_new
from watermark_common.io.tables import markdown
from watermark_common.threads import count_cores

REPORT = flags.DEFINE_string("report", "output/accelerator-report.md", "Where to write the report.")
SMALL = flags.DEFINE_bool("small", None, "Time tiny networks, which is the default where there is only a CPU.")
_EXACT_TOLERANCE, _NETWORK_TOLERANCE = 2e-5, 0.05
_QUANTILE = 0.99  # A few values fall on the other side of a rounding to 8 bits, on any two devices.
_SECONDS_ALLOWED = 400
_FAILED = "FAILED"

Row = list[str]


def _compiled(workload: Workload, device: Any) -> Callable[[], Any]:
    arguments = jax.device_put(workload.arguments, device)
    function = jax.jit(workload.function).lower(*arguments).compile()
    return lambda: jax.block_until_ready(function(*arguments))


def _numbers(tree: Any) -> np.ndarray:
    leaves = (leaf for leaf in jax.tree.leaves(tree) if not jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key))
    return np.concatenate([np.asarray(leaf, float).ravel() for leaf in leaves])


def _compare(workload: Workload) -> Callable[[], Row]:
    runs = [_compiled(workload, device) for device in (jax.devices()[0], jax.devices("cpu")[0])]

    def row() -> Row:
        here, reference = (_numbers(run()) for run in runs)
        difference = np.quantile(np.abs(here - reference), _QUANTILE) / np.sqrt(np.mean(reference**2))
        tolerance = _EXACT_TOLERANCE if workload.exact else _NETWORK_TOLERANCE
        return ["agrees" if difference <= tolerance else _FAILED, f"{difference:.1e}", f"{tolerance:.0e}"]

    return row


def _time(workload: Workload) -> Callable[[], Row]:
    run = _compiled(workload, jax.devices()[0])

    def row() -> Row:
        taken = milliseconds(run)
        return [
            "ran" if np.isfinite(_numbers(run())).all() else _FAILED,
            f"{taken:.1f}",
            f"{1e3 * workload.items / taken:,.0f}",
        ]

    return row


def _rows(jobs: Sequence[tuple[Callable[[Workload], Callable[[], Row]], Workload]], deadline: float) -> Iterator[Row]:
    """Compiles side by side, which takes most of the time, and then runs one job after another."""
    pool = ThreadPoolExecutor(count_cores())
    futures = [pool.submit(prepare, workload) for prepare, workload in jobs]
    wait(futures, deadline - time.monotonic())
    pool.shutdown(wait=False, cancel_futures=True)
    for (_, workload), future in zip(jobs, futures, strict=True):
        try:
            yield [workload.name, *future.result(0)()]
        except Exception as error:  # One failure, such as too little memory, should not cost the rest of the report.
            yield [
                workload.name,
                f"{_FAILED}: {type(error).__name__} {str(error).partition(os.linesep)[0][:200]}",
                "",
                "",
            ]


def main() -> None:
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:  # First, while this process holds none of the device.
        commands = [
            [name, f"{_FAILED}: {why}" if why else "ran", f"{seconds:.1f}"]
            for name, seconds, why in run_commands(Path(folder))
        ]
    device = jax.devices()[0]
    small = device.platform == "cpu" if SMALL.value is None else SMALL.value
    workloads = functools.cache(lambda small: [*hiwl.workloads(small), *capacity.workloads(small)])
    jobs = [(_compare, each) for each in workloads(True)] + [(_time, each) for each in workloads(small)]
    rows = list(_rows(jobs, start + _SECONDS_ALLOWED))
    compared, timed = rows[: len(workloads(True))], rows[len(workloads(True)) :]
    report = "\n\n".join(
        [
            "# Accelerator check",
            f"{device.device_kind}, JAX {jax.__version__}, {time.monotonic() - start:.0f} s in all.",
            "## Results beside the CPU's\n\nThe difference is its 99th percentile, over the results' root mean square.",
            markdown(["Tiny workload", "Verdict", "Difference", "Allowed"], compared, labels=2),
            "## Speed",
            markdown(["Tiny workload" if small else "Workload", "Verdict", "ms", "Items a second"], timed, labels=2),
            markdown(["Command", "Verdict", "Seconds"], commands, labels=2),
        ]
    )
    write_new(Path(REPORT.value), f"{report}\n".encode(), overwrite=True)
    print(f"{report}\n\nWritten to {REPORT.value}.")
    sys.exit(_FAILED in report)


if __name__ == "__main__":
    launch(main)
