"""Once the message is roughly known, the whole pattern serves as a pilot: it says where the mark is, and how bent."""

import cv2
import numpy as np
import scipy.fft

from hiwl_jax.search.alignment import Fit, Template
from hiwl_jax.search.coordinates import Box, outline, repeated, scaling, translation, whole

_MOST_BLOCKS = 24
_WORTHWHILE_GAIN = 1.1
_WEAKEST_AGREEMENT = 0.2
_DAMPING = 0.01
_LONGEST_STEP = 3.0  # Cells.


def _block_means(maps: list[np.ndarray]) -> np.ndarray:
    height, width, _ = maps[0].shape
    blocks = min(width // 2, _MOST_BLOCKS), min(height // 2, _MOST_BLOCKS)
    return np.stack([np.atleast_3d(cv2.resize(each, blocks, interpolation=cv2.INTER_AREA)).sum(-1) for each in maps])


def _local_sums(rectified: np.ndarray, tiles: list[np.ndarray]) -> np.ndarray:
    """Maps (len(tiles) + 1, blocks down, blocks across): the evidence times each repeating tile, then times itself."""
    cells = len(tiles[0])
    repeats = rectified.reshape(-1, cells, rectified.shape[1] // cells, cells, 3)
    return _block_means([(repeats * tile[:, None]).reshape(rectified.shape) for tile in tiles] + [rectified**2])


def _blocks_to_cells(sums: np.ndarray, box: Box) -> np.ndarray:
    left, top, right, bottom = box
    return translation(left, top) @ scaling((right - left) / sums.shape[2], (bottom - top) / sums.shape[1])


def straighten(template: Template, evidence: np.ndarray, fit: Fit, perspective: bool) -> np.ndarray:
    """One Newton step on the placement's six or eight terms, towards the most agreement with the believed pattern."""
    rectified, box = template.rectify(evidence, fit.placement)
    spectrum = scipy.fft.fft2(template.draw(fit.beliefs), axes=(0, 1))
    rate = (2j * np.pi * np.fft.fftfreq(template.cells)).astype(np.complex64)
    along_x, along_y = rate[None, :, None], rate[:, None, None]
    derivatives = (along_x, along_y, -(along_x**2 + along_y**2) / 2)
    sums = _local_sums(rectified, [scipy.fft.ifft2(spectrum * each, axes=(0, 1)).real for each in derivatives])
    slope_x, slope_y, curvature, energy = sums.reshape(4, -1).astype(float)
    if curvature.sum() <= 0:
        return fit.placement

    # Centred and scaled coordinates let one damping term hold all unknowns still where the evidence is narrow.
    rows, columns = np.indices(sums.shape[1:]).reshape(2, -1)
    points = _blocks_to_cells(sums, box) @ np.stack([columns, rows, np.ones_like(rows)])
    weights = energy / energy.sum()
    centring = np.diag([1 / template.cells, 1 / template.cells, 1]) @ translation(*-(points[:2] @ weights))
    x, y, one = centring @ points
    zero, terms = np.zeros_like(x), 8 if perspective else 6
    motion_x = np.stack([x, y, one, zero, zero, zero, -x * x, -x * y][:terms])
    motion_y = np.stack([zero, zero, zero, x, y, one, -x * y, -y * y][:terms])
    hessian = (motion_x * weights) @ motion_x.T + (motion_y * weights) @ motion_y.T + _DAMPING * np.eye(terms)
    step = np.linalg.solve(curvature.sum() * hessian, motion_x @ slope_x + motion_y @ slope_y)
    farthest = np.hypot(step @ motion_x, step @ motion_y).max()
    change = np.pad(step, (0, 9 - terms)).reshape(3, 3) * min(1, _LONGEST_STEP / (farthest + 1e-9)) / template.cells
    placement = fit.placement @ np.linalg.inv(centring) @ np.linalg.inv(np.eye(3) + change) @ centring
    if not perspective:
        placement[2] = fit.placement[2]  # Exactly, so that resampling stays on its affine path.
    return placement


def _best_rectangle(sums: np.ndarray, generous: bool = False) -> Box | None:
    """The blocks whose agreement stands highest above its noise, or None if all of them do nearly as well.

    If `generous`, the rectangle then grows over all that agrees a good part as strongly.
    """
    totals = np.pad(sums.cumsum(1).cumsum(2), ((0, 0), (1, 0), (1, 0)))
    (tops, bottoms), (lefts, rights) = (np.triu_indices(size, min(3, size - 1)) for size in totals.shape[1:])
    bands = totals[:, bottoms] - totals[:, tops]
    agreement, energy = bands[..., rights] - bands[..., lefts]
    # The extra energy tips near ties towards the larger rectangle.
    scores = agreement / np.sqrt(np.abs(energy) + 0.05 * totals[1, -1, -1] + 1e-30)
    row, column = np.unravel_index(scores.argmax(), scores.shape)
    if scores[row, column] <= _WORTHWHILE_GAIN * totals[0, -1, -1] / np.sqrt(1.05 * totals[1, -1, -1] + 1e-30):
        return None
    if generous:
        scores = agreement - _WEAKEST_AGREEMENT * agreement[row, column] / (energy[row, column] + 1e-30) * energy
        row, column = np.unravel_index(scores.argmax(), scores.shape)
    return int(lefts[column]), int(tops[row]), int(rights[column]), int(bottoms[row])


def marked_region(template: Template, evidence: np.ndarray, fit: Fit) -> np.ndarray | None:
    """The corners (4, 2) in the map of the best rectangle along the mark's axes, or None for the whole map."""
    rectified, box = template.rectify(evidence, fit.placement)
    sums = _local_sums(rectified, [template.draw(fit.beliefs)])
    best = _best_rectangle(sums)
    return None if best is None else outline(best, fit.placement @ _blocks_to_cells(sums, box))


def best_upright_box(agreement: np.ndarray, energy: np.ndarray) -> np.ndarray | None:
    """The corners (4, 2) of the best rectangle in two maps (H, W, C), or None for all of them."""
    sums = _block_means([agreement, energy])
    best = _best_rectangle(sums, generous=True)
    return None if best is None else outline(best, _blocks_to_cells(sums, whole(agreement)))


def upright_region(template: Template, evidence: np.ndarray, fit: Fit) -> np.ndarray | None:
    """As `marked_region`, but along the map's own axes."""
    pattern = repeated(template.draw(fit.beliefs), np.linalg.inv(fit.placement), whole(evidence))
    return best_upright_box(evidence * pattern, evidence**2)
