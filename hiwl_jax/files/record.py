"""The record that marking for recipients keeps beside the copies: who got which copy of which original."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from hiwl_jax.files.jobs import Job
from hiwl_jax.files.opening import opened_unless_clip
from hiwl_jax.files.recipients import RECORD_NAME, payload_of
from hiwl_jax.mark.inputs import pages_of
from hiwl_jax.mark.payload import SERIAL_BYTES, Payload, check_payload, parse_identifier
from hiwl_jax.tracing.fingerprint import FINGERPRINT_BYTES, fingerprints
from watermark_common.io.files import write_new
from watermark_common.io.tables import as_cell, read_table

_COLUMNS = "recipient", "text", "id", "copy", "original", "size", "serials", "fingerprints"
_HEADER = re.compile(r'^(?=.*\bserials\b)(?=.*\bfingerprints\b).*?([,;\t|]) *"?serials\b.*', re.I | re.M)
_HEADER_BYTES = 1 << 14


class Row(NamedTuple):
    """One copy. It has a serial and a fingerprint for each page of its original."""

    recipient: str
    payload: Payload
    copy: str  # From the record's folder.
    original: str
    size: str  # Of the first page.
    serials: tuple[bytes, ...]
    fingerprints: tuple[bytes, ...]


def _header(path: Path) -> re.Match[str] | None:
    """A record's header line, with its delimiter as group 1. A spreadsheet may have changed that, or added columns."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return _HEADER.search(file.read(_HEADER_BYTES))


def is_record(path: Path) -> bool:
    """Whether a file is a record, whatever its name."""
    return path.is_file() and _header(path) is not None


def _hex_list(cell: str, size: int) -> tuple[bytes, ...]:
    if not re.fullmatch(rf"(0x[0-9a-f]{{{2 * size}}}\s*)+", cell.lower()):
        raise ValueError(f"Got '{cell[:20]}'; expected 0x and {2 * size} hex digits for each page.")
    return tuple(bytes.fromhex(each) for each in cell.lower().split("0x")[1:])


def _parsed(cells: dict[str, str]) -> Row:
    recipient, text, copy, original = (
        cells[column].removeprefix("'") for column in ("recipient", "text", "copy", "original")
    )
    check_payload(payload := text or parse_identifier(cells["id"]))
    serials, prints = _hex_list(cells["serials"], SERIAL_BYTES), _hex_list(cells["fingerprints"], FINGERPRINT_BYTES)
    if len(serials) != len(prints):
        raise ValueError(f"Got {len(serials)} serials; expected one for each of the {len(prints)} fingerprints.")
    return Row(recipient or str(payload), payload, copy, original, cells["size"], serials, prints)


def read_record(path: Path) -> Iterator[Row]:
    """A record's rows, also after a spreadsheet has saved it."""
    for line, cells in read_table(path, _COLUMNS):
        try:
            yield _parsed(cells)
        except ValueError as error:
            raise ValueError(f"{path}, line {line}: {error}") from None


def _cells(row: Row) -> dict[str, str]:
    payload = {"text": as_cell(row.payload)} if isinstance(row.payload, str) else {"id": str(row.payload)}
    texts = {column: as_cell(getattr(row, column)) for column in ("recipient", "copy", "original")}
    lists = {column: " ".join(f"0x{each.hex()}" for each in getattr(row, column)) for column in _COLUMNS[-2:]}
    return {"text": "", "id": "", "size": row.size} | payload | texts | lists


class Recorder:
    """Adds a row to a folder's record as each copy is done. It only ever appends, so runs may overlap or be killed."""

    def __init__(self, folder: Path, names: Sequence[str]) -> None:
        self.path, self._names = folder / RECORD_NAME, {payload_of(name): name for name in names}
        self._known: set[Row] = set()
        self._described: tuple[Path, str, tuple[bytes, ...]] | None = None
        if self.path.exists() or self.path.is_symlink():
            if not is_record(self.path):
                raise FileExistsError(
                    f"{self.path} is not a record of copies in UTF-8. Move it, or use another output."
                )
            self._known = set(read_record(self.path))
            self.path.open("ab").close()  # A record that cannot be added to should stop the run before it starts.

    def _describe(self, original: Path) -> tuple[str, tuple[bytes, ...]]:
        if not self._described or self._described[0] != original:
            with opened_unless_clip(original) as data:
                pages = pages_of(data)
                prints = tuple(fingerprints(page.to_rgb())[0].tobytes() for page in pages)
            self._described = original, "{1}x{0}".format(*pages[0].pixels.shape), prints
        return self._described[1:]

    def add(self, job: Job, serials: tuple[bytes, ...]) -> None:
        """Records the copy that a job made, unless it is on record."""
        assert job.payload is not None
        if not serials:
            raise ValueError("This model writes format 1, which cannot be traced; mark with the shipped model.")
        size, prints = self._describe(job.source)
        copy = job.target.relative_to(self.path.parent).as_posix()
        cells = _cells(Row(self._names[job.payload], job.payload, copy, job.source.name, size, serials, prints))
        if (row := _parsed(cells)) not in self._known:
            self._append(cells)
            self._known.add(row)

    def _append(self, cells: dict[str, str]) -> None:
        try:
            write_new(self.path, f"{','.join(_COLUMNS)}\r\n".encode("utf-8-sig"), mode=0o600)
        except FileExistsError:
            if not is_record(self.path):
                raise
        header = _header(self.path)
        assert header
        columns = [name.strip().casefold() for name in next(csv.reader([header[0]], delimiter=header[1]))]
        csv.DictWriter(line := io.StringIO(), columns, delimiter=header[1], quoting=csv.QUOTE_ALL).writerow(cells)
        with self.path.open("a+b") as file:
            file.seek(-1, io.SEEK_END)
            file.write((b"" if file.read(1) == b"\n" else b"\r\n") + line.getvalue().encode())
