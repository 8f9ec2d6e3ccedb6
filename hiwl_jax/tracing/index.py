"""Finding a suspect's original among many: local features as binary codes, votes by hashing, and a geometric check.

This only chooses which originals to trace against. A wrong choice costs time, and can name nobody.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from hiwl_jax.search import coordinates
from hiwl_jax.search.regions import picture_regions
from hiwl_jax.tracing.fingerprint import distance, fingerprints
from hiwl_jax.tracing.registration import VARIANTS, find_features
from watermark_common.keys import derive_uniform

FEATURE = np.dtype([("code", "<u8", 2), ("point", "<f2", 2)])  # A point is in shares of the picture's sides.
_INDEXED_AREA, _QUERY_AREA = 50_000, 70_000  # Pixels at which features are sought.
_FEW_FEATURES, _SPARSE_AREA = 300, 250_000  # Print and smooth pictures are looked at more closely.
_FURTHER_AREAS = 12_000, 500_000  # For a small crop, and for a picture that is a small part of a scene.
_CODE_BITS, _KEY_BITS = 128, 16
_FARTHEST_VOTE, _FARTHEST_MATCH, _VOTE_WIDTH = 30, 36, 18  # Bits.
_FEATURES_AT_ONCE = 1 << 16
_MOST_FAILURES, _MOST_CHECKED = 16, 1000
_TOLERANCE = 4  # Pixels at which features were sought.
_FEWEST_INLIERS, _SURE_INLIERS = 6, 12
_FARTHEST_FINGERPRINT = 40  # Bits.


class Lookalike(NamedTuple):
    """An indexed picture that a suspect may have been made from."""

    number: int  # Its place in the index.
    score: float  # Mostly, the features that agree on one homography, each weighted by its likeness.
    sure: bool  # Whether that is more than chance gives.
    corners: np.ndarray  # Its corners (4, 2) in the suspect's pixels.


class _Query(NamedTuple):
    codes: np.ndarray  # (variants, N, 2): as the suspect is, mirrored, negative, and both.
    points: np.ndarray
    spacing: float
    corners: np.ndarray  # Of the part of the suspect that was looked at.


@functools.cache
def _projection() -> np.ndarray:
    """Fixed random hyperplanes. They ignore the part of a descriptor that its variants share, which centres it."""
    planes = derive_uniform(b"", "hiwl index", 128 * _CODE_BITS).reshape(128, _CODE_BITS) - 0.5
    left, _, right = np.linalg.svd(planes)
    planes = left @ right
    return (planes - np.mean([planes[variant] for variant in VARIANTS], 0)).astype(np.float32)


def _codes(descriptors: np.ndarray) -> np.ndarray:
    return np.packbits(descriptors @ _projection() > 0, axis=1).view("<u8")


def indexed_features(image: np.ndarray) -> np.ndarray:
    """What the index keeps of a uint8 RGB picture, as an array of `FEATURE`."""
    found = find_features(image, _INDEXED_AREA)
    if len(found.points) < _FEW_FEATURES and found.spacing > 1:
        found = find_features(image, _SPARSE_AREA)
    features = np.empty(len(found.points), FEATURE)
    features["code"], features["point"] = _codes(found.descriptors), (found.points + 0.5) / image.shape[1::-1]
    return features


def _query(suspect: np.ndarray, box: coordinates.Box, area: int) -> _Query:
    left, top, right, bottom = box
    found = find_features(suspect[top:bottom, left:right], area)
    codes = np.array([_codes(np.ascontiguousarray(found.descriptors[:, variant])) for variant in VARIANTS])
    return _Query(codes, found.points + np.array([left, top]), found.spacing, coordinates.outline(box, np.eye(3)))


def _differing_bits(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """As `distance`, for codes of two words, where it is several times quicker."""
    low, high = (first[..., word] ^ second[..., word] for word in range(2))
    return np.bitwise_count(low) + np.bitwise_count(high)


def _weights(bits: np.ndarray) -> np.ndarray:
    return np.exp(-((bits / _VOTE_WIDTH) ** 2))


class Index:
    """Pictures to search, each given by its `indexed_features` and its fingerprint. A search is linear in them."""

    def __init__(self, features: Sequence[np.ndarray], prints: np.ndarray) -> None:
        self._features, self._fingerprints = features, prints
        self._counts = np.array([len(each) for each in features])
        self._ends = np.cumsum(self._counts)
        self._codes = np.concatenate([each["code"] for each in features])

    def search(self, suspect: np.ndarray) -> list[Lookalike]:
        """The pictures that a uint8 RGB suspect may show, whole or in part, likeliest first. Some recur."""
        whole, found = coordinates.whole(suspect), list[Lookalike]()
        for box in (whole, *picture_regions(suspect)):
            found += [*self._checked(_query(suspect, box, _QUERY_AREA)), *self._alike_as_a_whole(suspect, box)]
        for area in _FURTHER_AREAS:
            if not any(each.sure for each in found):
                found += self._checked(_query(suspect, whole, area))
        return sorted(found, key=lambda each: (not each.sure, -each.score))

    def _alike_as_a_whole(self, suspect: np.ndarray, box: coordinates.Box) -> Iterator[Lookalike]:
        """For smooth pictures, which have few features."""
        part = suspect[box[1] : box[3], box[0] : box[2]]
        prints = np.concatenate([fingerprints(part), fingerprints(255 - part)]).view("<u8")
        bits = distance(self._fingerprints.view("<u8")[:, None], prints).min(1)
        corners = coordinates.outline(box, np.eye(3))
        for number in np.flatnonzero(bits <= _FARTHEST_FINGERPRINT).tolist():
            yield Lookalike(number, float(_weights(bits[number])), True, corners)

    def _near_pairs(self, codes: np.ndarray) -> Iterator[np.ndarray]:
        """Multi-index hashing: rows of indexed feature, query code and distance, for codes that share a 16-bit part."""
        tables = np.full((_CODE_BITS // _KEY_BITS, 1 << _KEY_BITS), -1, np.int16)
        for table, keys in zip(tables, codes.view("<u2").T, strict=True):
            table[keys] = np.arange(len(codes))  # One code to a key, so that repeated texture cannot multiply the work.
        for start in range(0, len(self._codes), _FEATURES_AT_ONCE):
            stored = self._codes[start : start + _FEATURES_AT_ONCE]
            for table, keys in zip(tables, stored.view("<u2").T, strict=True):
                asked = table.take(keys)
                hits = np.flatnonzero(asked >= 0)
                asked = asked[hits]
                bits = _differing_bits(stored.take(hits, 0), codes.take(asked, 0))
                near = np.flatnonzero(bits <= _FARTHEST_VOTE)
                yield np.array([start + hits[near], asked[near], bits[near]])

    def _votes(self, query: _Query) -> np.ndarray:
        """Scores (pictures, variants). A feature votes once for a picture, and less if it is like many."""
        variants, count, _ = query.codes.shape
        pairs = np.concatenate(list(self._near_pairs(query.codes.reshape(-1, 2))), axis=1)
        stored, asked, bits = pairs[:, np.argsort(pairs[2].astype(np.uint8), kind="stable")]
        pictures: np.ndarray = np.asarray(np.searchsorted(self._ends, stored, "right"))
        _, nearest = np.unique(pictures * variants * count + asked, return_index=True)
        pictures, asked, weights = pictures[nearest], asked[nearest], _weights(bits[nearest])
        weights *= np.sqrt(weights / np.bincount(asked, weights)[asked])
        votes = np.bincount(pictures * variants + asked // count, weights, len(self._counts) * variants)
        return votes.reshape(-1, variants) / (self._counts[:, None] + 100) ** 0.25

    def _checked(self, query: _Query) -> Iterator[Lookalike]:
        """Checks the pictures in the order of their votes, for as long as that keeps finding some."""
        if len(query.points) < _FEWEST_INLIERS or not len(self._codes):
            return
        votes, failures = self._votes(query), 0
        order = np.argsort(-votes.max(1))[:_MOST_CHECKED].tolist()
        if vote_ratio := votes[order[0]].max() / (votes[order[:_MOST_FAILURES][-1]].max() + 1):
            yield Lookalike(
                order[0], float(vote_ratio), False, query.corners
            )  # Too few features to check may still be right.
        for number in order:
            if lookalike := self._placed(number, query, int(votes[number].argmax())):
                yield lookalike
            if (failures := failures + (not lookalike or not lookalike.sure)) == _MOST_FAILURES:
                return

    def _placed(self, number: int, query: _Query, variant: int) -> Lookalike | None:
        """Where one picture lies in the suspect, by a homography between mutually nearest features."""
        if len(features := self._features[number]) < _FEWEST_INLIERS:
            return None
        bits = _differing_bits(features["code"][:, None], query.codes[variant])
        nearest, rows = bits.argmin(1), np.arange(len(bits))
        rows = rows[(bits.argmin(0)[nearest] == rows) & (bits[rows, nearest] <= _FARTHEST_MATCH)]
        if len(rows) < _FEWEST_INLIERS:
            return None
        rows = rows[np.argsort(bits[rows, nearest[rows]], kind="stable")]  # PROSAC tries the best pairs first.
        sides = math.sqrt(_INDEXED_AREA) * np.array([-1 if variant % 2 else 1, 1])  # PROSAC finds no mirroring itself.
        points = features["point"][rows] * sides
        targets = query.points[nearest[rows]] / query.spacing
        matrix, inliers = cv2.findHomography(points, targets, cv2.USAC_PROSAC, _TOLERANCE, maxIters=500)
        if matrix is None:
            return None
        agreeing = inliers.ravel() > 0
        square = sides * np.array([[0.0, 0], [1, 0], [1, 1], [0, 1]])
        corners = coordinates.moved(square, matrix) * query.spacing
        # SIFT repeats a spot for each of its directions, and chance gives maps that fold or collapse the picture.
        spots = min(len(np.unique((each[agreeing] / _TOLERANCE).round() @ [1, 1j])) for each in (points, targets))
        if spots < _FEWEST_INLIERS or not cv2.isContourConvex(corners.astype(np.float32)):
            return None
        score = float(_weights(bits[rows, nearest[rows]][agreeing]).sum())
        return Lookalike(number, score, spots >= _SURE_INLIERS, corners)
