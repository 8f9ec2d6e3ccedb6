"""The watermarking packages on PyPI, behind the interface that scoring uses."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

SMALLEST_SIDE = 256  # invisible-watermark refuses less.


@dataclasses.dataclass(frozen=True)
class Peer:
    """Another package's watermark. `embed` and `read` are its own calls, on one BGR image."""

    bits: int
    embed: Callable[[np.ndarray, np.ndarray], np.ndarray]
    read: Callable[[np.ndarray], Any]

    def residual(self, bits: Any, reference: Any = None) -> np.ndarray:
        return self.embed(reference[..., ::-1].copy(), bits)[..., ::-1].astype(np.float32) - reference

    def decode(self, images: Any) -> np.ndarray:
        return np.array([self.read(image[..., ::-1].copy()) for image in images], bool)


def _invisible_watermark(method: str, length: int) -> Peer:
    from imwatermark import WatermarkDecoder, WatermarkEncoder

    encoder, decoder = WatermarkEncoder(), WatermarkDecoder("bits", length)
    if method == "rivaGan":
        encoder.loadModel()

    def embed(image: np.ndarray, bits: np.ndarray) -> np.ndarray:
        encoder.set_watermark("bits", bits.astype(int).tolist())
        return encoder.encode(image, method)

    return Peer(length, embed, functools.partial(decoder.decode, method=method))


def _blind_watermark(length: int) -> Peer:
    from blind_watermark import WaterMark, bw_notes

    bw_notes.close()  # Its greeting.

    def embed(image: np.ndarray, bits: np.ndarray) -> np.ndarray:
        marker = WaterMark()
        marker.read_img(img=image)
        marker.read_wm(bits.copy(), mode="bit")
        return np.rint(marker.embed()).astype(np.uint8)

    return Peer(length, embed, lambda image: WaterMark().extract(embed_img=image, wm_shape=length, mode="bit"))


PEERS: dict[str, Callable[[], Peer]] = {
    "dwtDct": functools.partial(_invisible_watermark, "dwtDct", 64),
    "dwtDctSvd": functools.partial(_invisible_watermark, "dwtDctSvd", 64),
    "rivaGan": functools.partial(_invisible_watermark, "rivaGan", 32),
    "blind-watermark": functools.partial(_blind_watermark, 64),
}


def open_peer(name: str) -> Peer:
    """Loads one of PEERS, or says how to install it."""
    try:
        return PEERS[name]()
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f"The peer {name} needs {error.name}; BUILD.md says how to install it.") from error
