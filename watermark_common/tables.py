"""Reading CSV files as spreadsheets save them."""

import csv
import io
import itertools
from collections.abc import Iterator
from pathlib import Path

_MOST_BYTES = 1 << 28
_HEADER_LINES = 30


def read_table(path: Path, columns: tuple[str, ...]) -> Iterator[tuple[int, list[str]]]:
    """Yields each row's line number and its cells in `columns`, stripped. Rows with none of them are passed over.

    The header tells the delimiter. It may follow a title, and hold other columns in any order and case.
    """
    if path.stat().st_size > _MOST_BYTES:
        raise ValueError(f"{path} is larger than {_MOST_BYTES >> 20} MB; expected a table of {' and '.join(columns)}.")
    try:
        text = path.read_text("utf-8-sig")
        for delimiter in ",;\t|":
            rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            for header in itertools.islice(rows, _HEADER_LINES):
                names = [name.strip().casefold() for name in header]
                if all(names.count(column) == 1 for column in columns):
                    for row in rows:
                        if any(cell.strip() for cell in row[len(names) :]):
                            raise ValueError(
                                f"{path}, line {rows.line_num}: more cells than the header; quote any {delimiter!r}."
                            )
                        row += [""] * len(names)
                        if any(cells := [row[names.index(column)].strip() for column in columns]):
                            yield rows.line_num, cells
                    return
    except (UnicodeDecodeError, csv.Error):
        raise ValueError(f'{path} is not a UTF-8 table; save it as "CSV UTF-8".') from None
    raise ValueError(f"{path} needs a header row that names the columns {' and '.join(columns)}, once each.")
