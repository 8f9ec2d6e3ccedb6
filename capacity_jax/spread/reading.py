"""Reading a mark: match the suspect to the clean model, weigh what is left, and correlate that with the coins.

For terms t that were fixed without the coins c, z = Σ t c / √(Σ t²) exceeds x with a chance under exp(-x² / 2). All
terms for one weight are added before they meet its coin, so a tensor that a suspect holds four times counts once.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from capacity_jax.matching.blocks import Match
from capacity_jax.matching.suspects import match_suspect
from capacity_jax.spread.clean import progress_bar
from capacity_jax.spread.coins import Mark, scales, sum_by_bit
from capacity_jax.spread.residuals import Residual, weighted_residual
from capacity_jax.weights.tensors import Tensor, as_floats, bands, matrix_shape
from watermark_common.threads import lazy_map

# A thief who has the public base can keep the mark in some directions and negate it in the rest, so that the sum
# cancels. Those directions differ in how much else is in them, so each part of the residual's spectrum is tested too.
_SPECTRUM_EDGES = 0, 1 / 32, 1 / 8, 1 / 2, 7 / 8, 31 / 32, 1
_SPECTRUM_SIDES, _SPECTRUM_TENSOR, _SPECTRUM_TOTAL = range(32, 2049), 1 << 23, 1 << 24
WHOLE = "all the weights that were found"
TESTS = 2 * len(_SPECTRUM_EDGES)  # The whole and each part, each on both sides.


def p_value(z: float) -> float:
    """A bound on the chance that any of the tests gives a z so far from 0, for a model made without the coins.

    >>> f"{p_value(7.8):.1g}"
    '9e-13'
    """
    return min(1.0, max(TESTS * math.exp(-z * z / 2), math.ulp(0)))


@dataclasses.dataclass
class Correlation:
    """The sum of terms times coins for each bit, and the sum of the terms' squares."""

    sums: np.ndarray
    power: float = 0.0

    def add(self, other: Correlation) -> None:
        self.sums, self.power = self.sums + other.sums, self.power + other.power

    def z(self, mark: Mark) -> float:
        return float(self.sums @ mark.signs) / math.sqrt(self.power) if self.power else 0.0


class Carrier(NamedTuple):
    """A clean tensor that was found: in which of the suspect's, how, and the z that it gives alone."""

    tensor: str
    found_in: tuple[str, ...]
    how: str
    z: float


class Reading(NamedTuple):
    """The best test's `name`, its `z` and its score for each bit.

    `found` is the share of the marked weights that the suspect has. `remaining` is the share of the mark's amplitude
    in them: 1 in a copy, and 0.5 in an even merge with an unmarked model.
    """

    name: str
    z: float
    scores: np.ndarray
    found: float
    remaining: float
    carriers: tuple[Carrier, ...]


def _residual(tensor: Tensor, matches: list[Match], rows: slice, strength: float) -> Residual:
    """The terms for some rows of a clean tensor, added over its matches."""
    clean = as_floats(tensor.matrix()[rows])
    (row_scales, column_scales), total = scales(clean * clean), Residual(np.zeros((), np.float32), 0, 0)
    for match in matches:
        block = match.clean
        start, stop = max(rows.start, block.rows.start), min(rows.stop, block.rows.stop)
        if start < stop:
            down, across = slice(start - rows.start, stop - rows.start), slice(block.columns.start, block.columns.stop)
            suspect = as_floats(match.read(slice(start - block.rows.start, stop - block.rows.start)))
            terms, expected, found = weighted_residual(
                clean[down, across], suspect, row_scales[down], column_scales[across], strength
            )
            if terms.shape != clean.shape:
                terms = np.pad(
                    terms,
                    [(part.start, side - part.stop) for part, side in zip((down, across), clean.shape, strict=True)],
                )
            terms = total.terms + terms if total.terms.ndim else terms
            total = Residual(terms, total.expected + expected, min(total.found + found, clean.size))
    return total


def _correlate(mark: Mark, terms: np.ndarray, coins: np.ndarray) -> Correlation:
    return Correlation(sum_by_bit(terms.ravel() * coins, len(mark.signs)), float(np.vdot(terms, terms)))


def _read_band(mark: Mark, job: tuple[Tensor, list[Match], int, slice]) -> tuple[Correlation, int, float]:
    """A band's correlation, how many of its weights were found, and how much of the mark is in them."""
    tensor, matches, number, rows = job
    terms, expected, found = _residual(tensor, matches, rows, mark.strengths[tensor.name])
    if not expected:
        return Correlation(np.zeros(len(mark.signs))), 0, 0
    correlation = _correlate(mark, terms, mark.coins(tensor.name, number, terms.size))
    return correlation, found, float(correlation.sums @ mark.signs) / expected


def _read_spectrum(mark: Mark, tensor: Tensor, matches: list[Match]) -> Iterator[Correlation]:
    """A correlation for each part of the residual's singular vectors, weakest first. Each vector counts the same."""
    height, width = matrix_shape(tensor.shape)
    terms = _residual(tensor, matches, slice(0, height), mark.strengths[tensor.name]).terms
    tall = terms if height >= width else terms.T
    directions = np.linalg.eigh((tall.T @ tall).astype(float))[1].astype(np.float32)
    along = tall @ directions
    along /= np.linalg.norm(along, axis=0) + np.float32(1e-30)
    runs = bands(tensor.shape)
    coins = [mark.coins(tensor.name, number, (rows.stop - rows.start) * width) for number, rows in enumerate(runs)]
    for low, high in itertools.pairwise(round(edge * len(directions)) for edge in _SPECTRUM_EDGES):
        part, total = along[:, low:high] @ directions[:, low:high].T, Correlation(np.zeros(len(mark.signs)))
        for rows, each in zip(runs, coins, strict=True):
            total.add(_correlate(mark, (part if height >= width else part.T)[rows], each))
        yield total


def read_mark(
    mark: Mark, cleans: list[Tensor], suspects: Iterable[Tensor], significance: float, progress: bool = False
) -> Reading:
    """Tests the suspect's tensors for the mark. If the whole shows none at `significance`, its spectrum is tested."""
    length, size = len(mark.signs), sum(tensor.size for tensor in cleans)
    whole, each = Correlation(np.zeros(length)), {tensor.name: Correlation(np.zeros(length)) for tensor in cleans}
    owners: list[tuple[Tensor, slice]] = []  # Of each job, in order.
    places: dict[str, tuple[tuple[str, ...], str]] = {}
    kept: list[tuple[Tensor, list[Match]]] = []  # For the spectrum.

    def jobs() -> Iterator[tuple[Tensor, list[Match], int, slice]]:
        room = _SPECTRUM_TOTAL
        for tensor, matches in match_suspect(cleans, suspects):
            if not matches:
                bar.update(tensor.size)
                continue
            places[tensor.name] = tuple(dict.fromkeys(match.source for match in matches)), matches[0].how
            if min(matrix_shape(tensor.shape)) in _SPECTRUM_SIDES and tensor.size <= min(room, _SPECTRUM_TENSOR):
                kept.append((tensor, matches))
                room -= tensor.size
            for number, rows in enumerate(bands(tensor.shape)):
                owners.append((tensor, rows))
                yield tensor, matches, number, rows

    found, amplitude = 0, 0.0
    with progress_bar(size, "reading", progress) as bar:
        for at, future in enumerate(lazy_map(functools.partial(_read_band, mark), jobs())):
            (correlation, count, share), (tensor, rows) = future.result(), owners[at]
            whole.add(correlation)
            each[tensor.name].add(correlation)
            found, amplitude = found + count, amplitude + count * share
            bar.update((rows.stop - rows.start) * matrix_shape(tensor.shape)[1])

    tests = {WHOLE: whole}
    if p_value(whole.z(mark)) > significance:
        for tensor, matches in kept:
            parts = zip(itertools.pairwise(_SPECTRUM_EDGES), _read_spectrum(mark, tensor, matches), strict=True)
            for (low, high), correlation in parts:
                name = f"the residual's singular vectors from {low:.0%} to {high:.0%}, weakest first"
                tests.setdefault(name, Correlation(np.zeros(length))).add(correlation)
    best = max(tests, key=lambda name: abs(tests[name].z(mark)))
    carriers = sorted((Carrier(name, *places[name], each[name].z(mark)) for name in places), key=lambda x: -abs(x.z))
    return Reading(
        best, tests[best].z(mark), tests[best].sums, found / size, amplitude / max(found, 1), tuple(carriers)
    )
