"""A tracing report: one HTML page with no script and no outside file, for a reader who has never seen this tool.

It is meant to be sent on. So it holds only reduced pictures without metadata, file names without their folders, and of
the recipients only those who are named.
"""

import base64
import contextlib
import datetime
import hashlib
import html
import importlib.metadata
import math
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path
from string import Template

import cv2
import numpy as np

from hiwl_jax import formats
from hiwl_jax.formats.metadata import exif
from hiwl_jax.formats.picture import from_array
from hiwl_jax.mark.payload import Payload
from hiwl_jax.search import coordinates
from hiwl_jax.tracing.matching import Match
from hiwl_jax.tracing.verdict import Appearance, Exhibit, Verdict
from watermark_common.cli.terminal import inert

_MARKED_SIDE, _UNMARKED_SIDE, _UNMARKED_SHARE = 900, 400, 0.5  # The longest side of a picture in the report.
_SMALLEST_STATED = -30  # Past this power of ten, other doubts far outweigh chance.
_LARGE_NUMBERS = {6: "a million", 9: "a billion", 12: "a trillion"}
_NO_ORIGINAL = "No original of this picture was found among those searched."
_NOT_NAMED = (
    "The picture resembles the original below, but no recipient's watermark was found in it strongly enough to name "
    "them. That clears nobody: heavy editing can destroy a watermark."
)


def _text(value: object) -> str:
    """Users' text, which can neither be markup nor change the direction of the words around it."""
    return f"<bdi>{html.escape(inert(str(value)))}</bdi>"


def _orientation(data: bytes) -> int:
    with contextlib.suppress(ValueError):  # Some files can be viewed, but not decoded whole.
        return exif.orientation(formats.decode(data, formats.inspect(data)[0]).metadata.get("exif", b""))
    return 1


def _image(exhibit: Exhibit, region: np.ndarray | None, is_marked: bool) -> str:
    """A small upright JPEG as a data URL, with the region outlined. What may be unmarked is too small to be of use."""
    side = max(exhibit.pixels.shape[:2])
    factor = min(_MARKED_SIDE / side, 1) if is_marked else min(_UNMARKED_SIDE / side, _UNMARKED_SHARE)
    small, to_small = coordinates.resized(from_array(exhibit.pixels).to_rgb(), factor)
    if region is not None:
        inset = np.clip(coordinates.moved(region, to_small), 1, np.maximum(np.array(small.shape[1::-1]) - 2, 1))
        width = max(round(max(small.shape) / 250), 1)
        for colour, thickness in (((0, 0, 0), width + 2), ((255, 214, 0), width)):
            cv2.polylines(small, [inset.round().astype(np.int32)], True, colour, thickness, cv2.LINE_AA)
    upright = exif.turn_upright(exif.turn_as_stored(small, exhibit.turn), _orientation(exhibit.data))
    _, jpeg = cv2.imencode(".jpg", np.ascontiguousarray(upright[..., ::-1]), [cv2.IMWRITE_JPEG_QUALITY, 85])
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.tobytes()).decode()}"


def _figure(title: str, exhibit: Exhibit, region: np.ndarray | None = None, is_marked: bool = False) -> str:
    height, width = exhibit.pixels.shape[:2]
    page = f", page {exhibit.page + 1}" if exhibit.page else ""
    size, digest = len(exhibit.data), hashlib.sha256(exhibit.data).hexdigest()
    if exhibit.still:
        time, size, digest = exhibit.still
        page = f", the frame at {time:.1f} seconds"
    return f"""<figure><div class="frame"><img alt="{title}" src="{_image(exhibit, region, is_marked)}"></div>
<figcaption><b>{title}</b>, shown reduced<br>{_text(exhibit.path.name)}{page}<br>
{width:,} &times; {height:,} pixels, {size:,} bytes<br>
SHA-256 of the file: <code>{digest}</code></figcaption></figure>"""


def _shared_regions(appearance: Appearance) -> tuple[np.ndarray | None, np.ndarray | None]:
    """The outline of what the two pictures have in common, in the suspect and in the original."""
    suspect, original = (
        coordinates.outline(coordinates.whole(each.pixels), np.eye(3)).astype(np.float32)
        for each in (appearance.suspect, appearance.original)
    )
    outline = appearance.outline.astype(np.float32)
    area, shared = cv2.intersectConvexConvex(cv2.convexHull(outline), cv2.convexHull(suspect))
    if not area > 0:
        return None, None
    region = shared.reshape(-1, 2).astype(float)
    return region, coordinates.moved(region, cv2.getPerspectiveTransform(outline, original))


def _chance(match: Match) -> str:
    """A p-value in words, rounded against the accusation."""
    power = -max(math.ceil(match.log10_p_value), _SMALLEST_STATED)
    known = max((each for each in _LARGE_NUMBERS if each <= power), default=None)
    words = f"less than 1 in {_LARGE_NUMBERS[known]}" if known else ""
    return f"{words} (p &le; 10<sup>&minus;{power}</sup>)"


def _naming(appearance: Appearance, names: Mapping[Payload, str]) -> str:
    rows = "".join(
        f"<tr><td><b>{_text(names[match.payload])}</b></td><td>{_chance(match)}</td></tr>"
        for match in appearance.matches
    )
    several = "<p>Several recipients' copies were combined to make it.</p>" * (len(appearance.matches) > 1)
    source = (
        f"<p>The original file has been saved again since the copies were made. Its serial number, "
        f"{appearance.serial.hex()}, was taken from {_text(appearance.serial_source)}.</p>"
    )
    return f"""<table><tr><th>Made from the copy that was marked for</th>
<th>Chance that coincidence gives anyone so strong a match</th></tr>{rows}</table>
{several}{source if appearance.serial_source else ""}"""


def _appearance(appearance: Appearance, names: Mapping[Payload, str]) -> str:
    in_suspect, in_original = _shared_regions(appearance)
    suspect = _figure("Picture examined", appearance.suspect, in_suspect, is_marked=bool(appearance.matches))
    original = _figure("Owner's original", appearance.original, in_original)
    legend = '<p class="note">The yellow outline shows the part that the two pictures share.</p>'
    finding = _naming(appearance, names) if appearance.matches else f"<p>{_NOT_NAMED}</p>"
    return f'{finding}<div class="pair">{suspect}{original}</div>{legend if in_suspect is not None else ""}'


def _section(path: Path, finding: str, kind: str, body: str) -> str:
    return f'<section><h2>{_text(path.name)}</h2><p class="finding {kind}">{finding}</p>{body}</section>'


def verdict_section(verdict: Verdict, names: Mapping[Payload, str]) -> str:
    """The part of a report about one suspect. `names` gives each payload's recipient."""
    named = dict.fromkeys(_text(names[match.payload]) for each in verdict.appearances for match in each.matches)
    body = "".join(_appearance(each, names) for each in verdict.appearances)
    if named:
        copies = "the copy" if len(named) == 1 else "the copies"
        recipients = " and ".join(f"<b>{each}</b>" for each in named)
        finding = f"This picture, or a part of it, was made from {copies} marked for {recipients}."
        return _section(verdict.suspect.path, finding, "named", body)
    body = body or f'<p>{_NO_ORIGINAL}</p><div class="pair">{_figure("Picture examined", verdict.suspect)}</div>'
    if verdict.obstacles:  # They name the owner's other files.
        body += "<p>A file that resembles it could not be used for the test. The owner was told why.</p>"
    return _section(verdict.suspect.path, "Nobody is named.", "unnamed", body)


def failure_section(path: Path) -> str:
    """The part of a report about a suspect that could not be opened."""
    return _section(path, "Nobody is named.", "unnamed", "<p>The file could not be examined.</p>")


def report_page(sections: Sequence[str], originals: int, recipients: int) -> str:
    """The whole report, given how many originals were searched and how many recipients were tested."""
    return Template(resources.files(__package__).joinpath("report.html").read_text("utf-8")).substitute(
        sections="\n".join(sections),
        originals=f"{originals:,} original{'s' * (originals != 1)}",
        recipients=f"{recipients:,} recipient{'s' * (recipients != 1)}",
        date=f"{datetime.datetime.now(datetime.UTC):%Y-%m-%d at %H:%M} UTC",
        version=importlib.metadata.version("hiwl-jax"),
    )
