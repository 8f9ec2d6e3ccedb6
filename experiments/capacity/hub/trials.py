"""Marking one Hub model, and the verdict on each thing that a thief or an innocent party may publish."""

import functools
import hashlib
import math
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

from capacity_jax import Classifier, Key, embed, embed_file, keygen, verify
from capacity_jax.attacks.low_rank_refit import refitted
from capacity_jax.spread.reading import read_mark
from capacity_jax.weights.tensors import in_memory
from experiments.capacity.hub import edits
from experiments.capacity.hub.edits import Arrays
from experiments.capacity.hub.models import HubModel, Training

_IDENTITY = "our team"
_RESIDUAL_WIDTH, _REFIT_RANK = 768, 64
_REFIT_SIZES = range(1 << 19, 1 << 22)


def _key(model: Any, name: str) -> Key:
    return keygen(model, identity=_IDENTITY, secret=hashlib.sha256(name.encode()).digest())


def _verdict(key: Key, suspect: Path | Arrays) -> dict[str, Any]:
    verdict = verify(key, suspect if isinstance(suspect, Path) else Classifier.of_weights(suspect), key.commitment)
    record = {name: getattr(verdict, name) for name in ("marked", "z", "p_value", "found", "remaining", "reading")}
    return record | {"decoded": verdict.recovered == key.identity}


class Trials:
    """The model in the folder `clean`, marked under a throwaway key. `work` keeps the marked copy."""

    def __init__(self, model: HubModel, clean: Path, unrelated: Path, photos: Path, work: Path) -> None:
        self._model, self._clean, self._unrelated, self._photos = model, clean, unrelated, photos
        self._key, self._marked = _key(clean, "hub"), work / "marked"
        if not self._marked.exists():
            embed_file(clean, self._key, self._marked)

    @functools.cached_property
    def _inputs(self) -> Any:
        return self._model.inputs(self._clean, self._photos)

    @functools.cached_property
    def _sibling(self) -> Arrays:
        return self._model.trained(self._clean, self._inputs, "light fine-tuning")

    def _harm(self) -> dict[str, Any]:
        before, after = (self._model.outputs(folder, self._inputs) for folder in (self._clean, self._marked))
        return {
            "strength": max(self._key.mark.strengths.values()),
            "predictions": len(before["top"]),
            "changed": int(np.sum(np.array(before["top"]) != after["top"])),
            "perplexity": before["perplexity"] and [before["perplexity"], after["perplexity"]],
        }

    def _after_training(self, how: Training) -> dict[str, Any]:
        """Distillation starts from the clean model, with the marked one as its teacher."""
        start, teacher = (self._clean, self._marked) if how == "distillation" else (self._marked, None)
        before, after = self._model.weights(start), self._model.trained(start, self._inputs, how, teacher)
        moves = [np.std(after[name] - old) / np.std(old) for name, old in before.items() if old.ndim > 1]
        return _verdict(self._key, after) | {"median move": float(np.median(moves))}

    def _voted(self) -> dict[str, Any]:
        clean = Classifier.of_weights(load_file(self._clean / "model.safetensors"))
        others = (embed(clean, _key(clean, name)).params for name in ("second", "third"))
        return _verdict(self._key, edits.voted(load_file(self._marked / "model.safetensors"), *others))

    def _exported(self) -> dict[str, Any]:
        with tempfile.TemporaryDirectory() as folder:
            self._model.export(self._marked, self._inputs, Path(folder, "model.onnx"))
            return _verdict(self._key, Path(folder, "model.onnx"))

    def _refitted(self) -> dict[str, Any]:
        """The owner marks a light fine-tune, and the thief refits it against the Hub's model.

        This thief is told how much of the rest to take away to cancel the mark's sum. Six large matrices stand for all.
        """
        bases = self._model.weights(self._clean)
        names = [name for name, base in bases.items() if base.ndim > 1 and base.size in _REFIT_SIZES][-6:]
        clean = Classifier.of_weights({name: self._sibling[name] for name in names})
        key = keygen(clean, identity=_IDENTITY, strength=max(self._key.mark.strengths.values()), secret=bytes(32))
        marked = embed(clean, key).params
        fits = {name: refitted(array, bases[name], _REFIT_RANK) for name, array in marked.items()}

        def stolen(against: float) -> Arrays:
            return {name: fit - np.float32(against) * (marked[name] - fit) for name, fit in fits.items()}

        def plain_z(against: float) -> float:
            return read_mark(key.mark, key.clean_tensors(), in_memory(stolen(against)).values(), math.inf).z

        tried = [(against, plain_z(against)) for against in (0, 0.1)]
        for _ in range(3):  # The secant method.
            (first, first_z), (second, second_z) = tried[-2:]
            tried.append((against := second - second_z * (second - first) / (second_z - first_z), plain_z(against)))
        return _verdict(key, stolen(against)) | {"taken away": against, "z of the plain sum": tried[-1][1]}

    def measurements(self) -> dict[str, Callable[[], dict[str, Any]]]:
        def edited(edit: Callable[..., Arrays], *more: Any) -> Callable[[], dict[str, Any]]:
            return lambda: _verdict(self._key, edit(load_file(self._marked / "model.safetensors"), *more))

        is_transformer = sum(_RESIDUAL_WIDTH in layer.shape for layer in self._key.site.layers) > 1
        return {
            "harm": self._harm,
            "as released": lambda: _verdict(self._key, self._marked),
            "centred": edited(edits.centred),
            "buried under offsets": edited(edits.buried),
            "4 bits": edited(edits.four_bits),
            "half pruned": edited(edits.half_pruned),
            "noise of 20%": edited(edits.noisy),
            "fine-tuned": lambda: self._after_training("fine-tuning"),
            "merged LoRA": lambda: self._after_training("lora"),
            "even merge": edited(lambda ours: edits.merged(ours, load_file(self._clean / "model.safetensors"))),
            "vote of three": self._voted,
            "ONNX": self._exported,
            "shuffled and renamed": edited(edits.shuffled),
            "clean": lambda: _verdict(self._key, self._clean),
            "fine-tuned sibling": lambda: _verdict(self._key, self._sibling),
            "refit against the base": self._refitted,
            "unrelated": lambda: _verdict(self._key, self._unrelated),
            "distilled": lambda: self._after_training("distillation"),
        } | (
            {
                "rotated": edited(edits.rotated, _RESIDUAL_WIDTH),
                "attention alone, in new bases": edited(edits.new_head_bases, _RESIDUAL_WIDTH),
            }
            if is_transformer
            else {}
        )
