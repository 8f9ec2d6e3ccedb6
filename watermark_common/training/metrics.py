"""A training run's log: lines of JSON, and the same numbers for TensorBoard if its extra is installed."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import jax

from watermark_common.extras import import_extra
from watermark_common.io.files import write_new


def _open_tensorboard(folder: Path, step: int) -> Any:
    try:
        tensorboardx = import_extra("tensorboardX", "tensorboard", "Logging to TensorBoard too")
    except ModuleNotFoundError as missing:
        print(f"note: {missing}", file=sys.stderr)
        return None
    return tensorboardx.SummaryWriter(str(folder), purge_step=step + 1)


class MetricsLog:
    """`metrics.jsonl` and `tensorboard/` in a run's folder. Only the first host writes, and only if there is a folder.

    Opening it drops what was logged after the checkpoint at `step`, since those steps are about to be repeated.
    """

    def __init__(self, folder: Path | None, step: int) -> None:
        self._path = folder / "metrics.jsonl" if folder and jax.process_index() == 0 else None
        self._board, self._start = None, time.monotonic()
        if self._path:
            lines = self._path.read_text().splitlines(keepends=True) if self._path.exists() else []
            kept = (line for line in lines if line.endswith("\n") and json.loads(line)["step"] <= step)
            write_new(self._path, "".join(kept).encode(), overwrite=True)
            self._board = _open_tensorboard(self._path.with_name("tensorboard"), step)

    def write(self, step: int, values: dict[str, float]) -> None:
        if self._path:
            line = {"step": step, "seconds": round(time.monotonic() - self._start, 1)} | values
            with self._path.open("a") as log:
                print(json.dumps(line), file=log)
        if self._board:
            for name, value in values.items():
                self._board.add_scalar(name, value, step)
            self._board.flush()

    def close(self) -> None:
        if self._board:
            self._board.close()
