"""Telling a clip from a picture by its first bytes, which needs no PyAV."""

import importlib.util
import os
import re
from pathlib import Path
from typing import NamedTuple

from hiwl_jax import formats

SNIFFED_BYTES = 400
Source = Path | bytes


class Container(NamedTuple):
    """A kind of video file: FFmpeg's reader and writer for it, a pattern for its first bytes, and its extensions."""

    demuxer: str
    muxer: str | None  # None if it can be read but not marked.
    magic: bytes
    extensions: str


CONTAINERS = {
    "QuickTime": Container("mov", "mov", rb"....(ftypqt  |moov|mdat|wide)", ".mov"),
    "MP4": Container("mov", "mp4", rb"....ftyp(?!M4[ABP] |crx |jp2 |jxl )", ".mp4 .m4v .3gp"),
    "WebM": Container("matroska", "webm", rb"\x1aE\xdf\xa3.{0,60}webm", ".webm"),
    "Matroska": Container("matroska", "matroska", rb"\x1aE\xdf\xa3", ".mkv"),
    "AVI": Container("avi", "avi", rb"RIFF....AVI ", ".avi"),
    "MPEG-TS": Container("mpegts", "mpegts", rb"G[@_\0\x1f].{186}G.{187}G", ""),  # .ts is also TypeScript.
    "M2TS": Container("mpegts", None, rb"....G[@_\0\x1f].{190}G.{191}G", ".m2ts"),
    "MPEG-PS": Container("mpeg", None, rb"\0\0\x01\xba", ".mpg .mpeg"),
    "FLV": Container("flv", None, rb"FLV\x01", ".flv"),
}
EXTENSIONS = {extension: name for name, each in CONTAINERS.items() for extension in each.extensions.split()}
ALL_EXTENSIONS = formats.EXTENSIONS | EXTENSIONS  # Of pictures and of clips.


def sniff(start: bytes) -> str | None:
    """The container of a clip that starts with these bytes, or None for any other file."""
    if formats.sniff(start[: formats.SNIFFED_BYTES]):  # HEIC and AVIF start as MP4 does.
        return None
    return next((name for name, each in CONTAINERS.items() if re.match(each.magic, start, re.DOTALL)), None)


def container_of(source: Source) -> str | None:
    """The container of a file or of its bytes, or None if it is no clip."""
    if not isinstance(source, Path):
        return sniff(source[:SNIFFED_BYTES])
    if not source.is_file():
        return None
    with source.open("rb") as file:
        return sniff(file.read(SNIFFED_BYTES))


def is_supported() -> bool:
    """Whether PyAV is installed."""
    return importlib.util.find_spec("av") is not None


def as_clip(given: object) -> Source | None:
    """The path or bytes of a clip, if that is what was given. It raises ValueError for a clip if PyAV is missing."""
    if isinstance(given, str | os.PathLike):
        source: Source = Path(os.path.expanduser(given))  # noqa: PTH111  As `local_path` does.
    elif isinstance(given, bytes | bytearray | memoryview):
        source = bytes(given)
    else:
        return None
    if container_of(source) is None:
        return None
    if not is_supported():
        raise ValueError("A clip needs PyAV: pip install 'hiwl-jax[video]'")
    return source


def check_name(path: Path, container: str) -> None:
    """Raises ValueError if a clip in this container is about to be named like another kind of file."""
    named = ALL_EXTENSIONS.get(path.suffix.lower())
    if named and (named not in CONTAINERS or CONTAINERS[named].demuxer != CONTAINERS[container].demuxer):
        raise ValueError(f"{path} is named like a {named} file, but a copy keeps its clip's container, {container}.")
