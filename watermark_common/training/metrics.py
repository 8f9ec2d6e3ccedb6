"""A training run's log: lines of JSON, and the same numbers for TensorBoard."""

import json
import time
from pathlib import Path

import jax
from tensorboardX import SummaryWriter


class MetricsLog:
    """Only the first host writes. Opening it drops what was logged after the checkpoint at `step`."""

    def __init__(self, folder: Path | None, step: int) -> None:
        self._path = folder / "metrics.jsonl" if folder and jax.process_index() == 0 else None
        self._start = time.monotonic()
        if self._path:
            self._board = SummaryWriter(str(self._path.with_name("tensorboard")), purge_step=step + 1)
            lines = self._path.read_text().splitlines(keepends=True) if self._path.exists() else []
            whole = (line for line in lines if line.endswith("\n") and json.loads(line)["step"] <= step)
            self._path.write_text("".join(whole))

    def write(self, step: int, values: dict[str, float]) -> None:
        if self._path:
            with self._path.open("a") as log:
                print(
                    json.dumps({"step": step, "seconds": round(time.monotonic() - self._start, 1)} | values), file=log
                )
            for name, value in values.items():
                self._board.add_scalar(name, value, step)
            self._board.flush()

    def close(self) -> None:
        if self._path:
            self._board.close()
