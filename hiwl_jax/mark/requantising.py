"""Making up for what saving a JPEG with its own tables takes from a mark.

The picture's coefficients already sit on the tables' steps, so any change under half a step is rounded away whole. At
quality 75 that is most of a mark. So brightness and colour are each turned up until as much gets through as was meant.
"""

import cv2
import numpy as np
import scipy.fft

from hiwl_jax.colour import RGB_TO_YCBCR, YCBCR_TO_RGB
from hiwl_jax.formats.picture import Quantiser

_GAINS = np.geomspace(1, 6, 16, dtype=np.float32)
_MOST_POWER = 2.0  # Rounding adds noise, and the change may reach this many times the mark's own power.
_PATCH, _PATCHES = 16, 8
_DCT = scipy.fft.dct(np.eye(8, dtype=np.float32), norm="ortho")


def _gain(planes: np.ndarray, table: np.ndarray) -> float:
    blocks = planes.reshape(len(planes) // 8, 8, planes.shape[1] // 8, 8, -1).transpose(0, 2, 4, 1, 3).reshape(-1, 8, 8)
    wanted = (_DCT.T @ blocks @ _DCT).reshape(-1, 64)
    power, best = np.vdot(wanted, wanted), 1.0
    for gain in _GAINS:
        kept = np.rint(wanted * (gain / table)) * table
        if np.vdot(kept, kept) > _MOST_POWER * power:
            break
        best = float(gain)
        if np.vdot(kept, wanted) >= 0.95 * power:
            break
    return best


def compensation(residual: np.ndarray, gain: float, shape: tuple[int, ...], quantiser: Quantiser) -> np.ndarray:
    """The colour matrix for a small RGB `residual` that will be multiplied by `gain` and enlarged to `shape`."""
    steps = (
        (np.linspace(0, extent - _PATCH, _PATCHES)[:, None] + np.arange(_PATCH)).ravel() * (small / extent)
        for extent, small in zip(shape[1::-1], residual.shape[1::-1], strict=True)
    )
    x, y = np.meshgrid(*(each.astype(np.float32) for each in steps))
    patches = cv2.remap(residual, x, y, cv2.INTER_LINEAR)
    planes = cv2.transform(patches, gain * RGB_TO_YCBCR.T)
    across, down = quantiser.subsampling
    chroma = cv2.resize(planes, None, fx=1 / across, fy=1 / down, interpolation=cv2.INTER_AREA)[..., 1:]
    gains = _gain(planes[..., :1], quantiser.luma), *[_gain(chroma, quantiser.chroma)] * 2
    return (RGB_TO_YCBCR @ np.diag(gains) @ YCBCR_TO_RGB).T
