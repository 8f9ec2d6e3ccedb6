"""Deciding which files to mark, with what and where to, before any is written."""

import collections
import re
import unicodedata
from pathlib import Path
from typing import NamedTuple

from hiwl_jax import formats
from hiwl_jax.mark.payload import Payload, check_payload
from hiwl_jax.video import kinds
from watermark_common.io.files import local_path, walk
from watermark_common.io.protection import Inputs, identity

_UNWRITABLE_PICTURE = re.compile(r"\.(jxl|jxr|jp2|j2k|psd|dng|raw|exr|hdr|tga|ico|p[bgp]m|svg|pdf)", re.IGNORECASE)
_CAMERA_RAW = re.compile(r"\.(3fr|arw|cr[23w]|dng|iiq|nef|nrw|orf|pef|raf|raw|rw[2l]|sr[2fw]|x3f)", re.IGNORECASE)
_ANY_EXTENSION = re.compile(r"\.[a-z][a-z0-9]{2,3}", re.IGNORECASE)


class Picture(NamedTuple):
    """A file that was found among the inputs."""

    path: Path
    name: Path  # Its path within the input that held it.


class Job(NamedTuple):
    """One file to mark. `problem` says why it cannot be done, if that is known already."""

    source: Path
    target: Path
    payload: Payload | None = None
    problem: str | None = None


class Found(NamedTuple):
    """The pictures, and how many other files were passed over for each reason."""

    pictures: list[Picture]
    others: collections.Counter[str]


def _may_be_picture(path: Path, with_clips: bool) -> bool:
    """What is named like a picture, or cannot be opened, counts too: it is better reported than passed over."""
    if path.suffix.lower() in (kinds.ALL_EXTENSIONS if with_clips else formats.EXTENSIONS):
        return True
    try:
        with path.open("rb") as file:
            start = file.read(kinds.SNIFFED_BYTES)
    except OSError:
        return True
    return bool(formats.sniff(start[: formats.SNIFFED_BYTES]) or (with_clips and kinds.sniff(start)))


def find_pictures(inputs: list[Path], skipped: Path | None = None) -> Found:
    """The pictures that are named, or lie at any depth in a named folder. `skipped` is a folder not to enter.

    A folder's clips count as pictures if PyAV is installed. Its raw files do not, though most are TIFF inside.
    """
    pictures, others, with_clips = [], collections.Counter[str](), kinds.is_supported()
    for path in dict.fromkeys(inputs):
        if not path.is_dir():
            pictures.append(Picture(path, Path(path.name)))
            continue
        files = list(walk(path, {skipped.resolve()} if skipped else set()))
        not_raw = [file for file in files if not _CAMERA_RAW.fullmatch(file.suffix)]
        chosen = [Picture(file, file.relative_to(path)) for file in not_raw if _may_be_picture(file, with_clips)]
        if not chosen:
            clips = "or clips" if with_clips else "or with the video extra, clips"
            raise ValueError(f"{path} holds no pictures; expected {', '.join(formats.FORMATS)} files, {clips}.")
        pictures += chosen
        others.update({"left out as raw": len(files) - len(not_raw), "not pictures": len(not_raw) - len(chosen)})
    return Found(pictures, others)


def comparable(path: Path) -> str:
    """One spelling for paths that may be the same file: many disks ignore case, and how an accent is composed."""
    return unicodedata.normalize("NFC", path.as_posix()).casefold()


def target_in(folder: Path, name: Path, format: str | None) -> Path:
    """Where a copy goes. A picture that is converted to `format` gets that format's extension."""
    if format in (None, formats.EXTENSIONS.get(suffix := name.suffix.lower())) or suffix in kinds.EXTENSIONS:
        return folder / name
    assert format
    return folder / name.with_suffix(formats.FORMATS[format].extensions.split()[0])


def check_picture_name(source: Path, target: Path) -> None:
    """Raises ValueError if a picture's copy is about to be named like a clip."""
    if target.suffix.lower() in kinds.EXTENSIONS.keys() - {source.suffix.lower()}:
        raise ValueError(f"{target} is named like a clip, and this is a picture.")


def names_a_file(output: str, inputs: list[Path]) -> bool:
    """Whether --output, as it was typed, is a picture's name and not a folder's."""
    path = local_path(output)
    if path.is_dir():
        return False
    is_folder_name = output.endswith(("/", "\\"))
    keeps_extension = len(inputs) == 1 and inputs[0].is_file() and path.suffix and path.suffix == inputs[0].suffix
    is_known = path.suffix.lower() in kinds.ALL_EXTENSIONS or (keeps_extension and kinds.container_of(inputs[0]))
    if is_known and not is_folder_name:
        return True
    if path.exists():
        raise ValueError(f"--output {output} is an existing file; expected a folder, or the name of a picture.")
    if is_folder_name:
        return False
    one_file = len(inputs) == 1 and not inputs[0].is_dir()
    if _UNWRITABLE_PICTURE.fullmatch(path.suffix) or (one_file and _ANY_EXTENSION.fullmatch(path.suffix)):
        raise ValueError(
            f"Cannot write {path.suffix} files; expected one of {', '.join(formats.FORMATS)}. "
            f"For a folder of that name, write {output}/"
        )
    return False


def plan(found: Found, output: Path | None, payload: Payload, format: str | None) -> list[Job]:
    """A job for each picture, into an `output` folder that mirrors the inputs. With none, each is its own target."""
    if not found.pictures:
        raise ValueError("Name a picture or a folder to mark. See hiwl embed --help.")
    check_payload(payload)  # A payload that cannot fit is refused once, before any file is opened.
    return [Job(path, target_in(output, name, format) if output else path, payload) for path, name in found.pictures]


def plan_one_file(found: Found, output: Path, payload: Payload, format: str | None) -> list[Job]:
    """The one job that writes the file `output`."""
    if len(found.pictures) > 1:
        raise ValueError(f"--output {output} names one file; for several pictures, name a folder.")
    if format not in (None, formats.EXTENSIONS.get(output.suffix.lower())):
        raise ValueError(f"--output {output} is not named like a {format} file; change it or --format.")
    return [job._replace(target=output) for job in plan(found, None, payload, None)]


def check_copies(jobs: list[Job], also_read: list[Path | None]) -> list[Job]:
    """Gives a problem to each job whose target is another's too, or is a source, a key or one of `also_read`."""
    inputs, writers = Inputs([*(job.source for job in jobs), *also_read]), collections.defaultdict(list)
    targets = [comparable(job.target.resolve()) for job in jobs]
    for job, target in zip(jobs, targets, strict=True):
        if not job.problem:
            writers[target].append(job)

    def problem(job: Job, target: str) -> str | None:
        if job.target.exists() and identity(job.target) == identity(job.source):
            return "The output is the original itself. Choose another, or replace --output with --in-place."
        if rival := next((other for other in writers[target] if other is not job), None):
            return f"It and {rival.source} would both be saved as {job.target}; rename one."
        try:
            inputs.check_output(job.target)
        except OSError as error:
            return str(error)
        return None

    return [job._replace(problem=job.problem or problem(job, to)) for job, to in zip(jobs, targets, strict=True)]


def check_in_place(jobs: list[Job]) -> list[Job]:
    """Gives a problem to each job whose file, under any of its names, is also to get another payload."""
    payloads = collections.defaultdict(set)
    files = [identity(job.source) or job.source for job in jobs]
    for job, file in zip(jobs, files, strict=True):
        if not job.problem:
            payloads[file].add(job.payload)
    problem = "Several rows give this one file different payloads; use --output for a copy with each."
    return [
        job._replace(problem=problem) if len(payloads[file]) > 1 else job for job, file in zip(jobs, files, strict=True)
    ]
