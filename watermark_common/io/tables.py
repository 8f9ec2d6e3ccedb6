"""CSV files as spreadsheets save and open them."""

import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from watermark_common.cli.terminal import inert

_MOST_BYTES = 1 << 28
_HEADER_LINES = 30


def _rows(path: Path, rows: Any, names: list[str], columns: list[str]) -> Iterator[tuple[int, dict[str, str]]]:
    for row in rows:
        if any(cell.strip() for cell in row[len(names) :]):
            raise ValueError(f"{path}, line {rows.line_num}: more cells than the header; quote any that holds a comma.")
        cells = {
            name: cell.strip() for name, cell in itertools.zip_longest(names, row, fillvalue="") if name in columns
        }
        if any(cells.values()):
            yield rows.line_num, cells


def read_table(
    path: Path, required: tuple[str, ...], optional: tuple[str, ...] = ()
) -> Iterator[tuple[int, dict[str, str]]]:
    """Yields each row's line number and its stripped cells in the named columns. Empty rows are passed over.

    The header tells the delimiter. It may follow a title, and hold other columns in any order and case.
    """
    if path.stat().st_size > _MOST_BYTES:
        raise ValueError(f"{path} is larger than {_MOST_BYTES >> 20} MB; expected a table of {' and '.join(required)}.")
    try:
        text, columns = path.read_text("utf-8-sig"), [*required, *optional]
        readers = [csv.reader(io.StringIO(text), delimiter=each, skipinitialspace=True) for each in ",;\t|"]
        for _, rows in itertools.product(range(_HEADER_LINES), readers):
            names = [name.strip().casefold() for name in next(rows, [])]
            if set(required) <= set(names) and len(names) > 1 and max(map(names.count, columns)) == 1:
                yield from _rows(path, rows, names, columns)
                return
    except (UnicodeDecodeError, csv.Error):
        raise ValueError(f'{path} is not a UTF-8 table; save it as "CSV UTF-8".') from None
    raise ValueError(f"{path} needs a header row that names the columns {', '.join(columns)}, none of them twice.")


def as_cell(text: str) -> str:
    """Text that a spreadsheet will neither run as a formula nor rewrite as a number or date."""
    text = inert(text)
    rewritten = re.fullmatch(r"[\d.,/:%eE+ -]*\d%?", text) and not re.fullmatch(r"[1-9]\d{0,10}|0", text)
    return f"'{text}" if rewritten or unicodedata.normalize("NFKC", text).lstrip().startswith(tuple("=+-@'")) else text
