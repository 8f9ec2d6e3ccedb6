"""Deciding which files to mark, with what and where to, before any is written."""

import collections
import unicodedata
from pathlib import Path
from typing import NamedTuple

from hiwl_jax import formats
from hiwl_jax.mark.payload import Payload, frame, parse_identifier
from watermark_common.io.files import walk
from watermark_common.io.tables import read_table

Picture = tuple[Path, Path]  # Its path, and its path within the input that held it.


class Job(NamedTuple):
    """`problem` says why it cannot be done, if that is known already."""

    source: Path
    target: Path
    payload: Payload | None = None
    problem: str | None = None


class Found(NamedTuple):
    """The pictures, and the number of other files passed over."""

    pictures: list[Picture]
    others: int


def _may_be_picture(path: Path) -> bool:
    """What is named like a picture, or cannot be opened, counts too: it is better reported than passed over."""
    if path.suffix.lower() in formats.EXTENSIONS:
        return True
    try:
        with path.open("rb") as file:
            return formats.sniff(file.read(formats.SNIFFED_BYTES)) is not None
    except OSError:
        return True


def find_pictures(inputs: list[Path], skipped: Path | None = None) -> Found:
    """`skipped` is a folder not to enter."""
    pictures, others = [], 0
    for path in dict.fromkeys(inputs):
        if not path.is_dir():
            pictures.append((path, Path(path.name)))
            continue
        files = list(walk(path, {skipped.resolve()} if skipped else set()))
        if not (chosen := [(file, file.relative_to(path)) for file in files if _may_be_picture(file)]):
            raise ValueError(f"{path} holds no pictures; expected {', '.join(formats.FORMATS)} files.")
        pictures += chosen
        others += len(files) - len(chosen)
    return Found(pictures, others)


def _comparable(path: str | Path) -> str:
    """Many disks ignore case, and the way an accent is composed."""
    return unicodedata.normalize("NFC", str(path)).casefold()


def _without_clashes(jobs: list[Job]) -> list[Job]:
    writers: dict[str, list[Job]] = collections.defaultdict(list)
    readers: dict[str, list[Job]] = collections.defaultdict(list)
    targets = [_comparable(job.target.resolve()) for job in jobs]
    for job, target in zip(jobs, targets, strict=True):
        writers[target] += [job] * (job.problem is None)
        readers[_comparable(job.source.resolve())].append(job)

    def checked(job: Job, target: str) -> Job:
        if rival := next((other for other in writers[target] if other is not job), None):
            return job._replace(problem=f"It and {rival.source} would both be saved as {job.target}; rename one.")
        if any(other is not job for other in readers.get(target, ())):
            return job._replace(problem=f"It would be saved over {job.target}, which is also an input.")
        return job

    return [job if job.problem else checked(job, target) for job, target in zip(jobs, targets, strict=True)]


def _target(output: Path, relative: Path, format: str | None) -> Path:
    if format is None or formats.EXTENSIONS.get(relative.suffix.lower()) == format:
        return output / relative
    return output / relative.with_suffix(formats.FORMATS[format].extensions.split()[0])


def _names_a_file(output: Path) -> bool:
    return output.suffix.lower() in formats.EXTENSIONS and not output.is_dir()


def plan(found: Found, output: Path, payload: Payload, format: str | None) -> list[Job]:
    """`output` is a file if it has a picture's extension, and otherwise a folder that mirrors the inputs."""
    if not found.pictures:
        raise ValueError("Name a picture or a folder to mark. See hiwl embed --help.")
    frame(payload)  # A payload that cannot fit is refused once, before any file is opened.
    if not _names_a_file(output):
        return _without_clashes([Job(path, _target(output, name, format), payload) for path, name in found.pictures])
    if len(found.pictures) > 1:
        raise ValueError(f"--output {output} names one file; for several pictures, name a folder.")
    if format not in (None, formats.EXTENSIONS[output.suffix.lower()]):
        raise ValueError(f"--output {output} is not named like a {format} file; change it or --format.")
    return [Job(found.pictures[0][0], output, payload)]


def _row_payload(row: dict[str, str]) -> Payload:
    if bool(row.get("text")) == bool(row.get("id")):
        raise ValueError("Expected a payload in either a `text` or an `id` column.")
    payload = row.get("text") or parse_identifier(row["id"])
    frame(payload)
    return payload


def _row_path(row: dict[str, str], column: str) -> Path:
    return Path(row.get(column, "").replace("\\", "/"))


def _stays_inside(path: Path) -> bool:
    return not path.is_absolute() and ".." not in path.parts


def _row_source(row: dict[str, str], known: dict[str, set[Picture]], folder: Path) -> Picture:
    if not (file := _row_path(row, "file")).name:
        raise ValueError("It names no file.")
    if not known:
        return folder / file, file if _stays_inside(file) else Path(file.name)
    alike = known.get(_comparable(file.as_posix()), set())
    if len(matches := {picture for picture in alike if file in picture} or alike) != 1:
        raise ValueError(f"{row['file']!r} names {len(matches)} of the input pictures; expected one.")
    return next(iter(matches))


def _row_name(row: dict[str, str], usual: Path) -> Path:
    if not _stays_inside(name := _row_path(row, "output")):
        raise ValueError(f"The output {row['output']!r} is outside --output; expected a name within it.")
    if not name.name:
        return usual
    return name if name.suffix.lower() in formats.EXTENSIONS else Path(f"{name}{usual.suffix}")


def plan_from_manifest(manifest: Path, found: Found, output: Path, format: str | None) -> list[Job]:
    """A job for each row of `file`, `text` or `id`, and perhaps `output`. Any bad row stops the whole run.

    Files are named within the inputs that were `found`, or if there are none, from the manifest's own folder.
    """
    if _names_a_file(output):
        raise ValueError(f"--output {output} names one file; with a manifest, name a folder.")
    known, jobs = collections.defaultdict(set), []
    for picture in found.pictures:
        for name in picture:
            known[_comparable(name.as_posix())].add(picture)
    for line, row in read_table(manifest, ("file",), ("text", "id", "output")):
        try:
            source, name = _row_source(row, known, manifest.parent)
            jobs.append(Job(source, _target(output, _row_name(row, name), format), _row_payload(row)))
        except ValueError as error:
            raise ValueError(f"{manifest}, line {line}: {error}") from None
    if not jobs:
        raise ValueError(f"{manifest} has no rows.")
    listed, problem = {job.source for job in jobs}, f"It has no row in {manifest}."
    jobs += [Job(path, output / name, problem=problem) for path, name in found.pictures if path not in listed]
    return _without_clashes(jobs)
