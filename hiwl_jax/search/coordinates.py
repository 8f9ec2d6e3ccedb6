"""Changes of coordinates, and resampling by them. Sample centres are at whole coordinates, as in OpenCV."""

import cv2
import numpy as np

Box = tuple[int, int, int, int]  # Left, top, right, bottom; the last two are just outside.


def translation(x: float, y: float) -> np.ndarray:
    return np.array([[1.0, 0, x], [0, 1, y], [0, 0, 1]])


def scaling(x: float, y: float) -> np.ndarray:
    """From an image's coordinates to those of its copy resized by these factors."""
    return np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]])


def homogeneous(linear: np.ndarray) -> np.ndarray:
    matrix = np.eye(3)
    matrix[:2, :2] = linear
    return matrix


CELLS_TO_PIXELS = scaling(2, 2)
PIXELS_TO_CELLS = scaling(0.5, 0.5)


def whole(image: np.ndarray) -> Box:
    return 0, 0, image.shape[1], image.shape[0]


def moved(points: np.ndarray, transform: np.ndarray) -> np.ndarray:
    return cv2.perspectiveTransform(points[None], transform)[0]


def outline(box: Box, transform: np.ndarray) -> np.ndarray:
    """The box's corners (4, 2) after the transform."""
    left, top, right, bottom = np.array(box) - 0.5
    return moved(np.array([[left, top], [right, top], [right, bottom], [left, bottom]]), transform)


def enclose(corners: np.ndarray) -> Box:
    (left, top), (right, bottom) = np.ceil(corners.min(0)), np.floor(corners.max(0)) + 1
    return int(left), int(top), max(int(right), int(left) + 1), max(int(bottom), int(top) + 1)


def bounds(box: Box, transform: np.ndarray) -> Box:
    """The samples that the transformed box reaches."""
    return enclose(outline(box, transform))


def whole_tiles(box: Box, size: int) -> Box:
    left, top, right, bottom = box
    return left - left % size, top - top % size, right + -right % size, bottom + -bottom % size


def resample(
    image: np.ndarray, transform: np.ndarray, box: Box, method: int = cv2.INTER_CUBIC, border: int = cv2.BORDER_CONSTANT
) -> np.ndarray:
    """The image's value at `transform @ (x, y, 1)` for each point of the box."""
    left, top, right, bottom = box
    matrix, size = transform @ translation(left, top), (right - left, bottom - top)
    flags = method | cv2.WARP_INVERSE_MAP
    if matrix[2, :2].any():
        return cv2.warpPerspective(image, matrix, size, flags=flags, borderMode=border)
    return cv2.warpAffine(image, matrix[:2] / matrix[2, 2], size, flags=flags, borderMode=border)


def repeated(tile: np.ndarray, transform: np.ndarray, box: Box) -> np.ndarray:
    """Resamples a tile that repeats without end. OpenCV 5's cubic warp wraps wrongly, so this one is linear."""
    return resample(tile, transform, box, cv2.INTER_LINEAR, cv2.BORDER_WRAP)


def resized(image: np.ndarray, factor: float) -> tuple[np.ndarray, np.ndarray]:
    """The resized image, and the transform from the original to it."""
    height, width = image.shape[:2]
    size = max(round(width * factor), 1), max(round(height * factor), 1)
    while image.shape[1] >= 3 * size[0] and image.shape[0] >= 3 * size[1]:  # Halving is many times faster.
        image = cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2), interpolation=cv2.INTER_LINEAR)
    method = cv2.INTER_CUBIC if factor >= 1 else cv2.INTER_LINEAR if factor == 0.5 else cv2.INTER_AREA
    return cv2.resize(image, size, interpolation=method), scaling(size[0] / width, size[1] / height)


def local_linear(transform: np.ndarray, box: Box) -> np.ndarray:
    """The transform's Jacobian (2, 2) at the middle of the box."""
    middle = np.array([box[0] + box[2] - 1, box[1] + box[3] - 1]) / 2
    origin, *ends = moved(middle + np.array([[0, 0], [1, 0], [0, 1]]), transform)
    return (np.array(ends) - origin).T


def filled(corners: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A float mask (H, W) that is 1 within a convex outline."""
    return cv2.fillConvexPoly(np.zeros(shape[:2], np.float32), np.round(corners).astype(np.int32), (1,))


def area(box: Box) -> int:
    return max(box[2] - box[0], 0) * max(box[3] - box[1], 0)


def intersection(first: Box, second: Box) -> Box:
    return max(first[0], second[0]), max(first[1], second[1]), min(first[2], second[2]), min(first[3], second[3])


def overlap(first: Box, second: Box) -> float:
    """The area that two boxes share, over the area that they cover."""
    shared = area(intersection(first, second))
    return shared / (area(first) + area(second) - shared)
