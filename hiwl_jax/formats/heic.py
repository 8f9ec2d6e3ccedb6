"""HEIC of 8 to 12 bits. It needs the `heic` extra, because pillow-heif's wheels are under the GPL."""

import importlib.util
import io
from typing import Any, NamedTuple

import numpy as np

from hiwl_jax.formats.avif import note_boxes
from hiwl_jax.formats.picture import Frame, Header, Picture, as_large_as
from hiwl_jax.formats.previews import take_metadata

_QUALITIES = 58, 70, 85


class _Native(NamedTuple):
    size: int
    info: dict[str, Any]


def _library() -> Any:
    if importlib.util.find_spec("pillow_heif") is None:
        raise ValueError('HEIC needs an extra: pip install "hiwl-jax[heic]". Or export a JPEG.')
    import pillow_heif

    return pillow_heif


def _open(data: bytes) -> Any:
    return _library().open_heif(io.BytesIO(data), convert_hdr_to_8bit=False)


def header(data: bytes) -> Header:
    return Header(*_open(data).size)


def _frame(file: Any) -> Frame:
    return Frame(np.atleast_3d(np.array(file)), file.mode.partition(";")[0].replace("I", "L").replace("a", "A"))


def views(data: bytes, scale: float) -> list[Frame]:
    return [_frame(_open(data))]


def decode(data: bytes) -> Picture:
    file = _open(data)
    picture, info = Picture([_frame(file)], lossless=False), file.info.copy()
    _library().set_orientation(info)  # The decoder has turned the pixels upright.
    take_metadata(info, picture)
    note_boxes(data, picture)
    picture.extras += ["depth or gain maps"] * bool(info.get("depth_images") or info.get("aux"))
    picture.extras += ["further images"] * (len(file) > 1)
    kept = {name: info[name] for name in ("chroma", "metadata", "icc_profile_type", "nclx_profile") if name in info}
    picture.native = _Native(len(data), kept | {"bit_depth": info["bit_depth"]})
    return picture


def encode(picture: Picture) -> bytes:
    (size, info), frame = picture.native or _Native(0, {}), picture.frames[0].unpadded()
    mode, pixels = frame.mode + ";16" * frame.deep, frame.pixels.tobytes()

    def save(quality: int) -> bytes:
        saved, options = (
            io.BytesIO(),
            picture.metadata | info | {"quality": quality, "enc_params": {"preset": "faster"}},
        )
        _library().encode(mode, frame.pixels.shape[1::-1], pixels, saved, **options)
        return saved.getvalue()

    return as_large_as(size, _QUALITIES if size else _QUALITIES[1:], save)
