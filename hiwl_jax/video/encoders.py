"""The encoder that writes a clip's own codec again, with its colour description and near its bit rate."""

import os
from fractions import Fraction
from typing import NamedTuple

import av
from av.codec.context import Flags

from hiwl_jax.formats.errors import Refusal

_PROGRESSIVE = 0, 1  # FFmpeg's field orders: unknown, and progressive.
_MOST_KEYFRAME_GAP = 600  # Frames. The original's own keyframes are kept besides.
_PRORES_PROFILES = {"apco": "proxy", "apcs": "lt", "apcn": "standard", "apch": "hq", "ap4h": "4444", "ap4x": "4444xq"}
_H264_PROFILES = {"Constrained Baseline": "baseline", "Baseline": "baseline", "Main": "main"}


class Encoder(NamedTuple):
    """One of PyAV's encoders, and its options."""

    name: str
    options: dict[str, str]
    takes_bit_rate: bool = True
    interlaces: bool = False


ENCODERS = {
    "h264": Encoder("libx264", {"forced-idr": "1"}, interlaces=True),
    "hevc": Encoder("libx265", {"forced-idr": "1", "x265-params": "log-level=none"}),
    "vp8": Encoder("libvpx", {"cpu-used": "2"}),
    "vp9": Encoder("libvpx-vp9", {"cpu-used": "3", "row-mt": "1"}),
    "av1": Encoder("libsvtav1", {"preset": "8"}),
    "mpeg4": Encoder("mpeg4", {"qmin": "1", "bf": "2"}, interlaces=True),
    "mpeg2video": Encoder("mpeg2video", {"qmin": "1", "bf": "2"}, interlaces=True),
    "mjpeg": Encoder("mjpeg", {"qmin": "1"}),
    "prores": Encoder("prores_ks", {}, takes_bit_rate=False, interlaces=True),
    **{
        name: Encoder(name, {}, takes_bit_rate=False, interlaces=True)
        for name in ("ffv1", "ffvhuff", "huffyuv", "utvideo", "png", "qtrle", "rawvideo", "v210")
    },
}


def encoder_for(video: av.VideoStream) -> Encoder:
    """Raises a Refusal for a codec that cannot be written."""
    codec = video.cctx.codec.canonical_name
    if codec not in ENCODERS or ENCODERS[codec].name not in av.codecs_available:
        raise Refusal(f"Its video is {codec}, which cannot be written again. Convert it to H.264 or ProRes first.")
    if video.cctx.field_order not in _PROGRESSIVE and not ENCODERS[codec].interlaces:
        raise Refusal(f"Its video is interlaced {codec}, which cannot be written again. Deinterlace it first.")
    return ENCODERS[codec]


def open_encoder(
    video: av.VideoStream, first: av.VideoFrame, bit_rate: float, global_header: bool
) -> av.VideoCodecContext:
    """An open encoder for frames like `first`, which come from `video`."""
    source, (name, options, takes_bit_rate, _) = video.cctx, encoder_for(video)
    name += "rgb" if name == "libx264" and first.format.is_rgb else ""
    os.environ.setdefault("SVT_LOG", "1")  # That encoder would print its settings.
    encoder = av.CodecContext.create(name, "w")
    assert isinstance(encoder, av.VideoCodecContext)
    stored = "rgb24" if name == "libx264rgb" else source.pix_fmt or first.format.name
    if stored not in [each.name for each in encoder.codec.video_formats or [av.VideoFormat(stored)]]:
        raise Refusal(f"Its pixels are stored as {stored}, which {name} cannot write.")
    encoder.width, encoder.height, encoder.pix_fmt = first.width, first.height, stored
    encoder.framerate = rate = video.guessed_rate or video.average_rate or Fraction(25)
    coarse = name in ("mpeg4", "mpeg2video", "mjpeg")  # These count time in frames.
    encoder.time_base = Fraction(rate.denominator, rate.numerator) if coarse else video.time_base
    if aspect := video.sample_aspect_ratio or source.sample_aspect_ratio:
        encoder.sample_aspect_ratio = aspect
    for field in ("color_range", "color_primaries", "color_trc", "colorspace", "chroma_sample_location", "field_order"):
        setattr(encoder, field, getattr(source, field))
    encoder.flags |= Flags.global_header * global_header | Flags.frame_duration
    if source.field_order not in _PROGRESSIVE:
        encoder.flags |= Flags.interlaced_dct | Flags.interlaced_me
    if takes_bit_rate:
        encoder.bit_rate, encoder.gop_size = round(bit_rate), _MOST_KEYFRAME_GAP
        encoder.bit_rate_tolerance = min(round(bit_rate * 4), 2**31 - 1)
    profiles = {"libx264": _H264_PROFILES.get(source.profile or "")}
    profile = _PRORES_PROFILES.get(source.codec_tag) if name == "prores_ks" else profiles.get(name)
    encoder.options, encoder.thread_type = {**options, **({"profile": profile} if profile else {})}, "AUTO"
    encoder.open()
    return encoder
