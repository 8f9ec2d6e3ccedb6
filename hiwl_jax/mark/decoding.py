"""From a proposed lattice to an authentic message: align, refine, look again more thoroughly, and try the tag."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from hiwl_jax.colour import RGB_TO_YCBCR, YCBCR_TO_RGB
from hiwl_jax.mark.layout import Layout
from hiwl_jax.mark.payload import Message, unseal
from hiwl_jax.mark.scenes import Prospect, Scene
from hiwl_jax.search.alignment import Fit
from hiwl_jax.search.candidates import Candidate, align, refine, rescan
from hiwl_jax.search.driver import Proposal

MOST_FAILURES = 48  # Decodings that one key may spend in vain on one picture, in one format.
_REPEATING = 1.16  # Any key's mark, in any format, repeats this much if it is strong enough to read.
_RECOLOURING_PENALTY = 3.0
_LEAST_LIKELIHOOD = 35.0
_CLEAR, _LEAST_CLARITY = 15.0, 4.0
_LOUD, _LEAST_CLARITY_IF_LOUD = 300.0, 12.0
_DOUBTFUL_CANDIDATES = 2


def _turned_hue(degrees: float) -> np.ndarray:
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return (RGB_TO_YCBCR @ np.array([[1, 0, 0], [0, cos, sin], [0, -sin, cos]]) @ YCBCR_TO_RGB).astype(np.float32)


# Changes of colour that hide a mark, as matrices on RGB rows: a negative, a dark mode, and three turns of hue.
_RECOLOURINGS = -np.eye(3, dtype=np.float32), -_turned_hue(180), _turned_hue(180), _turned_hue(90), _turned_hue(270)


def _is_worth_decoding(fit: Fit) -> bool:
    """A faint mark can be unclear. A loud pattern that is unclear is another key's or format's, or lines of text."""
    return fit.clarity > (_LEAST_CLARITY_IF_LOUD if fit.likelihood > _LOUD else _LEAST_CLARITY)


class Attempt(NamedTuple):
    """A candidate placement in a scene, and the change of colour that it assumes, if any."""

    scene: Scene
    candidate: Candidate
    recolouring: np.ndarray | None = None

    @property
    def image(self) -> np.ndarray:
        """The scene with its colours restored."""
        if self.recolouring is None:
            return self.scene.image
        inverse = np.linalg.inv(self.recolouring)
        return cv2.transform(self.scene.image, np.c_[inverse.T, 127.5 * (1 - inverse.sum(0))])


class Decoder:
    """Decodes one key's marks in one picture, within a budget that bounds the chance of a false alarm."""

    def __init__(self, layout: Layout) -> None:
        self.layout, self.failures = layout, 0
        self.saw_a_pattern = False  # One that the carriers did not fit, since this was last reset.

    def _aligned(self, scene: Scene, proposal: Proposal) -> Attempt:
        """The best alignment. If something repeats but the carriers do not fit it, the colours may have changed."""
        template, palette = self.layout.template, self.layout.scanner.palette
        plain = align(template, proposal)
        if plain.fit.clarity > _CLEAR or plain.fit.repetition < _REPEATING:
            return Attempt(scene, plain)
        self.saw_a_pattern = True
        changes = (palette @ np.array(_RECOLOURINGS) @ np.linalg.inv(palette)).mT
        index, fit = template.recoloured_alignment(plain.evidence, plain.fit.placement, changes)
        if fit.clarity < plain.fit.clarity + _RECOLOURING_PENALTY:
            return Attempt(scene, plain)
        view = plain.view._replace(evidence=cv2.transform(plain.view.evidence, changes[index].T))
        return Attempt(scene, Candidate(view, fit, plain.region), _RECOLOURINGS[index])

    def _promising(self, prospect: Prospect) -> Iterator[Attempt]:
        """Clear alignments as they are found, then the best doubtful ones."""
        doubtful = []
        for proposal in prospect.proposals:
            attempt = self._aligned(prospect.scene, proposal)
            if attempt.candidate.fit.clarity > _CLEAR:
                yield attempt
            elif attempt.candidate.fit.likelihood > _LEAST_LIKELIHOOD and attempt.candidate.fit.repetition > _REPEATING:
                doubtful.append(attempt)
        doubtful.sort(key=lambda attempt: -attempt.candidate.fit.likelihood - 2 * attempt.candidate.fit.clarity)
        yield from doubtful[:_DOUBTFUL_CANDIDATES]

    def _readings(self, attempt: Attempt) -> Iterator[tuple[Candidate, np.ndarray]]:
        """Ever more careful placements, each with its scores for the coded bits."""
        template, candidate, scanner = self.layout.template, attempt.candidate, self.layout.scanner.thorough
        if candidate.fit.clarity > _CLEAR:
            yield candidate, candidate.fit.scores[: template.bits]
        for rounds, perspective in ((3, False), (5, True)):
            refined = refine(template, candidate, rounds, perspective)
            if perspective and refined.fit.likelihood < 1.1 * candidate.fit.likelihood:
                return
            candidate = refined
            if _is_worth_decoding(candidate.fit):
                yield candidate, candidate.fit.scores[: template.bits]
                scan = rescan(scanner, attempt.image, candidate)
                yield candidate, scanner.logits(scan, template)

    def decode(self, prospect: Prospect) -> tuple[Attempt, Message] | None:
        """The first authentic message among a scene's proposals, and where it lies."""
        for attempt in self._promising(prospect):
            for candidate, scores in self._readings(attempt):
                if self.failures >= MOST_FAILURES:
                    return None
                if (message := unseal(self.layout.key, self.layout.format, scores)) is not None:
                    return attempt._replace(candidate=candidate), message
                self.failures += 1
        return None
