"""Tables: CSV files as spreadsheets save and open them, and Markdown."""

import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from watermark_common.cli.terminal import inert
from watermark_common.io.files import write_new

_MOST_BYTES = 1 << 28
_HEADER_LINES = 30

# What spreadsheets recognise in English, German, French and Spanish.
_PLAIN_INTEGER = re.compile(r"[1-9][0-9]{0,10}|0")
_TRUTH_VALUES = "true", "false", "wahr", "falsch", "vrai", "faux", "verdadero", "falso"
_WORDS_IN_VALUES = "e", "t", "z", "a", "p", "am", "pm", "de", "r", "kr", "chf", "eur", "usd", "年", "月", "日"
_CALENDAR = (
    "january february march april may june july august september october november december "
    "monday tuesday wednesday thursday friday saturday sunday "
    "januar februar märz mrz mai juni juli oktober dezember "
    "janvier février mars avril juin juillet août septembre octobre novembre décembre "
    "enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre"
)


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
    except UnicodeDecodeError, csv.Error:
        raise ValueError(f'{path} is not a UTF-8 table; save it as "CSV UTF-8".') from None
    raise ValueError(f"{path} needs a header row that names the columns {', '.join(columns)}, none of them twice.")


def _looks_like_a_value(text: str) -> bool:
    """Whether a spreadsheet would take it for a number, price, date, time, truth value or error."""
    if _PLAIN_INTEGER.fullmatch(text):  # It comes back the same.
        return False
    text = unicodedata.normalize("NFKC", text).strip().casefold()
    if text in _TRUTH_VALUES or re.fullmatch(r"#(n/a|[a-z/0]+[!?])", text):
        return True
    text = "".join(character for character in text if unicodedata.category(character) != "Sc")  # Currency signs.
    if not re.search(r"\d", text) or re.search(r"[^\w\s.,/:%()+'-]|_", text):
        return False
    return all(
        word in _WORDS_IN_VALUES or (len(word) >= 3 and any(name.startswith(word) for name in _CALENDAR.split()))
        for word in re.findall(r"[^\W\d]+", text)
    )


def as_cell(text: str) -> str:
    """Text that a spreadsheet will neither run as a formula nor rewrite. Where it would, an apostrophe leads.

    >>> print(*map(as_cell, ["agency 1", "=1+1", "Jan 2027"]), sep=", ")
    agency 1, '=1+1, 'Jan 2027
    """
    text = inert(text)
    is_formula = unicodedata.normalize("NFKC", text).lstrip().startswith(tuple("=+-@'"))
    return f"'{text}" if is_formula or _looks_like_a_value(text) else text


def write_table(path: Path, columns: Sequence[str], rows: Iterable[dict[str, Any]], overwrite: bool = False) -> None:
    """Writes CSV in UTF-8, with the byte-order mark that Excel needs. Pass users' text through `as_cell` first."""
    table = csv.DictWriter(text := io.StringIO(), columns)
    table.writeheader()
    table.writerows(rows)
    write_new(path, text.getvalue().encode("utf-8-sig"), overwrite)


def markdown(header: Sequence[Any], rows: Iterable[Sequence[Any]], labels: int = 1) -> str:
    """A Markdown table whose first `labels` columns are text, and the rest numbers."""
    lines = [list(map(str, line)) for line in (header, ["---"] * labels + ["---:"] * (len(header) - labels), *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths, strict=False))} |" for line in lines)
