"""Writing a clip again with changed frames, and with all else as it was: streams, timing, chapters and metadata."""

import collections
import contextlib
import io
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO, cast

import av
from av.stream import Stream
from av.video.frame import PictureType

from hiwl_jax.formats.errors import Refusal
from hiwl_jax.video.clips import Clip, moving_pictures, reporting
from hiwl_jax.video.encoders import encoder_for, open_encoder
from hiwl_jax.video.kinds import CONTAINERS

Change = Callable[[Iterable[av.VideoFrame]], Iterable[av.VideoFrame]]
DAMAGED = "It is truncated or damaged, so a copy would lose frames. Repair it first."
_GLOBAL_HEADER = 0x40  # FFmpeg's flag for a container that keeps the codec's parameters in its header.
_REWRITTEN_TRACKS = "tmcd", "text"  # The muxer makes these again, from the timecode and the chapters.
_BRANDS = "major_brand", "minor_version", "compatible_brands"
_USUAL_TAGS = {*_BRANDS, "title", "artist", "album", "comment", "date", "genre", "copyright", "description", "encoder"}
_USUAL_TAGS |= {"creation_time", "location", "location-eng", "timecode"}
_UNKEPT_SIDE_DATA = {"dovi_conf": "Dolby Vision metadata", "hevc_conf": "a second layer of video"}


def _is_rewritten(clip: Clip, stream: Stream, container: av.container.InputContainer) -> bool:
    if stream.type != "data" or CONTAINERS[clip.kind].demuxer != "mov":
        return False
    return "timecode" in stream.metadata or (stream.name == "bin_data" and bool(container.chapters()))


def _can_copy(clip: Clip, stream: Stream) -> bool:
    """Whether the muxer takes this stream, by trying."""
    try:
        with av.open(io.BytesIO(), "w", CONTAINERS[clip.kind].muxer, {"strict": "experimental"}) as output:
            output.add_stream_from_template(stream, opaque=True)
            output.start_encoding()
    except av.FFmpegError, ValueError:
        return False
    return True


def _others(
    clip: Clip, container: av.container.InputContainer, video: av.VideoStream
) -> tuple[list[Stream], list[str]]:
    """The streams to copy as they are, and the names of what no copy can hold."""
    copied, extras = [], [name for kind, name in _UNKEPT_SIDE_DATA.items() if kind in video.cctx.coded_side_data]
    extras += ["transparency"] * (
        {key.lower(): value for key, value in video.metadata.items()}.get("alpha_mode") == "1"
    )
    for stream in container.streams:
        if stream.index == video.index or _is_rewritten(clip, stream, container):
            continue
        if stream in moving_pictures(container):
            extras.append("a further video track")  # It would be an unmarked copy.
        elif stream.type == "data" and not _can_copy(clip, stream):
            extras.append("a data track")
        else:
            copied.append(stream)
    return copied, list(dict.fromkeys(extras))


def extras_of(clip: Clip) -> list[str]:
    """What a copy of the clip would lose. It raises a Refusal if there can be no copy at all."""
    if CONTAINERS[clip.kind].muxer is None:
        raise Refusal(f"{clip.kind} files can be read, but not marked. Put its streams into MP4 or Matroska first.")
    with clip.opened() as (container, video):
        encoder_for(video)
        return _others(clip, container, video)[1]


def _muxer_options(clip: Clip, container: av.container.InputContainer, video: av.VideoStream) -> dict[str, str]:
    options = {"fflags": "+bitexact", "strict": "experimental", "avoid_negative_ts": "disabled"}
    if CONTAINERS[clip.kind].demuxer == "mov":
        flags = "+faststart" * clip.starts_with_its_index()
        flags += "+use_metadata_tags" * bool(container.metadata.keys() - _USUAL_TAGS)
        options |= {"video_track_timescale": str(video.time_base.denominator)} | ({"movflags": flags} if flags else {})
    return options | ({"mpegts_copyts": "1"} if clip.kind == "MPEG-TS" else {})


class _Rereader(io.RawIOBase):
    """A second position in a file that is being written. Moving an MP4's index to the front needs one."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._position = file, 0

    def read(self, size: int = -1) -> bytes:
        writing = self._file.tell()
        self._file.seek(self._position)
        data = self._file.read(size)
        self._position += len(data)
        self._file.seek(writing)
        return data

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (self._position if whence == io.SEEK_CUR else 0)
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


def _decoded(
    container: av.container.InputContainer, video: av.VideoStream, copy: Callable[[av.Packet], None]
) -> Iterator[av.VideoFrame]:
    """The video's frames, each with a time. Other streams' packets go to `copy` meanwhile."""
    step, latest = round(1 / float((video.guessed_rate or 25) * video.time_base)), None
    for packet in container.demux():
        if packet.stream_index != video.index:
            copy(packet)
            continue
        try:
            frames = video.decode(packet)
        except av.InvalidDataError:
            raise Refusal(DAMAGED) from None
        for frame in frames:
            if frame.is_corrupt or frame.decode_error_flags:
                raise Refusal(DAMAGED)
            time = frame.best_effort_timestamp  # AVI has no times of presentation.
            frame.pts = latest = (time or 0) if latest is None else time if time and time > latest else latest + step
            yield frame


def transcode(clip: Clip, file: BinaryIO, change: Change, bit_rate: float) -> None:
    """Writes the clip to an empty `file` that can also be read, with its frames passed through `change`."""
    with contextlib.ExitStack() as stack:
        container, video = stack.enter_context(clip.opened())
        stack.enter_context(reporting(f"write it as {clip.kind}"))
        options = _muxer_options(clip, container, video)
        output = av.open(file, "w", CONTAINERS[clip.kind].muxer, options, io_open=lambda *_: _Rereader(file))
        stack.enter_context(output)
        output.metadata.update({key: value for key, value in container.metadata.items() if key not in _BRANDS})
        output.set_chapters(container.chapters())
        copies = {}
        for stream in sorted([video, *_others(clip, container, video)[0]], key=lambda each: each.index):
            copies[stream.index] = copy = output.add_stream_from_template(stream, opaque=True)
            copy.metadata.update(stream.metadata)
            copy.disposition = stream.disposition
            if stream.time_base:
                copy.time_base = stream.time_base
        waiting = collections.deque[av.Packet]()  # The header cannot be written until the encoder is open.

        def write(packets: Iterable[av.Packet], index: int | None = None) -> None:
            for packet in packets:
                if packet.size and (stream := copies.get(packet.stream_index if index is None else index)):
                    packet.stream = stream
                    output.mux(packet)

        frames = iter(change(_decoded(container, video, waiting.append)))
        if (first := next(frames, None)) is None:
            raise Refusal(DAMAGED)
        encoder = open_encoder(video, first, bit_rate, bool(output.format.flags & _GLOBAL_HEADER))
        written = cast(av.VideoStream, copies[video.index]).cctx
        written.extradata = encoder.extradata
        for frame in itertools.chain([first], frames, [None]):
            if frame:
                frame.pict_type = PictureType.I if frame.key_frame else PictureType.NONE
            write(encoder.encode(frame), video.index)
            write(waiting.popleft() for _ in range(len(waiting)))
