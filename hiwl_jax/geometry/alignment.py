"""Given the lattice, the quarter turn, mirror and shift at which the carriers fit an evidence map."""

from typing import NamedTuple

import cv2
import numpy as np
import scipy.fft

from hiwl_jax.geometry.frames import Box, bounds, homogeneous, resample, translation, whole, whole_tiles
from hiwl_jax.networks.tiled_encoder import HIGHEST_FREQUENCY, cell_frequencies

_ORIENTATIONS = np.array([np.roll(np.diag([x, y]), swap, 0) for swap in (0, 1) for x in (1, -1) for y in (1, -1)])
_SHORTLIST = 96
_AMPLITUDES = np.array([0.3, 0.6, 0.9, 1.3, 1.8, 2.5, 3.5], np.float32)[:, None, None]


class Fit(NamedTuple):
    likelihood: float  # The log of how much likelier the evidence is with a mark placed so than with none.
    placement: np.ndarray
    scores: np.ndarray  # Half of each carrier's log-likelihood ratio.
    beliefs: np.ndarray  # The expected sign of each carrier.

    @property
    def convincing(self) -> bool:
        """A wrong shift on the right lattice can be likely too, since the mark's energy leaks in.

        Its scores are Gaussian, though, which puts the ratio below near 0.64. Scores of equal size give 1.
        """
        return self.likelihood > 80 and np.abs(self.scores).mean() ** 2 > 0.82 * np.mean(self.scores**2)


class Template:
    """A model's carriers (count, cells, cells, 3), of which the last `pilots` have a plus sign, ready for matching."""

    def __init__(self, carriers: np.ndarray, pilots: int) -> None:
        self.carriers, self.cells, self.bits = carriers, carriers.shape[1], len(carriers) - pilots
        y, x = np.meshgrid(*[np.fft.fftfreq(self.cells, 1 / self.cells).round().astype(int)] * 2, indexing="ij")
        used = (cell_frequencies(self.cells) < HIGHEST_FREQUENCY) & ((x > 0) | ((x == 0) & (y > 0)))
        self._waves = np.stack([x[used], y[used]])
        self._oriented_waves = (_ORIENTATIONS @ self._waves).swapaxes(0, 1)
        spectra = scipy.fft.fft2(carriers, axes=(1, 2))[:, used]
        self._pilot = spectra[self.bits :].sum(0).conj()
        self._matched = np.ascontiguousarray(spectra).reshape(len(carriers), -1).view(np.float32)
        self._colours = np.einsum("nkc,nkd->kcd", spectra, spectra.conj()).real / len(carriers)

    def rectify(self, evidence: np.ndarray, placement: np.ndarray) -> tuple[np.ndarray, Box]:
        """The evidence in the mark's frame, over a box of whole tiles."""
        box = whole_tiles(bounds(whole(evidence), np.linalg.inv(placement)), self.cells)
        return resample(evidence, placement, box), box

    def _spectra(self, evidence: np.ndarray, placement: np.ndarray) -> np.ndarray:
        """The folded evidence (orientations, waves, 3), scaled to give each carrier unit variance without a mark."""
        rectified, _ = self.rectify(evidence, placement)
        repeats = rectified.reshape(-1, self.cells, rectified.shape[1] // self.cells, self.cells, 3)
        x, y = self._waves
        apart = scipy.fft.rfft2(repeats, axes=(1, 3))[:, y, :, x].reshape(len(x), -1, 3)
        variance = np.sum((apart.swapaxes(1, 2) @ apart.conj()).real * self._colours) / 2
        x, y = self._oriented_waves
        return scipy.fft.fft2(repeats.sum((0, 2)), axes=(0, 1))[y, x] / np.float32(np.sqrt(variance) + 1e-30)

    def _best(self, spectra: np.ndarray, orientations: np.ndarray, shifts: np.ndarray, placement: np.ndarray) -> Fit:
        phases = np.exp(np.complex64(2j * np.pi / self.cells) * (shifts @ self._waves).astype(np.float32))
        shifted = (spectra[orientations] * phases[..., None]).reshape(len(shifts), -1)
        scores = _AMPLITUDES * (shifted.view(np.float32) @ self._matched.T)
        # Each score is Gaussian about plus or minus an unknown amplitude, so a bit's likelihood ratio is a cosh.
        likelihoods = np.log(np.cosh(np.clip(scores[..., : self.bits], -80, 80))).sum(-1)
        likelihoods += scores[..., self.bits :].sum(-1) - len(self.carriers) * _AMPLITUDES[..., 0] ** 2 / 2
        amplitude, best = np.unravel_index(likelihoods.argmax(), likelihoods.shape)
        beliefs = np.tanh(scores[amplitude, best])
        beliefs[self.bits :] = 1
        moved = placement @ homogeneous(_ORIENTATIONS[orientations[best]]) @ translation(*shifts[best])
        return Fit(float(likelihoods[amplitude, best]), moved, scores[amplitude, best], beliefs)

    def fit(self, evidence: np.ndarray, placement: np.ndarray) -> Fit:
        """How well the mark fits exactly at `placement`."""
        return self._best(self._spectra(evidence, placement), np.zeros(1, int), np.zeros((1, 2)), placement)

    def align(self, evidence: np.ndarray, placement: np.ndarray) -> Fit:
        """The best fit on the lattice of `placement`. The pilots shortlist, and all the carriers decide."""
        spectra, size = self._spectra(evidence, placement), 2 * self.cells
        grid = np.zeros((len(_ORIENTATIONS), size, size // 2 + 1), np.complex64)
        grid[:, self._waves[1], self._waves[0]] = (spectra * self._pilot).sum(-1)
        grid[..., 0] *= 2  # The inverse transform counts every other column twice.
        matches = scipy.fft.irfft2(grid).reshape(-1, size)
        peaks = np.flatnonzero(matches == cv2.dilate(matches, np.ones((3, 3), np.uint8)))
        shortlist = peaks[np.argsort(-matches.flat[peaks])[:_SHORTLIST]]
        orientations, y, x = np.unravel_index(shortlist, (len(_ORIENTATIONS), size, size))
        shifts = (np.stack([x, y], 1) / 2 + self.cells / 2) % self.cells - self.cells / 2
        return self._best(spectra, orientations, shifts, placement)

    def draw(self, beliefs: np.ndarray) -> np.ndarray:
        return np.tensordot(beliefs, self.carriers, 1)
