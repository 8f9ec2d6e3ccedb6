"""Suspects that only answer questions: exporting the triggers to ask, and taking the labels that come back."""

import decimal
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from PIL import Image

from capacity_jax.classifiers.classifier import batch_size_for, in_batches
from capacity_jax.ownership.key import Key
from capacity_jax.rounds.generator import KeyGenerator
from capacity_jax.schemes.triggers import TriggerScheme
from capacity_jax.settings import Rounds
from watermark_common.io.files import local_path, new_folder
from watermark_common.io.tables import read_table
from watermark_common.keys import derive


@jax.jit
def _perturbed(generator: KeyGenerator, scheme: TriggerScheme, units: jax.Array, draw: jax.Array) -> jax.Array:
    shifts = generator.shifts(scheme, units, jax.random.key(0), draw)
    return (255 * scheme.inputs(units, shifts)).round().astype(np.uint8)


def _count_rounds(key: Key, vote: Rounds) -> int:
    """The plain round, and those of the vote."""
    if not key.scheme.black_box:
        raise ValueError(f"The {key.scheme_name} scheme reads a model's weights, so labels cannot show its mark.")
    if vote == "weights":
        raise ValueError("A vote over weight noise needs the suspect's weights; vote over keys instead.")
    return 1 if key.noise(vote) is None else 1 + key.rounds


def _triggers(key: Key, round_number: int) -> np.ndarray:
    scheme = key.scheme
    if not round_number:
        return np.array(scheme.probes)
    draw = np.int32(round_number - 1)
    return in_batches(
        lambda units: _perturbed(key.generator, scheme, units, draw), scheme.units, scheme.units_per_batch
    )


def _names(key: Key, rounds: int) -> list[str]:
    """Names differ by key, so that another key's labels are noticed. No spreadsheet takes them for numbers."""
    tag = derive(key.secret, "capacity trigger names", 3, key.commitment.encode()).hex()
    return [f"t{tag}-{index:04d}" for index in range(rounds * key.scheme.units)]


def export_triggers(key: Key, folder: str | os.PathLike[str], vote: Rounds = "none") -> int:
    """Writes the triggers as PNG files and as `triggers.npy`, with a `labels.csv` to fill in. Returns their number.

    The folder is private, and tells nothing of the secret or the expected labels.
    """
    rounds = _count_rounds(key, vote)
    names, shape = _names(key, rounds), key.site.input_shape
    pictures = len(shape) == 2 or (len(shape) == 3 and shape[2] in (1, 3, 4))
    with new_folder(local_path(folder), private=True) as partial, (partial / "triggers.npy").open("wb") as array:
        header = {"descr": "|u1", "fortran_order": False, "shape": (len(names), *shape)}
        np.lib.format.write_array_header_1_0(array, header)
        for round_number in range(rounds):
            triggers = _triggers(key, round_number)
            array.write(triggers.tobytes())
            for index, trigger in enumerate(triggers if pictures else (), round_number * len(triggers)):
                Image.fromarray(trigger[..., 0] if shape[2:] == (1,) else trigger).save(partial / f"{names[index]}.png")
        (partial / "labels.csv").write_text(
            "trigger,label\n" + "".join(f"{name}{'.png' * pictures},\n" for name in names)
        )
    return len(names)


def _class_number(key: Key, label: str) -> int | None:
    if re.fullmatch(r"\+?\d{1,9}([.,]0*)?(e\+?\d{1,2})?", label, re.IGNORECASE):
        return int(decimal.Decimal(label.replace(",", ".")))
    names = [name.casefold() for name in key.class_names]
    return names.index(label.casefold()) if names.count(label.casefold()) == 1 else None


def read_labels(key: Key, path: Path, vote: Rounds) -> np.ndarray:
    """The classes (rounds, triggers) in a filled-in `labels.csv`."""
    rounds = _count_rounds(key, vote)
    labels: dict[str, int | None] = dict.fromkeys(_names(key, rounds))
    for line, row in read_table(path, ("trigger", "label")):
        trigger, label = row["trigger"], row["label"]
        name, where = re.split(r"[/\\]", trigger)[-1].lower().removesuffix(".png"), f"{path}, line {line}"
        if name not in labels:
            raise ValueError(f"{where}: {trigger!r} is not a trigger of this key, with this vote.")
        if labels[name] is not None:
            raise ValueError(f"{where}: {trigger} is repeated; expected one row for each trigger.")
        labels[name] = number = _class_number(key, label)
        if number is None or number >= key.site.classes:
            raise ValueError(f"{where}: the label is {label!r}; expected a class from 0 to {key.site.classes - 1}.")
    if missing := [name for name, label in labels.items() if label is None]:
        raise ValueError(f"{path} lacks {len(missing)} of the {len(labels)} triggers, such as {missing[0]}.")
    return np.array(list(labels.values())).reshape(rounds, -1)


def ask(key: Key, predict: Callable[[np.ndarray], Any], vote: Rounds) -> np.ndarray:
    """The classes (rounds, triggers) that `predict` gives, as labels or scores, to batches of uint8 triggers."""
    classes, size, answers = key.site.classes, batch_size_for(key.site.input_shape), []
    for round_number in range(_count_rounds(key, vote)):
        triggers = _triggers(key, round_number)
        for batch in np.split(triggers, range(size, len(triggers), size)):
            output = predict(batch)
            # `tolist` also takes a PyTorch tensor that is on a GPU or needs gradients.
            output = np.asarray(output.tolist() if hasattr(output, "tolist") else output)
            if output.dtype.kind == "U":
                output = np.array([_class_number(key, label) for label in output.ravel()], float)
            if output.dtype.kind in "iuf" and output.shape == (len(batch), classes) and not np.isnan(output).any():
                output = output.argmax(-1)
            if output.shape not in ((len(batch),), (len(batch), 1)) or not np.isin(output, range(classes)).all():
                raise ValueError(
                    f"The suspect returned {output.dtype} {output.shape} for {len(batch)} triggers; "
                    f"expected for each a class from 0 to {classes - 1}, or {classes} scores."
                )
            answers.append(output.ravel().astype(int))
    return np.concatenate(answers).reshape(-1, key.scheme.units)
