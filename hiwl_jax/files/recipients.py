"""Lists of recipients: their names, the payload that stands for each, and the folder that gets each one's copies."""

import collections
import csv
import hashlib
import re
import unicodedata
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path

from hiwl_jax.files.jobs import Found, Job, comparable, plan
from hiwl_jax.mark.inputs import MOST_CANDIDATES
from hiwl_jax.mark.payload import MOST_BYTES, Payload
from watermark_common.cli.terminal import inert
from watermark_common.io.protection import refuse_irreplaceable
from watermark_common.io.tables import read_table

RECORD_NAME = "hiwl-record.csv"  # It lies beside the recipients' folders.
_NAMESPACE = uuid.UUID("6f1c0b52-8d0e-4c57-9a43-2be7d5a1c9f4")  # Stored marks depend on it.
_MOST_FILE_BYTES, _HEADER_LINES = 1 << 25, 30
_NAME = "recipient", "recipient name", "full name", "display name", "name"
_GIVEN, _FAMILY = ("first name", "given name"), ("last name", "family name", "surname")
_CLIENT = "client", "client name", "customer", "customer name"
_ADDRESS = "email", "e-mail", "email address", "e-mail address"
_HEADINGS = *_NAME, *_GIVEN, *_FAMILY, *_CLIENT, *_ADDRESS
_TITLES = *_HEADINGS, "recipients", "names", "clients", "customers", "emails"
_DELIMITER = re.compile(r"[,;\t|]")
_BULLET = re.compile(r"([-*•]|\d+[.)])\s+")
_DECORATION = re.compile(r"|```\w*|[-=_*]{3,}")  # Nothing, or a rule or fence around a pasted list.
_INVISIBLE = re.compile(r"[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]")  # Pasting brings them.
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com[\d¹²³]|lpt[\d¹²³]) *(\..*)?", re.IGNORECASE)
_LONGEST_FOLDER = 80  # Bytes.


def payload_of(name: str) -> Payload:
    """The name itself if a mark can hold it, and otherwise its version 5 UUID.

    >>> payload_of("Agency 1"), type(payload_of("The Northern Picture Agency")).__name__
    ('Agency 1', 'UUID')
    """
    return name if len(name.encode()) <= MOST_BYTES else uuid.uuid5(_NAMESPACE, name)


def _tidy(name: str) -> str:
    """One spelling for names that look the same."""
    return unicodedata.normalize("NFC", " ".join(_INVISIBLE.sub("", name).split()))


def _is_header(line: str) -> bool:
    cells = [cell.strip(' "').casefold() for cell in _DELIMITER.split(line)]
    return len(cells) > 1 and any(cell in _HEADINGS for cell in cells)


def _from_table(path: Path) -> Iterator[tuple[int, str]]:
    seen: dict[str, tuple[int, str]] = {}
    for line, row in read_table(path, (), _HEADINGS):
        whole, given, family, client, addresses = (
            [_tidy(row[column]) for column in columns if row.get(column)]
            for columns in (_NAME, _GIVEN, _FAMILY, _CLIENT, _ADDRESS)
        )
        words = whole[:1] or [*given, *family]
        if whole and bool(given) != bool(family) and (given + family)[0] not in whole[0]:
            words = [*given, whole[0], *family]  # Beside one part of a name, "name" may hold only the other.
        name, address = " ".join(words or client[:1] or addresses[:1]), " ".join(addresses).casefold()
        if (first := seen.setdefault(name, (line, address)))[1] != address:
            raise ValueError(
                f"{path}, lines {first[0]} and {line}: two recipients are called '{name}', so a leak could not tell "
                "them apart. Add something to one name."
            )
        yield line, name


def _from_lines(path: Path, lines: list[str]) -> Iterator[tuple[int, str]]:
    numbered = [
        (number, text)
        for number, line in enumerate(lines, 1)
        if (text := line.strip().strip(",;|").strip()) and not text.startswith("# ")
    ]
    titles = [text.strip('":').casefold() in _TITLES for _, text in numbered[:_HEADER_LINES]]
    if True in titles[:3]:  # A column's heading, perhaps under a title.
        numbered = numbered[titles.index(True) + 1 :]
    bulleted = len(numbered) > 1 and all(_BULLET.match(text) for _, text in numbered)
    is_table = path.suffix.lower() in (".csv", ".tsv")
    for number, text in numbered:
        if re.fullmatch(r'"([^"]|"")*"', text):
            text = next(csv.reader([text]))[0]
        elif not bulleted and ("\t" in text or ((is_table or len(numbered) == 1) and _DELIMITER.search(text))):
            raise ValueError(
                f"{path}, line {number}: '{text[:60]}' may be several cells or names. Give a table a header with a "
                'column called "name", or write one name a line, in quotes if it holds a comma.'
            )
        yield number, _tidy(_BULLET.sub("", text, count=1) if bulleted else text)


def read_recipients(path: Path) -> list[str]:
    """The distinct names in a file that has one a line, or in a table with a column of names or email addresses."""
    if path.stat().st_size > _MOST_FILE_BYTES:
        raise ValueError(f"{path} is larger than {_MOST_FILE_BYTES >> 20} MB; expected a list of recipients.")
    try:
        refuse_irreplaceable(path)  # A key must not become a folder's name.
    except FileExistsError:
        raise ValueError(f"{path} is a key, a folder or a device; expected a list of recipients.") from None
    try:
        lines = path.read_text("utf-8-sig").split("\n")
    except UnicodeDecodeError:
        raise ValueError(f'{path} is not UTF-8 text; save it as "UTF-8" or "CSV UTF-8".') from None
    names: dict[str, None] = {}
    for line, name in _from_table(path) if any(map(_is_header, lines[:_HEADER_LINES])) else _from_lines(path, lines):
        if inert(name) != name:
            raise ValueError(f"{path}, line {line}: the name holds a control character; expected plain UTF-8 text.")
        if not _DECORATION.fullmatch(name):
            names[name] = None
    if not 0 < len(names) <= MOST_CANDIDATES:
        raise ValueError(f"{path} names {len(names):,} recipients; expected 1 to {MOST_CANDIDATES:,}.")
    return list(names)


def _safe(name: str) -> str:
    """As much of a name as every system allows for a folder, and no shell acts on within quotes."""
    kept = "".join(each if unicodedata.category(each)[0] in "LMN" or each in " .,-_@+&()" else "_" for each in name)
    kept = kept.encode()[:_LONGEST_FOLDER].decode(errors="ignore").strip(" .-")
    return f"_{kept}" if _WINDOWS_DEVICE.fullmatch(kept) or not kept else kept


def folder_names(names: Sequence[str]) -> list[str]:
    """A folder for each recipient. A name that had to be changed, or differs from another only in case, gets a hash.

    >>> folder_names(["Agency 1", "../B", "NUL"])
    ['Agency 1', '_B~87a8a1de', '_NUL~ae6de182']
    """
    taken = [RECORD_NAME, *(name for name in names if _safe(name) == name)]
    spellings = collections.Counter(comparable(Path(name)) for name in taken)
    return [
        name
        if _safe(name) == name and spellings[comparable(Path(name))] == 1
        else f"{_safe(name)}~{hashlib.sha256(name.encode()).hexdigest()[:8]}"
        for name in names
    ]


def plan_copies(found: Found, output: Path, names: Sequence[str], format: str | None) -> list[Job]:
    """A job for each picture and recipient, picture by picture. Each recipient's folder mirrors the inputs."""
    plans = [
        plan(found, output / folder, payload_of(name), format)
        for name, folder in zip(names, folder_names(names), strict=True)
    ]
    return [job for jobs in zip(*plans, strict=True) for job in jobs]
