"""The bond: a layer of the mark that never repeats, and hides a keyed sketch of the very picture that it lies on.

The *sketch* says, for every 4 x 4 cells of the mark, whether the picture is brighter there than round about. Each cell
carries a *chip* in each plane: a keyed sign, times one sketch value at a secret offset. On another picture the hidden
sketch no longer matches the visible one, and without the key the chips cannot be refitted.
docs/format.md has the details.
"""

from typing import NamedTuple

import cv2
import numpy as np
import scipy.fft

from hiwl_jax.mark.layout import CELLS
from hiwl_jax.mark.payload import Message
from hiwl_jax.search import coordinates
from hiwl_jax.search.coordinates import Box
from hiwl_jax.search.lattice import period_and_anisotropy
from watermark_common.keys import derive

SHARE = 0.2  # Of the mark's energy.
TORUS = 8 * CELLS  # The signs and offsets repeat after this many cells.
STEP = 4  # Cells between the sketch's samples.
REACH = 5  # The longest offset, in samples.
_FINE_BLUR, _COARSE_BLUR, _CONTRAST_BLUR = 2.0, 4.0, 8.0  # Cells.
_FAINTEST_CONTRAST, _FAINTEST_SHARE = 0.2, 0.05  # In levels, and relative to the picture's own contrast.
_LEAST_STRUCTURE = 0.12
LEAST_SCORE = 4.5
_LEAST_AGREEMENT = 0.45
_CONVINCING_SCORE = 7.0
_LAGS = np.arange(-9, 10)


class Bond(NamedTuple):
    """How well the sketch that a mark hides matches the picture that it lies on."""

    score: float  # Their correlation, in standard deviations of that of unrelated pictures.
    agreement: float  # The share of the hidden sketch's amplitude that the visible one explains, at most.
    sums: np.ndarray  # (2, rows, columns): each sample's part in the correlation, and the variance of that.

    @property
    def holds(self) -> bool:
        return self.score >= LEAST_SCORE and self.agreement >= _LEAST_AGREEMENT


def centre_cell(key: bytes, serial: bytes) -> np.ndarray:
    """The cell (x, y) of the mark that lies at the original's centre. It differs for each picture, so that an average
    of many pictures does not show the pattern."""
    return np.frombuffer(derive(key, "hiwl-2 centre", 2, serial), np.uint8).astype(float)


def torus_signs(key: bytes, message: Message) -> np.ndarray:
    """The chips' signs (TORUS, TORUS, 3), as int8."""
    packed = message._replace(bound=True).packed()  # So that tracing need not know whether a copy was bound.
    bits = np.unpackbits(np.frombuffer(derive(key, "hiwl-2 signs", 3 * TORUS**2 // 8, packed), np.uint8))
    return (2 * bits.view(np.int8) - 1).reshape(TORUS, TORUS, 3)


def _torus_offsets(key: bytes, serial: bytes) -> np.ndarray:
    """Each cell's offset (2, TORUS, TORUS) down and across, plus REACH."""
    drawn = np.frombuffer(derive(key, "hiwl-2 offsets", 2 * TORUS**2, serial), np.uint8).reshape(2, TORUS, TORUS)
    return (drawn.astype(np.int32) * (2 * REACH + 1)) >> 8


def over(torus: np.ndarray, box: Box) -> np.ndarray:
    """The part of an array (TORUS, TORUS, ...) that covers a box of cells, repeating as needed."""
    left, top, right, bottom = box
    return torus.take(np.arange(top, bottom), 0, mode="wrap").take(np.arange(left, right), 1, mode="wrap")


class Wiring:
    """Which sketch sample each cell of a box carries. It is the same for all copies of one original."""

    def __init__(self, key: bytes, serial: bytes, box: Box) -> None:
        self._box = box
        height, width = box[3] - box[1], box[2] - box[0]
        self.padded_shape = height // STEP + 2 * REACH, width // STEP + 2 * REACH
        down, across = _torus_offsets(key, serial)
        self._offsets = down * self.padded_shape[1] + across
        self._own = (np.arange(height) // STEP * self.padded_shape[1])[:, None] + np.arange(width) // STEP

    def samples(self, shift: tuple[int, int] = (0, 0)) -> np.ndarray:
        """Each cell's index into the flattened sketch, padded by REACH, if the box really lies `shift` cells away."""
        return self._own + over(self._offsets, shifted(self._box, shift))


def shifted(box: Box, shift: tuple[int, int]) -> Box:
    return box[0] + shift[0], box[1] + shift[1], box[2] + shift[0], box[3] + shift[1]


def to_samples(box: Box) -> np.ndarray:
    """From the mark's cells to the samples of a box's sketch."""
    return coordinates.scaling(1 / STEP, 1 / STEP) @ coordinates.translation(-box[0], -box[1])


def sketch(image: np.ndarray, to_image: np.ndarray, box: Box, region: np.ndarray | None = None) -> np.ndarray:
    """Band-pass brightness over its local contrast, from -1 to 1, for every STEP cells of a box of the mark.

    `to_image` takes the mark's cells to the pixels of a uint8 RGB image. The result is 0 outside the image, and outside
    the `region`, which is given as corners in the mark's cells.
    """
    cell = float(period_and_anisotropy(coordinates.local_linear(to_image, box))[0])
    fine, to_fine = coordinates.resized(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), min(1.0, 2.5 / cell))
    # Rounding at the coarser scale would give a smooth gradient bands of its own.
    grey, to_grey = coordinates.resized(fine.astype(np.float32), min(1.0, 1 / (cell * to_fine[0, 0])))
    from_halves = coordinates.translation(*box[:2]) @ coordinates.scaling(2, 2)
    halves, transform = (
        (0, 0, (box[2] - box[0]) // 2, (box[3] - box[1]) // 2),
        to_grey @ to_fine @ to_image @ from_halves,
    )
    smooth = cv2.blur(grey, (3, 3))
    values = coordinates.resample(smooth, transform, halves, cv2.INTER_LINEAR, cv2.BORDER_REPLICATE)
    seen = coordinates.resample(np.ones_like(smooth), transform, halves, cv2.INTER_NEAREST)
    if region is not None:
        seen *= coordinates.filled(coordinates.moved(region, np.linalg.inv(from_halves)), seen.shape)

    def local_mean(values: np.ndarray, seen: np.ndarray, sigma: float) -> np.ndarray:
        return cv2.GaussianBlur(values * seen, (0, 0), sigma) / (cv2.GaussianBlur(seen, (0, 0), sigma) + 1e-6)

    band = (local_mean(values, seen, _FINE_BLUR / 2) - local_mean(values, seen, _COARSE_BLUR / 2)) * seen
    band, seen = (cv2.resize(each, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA) for each in (band, seen))
    floor = _FAINTEST_CONTRAST**2 + _FAINTEST_SHARE**2 * np.sum(band**2) / (seen.sum() + 1e-6)
    return np.clip(1.3 * band / np.sqrt(local_mean(band**2, seen, _CONTRAST_BLUR / STEP) + floor), -1, 1)


def has_structure(sketched: np.ndarray, corners: np.ndarray) -> bool:
    """Whether a picture with this sketch and these corners can be bound. A plain colour or a gradient cannot."""
    interior = cv2.erode(coordinates.filled(corners, sketched.shape), np.ones((5, 5)), borderValue=(0,))
    return bool(np.sum(sketched**2 * interior) > _LEAST_STRUCTURE * interior.sum())  # Even a gradient ends in an edge.


def hidden_values(sketched: np.ndarray, wiring: Wiring) -> np.ndarray:
    """The sketch value, -1 or 1, that each cell carries."""
    return np.where(np.pad(sketched, REACH) < 0, np.int8(-1), np.int8(1)).ravel()[wiring.samples()]


def shaped(planes: np.ndarray, kernels: np.ndarray) -> np.ndarray:
    """Gives white chips (H, W, 3) the carriers' spectrum. The kernels are symmetric, so this is also its adjoint."""
    parts = zip(cv2.split(planes), kernels, strict=True)
    return cv2.merge(
        [cv2.filter2D(plane, cv2.CV_32F, kernel, borderType=cv2.BORDER_CONSTANT) for plane, kernel in parts]
    )


def _whitened(visible: np.ndarray) -> np.ndarray:
    """Flattens the sketch's spectrum. Lines of text would otherwise match those of any other page."""
    spectrum = scipy.fft.fft2(visible)
    power = cv2.blur(np.pad(np.abs(spectrum) ** 2, 1, "wrap"), (3, 3))[1:-1, 1:-1]
    return scipy.fft.ifft2(spectrum / np.sqrt(power + power.mean() + 1e-12)).real * (visible != 0)


def _judge(hidden: np.ndarray, noise: np.ndarray, visible: np.ndarray) -> Bond:
    """`hidden` is the evidence gathered for each sample, and `noise` its variance if there were no bond."""
    white = _whitened(visible)
    correlations = scipy.fft.irfft2(scipy.fft.rfft2(hidden) * scipy.fft.rfft2(white).conj(), hidden.shape)
    apart = np.maximum(*np.abs(np.meshgrid(_LAGS, _LAGS))) > 2
    unrelated = correlations[np.ix_(_LAGS % hidden.shape[0], _LAGS % hidden.shape[1])][apart]
    # Dividing by the spread makes the score independent of how loudly a forger pastes the mark.
    spread = max(np.mean(unrelated**2), np.sum((hidden * white) ** 2))

    # A ghost of the marked picture matches the hidden sketch, but leaves most of its energy unexplained.
    weights = np.abs(visible)
    explained = np.sum(hidden * visible) / (np.sum(noise * weights) + 1e-30)
    excess = np.sum((hidden**2 - noise) * weights) - 2 * np.sqrt(2 * np.sum((noise * weights) ** 2))
    amplitude = np.sqrt(max(excess, 0) / (np.sum(noise**2 * weights) + 1e-30))
    agreement = min(float(explained / (amplitude + 1e-30)), 1.0)
    return Bond(
        float(correlations[0, 0] / np.sqrt(spread + 1e-30)), agreement, np.stack([hidden * visible, noise * visible**2])
    )


def check(key: bytes, message: Message, chips: np.ndarray, visible: np.ndarray, box: Box, centre: np.ndarray) -> Bond:
    """Compares the hidden sketch with the `visible` one, given the evidence (H, W, 3) for each chip of a box.

    The periodic layer places the box only up to whole tiles, so each of the torus's 64 tiles is tried, starting where
    the picture's `centre` would be if it had not been cropped.
    """
    wiring, signs, visible = Wiring(key, message.serial, box), torus_signs(key, message), np.pad(visible, REACH)
    guess = np.rint((centre_cell(key, message.serial) - centre) / CELLS).astype(int)
    steps = sorted(np.ndindex(8, 8), key=lambda step: sum((each - 4) ** 2 for each in step))
    spread, best = np.sqrt(np.sum(chips**2) * np.mean(visible[visible != 0] ** 2)) if visible.any() else 1, None
    for step in steps:
        shift = CELLS * int(guess[0] + step[0] - 4), CELLS * int(guess[1] + step[1] - 4)
        despread = cv2.transform(chips * over(signs, shifted(box, shift)), np.ones((1, 3)))
        samples = wiring.samples(shift)
        match = float(np.einsum("hw,hw->", despread, visible.ravel()[samples]) / (spread + 1e-30))
        if best is None or match > best[0]:
            best = match, despread, samples
        if match > _CONVINCING_SCORE:
            break
    assert best is not None
    _, despread, samples = best
    hidden, noise = (
        np.bincount(samples.ravel(), each.ravel(), visible.size).reshape(visible.shape)
        for each in (despread, despread**2)
    )
    bond = _judge(hidden, noise, visible)
    return bond._replace(sums=bond.sums[:, REACH:-REACH, REACH:-REACH])
