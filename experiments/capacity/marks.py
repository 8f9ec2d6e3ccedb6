"""The marks of one cell of the study, by the paper's own methods. Each is made when first needed, and kept."""

import dataclasses
import functools
import hashlib
from pathlib import Path
from typing import Any, Literal, NamedTuple

from capacity_jax.embedding import embed_bits
from capacity_jax.models.classifier import Classifier
from capacity_jax.models.data import Data
from capacity_jax.mrov.equation_13 import LiteralGenerator, fit_literal_generator
from capacity_jax.mrov.voting import Noise, WeightNoise
from capacity_jax.ownership.key import Key, keygen
from capacity_jax.schemes import Scheme
from capacity_jax.schemes.mtlsign import TrainedHeadMtlSign
from experiments.capacity.presets import StudySettings
from watermark_common.training.checkpoints import kept_arrays

# No vote, MROV's noise on the weights at σ or at 3σ, or MROV-V by Eq. 13's G or by the one that keys hold.
Vote = Literal["none", "weights", "loud", "paper", "ours"]


class Cell(NamedTuple):
    scheme: str
    length: int
    repeat: int

    def __str__(self) -> str:
        return f"{self.scheme}-{self.length}-{self.repeat}"


class Mark(NamedTuple):
    model: Classifier
    scheme: Scheme


@dataclasses.dataclass(frozen=True)
class Marks:
    cell: Cell
    clean: Classifier
    data: Data
    settings: StudySettings
    folder: Path

    @functools.cached_property
    def committed(self) -> Key:
        """The key as `keygen` makes it, with our generator."""
        if not (path := self.folder / "key").exists():
            keygen(
                self.clean,
                self.data,
                b"\0",
                self.cell.scheme,
                length=self.cell.length,
                rounds=self.settings.rounds,
                generator=self.settings.generator(self.cell.repeat),
                secret=hashlib.sha256(f"study {self.cell}".encode()).digest(),
            ).save(path)
        return Key.load(path)

    def _embedded(self, name: str, start: Mark, noise: Noise | None) -> Mark:
        has_head = isinstance(start.scheme, TrainedHeadMtlSign)

        def embed() -> dict[str, Any]:
            settings = self.settings.embedding(self.cell.repeat)
            model, scheme, _ = embed_bits(*start, self.committed.message, self.data, settings, noise)
            return {"kernels": model.kernels} | ({"head": vars(scheme)["head"]} if has_head else {})

        arrays = kept_arrays(self.folder / name, embed)
        return Mark(start.model.with_leaves(arrays.pop("kernels")), start.scheme.replace(**arrays))

    @functools.cached_property
    def plain(self) -> Mark:
        key = self.committed
        scheme = TrainedHeadMtlSign.derive(key.secret, key.site) if key.scheme_name == "mtlsign" else key.scheme
        return self._embedded("plain", Mark(self.clean, scheme), None)

    @functools.cached_property
    def generator(self) -> LiteralGenerator:
        """G by Eq. 13, for the plain mark."""

        def fit() -> dict[str, Any]:
            (model, scheme), key, settings = self.plain, self.committed, self.settings.generator(self.cell.repeat)
            return vars(fit_literal_generator(scheme, model, key.message, key.sigma, settings))

        return LiteralGenerator(**kept_arrays(self.folder / "generator", fit))

    def noise(self, vote: Vote) -> Noise | None:
        """What perturbs the rounds of a vote."""
        if vote == "loud":
            return WeightNoise(3 * self.committed.sigma)
        if vote == "paper":
            return self.generator
        return self.committed.noise("keys" if vote == "ours" else vote)

    @functools.cached_property
    def smoothed(self) -> Mark:
        """The plain mark, tuned further by Eq. 15."""
        return self._embedded("smoothed", self.plain, self.generator)
