"""Suspects that only answer questions: exporting the triggers to ask, and taking the labels that come back."""

import decimal
import os
import re
import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from PIL import Image

from capacity_jax.models.classifier import batch_size_for
from capacity_jax.mrov.generator import KeyGenerator
from capacity_jax.mrov.voting import majority
from capacity_jax.ownership.key import Key
from capacity_jax.schemes.base import UNANSWERED, top_answers
from capacity_jax.schemes.triggers import TriggerScheme
from capacity_jax.settings import Rounds
from watermark_common.batching import in_batches
from watermark_common.io.files import local_path, new_folder
from watermark_common.io.tables import read_table
from watermark_common.keys import derive


@jax.jit
def _perturbed(
    generator: KeyGenerator, scheme: TriggerScheme, units: jax.Array, seed: int, draw: jax.Array
) -> jax.Array:
    shifts = generator.shifts(scheme, units, jax.random.key(seed), draw)
    return (255 * scheme.inputs(units, shifts)).round().astype(np.uint8)


def _count_rounds(key: Key, vote: Rounds) -> int:
    """The plain round, and those of the vote."""
    if key.is_spread or not key.scheme.black_box:
        raise ValueError(f"The {key.scheme_name} scheme reads a model's weights, so labels cannot show its mark.")
    if vote == "weights":
        raise ValueError("A vote over weight noise needs the suspect's weights; vote over keys instead.")
    return 1 if key.noise(vote) is None else 1 + key.rounds


def _triggers(key: Key, round_number: int) -> np.ndarray:
    scheme = key.scheme
    if not round_number:
        return np.array(scheme.probes)
    seed, draw = key.vote_seed(), np.int32(round_number - 1)
    return in_batches(
        lambda units: _perturbed(key.generator, scheme, units, seed, draw), scheme.units, scheme.units_per_batch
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


def _as_number(label: str) -> int | None:
    """A whole number, however a spreadsheet wrote it."""
    is_number = re.fullmatch(r"\+?\d{1,9}([.,]0*)?(e\+?\d{1,2})?", label, re.IGNORECASE)
    return int(decimal.Decimal(label.replace(",", "."))) if is_number else None


def _spellings(name: str) -> tuple[Any, ...]:
    """A name as it is, and then ever more as it may come back: a Mac decomposes accents, and Excel drops zeros."""
    composed = unicodedata.normalize("NFC", name).strip()
    return composed, composed.casefold(), _as_number(composed)


def _meanings(key: Key, labels: list[str]) -> dict[str, np.ndarray]:
    """The classes that `labels` may stand for. With class folders named 1 to 9 and "blank", a 3 is class 3 or 2."""
    names: dict[tuple[int, Any], list[int]] = {}
    for number, name in enumerate(key.class_names):
        for spelling in enumerate(_spellings(name)):
            names.setdefault(spelling, []).append(number)

    def by_name(label: str) -> int | None:
        found = (names.get(each, []) for each in enumerate(_spellings(label)) if each[1] is not None)
        return next((numbers[0] for numbers in found if len(numbers) == 1), None)

    def by_number(label: str, first: int = 0) -> int | None:
        number = _as_number(label)
        return number - first if number is not None and 0 <= number - first < key.site.classes else None

    def classes(*ways: Callable[[str], int | None]) -> np.ndarray:
        known = {label: next((x for way in ways if (x := way(label)) is not None), UNANSWERED) for label in set(labels)}
        return np.array([known[label] for label in labels])

    meanings = {
        "class numbers": classes(by_number, by_name),
        "class names": classes(by_name, by_number),
        "class numbers from 1": classes(lambda label: by_number(label, 1), by_name),
    }
    understood = max(np.sum(each != UNANSWERED) for each in meanings.values())
    if 2 * understood < sum(map(bool, labels)):
        odd = next(label for label in labels if label and by_name(label) is None and by_number(label) is None)
        raise ValueError(
            f"Most labels, such as {odd!r}, are no class; expected a number from 0 to {key.site.classes - 1}"
            + (f", or a name such as {key.class_names[0]!r}." if key.class_names else ".")
        )
    distinct = {each.tobytes(): name for name, each in reversed(meanings.items())}.values()
    return {name: each for name, each in meanings.items() if name in distinct and np.sum(each >= 0) == understood}


def read_answers(key: Key, labels: list[str]) -> dict[str, np.ndarray]:
    """The signs that the triggers' `labels` spell, under each meaning that they may have. An odd label is no answer."""
    rounds = {
        name: key.scheme.signs(each.reshape(-1, key.scheme.units)) for name, each in _meanings(key, labels).items()
    }
    return {f"labels as {name}": majority(signs[0], signs[1:]) for name, signs in rounds.items()}


def read_labels(key: Key, path: Path, vote: Rounds) -> list[str]:
    """Each trigger's label in a filled-in `labels.csv`, or "" where it has none."""
    labels = dict.fromkeys(_names(key, _count_rounds(key, vote)), "")
    for line, row in read_table(path, ("trigger", "label")):
        trigger, label = row["trigger"], row["label"]
        name, where = re.split(r"[/\\]", trigger)[-1].lower().removesuffix(".png"), f"{path}, line {line}"
        if name not in labels:
            raise ValueError(f"{where}: {trigger!r} is not a trigger of this key, with this vote.")
        if label and labels[name] not in ("", label):
            raise ValueError(f"{where}: {trigger} is repeated with another label; expected one for each trigger.")
        labels[name] = label or labels[name]
    return list(labels.values())


def ask(key: Key, predict: Callable[[np.ndarray], Any], vote: Rounds) -> list[str]:
    """Each trigger's label from `predict`, which gives labels or scores for batches of uint8 triggers."""
    classes, size, labels = key.site.classes, batch_size_for(key.site.input_shape), []
    for round_number in range(_count_rounds(key, vote)):
        triggers = _triggers(key, round_number)
        for batch in np.split(triggers, range(size, len(triggers), size)):
            try:
                output = predict(batch)
            except SystemExit as error:  # Its status would pass for a verdict.
                raise ValueError(f"The suspect's function exited with status {error.code}.") from None
            # `tolist` also takes a PyTorch tensor that is on a GPU or needs gradients.
            output = np.array(output.tolist() if hasattr(output, "tolist") else output, object)
            if output.shape == (len(batch), classes):
                output = top_answers(output.astype(float))
            if output.shape not in ((len(batch),), (len(batch), 1)):
                raise ValueError(
                    f"The suspect returned shape {output.shape} for {len(batch)} triggers; "
                    f"expected for each a class from 0 to {classes - 1}, or {classes} scores."
                )
            labels += [_as_label(answer, classes) for answer in output.ravel()]
    return labels


def _as_label(answer: Any, classes: int) -> str:
    answer = answer.tolist() if hasattr(answer, "tolist") else answer
    if isinstance(answer, list) and len(answer) == classes:  # Scores, in a batch in which some triggers have none.
        answer = top_answers(np.array(answer, float)).item()
    if answer is None or answer == UNANSWERED:
        return ""
    return (
        answer.decode(errors="replace")
        if isinstance(answer, bytes)
        else str(int(answer) if isinstance(answer, bool) else answer)
    )
