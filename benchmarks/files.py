"""Times the `hiwl` command on folders of JPEGs, beside Pillow opening and saving them. Run it on an idle machine.

python benchmarks/files.py [--photos=FOLDER]
"""

import contextlib
import io
import itertools
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps
from sample_folders import fresh_output, load_photos, make_folder
from timing import milliseconds

import hiwl_jax
from experiments.launch import launch
from hiwl_jax import cli
from watermark_common.cli.process import keep_freed_memory
from watermark_common.threads import count_cores


def _pillow(folder: Path) -> None:
    output = fresh_output(folder)
    with ThreadPoolExecutor(count_cores()) as pool:
        list(pool.map(lambda path: Image.open(path).save(output / path.name, quality="keep"), folder.iterdir()))


def _hiwl(*arguments: object) -> None:
    with contextlib.redirect_stdout(unseen := io.TextIOWrapper(io.BytesIO())), contextlib.redirect_stderr(unseen):
        if cli.main(list(map(str, arguments))):
            raise RuntimeError("The command failed, so its time would mean nothing.")


def _embed(folder: Path, *options: str) -> None:
    _hiwl("embed", folder, "--output", fresh_output(folder), "--text", "benchmark", *options)


def _process(*arguments: object) -> float:
    """Runs the command as a process of its own, and returns its peak memory in MB."""
    # A small parent starts it, since a child's peak would otherwise count this process's memory.
    parent = "import os, subprocess as s, sys; p = s.Popen(sys.argv[1:], stdout=s.DEVNULL); r = os.wait4(p.pid, 0); "
    parent += "print(r[2].ru_maxrss); sys.exit(r[1] != 0)"
    command = [sys.executable, "-S", "-c", parent, sys.executable, "-m", "hiwl_jax.cli", *map(str, arguments)]
    return int(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout) / 1024


def _folders(root: Path) -> None:
    for name, count, size in (("web", 200, (1200, 800)), ("12 MP", 20, (4000, 3000)), ("60 MP", 1, (9500, 6320))):
        folder = make_folder(root / name, count, size)
        pillow = milliseconds(_pillow, folder)
        times = {
            "embed --no-verify": milliseconds(_embed, folder, "--no-verify"),
            "embed": milliseconds(_embed, folder),
        }
        times["read"] = milliseconds(_hiwl, "read", root / "output")
        ratios = "".join(f"   {job} {time / count:.1f} ({time / pillow:.2f}x)" for job, time in times.items())
        print(f"{count} x {name}, ms a file: Pillow {pillow / count:.1f}{ratios}", flush=True)
    print(f"60 MP: {_process('embed', folder, '--output', fresh_output(folder), '--text', 'x'):.0f} MB at the peak")


def _crops(root: Path, suffix: str) -> None:
    folder, residual = (
        make_folder(root / suffix[1:], 1000, (128, 128), suffix),
        hiwl_jax.load().residual(np.arange(64) % 2),
    )
    paths = list(folder.iterdir())

    def loop() -> None:
        output = fresh_output(folder)
        for path in paths:
            marked = np.rint(np.asarray(Image.open(path)) + residual).clip(0, 255).astype(np.uint8)
            Image.fromarray(marked).save(output / path.name, quality=90)

    def ours() -> None:
        output = fresh_output(folder)
        hiwl_jax.add_residual_to_files(paths, [output / path.name for path in paths], residual)

    theirs, time = milliseconds(loop), milliseconds(ours)
    print(f"1000 {suffix} crops: Pillow and NumPy {theirs:.0f} ms, ours {time:.0f} ms ({theirs / time:.2f}x as fast)")


def _jpeg_changes() -> None:
    marker = hiwl_jax.Watermarker()
    for width, quality in itertools.product((640, 1400), (50, 75, 90)):
        changes = []
        for photo in map(Image.fromarray, load_photos()):
            ImageOps.scale(photo, width / photo.width).save(file := io.BytesIO(), "JPEG", quality=quality)
            marked = marker.embed_file(original := file.getvalue(), "benchmark", verify=False).data
            before, after = (np.asarray(Image.open(io.BytesIO(each))) for each in (original, marked))
            changes.append((cv2.PSNR(before, after), len(marked) / len(original) - 1))
        print("{} wide at quality {}: {:.1f} dB, {:.1%} larger".format(width, quality, *np.mean(changes, 0)))


def main() -> None:
    keep_freed_memory()  # As `hiwl embed` does in a process of its own.
    _jpeg_changes()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as name:
        _folders(root := Path(name))
        for suffix in (".png", ".jpg"):
            _crops(root, suffix)
        for count in (1000, 10_000):
            folder = make_folder(root / str(count), count, (480, 320))
            peak = _process("embed", folder, "--output", fresh_output(folder), "--text", "x", "--no-verify")
            print(f"{count} files: {peak:.0f} MB at the peak", flush=True)


if __name__ == "__main__":
    launch(main)
