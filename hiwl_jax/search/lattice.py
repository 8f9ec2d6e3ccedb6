"""The lattice on which a tile repeats, from the peaks of the evidence map's autocorrelation."""

import itertools
from typing import NamedTuple

import cv2
import numpy as np
import scipy.fft

_OVERSAMPLING = 2
_PEAKS = 44
_MOST_ANISOTROPY = 2.1  # A shear of 30 degrees has 1.77.
_MULTIPLES = np.array([(m, n) for m in range(4) for n in range(-3, 4) if (m, n) > (0, 0) and m * m + n * n <= 10])
_NUDGES = np.array(list(itertools.product((0, -1, 1), repeat=4)), np.float32).reshape(-1, 2, 2)
_SAME_LATTICE = np.array([[[1, 0], [0, 1]], [[1, 1], [0, 1]], [[1, -1], [0, 1]], [[1, 0], [1, 1]], [[1, 0], [-1, 1]]])


class Lattice(NamedTuple):
    score: float  # In standard deviations of an unmarked image's.
    basis: np.ndarray  # The two steps from a tile to its neighbours, as columns (x, y), in cells.


class Autocorrelation:
    """Finds lattices whose period in cells lies between `shortest` and `longest`."""

    def __init__(self, evidence: np.ndarray, shortest: float, longest: float) -> None:
        self.shortest, self.longest, reach = shortest, longest, 2.5 * longest
        self.size = np.array(evidence.shape[1::-1], np.float32)
        shape = [scipy.fft.next_fast_len(int(extent + min(extent, reach)), real=True) for extent in evidence.shape[:2]]
        spectra = scipy.fft.rfft2(np.moveaxis(evidence, -1, 0), shape)
        power = (spectra.real**2 + spectra.imag**2).sum(0)
        background = cv2.blur(power, [max(5, extent // 12 | 1) for extent in shape[::-1]]) + np.float32(1e-30)
        # The log keeps the few strong lines of a fence or a JPEG grid from outvoting the mark's many weak ones. The
        # root keeps some of the decoder's opinion of which frequencies matter.
        lines = np.log1p(power / background)
        lines = (lines - lines.mean()) * np.sqrt(np.minimum(background / background.mean(), 1))
        padded = np.zeros((_OVERSAMPLING * shape[0], lines.shape[1]), np.float32)
        padded[: shape[0] // 2], padded[-(shape[0] // 2) :] = lines[: shape[0] // 2], lines[-(shape[0] // 2) :]
        values = scipy.fft.fftshift(scipy.fft.irfft2(padded, [_OVERSAMPLING * extent for extent in shape]))
        self.centre = np.array(values.shape[::-1], np.float32) // 2
        x, y = (np.arange(2 * middle, dtype=np.float32) - middle for middle in self.centre)
        expected = self._overlap(x / _OVERSAMPLING, 0).sum() * self._overlap(y / _OVERSAMPLING, 1).sum()
        self.values = values * np.float32(np.sqrt(expected) / (cv2.norm(values) + 1e-30))

    def _overlap(self, lags: np.ndarray, axis: int) -> np.ndarray:
        """The share of the map that overlaps itself at a lag, which is the autocorrelation's variance there."""
        return np.maximum(1 - np.abs(lags) / self.size[axis], 0)

    def _peaks(self) -> np.ndarray:
        """The highest peaks (N, 2) in half of a ring."""
        shortest, longest = 0.75 * self.shortest, 1.35 * self.longest
        reach = np.minimum(int(longest * _OVERSAMPLING), self.centre - 1).astype(int)
        x, y = self.centre.astype(int)
        near = self.values[y - 1 : y + reach[1], x - reach[0] : x + reach[0]]
        rows, columns = np.nonzero(near == cv2.dilate(near, np.ones((3, 3), np.uint8)))
        lags = np.stack([columns - reach[0], rows - 1], 1).astype(np.float32) / _OVERSAMPLING
        lengths = np.hypot(*lags.T)
        inside = (lengths >= shortest) & (lengths <= longest) & ((rows > 1) | ((rows == 1) & (lags[:, 0] > 0)))
        return lags[inside][np.argsort(-near[rows, columns][inside])[:_PEAKS]]

    def _score(self, bases: np.ndarray, method: int = cv2.INTER_LINEAR) -> np.ndarray:
        """The autocorrelation summed over the nearer points of each lattice (N, 2, 2)."""
        x, y = (np.einsum("nk,pk->np", bases[:, axis], _MULTIPLES.astype(np.float32)) for axis in (0, 1))
        sampled = cv2.remap(self.values, x * _OVERSAMPLING + self.centre[0], y * _OVERSAMPLING + self.centre[1], method)
        return sampled.sum(1) / np.sqrt((self._overlap(x, 0) * self._overlap(y, 1)).sum(1) + 0.3)

    def _refine(self, bases: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        for step in (0.2, 0.1, 0.05):
            trials = bases[:, None] + step * _NUDGES
            scores = self._score(trials.reshape(-1, 2, 2), cv2.INTER_CUBIC).reshape(len(bases), -1)
            bases = trials[np.arange(len(bases)), scores.argmax(1)]
        return bases, scores.max(1)

    def scaled(self, shape: np.ndarray, count: int) -> list[Lattice]:
        """The best multiples of one basis of unit area. Crops and insets are among so few that all can be tried."""
        bases = (np.arange(self.shortest, self.longest, 0.05)[:, None, None] * shape).astype(np.float32)
        scores = self._score(bases, cv2.INTER_CUBIC)
        peaks = 1 + np.flatnonzero(np.diff(np.sign(np.diff(scores))) < 0)
        return [Lattice(float(scores[i]), bases[i].astype(float)) for i in peaks[np.argsort(-scores[peaks])[:count]]]

    def lattices(self, count: int) -> list[Lattice]:
        """Up to `count` distinct lattices of any shape, best first."""
        peaks = self._peaks()
        first, second = np.triu_indices(len(peaks), 1)
        # Most edits keep the tile square, and then one visible peak is enough.
        squares = np.stack([peaks, peaks[:, ::-1] * np.array([-1, 1], np.float32)], -1)
        diagonals = squares @ np.array([[0.5, 0.5], [-0.5, 0.5]], np.float32)
        bases = np.concatenate([np.stack([peaks[first], peaks[second]], -1), squares, diagonals])
        periods, anisotropy = period_and_anisotropy(bases)
        bases = bases[(periods >= self.shortest) & (periods <= self.longest) & (anisotropy <= _MOST_ANISOTROPY)]
        if not len(bases):
            return []
        rough: np.ndarray = self._score(bases) + _head_start(bases)
        best: np.ndarray = np.argsort(-rough)[: 3 * count]
        bases, scores = self._refine(bases[best])
        scores += _head_start(bases)
        found: list[Lattice] = []
        for index in np.argsort(-scores):
            if len(found) < count and not any(same_lattice(bases[index], other.basis) for other in found):
                found.append(Lattice(float(scores[index]), bases[index].astype(float)))
        return found


def _head_start(bases: np.ndarray) -> np.ndarray:
    """Favours square lattices, of which there are fewer to score high by chance."""
    return 0.9 * (period_and_anisotropy(bases)[1] < 1.06)


def period_and_anisotropy(bases: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The geometric mean and the ratio of the singular values of bases (..., 2, 2)."""
    area = np.abs(bases[..., 0, 0] * bases[..., 1, 1] - bases[..., 0, 1] * bases[..., 1, 0]) + 1e-6
    spread = np.maximum((bases**2).sum((-2, -1)) / (2 * area), 1)
    return np.sqrt(area), spread + np.sqrt(spread**2 - 1)


def plausible_bases(basis: np.ndarray) -> np.ndarray:
    """A strongly sheared lattice has up to three bases that could each be the tile's sides."""
    bases = basis @ _SAME_LATTICE
    anisotropy = period_and_anisotropy(bases)[1]
    return bases[anisotropy <= max(_MOST_ANISOTROPY, anisotropy.min())]


def same_lattice(first: np.ndarray, second: np.ndarray) -> bool:
    change = np.linalg.solve(first, second)
    return bool(np.abs(change - np.round(change)).max() < 0.025 and round(abs(np.linalg.det(change))) == 1)
