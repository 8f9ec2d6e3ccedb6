"""Finding the pictures in a page: rectangles that stand out from a plain background."""

import cv2
import numpy as np

from hiwl_jax.search import coordinates
from hiwl_jax.search.coordinates import Box

MOST_REGIONS = 48
_WORKING_AREA = 600_000  # Pixels.
_LEAST_BACKGROUND = 0.025  # A share of the page. The gutters of a gallery have little more.
_TOLERANCES = 5, 24  # Levels: for a pale picture on a clean page, and for a page that was compressed.
_THICKEST_STROKE = 5  # Anything thinner is text or a rule.
_SHORTEST_SIDE = 100  # Pixels of the page.
_LARGEST_SHARE = 0.75
_LEAST_STRAIGHTNESS = 0.55
_VARIETY_SAMPLES = 20_000


def _background(page: np.ndarray) -> np.ndarray | None:
    """The commonest colour, if it is common enough to be a page's."""
    sample = cv2.cvtColor(page[::3, ::3], cv2.COLOR_RGB2RGBA).view(np.uint32).ravel()
    colours, counts = np.unique(sample, return_counts=True)
    return colours[[counts.argmax()]].view(np.uint8)[:3] if counts.max() > _LEAST_BACKGROUND * len(sample) else None


def _straightness(inside: np.ndarray) -> float:
    """The share of a box's rim that its component fills: 1 for a rectangle, and little for an object."""
    return float(np.mean([inside[2].mean(), inside[-3].mean(), inside[:, 2].mean(), inside[:, -3].mean()]))


def varied_share(image: np.ndarray) -> float:
    """The share of a picture that is not of one solid colour. Only there can anything be left of a mark."""
    step = max(round(np.sqrt(image[..., 0].size / _VARIETY_SAMPLES)), 1)
    sample = image[::step, ::step]
    return float(np.mean(((sample[1:, 1:] != sample[:-1, 1:]) | (sample[1:, 1:] != sample[1:, :-1])).any(-1)))


def picture_regions(image: np.ndarray) -> list[Box]:
    """The boxes of a uint8 RGB page that may each be one picture, largest first."""
    factor = min(1.0, max(np.sqrt(_WORKING_AREA / image[..., 0].size), 0.25))
    page = cv2.resize(image, None, fx=factor, fy=factor, interpolation=cv2.INTER_NEAREST_EXACT)
    if (background := _background(page)) is None:
        return []
    red, green, blue = cv2.split(cv2.absdiff(page, np.r_[background, 0.0]))
    distance, stroke = cv2.max(cv2.max(red, green), blue), np.ones((_THICKEST_STROKE,) * 2, np.uint8)
    boxes: list[Box] = []
    for tolerance in _TOLERANCES:
        solid = cv2.morphologyEx((distance > tolerance).view(np.uint8), cv2.MORPH_OPEN, stroke)
        _, labels, statistics, _ = cv2.connectedComponentsWithStats(solid, connectivity=4)
        large = np.flatnonzero(statistics[:, 2:4].min(1) >= _SHORTEST_SIDE * factor)
        for label in large[large > 0]:
            left, top, width, height, _ = statistics[label].tolist()
            inside = labels[top : top + height, left : left + width] == label
            if inside.size > _LARGEST_SHARE * labels.size or _straightness(inside) < _LEAST_STRAIGHTNESS:
                continue
            corners = np.rint(np.array([left, top, left + width, top + height]) / factor).astype(int)
            box = tuple(np.minimum(corners, image.shape[1::-1] * 2).tolist())
            if all(coordinates.overlap(box, other) < 0.9 for other in boxes):
                boxes.append(box)
    return sorted(boxes, key=coordinates.area, reverse=True)[:MOST_REGIONS]
