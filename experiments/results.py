"""A paper's table or figure: measured into JSON, and drawn from that JSON alone."""

import io
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.figure import Figure
from PIL import Image

from watermark_common.io.files import write_new

_DIGITS = 5


class Experiment(NamedTuple):
    """One table or figure.

    Attributes:
        measure: Takes the paper's study, and returns data that can be saved as JSON.
        table: Turns that data into Markdown.
        plot: Draws that data.
        sheet: Draws real pictures, and so takes the study itself.
    """

    title: str
    measure: Callable[[Any], Any]
    table: Callable[[Any], str] | None = None
    plot: Callable[[Any, Figure], None] | None = None
    sheet: Callable[[Any], Image.Image] | None = None


def _compact(record: dict[str, Any]) -> str:
    """Rounded numbers, and each list of them on one line."""
    rounded = json.loads(json.dumps(record), parse_float=lambda text: float(f"{float(text):.{_DIGITS}g}"))
    return (
        re.sub(r"\[[-+.,\de\s]+\]", lambda numbers: "".join(numbers[0].split()), json.dumps(rounded, indent=1)) + "\n"
    )


def write_result(folder: Path, name: str, experiment: Experiment, study: Any, heading: dict[str, Any]) -> None:
    """Writes `name`.json with `heading`, and the sheet if there is one. `study` has a `ledger`."""
    data = experiment.measure(study)
    if experiment.sheet:
        picture = io.BytesIO()
        experiment.sheet(study).save(picture, "png", optimize=True)
        write_new(folder / f"{name}.png", picture.getvalue(), overwrite=True)
    record = {"title": experiment.title} | heading | study.ledger.settle() | {"data": data}
    write_new(folder / f"{name}.json", _compact(record).encode(), overwrite=True)


def draw_result(folder: Path, name: str, experiment: Experiment) -> str:
    """Draws `name`.md and `name`.png from `name`.json, and returns the Markdown."""
    data, parts = json.loads((folder / f"{name}.json").read_bytes())["data"], [f"# {experiment.title}"]
    if experiment.plot:
        figure, picture = Figure(layout="constrained"), io.BytesIO()
        experiment.plot(data, figure)
        figure.savefig(picture, format="png", dpi=80)
        write_new(folder / f"{name}.png", picture.getvalue(), overwrite=True)
    if experiment.plot or experiment.sheet:
        parts.append(f"![{experiment.title}]({name}.png)")
    if experiment.table:
        parts.append(experiment.table(data))
    text = "\n\n".join(parts) + "\n"
    write_new(folder / f"{name}.md", text.encode(), overwrite=True)
    return text
