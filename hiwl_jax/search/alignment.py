"""Given the lattice, the quarter turn, mirror and shift at which the carriers fit an evidence map."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
import scipy.fft

from hiwl_jax.networks.tiled_encoder import HIGHEST_FREQUENCY, cell_frequencies
from hiwl_jax.search.coordinates import Box, bounds, homogeneous, resample, translation, whole, whole_tiles

_ORIENTATIONS = np.array([np.roll(np.diag([x, y]), swap, 0) for swap in (0, 1) for x in (1, -1) for y in (1, -1)])
_SHORTLIST = 32
_UPRIGHT_PRIOR, _MIRRORED_PRIOR = 6.0, -4.0
_LOUDEST_WAVE = 2.5
_LARGEST_RATIO = 2.5
_SIGNAL_SHARES = np.array([0.2, 0.4, 0.55, 0.7, 0.8, 0.9])
_AMPLITUDES = np.array([0.3, 0.6, 0.9, 1.3, 1.8, 2.5, 3.5], np.float32)[:, None, None]


class Fit(NamedTuple):
    likelihood: float  # The log of how much likelier the evidence is with a mark placed so than with none.
    placement: np.ndarray
    scores: np.ndarray  # Half of each carrier's log-likelihood ratio.
    beliefs: np.ndarray  # The expected sign of each carrier.
    # The log of how much better two clusters, at plus and minus, explain the scores than one Gaussian. A wrong shift or
    # a coarser lattice can have a high likelihood, since the mark's energy leaks in, but not a high clarity.
    clarity: float
    # How much of the evidence repeats on this lattice, whatever it says: about 0.9 for none, and at most 2.5. It counts
    # all waves alike, so a fence, a JPEG grid or lines of text, which have only a few, stay low.
    repetition: float


class _Folded(NamedTuple):
    spectra: np.ndarray  # (orientations, waves, 3), scaled to give each carrier unit variance without a mark.
    repetition: float


class Template:
    """A model's carriers (count, cells, cells, 3), of which the last `pilots` have a plus sign, ready for matching.

    The pilots shortlist the alignments, helped by the first `helpers` carriers, whose signs are unknown.
    """

    def __init__(self, carriers: np.ndarray, pilots: int, helpers: int = 0) -> None:
        self.carriers, self.cells, self.bits = carriers, carriers.shape[1], len(carriers) - pilots
        y, x = np.meshgrid(*[np.fft.fftfreq(self.cells, 1 / self.cells).round().astype(int)] * 2, indexing="ij")
        used = (cell_frequencies(self.cells) < HIGHEST_FREQUENCY) & ((x > 0) | ((x == 0) & (y > 0)))
        self._waves = np.stack([x[used], y[used]])
        self._oriented_waves = (_ORIENTATIONS @ self._waves).swapaxes(0, 1)
        spectra = scipy.fft.fft2(carriers, axes=(1, 2))[:, used]
        self._guides = np.concatenate([spectra[self.bits :].sum(0)[None], spectra[:helpers]]).conj().transpose(1, 2, 0)
        self._matched = np.ascontiguousarray(spectra).reshape(len(carriers), -1).view(np.float32)
        self._colours = np.einsum("nkc,nkd->kcd", spectra, spectra.conj()).real / len(carriers)

    def rectify(self, evidence: np.ndarray, placement: np.ndarray) -> tuple[np.ndarray, Box]:
        """The evidence in the mark's frame, over a box of whole tiles."""
        box = whole_tiles(bounds(whole(evidence), np.linalg.inv(placement)), self.cells)
        return resample(evidence, placement, box), box

    def _fold(self, evidence: np.ndarray, placement: np.ndarray) -> _Folded:
        """Adds up the repeats of a tile, wave by wave."""
        rectified, _ = self.rectify(evidence, placement)
        repeats = rectified.reshape(-1, self.cells, rectified.shape[1] // self.cells, self.cells, 3)
        x, y = self._waves
        apart = scipy.fft.rfft2(repeats, axes=(1, 3))[:, y, :, x].reshape(len(x), -1, 3)
        # Text and fences put their energy into a few waves, where a mark spreads it over all.
        power = np.sum(apart.real**2 + apart.imag**2, (1, 2)) + np.float32(1e-30)
        damping = np.minimum(1, _LOUDEST_WAVE * np.percentile(power, 80) / power)
        apart *= damping[:, None, None]
        variances, total = np.sum((apart.swapaxes(1, 2) @ apart.conj()).real * self._colours, (1, 2)), apart.sum(1)
        ratios = np.einsum("kc,kcd,kd->k", total, self._colours, total.conj()).real / (variances + 1e-30)
        repetition = np.average(np.minimum(ratios, _LARGEST_RATIO), weights=self._colours.trace(0, 1, 2))
        folded = np.zeros((self.cells, self.cells, 3), np.complex64)
        folded[y, x] = total / np.float32(np.sqrt(variances.sum() / 2) + 1e-30)
        folded[-y, -x] = folded[y, x].conj()
        return _Folded(folded[self._oriented_waves[1], self._oriented_waves[0]], float(repetition))

    def _ranked(
        self, folded: _Folded, orientations: np.ndarray, shifts: np.ndarray, placement: np.ndarray
    ) -> Iterator[Fit]:
        phases = np.exp(np.complex64(2j * np.pi / self.cells) * (shifts @ self._waves).astype(np.float32))
        shifted = (folded.spectra[orientations] * phases[..., None]).reshape(len(shifts), -1)
        # Not a matrix product, here or in `draw`: that wakes BLAS threads, which then spin and starve XLA's.
        scores = _AMPLITUDES * np.vecdot(shifted.view(np.float32)[:, None], self._matched)
        likelihoods = self._log_ratio(scores) - len(self.carriers) * _AMPLITUDES[..., 0] ** 2 / 2
        linear = placement[:2, :2] @ _ORIENTATIONS[orientations]
        upright = np.trace(linear, axis1=1, axis2=2) > 1.35 * np.linalg.norm(placement[:2, :2])
        priors = _UPRIGHT_PRIOR * upright + _MIRRORED_PRIOR * (np.linalg.det(linear) < 0)
        for index in np.argsort(-likelihoods.max(0) - priors):
            chosen = scores[likelihoods[:, index].argmax(), index]
            beliefs = np.r_[np.tanh(chosen[: self.bits]), np.ones_like(chosen[self.bits :])]
            moved = placement @ homogeneous(_ORIENTATIONS[orientations[index]]) @ translation(*shifts[index])
            yield Fit(
                float(likelihoods[:, index].max()), moved, chosen, beliefs, self._clarity(chosen), folded.repetition
            )

    def _clarity(self, scores: np.ndarray) -> float:
        unit, noise = scores / np.sqrt(np.mean(scores**2) + 1e-30), 1 - _SIGNAL_SHARES
        clarities = self._log_ratio((np.sqrt(_SIGNAL_SHARES) / noise)[:, None] * unit)
        return float(np.max(clarities - len(unit) * (_SIGNAL_SHARES / noise + np.log(noise) / 2)))

    def _log_ratio(self, scores: np.ndarray) -> np.ndarray:
        """A score is Gaussian about plus or minus an amplitude, so a bit adds a log cosh, and a pilot itself."""
        bits: np.ndarray = scores[..., : self.bits].clip(-80, 80)
        evidence: np.ndarray = np.cosh(bits)
        of_bits, of_pilots = np.log(evidence).sum(-1), scores[..., self.bits :].sum(-1)
        return of_bits + of_pilots

    def fit(self, evidence: np.ndarray, placement: np.ndarray) -> Fit:
        """How well the mark fits exactly at `placement`."""
        return next(self._ranked(self._fold(evidence, placement), np.zeros(1, int), np.zeros((1, 2)), placement))

    def _shortlist(self, spectra: np.ndarray, guides: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """The guides' best match, in its own standard deviations, and the orientations and shifts of the best few."""
        size = 2 * self.cells
        grid = np.zeros((len(_ORIENTATIONS), guides.shape[-1], size, size // 2 + 1), np.complex64)
        grid[..., self._waves[1], self._waves[0]] = (spectra.swapaxes(0, 1) @ guides).transpose(1, 2, 0)
        grid[..., 0] *= 2  # The inverse transform counts every other column twice.
        scores = scipy.fft.irfft2(grid)
        matches = (scores[:, 0] + np.abs(scores[:, 1:]).sum(1)).reshape(-1, size)
        peaks = np.flatnonzero(matches == cv2.dilate(matches, np.ones((5, 5), np.uint8)))
        shortlist = peaks[np.argsort(-matches.flat[peaks])[:_SHORTLIST]]
        orientations, y, x = np.unravel_index(shortlist, (len(_ORIENTATIONS), size, size))
        shifts = (np.stack([x, y], 1) / 2 + self.cells / 2) % self.cells - self.cells / 2
        return float(matches.max() / (matches.std() + 1e-30)), orientations, shifts

    def alignments(self, evidence: np.ndarray, placement: np.ndarray, thorough: bool = False) -> Iterator[Fit]:
        """Fits on the lattice of `placement`, best first. Unless `thorough`, only half the helpers are used."""
        guides = self._guides if thorough else self._guides[..., : 1 + self._guides.shape[-1] // 2]
        folded = self._fold(evidence, placement)
        _, orientations, shifts = self._shortlist(folded.spectra, guides)
        return self._ranked(folded, orientations, shifts, placement)

    def known_alignment(self, evidence: np.ndarray, placement: np.ndarray, signs: np.ndarray) -> Fit:
        """The fit on the lattice of `placement` at which carriers with these very `signs` match best."""
        guide = np.einsum("n,nk->k", signs, self._matched).view(np.complex64).reshape(-1, 3, 1).conj()
        folded = self._fold(evidence, placement)
        _, orientations, shifts = self._shortlist(folded.spectra, guide)
        return next(self._ranked(folded, orientations[:1], shifts[:1], placement))

    def recoloured_alignment(self, evidence: np.ndarray, placement: np.ndarray, changes: np.ndarray) -> tuple[int, Fit]:
        """The best fit after one of these matrices (N, 3, 3) has multiplied the evidence, and that matrix's index."""
        folded = self._fold(evidence, placement)
        options = [folded._replace(spectra=folded.spectra @ change) for change in changes.astype(np.complex64)]
        shortlists = [self._shortlist(option.spectra, self._guides) for option in options]
        likeliest = np.argsort([-peak for peak, _, _ in shortlists])[:2].tolist()
        fits = []
        for index in likeliest:
            _, orientations, shifts = shortlists[index]
            fits.append((index, next(self._ranked(options[index], orientations[:8], shifts[:8], placement))))
        return max(fits, key=lambda pair: pair[1].clarity)

    def draw(self, beliefs: np.ndarray) -> np.ndarray:
        return np.einsum("n,nhwc->hwc", beliefs, self.carriers)
