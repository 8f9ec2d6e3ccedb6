import cv2
import numpy as np
import pytest

from hiwl_jax.search import coordinates, detection
from hiwl_jax.search.lattice import Autocorrelation


def random_edit(seed):
    rng = np.random.default_rng(seed)
    rotation = cv2.getRotationMatrix2D((0, 0), rng.uniform(0, 360), rng.uniform(0.6, 1.25))[:, :2]
    linear = rotation @ [[rng.choice([-1, 1]), rng.uniform(-0.4, 0.4)], [0, rng.uniform(0.85, 1.15)]]
    return (
        coordinates.translation(*rng.uniform(56, 72, 2))
        @ coordinates.homogeneous(linear)
        @ coordinates.translation(-64, -64)
    )


@pytest.mark.parametrize("seed", range(8))
def test_the_search_recovers_a_random_affine_edit_and_the_message(model, marked, bits, seed):
    edit = random_edit(seed)
    (found,) = model.locate(cv2.warpAffine(marked[seed], edit[:2], (128, 128))[None])
    error = np.linalg.inv(found.transform) @ edit
    np.testing.assert_allclose(error[:2, :2], np.eye(2), atol=0.02)
    tiles = (error @ [64, 64, 1] - 64)[:2] / model.config.tile_size
    np.testing.assert_allclose(tiles, np.round(tiles), atol=0.02)
    assert np.sum((found.logits > 0) != bits) <= 1


@pytest.mark.parametrize(
    "edit",
    [
        lambda image: image[20:121, 9:],
        lambda image: cv2.resize(image, (90, 80), interpolation=cv2.INTER_AREA),
        lambda image: cv2.resize(image, (700, 700)),
        lambda image: np.pad(image, ((50, 21), (3, 90), (0, 0))),
        lambda image: image[::-1],
    ],
)
def test_images_of_other_sizes_are_read(model, marked, bits, edit):
    assert np.mean(model.decode([edit(image) for image in marked[:4]]) == bits) > 0.99


def test_each_quarter_turn_of_a_doubtful_reading_agrees_with_the_first(model, marked, monkeypatch):
    edited = cv2.warpAffine(marked[0], random_edit(0)[:2], (128, 128))[None]
    monkeypatch.setattr(detection, "_SURE_LOGIT", -1)
    alone = model.logits(edited)
    monkeypatch.setattr(detection, "_SURE_LOGIT", np.inf)
    averaged = model.logits(edited)
    assert 0 < np.linalg.norm(averaged - alone) < 0.2 * np.linalg.norm(alone)


def test_unmarked_images_are_far_less_likely(model, crops, marked):
    flat = np.full((2, 128, 128, 3), [[[[0]]], [[[255]]]], np.uint8)
    unmarked = model.locate(np.concatenate([crops, flat]))
    assert all(np.isfinite(each.logits).all() for each in unmarked)
    assert 2 * max(each.likelihood for each in unmarked) < min(each.likelihood for each in model.locate(marked))


@pytest.mark.parametrize("seed", range(4))
def test_a_lattice_is_found_under_noise_stronger_than_the_pattern(seed):
    rng, edit = np.random.default_rng(seed), random_edit(seed)
    tile = cv2.GaussianBlur(rng.normal(size=(20, 20, 3)).astype(np.float32), (0, 0), 0.7)
    pattern = cv2.warpAffine(tile, edit[:2], (96, 96), borderMode=cv2.BORDER_WRAP)
    noisy = pattern + np.float32(2 * pattern.std() * rng.normal(size=pattern.shape))
    change = np.linalg.solve(20 * edit[:2, :2], Autocorrelation(noisy, 10, 30).lattices(3)[0].basis)
    np.testing.assert_allclose(change, np.round(change), atol=0.03)
    assert abs(np.linalg.det(np.round(change))) == pytest.approx(1)
