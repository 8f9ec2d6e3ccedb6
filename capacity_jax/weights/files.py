"""Opening any checkpoint by what is in it, and writing a changed copy in the same form. Nothing is ever unpickled."""

import collections
import contextlib
import dataclasses
import hashlib
import json
import os
import shutil
import tempfile
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from capacity_jax.weights.gguf_files import read_gguf
from capacity_jax.weights.onnx_files import read_onnx
from capacity_jax.weights.safetensors_files import copy_safetensors, read_safetensors
from capacity_jax.weights.tensors import Tensors, Write, in_memory
from watermark_common.io.files import new_folder, refuse_used_folder, walk

Kind = Literal["safetensors", "msgpack", "onnx", "gguf"]
_PICKLES = ".bin", ".pt", ".pth", ".ckpt", ".pkl", ".pickle"
_OTHER_WEIGHTS = (
    *_PICKLES, ".gguf", ".h5", ".keras", ".mlmodel", ".msgpack", ".npz", ".onnx", ".onnx_data", ".onnx.data", ".ot",
    ".pb", ".tflite",
)  # fmt: skip


def _refuse_pickle(path: Path) -> ValueError:
    return ValueError(
        f"{path} is a pickle, which can run code when it is opened. Convert it where that is safe, with "
        'safetensors.torch.save_file({k: v.clone() for k, v in torch.load(FILE, "cpu", weights_only=True).items()}, '
        '"model.safetensors").'
    )


def _kind(path: Path) -> Kind:
    with path.open("rb") as file:
        start = file.read(64).ljust(9)
    if start[8:9] == b"{" and start[4:8] == bytes(4):
        return "safetensors"
    if start.startswith(b"GGUF"):
        return "gguf"
    if start.startswith(b"version https://git-lfs"):
        raise ValueError(f"{path} is a Git LFS pointer; fetch the weights with `git lfs pull`.")
    if start[0] == 0x80 or (start.startswith(b"PK") and path.suffix not in (".npz", ".keras", ".zip")):
        raise _refuse_pickle(path)
    if start[0] in (*range(0x81, 0x90), 0xDE, 0xDF) and start[1:4] not in (b"HDF", b"PNG"):
        return "msgpack"
    if start[0] == 0x08:
        return "onnx"
    raise ValueError(f"{path} holds no weights; expected safetensors, Flax msgpack, ONNX, GGUF or an Orbax folder.")


def _weights_files(source: Path, suspect: bool) -> list[Path]:
    """The files that hold the model at `source`, or none if it is an Orbax checkpoint."""
    if source.is_file():
        return [source]
    if not source.is_dir():
        raise FileNotFoundError(f"{source} is not a folder or a file; expected a checkpoint.")
    files = list(walk(source, set()))
    if any(path.name == "_METADATA" and len(path.relative_to(source).parts) < 4 for path in files):
        return []
    by_kind = [[path for path in files if path.suffix == f".{kind}"] for kind in typing.get_args(Kind)]
    if any(by_kind):
        return [path for paths in by_kind for path in paths] if suspect else next(filter(None, by_kind))
    if pickles := [path for path in files if path.suffix in _PICKLES]:
        raise _refuse_pickle(pickles[0])
    return []


def _missing_shards(folder: Path) -> Iterator[ValueError]:
    for index in folder.glob("*.safetensors.index.json"):
        for shard in sorted(set(json.loads(index.read_bytes()).get("weight_map", {}).values())):
            if not (folder / shard).exists():
                yield ValueError(f"{folder} lacks {shard}, which {index.name} lists.")


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """Weights on disk. `path` is the file or folder that holds exactly them: of a manager's steps, the latest.

    `files` gives each of its files' arrays, under the names that they have in `tensors`. A `tree` is what Orbax or
    msgpack held. `unread` says what is wrong with each file of a suspect's folder that had to be passed over.
    """

    path: Path
    tensors: Tensors
    files: dict[Path, dict[str, str]]
    tree: Any = None
    unread: tuple[Exception, ...] = ()


def _read_file(path: Path, suspect: bool) -> tuple[Tensors, Any]:
    """A file's tensors, and its tree if it has one."""
    if (kind := _kind(path)) == "msgpack":
        from capacity_jax.weights import msgpack_files, trees

        tree = msgpack_files.read_msgpack(path)
        return in_memory(trees.named_leaves(tree)), tree
    if kind != "safetensors" and not suspect:
        raise ValueError(f"{path} is {kind.upper()}, which can only be verified. Mark the model, then export it.")
    return {"safetensors": read_safetensors, "onnx": read_onnx, "gguf": read_gguf}[kind](path), None


def open_checkpoint(source: Path, *, suspect: bool = False) -> Checkpoint:
    """Opens a file, a Hub folder or an Orbax folder. Of a `suspect`, every tree and every file of weights is read."""
    if not (paths := _weights_files(source, suspect)):
        from capacity_jax.weights import orbax_files, trees

        folder = source if suspect else orbax_files.weights_folder(source)
        tree = orbax_files.read_all_trees(folder)
        return Checkpoint(folder, in_memory(trees.named_leaves(tree)), {}, tree)
    found, tree, unread = {}, None, list[Exception](_missing_shards(source))
    for path in paths:
        try:
            found[path], tree = _read_file(path, suspect)
        except (ValueError, ModuleNotFoundError) as error:
            unread.append(error)
    if unread and not (suspect and found):
        raise unread[0]
    uses = collections.Counter(name for tensors in found.values() for name in tensors)
    files = {
        path: {name if uses[name] == 1 else f"{path.relative_to(source).as_posix()}:{name}": name for name in tensors}
        for path, tensors in found.items()
    }
    tensors = {
        name: dataclasses.replace(found[path][own], name=name) for path in found for name, own in files[path].items()
    }
    return Checkpoint(source, tensors, files, tree if len(paths) == 1 else None, tuple(unread))


def left_out(source: Path) -> list[Path]:
    """The files of a Hub folder that hold the model in other forms. In a marked copy, they would be unmarked."""
    marked = _weights_files(source, suspect=False)
    others = walk(source, set()) if marked and source.is_dir() else ()
    weights = (path for path in others if path.name.endswith(_OTHER_WEIGHTS) and path.name != "training_args.bin")
    return [path for path in weights if path not in marked]


def check_output(source: Path, output: Path) -> None:
    """Raises an error unless a copy of `source` may be written at `output`."""
    if source.is_file() and os.path.lexists(output):
        raise FileExistsError(f"{output} exists; choose a new name for the marked file.")
    refuse_used_folder(output)
    if source.is_dir() and output.resolve().is_relative_to(source.resolve()) and _weights_files(source, False):
        raise ValueError(f"{output} is inside {source}; the clean model must stay as it is.")


@contextlib.contextmanager
def _edited_file(source: Path, copy: Path) -> Iterator[Write]:
    if _kind(source) == "safetensors":
        yield copy_safetensors(source, copy)
        return
    from capacity_jax.weights import msgpack_files, trees

    editor = trees.TreeEditor(msgpack_files.read_msgpack(source))
    yield editor.write
    msgpack_files.write_msgpack(copy, editor.edited())


@contextlib.contextmanager
def edited_copy(checkpoint: Checkpoint, output: Path) -> Iterator[Write]:
    """Yields the function that changes a copy's arrays. The copy takes the name `output` once the block ends well."""
    source = checkpoint.path
    check_output(source, output)
    if not checkpoint.files:
        from capacity_jax.weights import orbax_files, trees

        editor = trees.TreeEditor(checkpoint.tree)
        yield editor.write
        orbax_files.write_tree(output, editor.edited())
        return
    with contextlib.ExitStack() as stack:
        if source.is_file():
            output.parent.mkdir(parents=True, exist_ok=True)
            partial = Path(stack.enter_context(tempfile.TemporaryDirectory(".partial", ".", output.parent)))
            copies = {source: partial / output.name}
        else:
            partial, skipped = stack.enter_context(new_folder(output)), left_out(source)
            paths = (path for path in (*walk(source, set()), *source.glob(".gitattributes")) if path not in skipped)
            copies = {path: partial / path.relative_to(source) for path in paths}
        with contextlib.ExitStack() as editing:
            writers: dict[str, tuple[Write, str]] = {}
            for path, copy in copies.items():
                copy.parent.mkdir(parents=True, exist_ok=True)
                if path in checkpoint.files:
                    write = editing.enter_context(_edited_file(path, copy))
                    writers |= {name: (write, own) for name, own in checkpoint.files[path].items()}
                else:
                    shutil.copyfile(path, copy)
            yield lambda name, start, values: writers[name][0](writers[name][1], start, values)
        if source.is_file():
            check_output(source, output)
            copies[source].rename(output)


def sha256(source: Path) -> str:
    """A file's SHA-256. A folder's is that of the lines that `sha256sum` prints for its files, sorted by path."""
    if source.is_dir():
        names = sorted(path.relative_to(source).as_posix() for path in walk(source, set()))
        return hashlib.sha256(os.fsencode("".join(f"{sha256(source / name)}  {name}\n" for name in names))).hexdigest()
    with source.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
