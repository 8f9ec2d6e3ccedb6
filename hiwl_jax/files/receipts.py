"""The strengths at which files were marked in place. With the original gone, a file cannot tell that itself."""

import contextlib
import hashlib
from pathlib import Path


class Receipts:
    """A log with a line for each marked file: a digest of its content, and the strength that was asked for.

    It holds no names, payloads or keys. It is a convenience, so a log that is missing or damaged stops nothing.
    """

    def __init__(self, path: Path | None) -> None:
        self._path, self._strengths = path, dict[str, float]()
        for line in path.read_text("ascii", "replace").splitlines() if path and path.is_file() else ():
            digest, _, strength = line.partition(" ")
            with contextlib.suppress(ValueError):
                self._strengths[digest] = float(strength)

    def add(self, data: bytes, strength: float) -> None:
        self._strengths[digest := _digest(data)] = strength
        if self._path:
            with contextlib.suppress(OSError), self._path.open("a") as log:
                log.write(f"{digest} {strength}\n")

    def strength(self, data: bytes) -> float | None:
        return self._strengths.get(_digest(data))


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
