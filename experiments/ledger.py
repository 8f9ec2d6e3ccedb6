"""Long measurements that resume: each finished part is kept as JSON, with where it ran and for how long."""

import importlib.metadata
import json
import platform
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from watermark_common.resuming import claim_folder, kept
from watermark_common.threads import count_cores

_PACKAGES = "hiwl-jax", "jax", "jaxlib", "flax", "optax", "numpy", "opencv-python-headless", "pillow"


def describe_machine() -> dict[str, Any]:
    """The processor, devices and library versions that a result is measured with."""
    cpu_info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", cpu_info.read_text()) if cpu_info.exists() else None
    return {
        "processor": named[1] if named else platform.machine(),
        "cores": count_cores(),
        "devices": [device.device_kind for device in jax.devices()],
        "versions": {"python": platform.python_version()} | {x: importlib.metadata.version(x) for x in _PACKAGES},
    }


class Ledger:
    """The parts of one job, which `settings` describe."""

    def __init__(self, folder: Path, settings: dict[str, Any]) -> None:
        claim_folder(folder, settings)
        self.folder = folder
        self._used: dict[str, dict[str, Any]] = {}

    def has(self, name: str) -> bool:
        return (self.folder / f"{name}.json").exists()

    def keep(self, name: str, measure: Callable[[], Any]) -> Any:
        """The value of the part `name`, which `measure` gives if it is not finished yet."""

        def timed() -> dict[str, Any]:
            start = time.monotonic()
            return {"value": measure(), "seconds": time.monotonic() - start, "machine": describe_machine()}

        self._used[name] = kept(self.folder / f"{name}.json", timed)
        return self._used[name]["value"]

    def settle(self) -> dict[str, Any]:
        """The machines and time behind the parts that were asked for since the last call."""
        parts, self._used = self._used.values(), {}
        machines = {json.dumps(part["machine"]): part["machine"] for part in parts}
        return {
            "machines": list(machines.values()) or [describe_machine()],
            "seconds": round(sum(part["seconds"] for part in parts)),
        }
