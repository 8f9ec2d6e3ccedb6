"""Deciding which files to mark, with what and where to, before any is written."""

import collections
import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from hiwl_jax import formats
from hiwl_jax.pictures.payload import Payload, frame, parse_identifier
from watermark_common.tables import read_table


class Job(NamedTuple):
    """`problem` says why it cannot be done, if that is known already."""

    source: Path
    target: Path
    payload: Payload | None = None
    problem: str | None = None


class Found(NamedTuple):
    """Each picture with its path within the input that held it, and the number of other files passed over."""

    pictures: list[tuple[Path, Path]]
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


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Files at any depth, in order. Hidden ones, such as macOS's `._` companions, are left out."""
    seen.add(folder.resolve())
    try:
        entries = sorted(
            (entry for entry in os.scandir(folder) if not entry.name.startswith(".")), key=lambda e: e.name
        )
    except OSError:
        yield folder  # Opening it will give the cause.
        return
    for entry in entries:
        if not entry.is_dir():
            yield from [Path(entry)] * (entry.is_file() or entry.is_symlink())
        elif Path(entry).resolve() not in seen:
            yield from _walk(Path(entry), seen)


def find_pictures(inputs: list[Path], skipped: Path | None = None) -> Found:
    """`skipped` is a folder not to enter."""
    pictures, others = [], 0
    for path in dict.fromkeys(inputs):
        if not path.is_dir():
            pictures.append((path, Path(path.name)))
            continue
        files = list(_walk(path, {skipped.resolve()} if skipped else set()))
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


def names_a_file(output: Path) -> bool:
    return output.suffix.lower() in formats.EXTENSIONS and not output.is_dir()


def plan(found: Found, output: Path, payload: Payload, format: str | None) -> list[Job]:
    """`output` is a file if it has a picture's extension, and otherwise a folder that mirrors the inputs."""
    frame(payload)  # A payload that cannot fit is refused once, before any file is opened.
    if not names_a_file(output):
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


def plan_from_manifest(manifest: Path, found: Found | None, output: Path, format: str | None) -> list[Job]:
    """A job for each row of `file`, `text` or `id`, and perhaps `output`. Any bad row stops the whole run.

    Files are named within the inputs that were `found`, or if there are none, from the manifest's own folder.
    """
    if names_a_file(output):
        raise ValueError(f"--output {output} names one file; with a manifest, name a folder.")
    known = collections.defaultdict(set)
    for picture in found.pictures if found else ():
        for name in picture:
            known[_comparable(name.as_posix())].add(picture)
    jobs = []
    for line, row in read_table(manifest, ("file",), ("text", "id", "output")):
        try:
            file, renamed = (Path(row.get(column, "").replace("\\", "/")) for column in ("file", "output"))
            inside = not file.is_absolute() and ".." not in file.parts
            matches = (
                known[_comparable(file.as_posix())]
                if found
                else {(manifest.parent / file, file if inside else Path(file.name))}
            )
            matches = {match for match in matches if file in match} or matches
            if len(matches) != 1 or not file.name:
                raise ValueError(
                    f"{row['file']!r} names {len(matches) * bool(file.name)} of the input pictures; expected one."
                )
            if renamed.is_absolute() or ".." in renamed.parts:
                raise ValueError(f"The output {row['output']!r} is outside --output; expected a name within it.")
            ((source, name),) = matches
            if renamed.name:
                name = renamed if renamed.suffix.lower() in formats.EXTENSIONS else Path(f"{renamed}{source.suffix}")
            jobs.append(Job(source, _target(output, name, format), _row_payload(row)))
        except ValueError as error:
            raise ValueError(f"{manifest}, line {line}: {error}") from None
    if not jobs:
        raise ValueError(f"{manifest} has no rows.")
    listed = {job.source for job in jobs}
    unlisted = [(path, name) for path, name in (found.pictures if found else ()) if path not in listed]
    return _without_clashes(
        jobs + [Job(path, output / name, problem=f"It has no row in {manifest}.") for path, name in unlisted]
    )
