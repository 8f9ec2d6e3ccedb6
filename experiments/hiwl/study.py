"""What every table is made of: a method marks a domain's covers in some way, and is scored."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NamedTuple

import cv2
import jax
import numpy as np
from tqdm import tqdm

from experiments.hiwl.peers import SMALLEST_SIDE, Peer, open_peer
from experiments.hiwl.presets import StudySettings
from experiments.ledger import Ledger
from hiwl_jax.evaluation.edits import SUITES, scaled_suite
from hiwl_jax.evaluation.scores import accuracy_under, add_each, load_covers, mark, random_messages, with_mean
from hiwl_jax.metrics.quality import measure_quality
from hiwl_jax.model import Model, load
from hiwl_jax.training import PRESETS, open_source, train
from watermark_common.io.images import list_images
from watermark_common.resuming import claim_folder

OURS = "HiWL"
DOMAINS = "coco", "imagenet", "sketch", "cartoon", "painting", "generated"
FLAT_LEVELS = {"black": 0, "grey": 128, "white": 255}
STAGES = "stage-1", "stage-2", "both"


class Case(NamedTuple):
    """One way to mark a set of covers.

    Attributes:
        images: How many covers.
        method: OURS, a peer, or one of STAGES.
        domain: Where the covers come from.
        sees: What the encoder is shown: the "cover" itself, a flat level, or another picture from this domain.
        subtracted: Whose residual an attacker then subtracts.
    """

    images: int
    method: str = OURS
    domain: str = "coco"
    sees: str = "grey"
    subtracted: Literal["nothing", "another-message", "the-same-message"] = "nothing"

    def __str__(self) -> str:
        return f"{self.method}/{self.images}-{self.domain}-seeing-{self.sees}-less-{self.subtracted}"


class Sample(NamedTuple):
    """A case's covers, their marked copies, and the message in each."""

    covers: np.ndarray
    marked: np.ndarray
    messages: np.ndarray


def _digest(arrays: Any) -> str:
    return hashlib.sha256(b"".join(np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(arrays))).hexdigest()


class Study:
    """Measures cases, and keeps each result in `folder` so that a run resumes. `data` has a folder for each domain."""

    def __init__(self, settings: StudySettings, data: Path, train_data: str, folder: Path) -> None:
        self.settings, self._data, self._train_data = settings, data, train_data
        files = {domain: [path.stat().st_size for path in list_images(data / domain)] for domain in DOMAINS}
        self._methods: dict[str, Model | Peer] = {name: open_peer(name) for name in settings.peer_names}
        self.ledger = Ledger(folder, {"data": _digest(files), "seed": settings.seed, "training": settings.training})
        self.sample = functools.lru_cache(maxsize=1)(self._sample)
        if settings.model:
            self._methods[OURS] = load(settings.model)
        claim_folder(folder / OURS, {"model": settings.model and _digest(self.model().params)})

    def _train(self, stages: str) -> Model:
        network, config = PRESETS[self.settings.training]
        first = {"stage-1": config.steps, "stage-2": 0, "both": config.stage1_steps}[stages]
        config = dataclasses.replace(config, stage1_steps=first, stage2_steps=config.steps - first)
        folder = self.ledger.folder / stages / "run"

        def run() -> int:
            train(network, config, open_source(self._train_data), folder)
            return config.steps

        self.ledger.keep(f"{stages}/steps", run)
        return load(folder)

    def method(self, name: str) -> Model | Peer:
        if name not in self._methods:
            self._methods[name] = self.method("both") if name == OURS else self._train(name)
        return self._methods[name]

    def model(self, name: str = OURS) -> Model:
        model = self.method(name)
        assert isinstance(model, Model)
        return model

    def covers(self, domain: str, count: int, name: str = OURS) -> np.ndarray:
        """As the method `name` gets them. A peer gets our model's crops, enlarged to the least that it takes."""
        if isinstance(self.method(name), Peer):
            return enlarged_for_peers(self.covers(domain, count))
        size = self.model(name).config.image_size
        if domain in FLAT_LEVELS:
            return np.full((count, size, size, 3), FLAT_LEVELS[domain], np.uint8)
        return load_covers(self._data / domain, size, count)

    def messages(self, count: int, name: str = OURS, offset: int = 0) -> np.ndarray:
        method = self.method(name)
        bits = method.bits if isinstance(method, Peer) else method.config.bits
        return random_messages(count, bits, self.settings.seed + offset)

    def _sample(self, case: Case) -> Sample:
        method, covers = self.method(case.method), self.covers(case.domain, case.images, case.method)
        messages, references = self.messages(len(covers), case.method), covers
        if case.sees != "cover":
            references = np.resize(np.roll(self.covers(case.sees, case.images, case.method), 1, 0), covers.shape)
        marked = mark(method, covers, messages, references)
        if case.subtracted != "nothing":
            others = np.roll(covers, 2, 0)  # The attacker has one of these with and without its mark.
            theirs = self.messages(len(covers), case.method, int(case.subtracted == "another-message"))
            marked = add_each(marked, others.astype(np.float32) - mark(method, others, theirs, references))
        return Sample(covers, marked, messages)

    def keep(self, case: Case, name: str, measure: Callable[[Sample], Any]) -> Any:
        return self.ledger.keep(f"{case}/{name}", lambda: measure(self.sample(case)))

    def quality(self, case: Case, perceptual: bool = False) -> dict[str, float]:
        def measure(sample: Sample) -> dict[str, float]:
            measures = measure_quality(sample.covers, sample.marked, with_lpips=perceptual, with_fid=perceptual)
            return {"images": len(sample.covers)} | measures

        return self.keep(case, "all-quality" if perceptual else "quality", measure)

    def accuracy(self, case: Case, suite: str = "released", level: float = 1) -> dict[str, float]:
        """By edit, with their mean. A `level` other than 1 scales the `released` strengths."""

        def score(name: str, sample: Sample) -> float:
            return accuracy_under(name, edits[name], self.method(case.method), *sample, self.settings.seed)

        edits, scores = SUITES[suite] if level == 1 else scaled_suite(level), {}
        for name in tqdm(edits, f"{case.method}, {case.domain}", unit="edit", leave=False):
            owner = "released" if edits[name] is SUITES["released"].get(name) else suite  # Suites share some edits.
            scores[name] = self.keep(case, f"{owner}-{level:.2f}-{name}", functools.partial(score, name))
        return with_mean(scores)

    def peer_cases(self, sees: str) -> dict[str, Case]:
        return {name: Case(self.settings.peer_images, name, sees=sees) for name in self.settings.peer_names}


def enlarged_for_peers(covers: np.ndarray) -> np.ndarray:
    """Covers enlarged to the smallest size that every peer accepts."""
    side = max(covers.shape[1], SMALLEST_SIDE)
    return np.stack([cv2.resize(cover, (side, side), interpolation=cv2.INTER_CUBIC) for cover in covers])
