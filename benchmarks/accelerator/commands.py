"""Both commands, run whole as a user would, on made-up inputs."""

import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import safetensors.numpy
from PIL import Image

from benchmarks.accelerator.hiwl import made_up_picture

_LONGEST_SECONDS = 90
_COMMANDS = (
    "hiwl keygen {0}/picture.key",
    "hiwl embed {0}/picture.jpg --output {0}/marked.jpg --text check --key {0}/picture.key",
    "hiwl read {0}/marked.jpg --key {0}/picture.key",
    "capacity keygen {0}/model.key --identity check --checkpoint {0}/model.safetensors",
    "capacity embed --key {0}/model.key --checkpoint {0}/model.safetensors --output {0}/marked.safetensors",
    "capacity verify --key {0}/model.key --commitment {0}/commitment.txt --checkpoint {0}/marked.safetensors",
)


def run_commands(folder: Path) -> Iterator[tuple[str, float, str]]:
    """Each command's name, its seconds, and why it failed, if it did. A mark that is not found is a failure."""
    Image.fromarray(made_up_picture(0, 1200, 1600)).save(folder / "picture.jpg")
    kernels = np.random.default_rng(0).normal(0, 0.02, (8, 1024, 1024)).astype(np.float32)
    safetensors.numpy.save_file(
        {f"{index}.weight": each for index, each in enumerate(kernels)}, folder / "model.safetensors"
    )
    for command in _COMMANDS:
        program, *arguments = (word.format(folder) for word in command.split())
        name, start = f"{program} {arguments[0]}", time.perf_counter()
        try:
            ended = subprocess.run(
                [sys.executable, "-m", f"{program}_jax.cli", *arguments],
                capture_output=True,
                text=True,
                timeout=_LONGEST_SECONDS,
            )
        except subprocess.TimeoutExpired:
            yield name, time.perf_counter() - start, "it did not end"
            continue
        if name == "capacity keygen":
            (folder / "commitment.txt").write_text(ended.stdout)
        last_line = (ended.stderr or ended.stdout).strip().rpartition("\n")[2]
        yield name, time.perf_counter() - start, f"status {ended.returncode}: {last_line}" if ended.returncode else ""
