"""Marks clips, edits them as `hiwl stress` does, and counts those that read, and those that only tracing names.

python -m experiments.hiwl_video --data=clips
"""

import collections

from absl import flags

import hiwl_jax
from experiments.launch import launch
from hiwl_jax.video.clips import Clip
from hiwl_jax.video.kinds import container_of
from hiwl_jax.video.stress import EVERYDAY_EDITS, edited
from watermark_common.io.files import local_path, walk

DATA = flags.DEFINE_string("data", None, "A folder of clips.", required=True)
_RECIPIENTS = [f"screening no {number:03}" for number in range(200)]  # Of 16 bytes.


def _outcome(marker: hiwl_jax.Watermarker, suspect: bytes, original: bytes) -> str:
    if (reading := marker.read(suspect)).found:
        return "read" if reading.payload == _RECIPIENTS[0] else "wrong"
    named = [match.payload for match in marker.trace(suspect, original, _RECIPIENTS)]
    return (
        "called copied"
        if reading.copied
        else "lost"
        if not named
        else "traced"
        if named == _RECIPIENTS[:1]
        else "wrong"
    )


def main() -> None:
    marker = hiwl_jax.Watermarker(bytes(range(32)))
    counts = collections.defaultdict[str, collections.Counter[str]](collections.Counter)
    for path in filter(container_of, walk(local_path(DATA.value), set())):
        marked = Clip(marker.embed(original := path.read_bytes(), _RECIPIENTS[0]))
        outcomes = {name: _outcome(marker, edited(marked, edit), original) for name, edit in EVERYDAY_EDITS.items()}
        outcomes["unmarked"] = "wrong" if marker.read_all(original) else "nothing"
        print(path.name, f"{marked.size / len(original):.2f} times the size", outcomes, flush=True)
        for name, outcome in outcomes.items():
            counts[name][outcome] += 1
    for name, count in counts.items():
        print(f"{name:24}", dict(count))


if __name__ == "__main__":
    launch(main)
