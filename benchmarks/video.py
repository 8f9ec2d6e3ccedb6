"""Times marking and reading clips, beside a plain transcode with the same settings. Run it on an idle machine.

python benchmarks/video.py CLIP...
"""

import functools
import io
import sys
from pathlib import Path

from timing import milliseconds

import hiwl_jax
from hiwl_jax.video.clips import Clip
from hiwl_jax.video.marking import marked_bit_rate
from hiwl_jax.video.transcoding import transcode


def main(paths: list[str]) -> None:
    marker, once = hiwl_jax.Watermarker(b"1" * 32), functools.partial(milliseconds, repeats=0)
    marker.embed_file(paths[0], "compiling")
    print("clip, seconds, size, transcode in seconds; over that: embed, verify=False; over the length: read_all, read")
    for path in map(Path, paths):
        clip = Clip(path)
        plain = once(transcode, clip, io.BytesIO(), iter, marked_bit_rate(clip.summarise_packets()))
        marking = once(marker.embed_clip, path, file := io.BytesIO(), "benchmark")
        unverified = once(functools.partial(marker.embed_clip, verify=False), path, io.BytesIO(), "benchmark")
        readings = (once(read, file.getvalue()) / 1e3 / clip.seconds for read in (marker.read_all, marker.read))
        figures = clip.seconds, len(file.getvalue()) / clip.size, plain / 1e3, marking / plain, unverified / plain
        print(f"{path.name:16}", *(f"{each:6.2f}" for each in (*figures, *readings)), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
