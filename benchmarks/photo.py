"""Times `Watermarker` beside the PyPI peers, in memory and in one run. Run it on an idle machine.

BUILD.md says how to install the peers.
python benchmarks/photo.py [--photo=FILE] [--nolarge_rivagan]
"""

import functools
from pathlib import Path

import cv2
import numpy as np
from absl import app, flags, logging
from skimage import data
from timing import milliseconds

import hiwl_jax
from experiments.hiwl.peers import open_peer
from watermark_common.io.images import read_image

PHOTO = flags.DEFINE_string("photo", None, "A picture, in place of scikit-image's coffee cup.")
LARGE_RIVAGAN = flags.DEFINE_bool("large_rivagan", True, "Run rivaGan at 12 MP too, which takes many gigabytes.")


def _peer_times(name: str, image: np.ndarray, repeats: int) -> tuple[float, float]:
    peer, bgr = open_peer(name), image[..., ::-1].copy()
    bits = np.arange(peer.bits) % 2 == 1
    if name == "rivaGan":  # Only its reading is compared.
        return np.nan, milliseconds(peer.read, bgr, repeats=repeats)
    embedding = milliseconds(peer.embed, bgr, bits, repeats=repeats)
    return embedding, milliseconds(peer.read, peer.embed(bgr, bits), repeats=repeats)


def main(_: list[str]) -> None:
    logging.set_verbosity(logging.ERROR)
    photo = read_image(Path(PHOTO.value)) if PHOTO.value else data.coffee()
    marker, stranger = hiwl_jax.Watermarker(b"1" * 32), hiwl_jax.Watermarker(b"2" * 32)
    for size, repeats in (((768, 512), 3), ((4000, 3000), 1)):
        image = cv2.resize(photo, size, interpolation=cv2.INTER_CUBIC)
        marked = marker.embed(image, "benchmark")
        if not marker.read(marked):
            raise RuntimeError("The mark did not read back, so its time would mean nothing.")
        ours = functools.partial(milliseconds, repeats=3)
        single_shot = functools.partial(marker.embed, verify=False)
        ten_keys = [bytes([index]) * 32 for index in range(1, 11)]
        rows = [
            ("embed, verify=False", ours(single_shot, image, "benchmark"), "dwtDct", 0),
            ("embed", ours(marker.embed, image, "benchmark"), "dwtDctSvd", 0),
            ("read", ours(marker.read, marked), "dwtDctSvd", 1),
            ("read, no mark", ours(marker.read, image), "rivaGan", 1),
            ("read, no mark, ten keys", ours(marker.read, image, ten_keys), "rivaGan", 1),
            ("read, another key's mark", ours(stranger.read, marked), "rivaGan", 1),
        ]
        peers = ["dwtDct", "dwtDctSvd"] + ["rivaGan"] * (repeats > 1 or LARGE_RIVAGAN.value)
        times = {name: _peer_times(name, image, repeats) for name in peers}
        print(f"{size[0]} x {size[1]}")
        for job, time, peer, column in rows:
            theirs = times[peer][column] if peer in times else np.nan
            print(
                f"  {job:25}{time:8.1f} ms   {peer:10}{theirs:9.1f} ms   {theirs / time:5.1f} times as long", flush=True
            )
    square = cv2.resize(photo, (512, 512))
    batch = milliseconds(single_shot, np.stack([np.roll(square, 8 * step, 1) for step in range(64)]), "benchmark") / 64
    print(
        f"512 x 512, verify=False: {milliseconds(single_shot, square, 'benchmark'):.1f} ms, or {batch:.1f} in a batch"
    )
    print(f"first embed at a new size: {milliseconds(marker.embed, photo[:333], 'new', repeats=0):.0f} ms")
    print(f"first read at a new size: {milliseconds(marker.read, marker.embed(photo[:333], 'new'), repeats=0):.0f} ms")


if __name__ == "__main__":
    app.run(main)
