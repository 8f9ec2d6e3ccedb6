"""Times `hiwl trace`, start-up included, among originals that are indexed already. Run it on an idle machine.

python benchmarks/tracing.py --photos=FOLDER --work=FOLDER [--sizes=1000,10000] [--repeats=3]

The folders and their index stay in --work, so only the first run makes them. Past the number of photos, the originals
are small crops of them, which also gives each photo near-duplicates.
"""

import json
import os
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from absl import flags
from PIL import Image
from tqdm import tqdm

from experiments.launch import launch
from watermark_common.io.images import list_images, read_image

PHOTOS = flags.DEFINE_string("photos", None, "A folder of distinct photos, 1,000 or more.", required=True)
WORK = flags.DEFINE_string("work", None, "A folder for the originals and their index.", required=True)
SIZES = flags.DEFINE_list("sizes", "1000,10000", "The numbers of originals, in whole thousands.")
REPEATS = flags.DEFINE_integer("repeats", 3, "Timed runs for each suspect, after one that fills caches.", lower_bound=1)
_RECIPIENTS, _LEAKER, _SUSPECTS = 200, "agency 137", 3
_PART = 1000  # Originals to a folder. A larger archive adds folders, so no picture is indexed twice.
_VARIATION_SIDE = 288


def _hiwl(*arguments: object) -> tuple[str, float, float]:
    """What the command printed, and its seconds by the clock and of the processor."""
    wall, cpu = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = [sys.executable, "-m", "hiwl_jax.cli", *map(str, arguments)]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return printed, time.perf_counter() - wall, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu


def _variation(photo: Path, seed: int) -> Image.Image:
    rng, image = np.random.default_rng(seed), Image.fromarray(read_image(photo))
    left, top = rng.uniform(0, 0.3, 2) * image.size
    image = image.crop((left, top, left + 0.7 * image.width, top + 0.7 * image.height))
    image.thumbnail((_VARIATION_SIDE, _VARIATION_SIDE))
    return image


def _part(work: Path, photos: list[Path], part: int) -> Path:
    if not (folder := work / f"originals-{part}").exists():
        (partial := work / "partial").mkdir(exist_ok=True)
        for number in tqdm(range(part * _PART, (part + 1) * _PART), folder.name, leave=False, disable=None):
            if number < len(photos):
                shutil.copyfile(photos[number], partial / f"{number}{photos[number].suffix}")
            else:
                _variation(photos[number % len(photos)], number).save(partial / f"{number}.jpg", quality=90)
        partial.rename(folder)
    return folder


def _leaks(work: Path, originals: list[Path], key: Path) -> list[Path]:
    """One recipient's copies, each cropped to half its area and saved as a JPEG of quality 75."""
    _hiwl("embed", *originals, "--text", _LEAKER, "--output", f"{work / 'copies'}/", "--key", key, "--overwrite")
    leaks = [work / f"leak-{original.stem}.jpg" for original in originals]
    for original, leak in zip(originals, leaks, strict=True):
        pixels = read_image(work / "copies" / original.name)
        top, left = (round(0.15 * side) for side in pixels.shape[:2])
        Image.fromarray(pixels[top:-top, left:-left]).save(leak, quality=75)
    return leaks


def main() -> None:
    (work := Path(WORK.value).resolve()).mkdir(parents=True, exist_ok=True)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
    os.environ |= {"PYTHONPYCACHEPREFIX": str(work / "bytecode"), "XDG_CACHE_HOME": str(work / "cache")}
    if not (key := work / "benchmark.key").exists():
        _hiwl("keygen", key)
    (names := work / "names.txt").write_text("".join(f"agency {number}\n" for number in range(_RECIPIENTS)))
    photos = list_images(Path(PHOTOS.value))
    leaks = _leaks(work, sorted(_part(work, photos, 0).iterdir())[:: _PART // _SUSPECTS][:_SUSPECTS], key)
    for size in map(int, SIZES.value):
        folders = [f"--originals={_part(work, photos, part)}" for part in range(size // _PART)]
        for leak in leaks:
            arguments = "trace", leak, *folders, "--recipients", names, "--key", key, "--json"
            first, *runs = [_hiwl(*arguments) for _ in range(1 + REPEATS.value)]
            named = [match["recipient"] for match in json.loads(first[0])["matches"]]
            wall, cpu = np.median([run[1:] for run in runs], 0)
            print(
                f"{leak.name} among {size:,} originals and {_RECIPIENTS} recipients: {wall:.2f} s, {cpu:.2f} s of "
                f"processor time; the first run {first[1]:.1f} s and {first[2]:.1f} s. Named {named}, leaker {_LEAKER}",
                flush=True,
            )


if __name__ == "__main__":
    launch(main)
