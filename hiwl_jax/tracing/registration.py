"""Registration: laying a suspect picture over its original, by local features, a homography and a smooth flow."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from hiwl_jax.search import coordinates
from hiwl_jax.search.regions import picture_regions

_ORIGINAL_AREA, _SUSPECT_AREA, _PAGE_AREA = 400_000, 700_000, 4_000_000  # Pixels at which features are sought.
_MOST_FEATURES = 2500
_DISTINCT_RATIO = 0.8  # Lowe's test.
_FEWEST_INLIERS, _PLENTY_OF_INLIERS = 8, 30
_DECISIVE_SHARE = 0.25
_LEAST_LIKENESS = 0.3

# SIFT's 4 x 4 x 8 histogram, as it is for the same spot when mirrored, as a negative, and both.
_BINS = np.arange(128).reshape(4, 4, 8)
_MIRRORED = _BINS[::-1, :, -np.arange(8)]
VARIANTS = [each.ravel() for each in (_BINS, _MIRRORED, _BINS[::-1, ::-1], _MIRRORED[::-1, ::-1])]


class Features(NamedTuple):
    """SIFT keypoints (N, 2) in a picture's pixels, and their descriptors (N, 128) at unit length."""

    points: np.ndarray
    descriptors: np.ndarray
    spacing: float  # The picture's pixels for each one at which the features were sought.


class Registered(NamedTuple):
    """A suspect in the frame of a small copy of its original."""

    image: np.ndarray  # float32 RGB.
    seen: np.ndarray  # True where the suspect covers the original.
    to_suspect: np.ndarray  # From the small copy's pixels to the suspect's.


def find_features(image: np.ndarray, area: int = _ORIGINAL_AREA) -> Features:
    """The features of a uint8 RGB picture, after its contrast is stretched."""
    factor = min(float(np.sqrt(area / image[..., 0].size)), 1.0)
    grey, to_small = coordinates.resized(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), factor)
    stretched = cv2.normalize(grey, np.empty_like(grey), 0, 255, cv2.NORM_MINMAX)
    keypoints, descriptors = cv2.SIFT.create(_MOST_FEATURES, contrastThreshold=0.008).detectAndCompute(stretched, None)
    if not keypoints:
        return Features(np.empty((0, 2)), np.empty((0, 128), np.float32), 1 / factor)
    points = coordinates.moved(np.array([each.pt for each in keypoints]) - 0.25, np.linalg.inv(to_small))
    return Features(points, np.sqrt(descriptors / (descriptors.sum(1, keepdims=True) + 1e-6)), 1 / factor)


def _homography(original: Features, suspect: Features) -> tuple[int, np.ndarray | None]:
    """The number of features that agree on the best homography from the original to the suspect, and that."""
    best: tuple[int, np.ndarray | None] = 0, None
    for variant in VARIANTS if min(len(original.points), len(suspect.points)) >= _FEWEST_INLIERS else ():
        likeness = suspect.descriptors[:, variant] @ original.descriptors.T
        rows, nearest = np.arange(len(likeness)), likeness.argmax(1)
        first, likeness[rows, nearest] = likeness[rows, nearest], -1
        good = np.flatnonzero(1 - first < _DISTINCT_RATIO**2 * (1 - likeness.max(1)))
        good = good[np.unique(nearest[good], return_index=True)[1]]  # Many matches to one spot would all agree.
        if len(good) >= _FEWEST_INLIERS:
            pairs = original.points[nearest[good]], suspect.points[good]
            matrix, inliers = cv2.findHomography(*pairs, cv2.RANSAC, 3 * suspect.spacing, maxIters=5000)
            if matrix is not None and (count := int(inliers.sum())) >= max(best[0], _FEWEST_INLIERS):
                best = count, matrix
        if best[0] >= max(_PLENTY_OF_INLIERS, _DECISIVE_SHARE * len(suspect.points)):
            break  # Fewer may be the other half of a symmetric picture.
    return best


def _best_homography(original: Features, suspect: np.ndarray) -> np.ndarray | None:
    """Tries the whole suspect, then each picture on it if it is a page, then the whole more closely."""
    whole, best = coordinates.whole(suspect), (0, None)

    def looks() -> Iterator[tuple[coordinates.Box, int]]:
        yield whole, _SUSPECT_AREA
        yield from ((box, _ORIGINAL_AREA) for box in picture_regions(suspect))
        if coordinates.area(whole) > 2 * _SUSPECT_AREA:
            yield whole, _PAGE_AREA

    for (left, top, right, bottom), area in looks():
        count, matrix = _homography(original, find_features(suspect[top:bottom, left:right], area))
        if matrix is not None and count > best[0]:
            best = count, coordinates.translation(left, top) @ matrix
        if count >= _PLENTY_OF_INLIERS:
            break
    return best[1]


def _warped(suspect: np.ndarray, to_suspect: np.ndarray, box: coordinates.Box) -> Registered:
    scale = np.sqrt(abs(np.linalg.det(coordinates.local_linear(to_suspect, box))))
    left, top, right, bottom = reach = coordinates.intersection(
        coordinates.bounds(box, to_suspect), coordinates.whole(suspect)
    )
    if not coordinates.area(reach):
        left, top, right, bottom = coordinates.whole(suspect)
    # Averaging in floats keeps a mark that is fainter than one level.
    part = coordinates.resized(suspect[top:bottom, left:right], min(1.0, 3 / scale))
    shrunken, to_shrunken = coordinates.resized(part[0].astype(np.float32), min(1.0, 1.1 / (scale * part[1][0, 0])))
    transform = to_shrunken @ part[1] @ coordinates.translation(-left, -top) @ to_suspect
    inside = coordinates.resample(np.ones(shrunken.shape[:2], np.uint8), transform, box, cv2.INTER_NEAREST)
    image = coordinates.resample(shrunken, transform, box, border=cv2.BORDER_REPLICATE)
    return Registered(image, cv2.erode(inside, np.ones((5, 5), np.uint8)) > 0, to_suspect)


def _structure(image: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Brightness over its local contrast, which no change of tone alters."""
    grey = cv2.GaussianBlur(cv2.cvtColor(image.astype(np.float32), cv2.COLOR_RGB2GRAY), (0, 0), 1)
    detail = (grey - cv2.blur(grey, (15, 15))) * seen
    return detail / np.sqrt(np.abs(cv2.blur(detail**2, (31, 31))) + 0.05 * np.mean(detail**2) + 0.01)


def _likeness(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.vdot(first, second) / (cv2.norm(first) * cv2.norm(second) + 1e-9))


def _with_flow(original: np.ndarray, registered: Registered) -> Registered:
    """Corrects what a homography cannot, such as a lens, by a dense flow that is smoothed over a wide area."""
    wanted, found = (_structure(each, registered.seen) for each in (original, registered.image))
    found *= np.sign(_likeness(wanted, found))
    first, second = (cv2.convertScaleAbs(each.clip(-2.5, 2.5), alpha=50, beta=128) for each in (wanted, found))
    flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST).calc(first, second, None)  # type: ignore[call-overload]
    trust = np.maximum(wanted * found, 0)[..., None] + np.float32(1e-3)
    coarse = cv2.resize(np.dstack([flow * trust, trust]), None, fx=1 / 8, fy=1 / 8, interpolation=cv2.INTER_AREA)
    smooth = cv2.resize(cv2.GaussianBlur(coarse, (0, 0), 3), flow.shape[1::-1])
    grid = np.dstack(np.meshgrid(*(np.arange(extent, dtype=np.float32) for extent in flow.shape[1::-1])))
    image = cv2.remap(
        registered.image,
        grid + smooth[..., :2] / smooth[..., 2:],
        None,
        cv2.INTER_CUBIC,
        borderMode=cv2.BORDER_REPLICATE,
    )
    better = abs(_likeness(wanted, _structure(image, registered.seen))) > _likeness(wanted, found)
    return registered._replace(image=image) if better else registered


def register(suspect: np.ndarray, small: np.ndarray, features: Features) -> Registered | None:
    """Lays a uint8 RGB suspect over `small`, whose `features` are in its own pixels. None if it is another picture.

    Plain resizing is tried too, since a smooth picture has few features.
    """
    box = coordinates.whole(small)
    resizing = coordinates.scaling(suspect.shape[1] / small.shape[1], suspect.shape[0] / small.shape[0])

    def likeness(each: Registered) -> float:
        return abs(_likeness(_structure(small, each.seen), _structure(each.image, each.seen)))

    best = resized = _warped(suspect, resizing, box)
    if likeness(resized) < 0.98 and (homography := _best_homography(features, suspect)) is not None:
        best = max(resized, _with_flow(small, _warped(suspect, homography, box)), key=likeness)
    return best if likeness(best) >= _LEAST_LIKENESS or not _structure(small, best.seen).any() else None
