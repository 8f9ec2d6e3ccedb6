"""A strength for each picture: the least that leaves a margin as a thumbnail and as WebP."""

import functools
import io
import math
from collections.abc import Callable

import cv2
import numpy as np
from PIL import Image

from hiwl_jax.mark.adding import with_residual
from hiwl_jax.mark.cover import Cover
from hiwl_jax.mark.layout import LEAST_TILED_AREA
from hiwl_jax.mark.measuring import margin_of
from hiwl_jax.mark.payload import Message
from hiwl_jax.search import coordinates
from watermark_common.threads import thread_map

MARGIN = 2.5  # Decibels.
THUMBNAIL_SIDE, THUMBNAIL_QUALITY, WEBP_QUALITY = 320, 85, 60
_LEAST_THUMBNAIL_AREA = 40_000  # A panorama's thumbnail would be too small for any mark.
_WEAKEST, _STRONGEST = 0.6, 3.6  # Relative to `usual_strength`.
_LOWEST_PSNR = 44.0
_DECIBELS_PER_DOUBLING = 7.0  # More than 6, since a codec rounds a faint mark away.
_TRIALS, _OVERSHOOT = 2, 1.03
_TRUSTED_CHANGE = 0.8, 1.5  # A fainter mark may vanish in the rounding, and a stronger one meet the mask's ceiling.


def _as_thumbnail(image: np.ndarray) -> np.ndarray:
    factor = max(THUMBNAIL_SIDE / max(image.shape), math.sqrt(_LEAST_THUMBNAIL_AREA / image[..., 0].size))
    return _recoded(coordinates.resized(image, min(factor, 1))[0], "JPEG", quality=THUMBNAIL_QUALITY)


def _as_webp(image: np.ndarray) -> np.ndarray:
    return _recoded(image, "WEBP", quality=WEBP_QUALITY, method=0)


def _recoded(image: np.ndarray, format: str, **options: int) -> np.ndarray:
    Image.fromarray(image).save(file := io.BytesIO(), format, **options)
    # Not with Pillow, whose global limit on pixels is the caller's to set.
    return np.asarray(cv2.imdecode(np.frombuffer(file.getbuffer(), np.uint8), cv2.IMREAD_COLOR_RGB))


def _margin(cover: Cover, signs: np.ndarray, marked: np.ndarray, edit: Callable[[np.ndarray], np.ndarray]) -> float:
    """What a reader would measure after the edit. No search is needed, as the mark's place is known."""
    edited = edit(marked)
    method = cv2.INTER_AREA if edited.shape[1] > cover.small.shape[1] else cv2.INTER_CUBIC
    evidence = cover.layout.scanner.scan(cv2.resize(edited, cover.small.shape[1::-1], interpolation=method)).evidence
    return margin_of(cover.layout.template.fit(evidence, coordinates.PIXELS_TO_CELLS @ cover.to_small).scores, signs)


def _is_unsure(tried: float, needed: float) -> bool:
    """Whether a need is too far from the strength that was tried to be taken on trust."""
    return _WEAKEST < needed < _STRONGEST and not _TRUSTED_CHANGE[0] < needed / tried < _TRUSTED_CHANGE[1]


def usual_strength(cover: Cover) -> float:
    """The strength without a trial: the model's own, or more for a picture with room for only a few tiles."""
    return max(LEAST_TILED_AREA / cover.frame.pixels[..., 0].size, 1) ** 0.26


def fitted_strengths(cover: Cover, message: Message) -> np.ndarray:
    """Each plane's least strength that leaves MARGIN after both edits.

    Little colour survives in a thumbnail, so that edit decides only the grey plane's strength. Some pictures reach the
    margin at no strength that stays out of sight, and get the strongest that does.
    """
    usual, signs = usual_strength(cover), cover.layout.signs(message)
    edits, needs = (_as_thumbnail, _as_webp), np.ones(2)  # Each edit's need, relative to the usual strength.
    undecided, residual = [0, 1], cover.residual(message, usual)
    for _ in range(_TRIALS):
        marked = with_residual(cover.reduced, residual, 1).to_rgb()
        margins = thread_map(functools.partial(_margin, cover, signs, marked), [edits[each] for each in undecided])
        before = needs.copy()
        tried = np.array([before.max(), before[1]])[undecided]
        needs[undecided] = np.clip(
            tried * 2 ** ((MARGIN - np.array(margins)) / _DECIBELS_PER_DOUBLING), _WEAKEST, _STRONGEST
        )
        strengths = usual * np.array([needs.max(), needs[1], needs[1]])
        residual = cover.residual(message, strengths)
        undecided = [each for each in undecided if _is_unsure(before[each], needs[each])]
        if not undecided:
            break
    loudest = usual * 255 / 10 ** (_LOWEST_PSNR / 20) * math.sqrt(residual.size)
    while (excess := cv2.norm(residual) / loudest) > 1:  # The ceilings make the residual fall slower than the strength.
        strengths = strengths / (_OVERSHOOT * excess)
        residual = cover.residual(message, strengths)
    return strengths
