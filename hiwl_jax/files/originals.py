"""Folders of originals, and the cache of what tracing needs to know about each of their pages."""

import hashlib
import io
import os
import time
import zipfile
import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hiwl_jax import formats, video
from hiwl_jax.files.jobs import find_pictures
from hiwl_jax.files.opening import opened
from hiwl_jax.files.recipients import RECORD_NAME
from hiwl_jax.files.record import Row, is_record, read_record
from hiwl_jax.mark.cover import serial_of
from hiwl_jax.mark.inputs import pages_of
from hiwl_jax.mark.layout import check_size
from hiwl_jax.mark.payload import SERIAL_BYTES
from hiwl_jax.tracing.fingerprint import FINGERPRINT_BYTES, fingerprints
from hiwl_jax.tracing.index import FEATURE, Index, indexed_features
from watermark_common.io.files import write_new
from watermark_common.keys import derive

_VERSION = 2  # Of the cache. Raise it when features, fingerprints or serials change.
_STAMP_BYTES = 16
_PAGE = np.dtype(
    [
        ("stamp", f"V{_STAMP_BYTES}"),
        ("serial", f"V{SERIAL_BYTES}"),
        ("print", f"V{FINGERPRINT_BYTES}"),
        ("is_clip", "?"),
        ("count", "<i4"),
    ]
)
_SECONDS_BETWEEN_SAVES = 30
_CLIP_STEP = 2.0  # Seconds between the frames of a clip that are indexed.


class Page(NamedTuple):
    """One page of an original, or one of the indexed frames of a clip. Most files have one."""

    path: Path
    number: int  # From 0.
    serial: bytes
    fingerprint: bytes
    is_clip: bool
    features: np.ndarray


def index_of(pages: Sequence[Page]) -> Index:
    """The index that finds the pages which look like a suspect."""
    return Index([page.features for page in pages], np.array([np.frombuffer(x.fingerprint, np.uint8) for x in pages]))


class Originals(NamedTuple):
    """The pages of all originals, and the rows of the records that lie among them."""

    pages: list[Page]
    rows: list[Row]

    @property
    def wholes(self) -> list[Page]:
        """What has a serial of its own: each picture's pages, and each clip's first frame."""
        return [page for page in self.pages if not (page.is_clip and page.number)]


_Entry = tuple[bytes, bytes, bool, np.ndarray]  # A `Page`, less its path and number.
_Entries = dict[bytes, list[_Entry]]  # By stamp.
# Does some work on each path, and yields the path with its result, or with None if it failed.
Runner = Callable[[Callable[[Path], Any], Sequence[Path]], Iterable[tuple[Path, Any]]]


def _stamp(path: Path) -> bytes:
    """What changes whenever a file does. Unlike the time of modification, no program can set back the second time."""
    try:
        status = path.stat()
    except OSError:  # Opening it will give the cause.
        return bytes(_STAMP_BYTES)
    facts = path.name, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return hashlib.blake2b(ascii(facts).encode(), digest_size=_STAMP_BYTES).digest()


def _load(cache: Path | None) -> _Entries:
    """The entries of a cache file, or none if it is missing or damaged. A ZIP file carries checksums."""
    entries: _Entries = {}
    if cache is None:
        return entries
    try:
        with zipfile.ZipFile(cache) as archive:
            pages = np.frombuffer(archive.read("pages"), _PAGE)
            features = np.frombuffer(archive.read("features"), FEATURE)
    except OSError, ValueError, EOFError, KeyError, RuntimeError, zipfile.BadZipFile, zlib.error:
        return entries
    rows: list[Any] = pages.tolist()
    for (stamp, serial, fingerprint, is_clip, count), end in zip(rows, np.cumsum(pages["count"]), strict=True):
        entries.setdefault(stamp, []).append((serial, fingerprint, is_clip, features[end - count : end]))
    return entries


def _save(cache: Path | None, entries: _Entries) -> None:
    listed = [(stamp, *page) for stamp, pages in entries.items() for page in pages]
    if cache and listed:
        pages = np.array([(*facts, len(features)) for *facts, features in listed], _PAGE)
        with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
            archive.writestr("pages", pages.tobytes())
            archive.writestr("features", b"".join(each[-1].tobytes() for each in listed))
        with suppress(OSError):  # A full disk only costs the next run its time.
            write_new(cache, data.getvalue(), overwrite=True, mode=0o600)


def _entry(serial: bytes, rgb: np.ndarray, is_clip: bool) -> _Entry:
    return serial, fingerprints(rgb)[0].tobytes(), is_clip, indexed_features(rgb)


def _can_be_marked(height: int, width: int) -> bool:
    try:
        check_size(height, width)
    except ValueError:  # An icon, say.
        return False
    return True


def _described(key: bytes, path: Path) -> list[_Entry]:
    """Decodes a file in full, as a serial needs. Only with every serial known can two that are equal be noticed."""
    if video.as_clip(path):
        serial = video.serial_of_clip(key, (clip := video.Clip(path)).summarise_packets())
        frames = video.samples(clip, _CLIP_STEP, progress=True) if _can_be_marked(clip.height, clip.width) else ()
        return [_entry(serial, each.image, True) for each in frames]
    with opened(path) as data:
        header = formats.inspect(data)[1]
        pages = pages_of(data) if _can_be_marked(header.height, header.width) else []
        return [_entry(serial_of(key, page), page.to_rgb(), False) for page in pages]


def _indexed(paths: list[Path], key: bytes, cache: Path | None, run: Runner) -> list[Page]:
    stamps, stored = {path: _stamp(path) for path in paths}, _load(cache)
    entries = {stamp: stored[stamp] for stamp in stamps.values() if stamp in stored}
    unsaved, saved_at = len(entries) != len(stored), time.monotonic()
    try:
        for path, pages in run(lambda path: _described(key, path), [p for p in paths if stamps[p] not in entries]):
            if pages:
                entries[stamps[path]], unsaved = pages, True
            if unsaved and time.monotonic() - saved_at > _SECONDS_BETWEEN_SAVES:
                _save(cache, entries)
                unsaved, saved_at = False, time.monotonic()
    finally:
        if unsaved:
            _save(cache, entries)
    return [Page(path, number, *page) for path in paths for number, page in enumerate(entries.get(stamps[path], ()))]


def _records(root: Path, paths: list[Path]) -> list[Path]:
    """The records in a folder, and in those within it that lead to pictures."""
    folders = {folder for each in {path.parent for path in paths} for folder in (each, *each.parents)}
    return sorted(path for each in folders if each.is_relative_to(root) and is_record(path := each / RECORD_NAME))


def load_originals(roots: Sequence[Path], key: bytes, cache_folder: Path | None, run: Runner) -> Originals:
    """Indexes the pictures in these folders or files, unless the cache has them. Copies on record are left out."""
    pages, rows = [], []
    for root in dict.fromkeys(roots):
        root.stat()  # A mistyped folder is an error, and not one unreadable picture.
        paths, copies = [picture.path for picture in find_pictures([root]).pictures], set()
        for record in _records(root, paths):
            rows += (recorded := list(read_record(record)))
            copies |= {record.parent / row.copy for row in recorded}
        # Serials depend on the key, so each key has a cache of its own. Its name gives neither key nor folder away.
        name = derive(key, f"hiwl index {_VERSION}", 16, os.fsencode(root.resolve())).hex()
        cache = cache_folder and cache_folder / f"originals-{name}.zip"
        pages += _indexed([path for path in paths if path not in copies], key, cache, run)
    return Originals(pages, rows)
