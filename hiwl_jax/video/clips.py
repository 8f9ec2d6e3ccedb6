"""Opening a clip, from a path or from bytes, and decoding its frames."""

import contextlib
import hashlib
import io
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import av
import numpy as np
from av.stream import Disposition
from tqdm import tqdm

from hiwl_jax.formats.errors import Refusal
from hiwl_jax.video.kinds import CONTAINERS, SNIFFED_BYTES, Source, sniff

MOST_PIXELS = 8192 * 4320  # Of one frame.
_USUAL_RATE = 25
_STILLS = Disposition.attached_pic | Disposition.timed_thumbnails


class PacketSummary(NamedTuple):
    """What a pass over a clip's packets tells, without decoding them."""

    digest: bytes  # The SHA-256 of the video's packets.
    size: int  # Their bytes.
    frames: int
    seconds: float
    is_whole: bool  # False if a packet is cut short, or the header promises more than there is.


@contextlib.contextmanager
def reporting(job: str) -> Iterator[None]:
    """Turns FFmpeg's complaints into a Refusal that starts "Cannot `job`"."""
    try:
        yield
    except av.FFmpegError as error:
        raise Refusal(f"Cannot {job} ({error.strerror}).") from error


def to_rgb(frame: av.VideoFrame, size: tuple[int, int] | None = None) -> np.ndarray:
    """A frame as uint8 RGB, at its own size or at (width, height). HDR keeps its own transfer curve."""
    width, height = size or (frame.width, frame.height)
    method = "AREA" if width <= frame.width else "BICUBIC"
    flags = av.video.reformatter.Interpolation
    exact = flags[method] | flags.FULL_CHR_H_INT | flags.ACCURATE_RND
    rgb = frame.reformat(width, height, "rgb24", interpolation=exact, threads=1)
    return np.ascontiguousarray(rgb.to_ndarray())


class Clip:
    """A clip's file. Each pass over it opens it anew, so that none depends on seeking."""

    def __init__(self, source: Source | BinaryIO) -> None:
        self._source = source
        with self._file() as file:
            kind, self.size = sniff(file.read(SNIFFED_BYTES)), file.seek(0, io.SEEK_END)
        if kind is None:
            raise Refusal(f"Not a clip; expected one of {', '.join(CONTAINERS)}.")
        self.kind = kind
        with self.opened() as (container, video):
            self.width, self.height = video.cctx.width, video.cctx.height
            self.rate = float(video.average_rate or video.guessed_rate or _USUAL_RATE)
            self.seconds = (container.duration or 0) / av.time_base  # As the header has it.
            self.start = (container.start_time or 0) / av.time_base
        if not 0 < self.width * self.height <= MOST_PIXELS:
            raise Refusal(f"Its frames are {self.width} x {self.height}; expected at most 8192 x 4320.")

    @contextlib.contextmanager
    def _file(self) -> Iterator[BinaryIO]:
        if isinstance(self._source, Path | bytes):
            with self._source.open("rb") if isinstance(self._source, Path) else io.BytesIO(self._source) as file:
                yield file
        else:
            self._source.seek(0)
            yield self._source

    def digest(self) -> str:
        """The file's SHA-256, in hex."""
        with self._file() as file:
            return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]

    def starts_with_its_index(self) -> bool:
        """Whether an MP4 or QuickTime file can be played while it downloads."""
        with self._file() as file:
            while len(header := file.read(8)) == 8 and header[4:] not in (b"moov", b"mdat"):
                file.seek(max(int.from_bytes(header[:4]) - 8, 0), io.SEEK_CUR)
        return header[4:] == b"moov"

    @contextlib.contextmanager
    def opened(self) -> Iterator[tuple[av.container.InputContainer, av.VideoStream]]:
        """The container and its video. FFmpeg is told the format, so no playlist can lead it to other files."""
        options = {"protocol_whitelist": "none", "max_pixels": str(2 * MOST_PIXELS)}
        with (
            reporting(f"read this truncated or damaged {self.kind} file"),
            self._file() as file,
            av.open(file, "r", CONTAINERS[self.kind].demuxer, options) as container,
        ):
            if not (videos := moving_pictures(container)):
                raise Refusal("It holds no video.")
            if videos[0].cctx is None:
                raise Refusal("Its video is in a codec that PyAV cannot decode.")
            videos[0].cctx.thread_type = "AUTO"
            yield container, videos[0]

    def summarise_packets(self) -> PacketSummary:
        digest, size, packets, first, last, is_whole = hashlib.sha256(), 0, 0, np.inf, -np.inf, True
        with self.opened() as (container, video):
            end = 0.0
            for packet in container.demux():
                if not packet.size:
                    continue
                time = float(((packet.dts if packet.pts is None else packet.pts) or 0) * packet.time_base)
                end = max(end, time + float((packet.duration or 0) * packet.time_base))
                if packet.stream_index == video.index:
                    digest.update(packet)
                    size, packets, is_whole = size + packet.size, packets + 1, is_whole and not packet.is_corrupt
                    first, last = min(first, time), max(last, time)
        if not packets:
            raise Refusal("It holds no frames.")
        is_whole = is_whole and end > 0.98 * self.seconds - 2 / self.rate - 0.2
        return PacketSummary(digest.digest(), size, packets, max(last - first, 0) + 1 / self.rate, is_whole)

    def frames(self, keyframes: bool = False, progress: bool = False) -> Iterator[tuple[float, av.VideoFrame]]:
        """Each frame that can be decoded, with its seconds from the start. Damage is passed over, as a player would."""
        time = -1 / self.rate
        with self.opened() as (container, video):
            if keyframes:
                video.cctx.skip_frame = "NONKEY"
            packets, total = _until_damage(container.demux(video)), round(self.seconds * self.rate) or None
            for packet in tqdm(packets, total=total, unit="frame", leave=False, disable=not progress or None):
                try:
                    frames = video.decode(packet)
                except av.InvalidDataError:
                    continue
                for frame in frames:
                    stated = -1.0 if frame.time is None else frame.time - self.start
                    time = stated if stated > time else time + 1 / self.rate
                    yield max(time, 0), frame
        if time < 0:
            raise Refusal(f"No frame of this {self.kind} file can be decoded.")


def _until_damage(packets: Iterator[av.Packet]) -> Iterator[av.Packet | None]:
    try:
        yield from packets
    except av.InvalidDataError, av.EOFError:
        yield None  # The decoder still holds a few frames.


def moving_pictures(container: av.container.InputContainer) -> list[av.VideoStream]:
    """The video streams, without cover art and chapter pictures."""
    return [each for each in container.streams.video if not each.disposition & _STILLS]
