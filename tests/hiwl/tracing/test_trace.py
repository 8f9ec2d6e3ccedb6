"""`Watermarker.trace` names those whose copies went into a suspect, and nobody else."""

import io

import cv2
import numpy as np
import pytest
from PIL import Image
from skimage import data

import hiwl_jax
from experiments.hiwl.attacks import estimate_by_folding
from hiwl_jax.mark.cover import Cover
from hiwl_jax.mark.inputs import as_frame
from hiwl_jax.tracing.matching import log_p_values
from hiwl_jax.tracing.registration import find_features, register

NAMES = [f"agency {number}" for number in range(30)]


def as_uint8(values):
    return np.rint(values).clip(0, 255).astype(np.uint8)


def jpeg(image, quality):
    Image.fromarray(image).save(file := io.BytesIO(), "JPEG", quality=quality)
    return file.getvalue()


def named(matches):
    return sorted(match.payload for match in matches)


@pytest.fixture(scope="module")
def copies(marker, photo):
    return [marker.embed(photo, name, verify=False) for name in NAMES[:4]]


@pytest.mark.parametrize(
    "edit",
    [
        lambda image: jpeg(image[120:260, 200:400], 85),
        lambda image: Image.fromarray(255 - image[:, ::-1]).rotate(33, Image.Resampling.BILINEAR),
        lambda image: cv2.cvtColor(cv2.resize(image, (330, 260), interpolation=cv2.INTER_AREA), cv2.COLOR_RGB2GRAY),
    ],
)
def test_a_leaker_is_named_after_hard_edits(marker, photo, copies, edit):
    (match,) = marker.trace(edit(copies[2]), photo, NAMES)
    assert (match.payload, match.p_value < 1e-9) == (NAMES[2], True)


def test_the_outline_places_the_original_in_the_suspect(marker, photo, copies):
    (match,) = marker.trace(copies[0][50:, 100:], photo, NAMES)
    np.testing.assert_allclose(match.outline, [(-100, -50), (500, -50), (500, 350), (-100, 350)], atol=2)


def test_all_who_averaged_their_copies_are_named_strongest_first(marker, photo, copies):
    matches = marker.trace(jpeg(as_uint8(np.average(copies, 0, [2, 4, 2, 2])), 85), photo, NAMES)
    assert (named(matches), matches[0].payload) == (NAMES[:4], NAMES[1])


def test_a_mark_that_was_erased_by_folding_is_still_traced(marker, photo, copies):
    estimate = estimate_by_folding(hiwl_jax.load("photo"), copies[1])
    leak = jpeg(as_uint8(copies[1] - estimate)[40:, 60:], 75)
    assert not marker.read(leak)
    assert named(marker.trace(leak, photo, NAMES)) == [NAMES[1]]


def test_the_original_and_another_picture_name_nobody(marker, photo):
    assert marker.trace(photo, photo, NAMES) == []
    assert marker.trace(marker.embed(data.chelsea(), NAMES[0], verify=False), photo, NAMES) == []


def test_a_recipient_cannot_be_framed_with_their_copies_of_nearly_equal_pictures(marker, photo, copies):
    twins = [np.roll(photo, 2, 1), photo.copy(), photo.copy()]
    twins[1][0, 0, 0] ^= 1
    twins[2][200, 300] ^= 1
    planted = sum(marker.embed(twin, NAMES[9], verify=False) - twin.astype(float) for twin in twins)
    assert named(marker.trace(as_uint8(copies[0] + planted), photo, NAMES)) == [NAMES[0]]
    assert marker.trace(as_uint8(photo + planted), photo, NAMES) == []


def test_an_original_that_was_saved_again_needs_its_serial(marker, photo, copies):
    saved_again = jpeg(photo, 90)
    assert marker.trace(copies[3], saved_again, NAMES) == []
    assert named(marker.trace(copies[3], saved_again, NAMES, serials=[marker.read(copies[0]).serial])) == [NAMES[3]]


def test_p_values_bound_how_often_innocents_match(marker, key, photo, copies):
    cover = Cover(*marker._models.writer(key), as_frame(photo))
    registered = register(copies[0], cover.small, find_features(cover.small))
    p_values = np.exp(log_p_values(cover, registered, [f"innocent {number}" for number in range(1500)]))
    counts = {threshold: int(np.sum(p_values <= threshold)) for threshold in (0.9, 0.3, 0.1, 0.01)}
    assert all(count <= threshold * len(p_values) for threshold, count in counts.items()), counts
    assert counts[0.9] >= 30  # The bound is within a factor of 50, so it is loose enough to count and no looser.


def test_p_values_are_corrected_for_candidates_and_originals(marker, photo, copies):
    (alone,), (among,) = (
        marker.trace(copies[0], photo, names, originals=originals)
        for names, originals in ((NAMES[:1], 1), (NAMES[:10], 100))
    )
    assert among.log10_p_value - alone.log10_p_value == pytest.approx(3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, x: hiwl_jax.Watermarker().trace(x, x, NAMES), "needs a key"),
        (lambda m, x: m.trace(x, x, "agency"), "expected a list"),
        (lambda m, x: m.trace(x, x, []), "no payloads"),
        (lambda m, x: m.trace(x, x, ["a name of more than 16 bytes"]), "28 bytes"),
        (lambda m, x: m.trace(x, x, NAMES, serials=b"abcd"), "1 serials of 4 bytes"),
    ],
)
def test_bad_input_is_explained(marker, photo, call, message):
    with pytest.raises(ValueError, match=message):
        call(marker, photo)
