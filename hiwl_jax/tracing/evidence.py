"""What an original does not explain in a registered suspect, weighted as evidence for the mark's three planes."""

import cv2
import numpy as np

from hiwl_jax.colour import RGB_TO_YCBCR
from hiwl_jax.tracing.registration import Registered

_BLOCK = 48  # Pixels. Each block gets its own model of the edit.
_BLURS = 0.8, 1.8
_COARSEST_DETAIL = 5.0
_RIDGE = 1e-4
_NOISE_BLUR = 3.0


def _blur(image: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), sigma)


def _as_blocks(maps: np.ndarray) -> np.ndarray:
    """(H, W, C) to (rows, columns, pixels, C), padded with zeros."""
    padded = np.pad(maps, ((0, -maps.shape[0] % _BLOCK), (0, -maps.shape[1] % _BLOCK), (0, 0)))
    rows, columns = padded.shape[0] // _BLOCK, padded.shape[1] // _BLOCK
    return padded.reshape(rows, _BLOCK, columns, _BLOCK, -1).swapaxes(1, 2).reshape(rows, columns, _BLOCK**2, -1)


def _unexplained(original: np.ndarray, suspect: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """The suspect's detail, less its regression on the original's: at several blurs, shifted, and with a tone curve."""

    def detail(image: np.ndarray) -> np.ndarray:
        return (image - _blur(image, _COARSEST_DETAIL)) * seen[..., None]

    versions = [original, *(_blur(original, sigma) for sigma in _BLURS), original**2 / 255]
    slopes = np.dstack(np.gradient(original.mean(-1))) * seen[..., None]
    basis, target = _as_blocks(np.dstack([*map(detail, versions), slopes])), _as_blocks(detail(suspect))
    gram = (basis.mT @ basis).astype(float)
    ridge = (_RIDGE * np.trace(gram, axis1=-2, axis2=-1) / gram.shape[-1] + 0.1 * _BLOCK**2)[..., None, None]
    rest = target - basis @ np.linalg.solve(gram + ridge * np.eye(gram.shape[-1]), basis.mT @ target).astype(np.float32)
    rows, columns = rest.shape[:2]
    joined = rest.reshape(rows, columns, _BLOCK, _BLOCK, 3).swapaxes(1, 2).reshape(rows * _BLOCK, -1, 3)
    return joined[: seen.shape[0], : seen.shape[1]]


def _colour_change(original: np.ndarray, suspect: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """The matrix that the edit multiplied colours by, such as -1 for a negative.

    Colours that the original lacks are taken to have changed as its brightness did.
    """
    before, after = ((_blur(each, 1.5) - _blur(each, 6))[seen][::5].astype(float) for each in (original, suspect))
    gain = np.sum(before * after) / (np.sum(before**2) + 1e-9) if before.any() else 1.0
    prior = 1e-3 * np.sum(before**2) / 3 + 1e-3
    return np.linalg.solve(before.T @ before + prior * np.eye(3), before.T @ after + prior * gain * np.eye(3))


def plane_evidence(original: np.ndarray, registered: Registered, palette: np.ndarray) -> np.ndarray:
    """Evidence (H, W, 3) that correlates with whatever pattern was painted on a uint8 original in this palette."""
    original, suspect, seen = original.astype(np.float32), registered.image, registered.seen
    rest = _unexplained(original, suspect, seen) @ RGB_TO_YCBCR
    variance = _blur(rest**2, _NOISE_BLUR)
    floors = np.median(variance[seen][::7], 0)
    weighted = rest / (variance + 0.2 * floors + 0.03 * floors[0] + 1e-3)
    return (weighted @ (palette @ _colour_change(original, suspect, seen) @ RGB_TO_YCBCR).T).astype(np.float32)
