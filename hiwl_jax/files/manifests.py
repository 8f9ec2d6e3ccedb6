"""Manifests: tables that give each picture, or each recipient's copy of it, its own payload."""

import collections
from pathlib import Path, PureWindowsPath

from hiwl_jax.files.jobs import Found, Job, Picture, comparable, target_in
from hiwl_jax.mark.payload import Payload, check_payload, parse_identifier
from hiwl_jax.video.kinds import ALL_EXTENSIONS
from watermark_common.io.files import local_path
from watermark_common.io.protection import identity
from watermark_common.io.tables import read_table

_REQUIRED, _OPTIONAL = ("file",), ("text", "id", "output")


def is_manifest(path: Path) -> bool:
    """Whether `path` is a table whose first row gives a file a payload."""
    try:
        return path.is_file() and bool({"text", "id"} & next(read_table(path, _REQUIRED, _OPTIONAL))[1].keys())
    except ValueError, StopIteration:
        return False


def _cell_path(cell: str) -> Path:
    """A path from any system. Windows's "Copy as path" puts quotes around it."""
    return local_path(cell.strip('"').replace("\\", "/") or ".")


def _is_rooted(path: Path) -> bool:
    """Whether it starts at a root, drive or network share, on this system or on Windows."""
    return bool(PureWindowsPath(str(path)).root)


def _stays_inside(path: Path) -> bool:
    return not _is_rooted(path) and ".." not in path.parts


def _endings(path: Path) -> list[Path]:
    """The path without its root, then without its first folder, and so on down to its name."""
    return [Path(*path.parts[start:]) for start in range(1, len(path.parts))]


class _Sources:
    """Finds the picture that a row names: among the inputs if there are any, or else from the manifest's folder."""

    def __init__(self, pictures: list[Picture], folder: Path) -> None:
        self._folder, self._has_inputs = folder, bool(pictures)
        self._by_name: dict[str, set[Picture]] = collections.defaultdict(set)
        self._by_identity: dict[tuple[int, int] | None, set[Picture]] = collections.defaultdict(set)
        self._foreign_paths: dict[Path, Path] = {}
        for picture in pictures:
            self._by_identity[identity(picture.path)].add(picture)
            for name in picture:
                self._by_name[comparable(name)].add(picture)

    def find(self, cell: str) -> Picture:
        if not (file := _cell_path(cell)).name:
            raise ValueError("It names no file.")
        if _is_rooted(file) and file.drive != PureWindowsPath(str(file)).drive:
            return self._from_windows(file, cell)
        if not self._has_inputs:
            return Picture(self._folder / file, file if _stays_inside(file) else Path(file.name))
        return _only(self._named(file) or self._same_file(self._folder / file), cell)

    def _named(self, file: Path) -> set[Picture]:
        alike = self._by_name.get(comparable(file), set())
        return {picture for picture in alike if file in picture} or alike

    def _same_file(self, path: Path) -> set[Picture]:
        return self._by_identity.get(identity(path), set()) if path.exists() else set()

    def _beside_manifest(self, file: Path) -> set[Picture]:
        path = self._folder / file
        return {Picture(path, file)} if _stays_inside(file) and path.is_file() else set()

    def _from_windows(self, file: Path, cell: str) -> Picture:
        """The drive or share is not here, so the longest ending of the path that names a picture counts."""
        matches = map(self._named if self._has_inputs else self._beside_manifest, _endings(file))
        picture = _only(next(filter(None, matches), set()), cell)
        if comparable(other := self._foreign_paths.setdefault(picture.path, file)) != comparable(file):
            raise ValueError(f"{file} and {other} would both be {picture.path} here; expected a picture for each.")
        return picture


def _only(matches: set[Picture], cell: str) -> Picture:
    if len(matches) != 1:
        raise ValueError(f"'{cell}' names {len(matches)} of the input pictures; expected one.")
    return next(iter(matches))


def _payload(row: dict[str, str]) -> Payload:
    if bool(row.get("text")) == bool(row.get("id")):
        raise ValueError("Expected a payload in either a `text` or an `id` column.")
    payload = row.get("text") or parse_identifier(row["id"])
    check_payload(payload)
    return payload


def manifest_payloads(manifest: Path) -> list[Payload]:
    """The payload of each row, wherever its picture is now."""
    payloads = []
    for line, row in read_table(manifest, _REQUIRED, _OPTIONAL):
        try:
            payloads.append(_payload(row))
        except ValueError as error:
            raise ValueError(f"{manifest}, line {line}: {error}") from None
    return payloads


def _target(cell: str, picture: Picture, output: Path | None, format: str | None) -> Path:
    if output is None:
        if cell:
            raise ValueError(f"It names the output '{cell}', which --in-place cannot write; use --output.")
        return picture.path
    if not _stays_inside(name := _cell_path(cell)):
        raise ValueError(f"The output '{cell}' is outside --output; expected a name within it.")
    if name.name and name.suffix.lower() not in ALL_EXTENSIONS:
        name = Path(f"{name}{picture.name.suffix}")
    return target_in(output, name if name.name else picture.name, format)


def read_manifest(manifest: Path, found: Found, output: Path | None, format: str | None) -> list[Job]:
    """A job for each row of `file`, `text` or `id`, and perhaps `output`. Any bad row stops the whole run.

    With no `output` folder, each picture is its own target. A picture that was `found` and has no row gets a job
    that fails.
    """
    sources, jobs = _Sources(found.pictures, manifest.parent), []
    for line, row in read_table(manifest, _REQUIRED, _OPTIONAL):
        try:
            picture = sources.find(row["file"])
            jobs.append(Job(picture.path, _target(row.get("output", ""), picture, output, format), _payload(row)))
        except ValueError as error:
            raise ValueError(f"{manifest}, line {line}: {error}") from None
    if not jobs:
        raise ValueError(f"{manifest} has no rows.")
    listed, problem = {job.source for job in jobs}, f"It has no row in {manifest}."
    return jobs + [Job(path, path, problem=problem) for path, _ in found.pictures if path not in listed]
