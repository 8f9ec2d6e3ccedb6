"""Blind reading where pictures really end up."""

import cv2
import numpy as np
import pytest
from skimage import data

import hiwl_jax
from hiwl_jax.mark import decoding
from hiwl_jax.search.coordinates import overlap
from hiwl_jax.search.perspective import outlines

TEXT = "© Zoë 2027"
CORNERS = np.float32([[120, 60], [760, 130], [700, 520], [70, 590]])


def page(height, width):
    blank = np.full((height, width, 3), 245, np.uint8)
    for row in range(30, height, 40):
        cv2.putText(blank, "Pictures of the week, chosen by our readers " * 3, (20, row), 0, 0.8, (40, 40, 40), 2)
    return blank


def photographed(image):
    room = cv2.resize(data.astronaut(), (840, 640)) // 3
    matrix = cv2.getPerspectiveTransform(np.float32([[0, 0], [600, 0], [600, 400], [0, 400]]), CORNERS)
    return cv2.warpPerspective(image, matrix, (840, 640), room, cv2.INTER_CUBIC, cv2.BORDER_TRANSPARENT)


def turned_hue(image, degrees):
    hsv = cv2.cvtColor(image.astype(np.float32) / 255, cv2.COLOR_RGB2HSV)
    hsv[..., 0] = (hsv[..., 0] + degrees) % 360
    return np.rint(255 * cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)).astype(np.uint8)


@pytest.fixture(scope="module")
def strongly_marked(marker, photo):
    return marker.embed(photo, TEXT, 1.5)


@pytest.mark.parametrize(
    "edit",
    [
        photographed,
        lambda image: 255 - image,
        lambda image: turned_hue(image, 180),
        lambda image: turned_hue(255 - image, 180),
        lambda image: image[60:184, 180:366],
    ],
    ids=["photographed", "negative", "turned hue", "dark mode", "hard crop"],
)
def test_the_mark_is_read_after_a_hard_edit(marker, strongly_marked, edit):
    assert marker.read(edit(strongly_marked)).payload == TEXT


def test_an_outline_is_found_in_a_room():
    assert (
        min(
            np.abs(each - CORNERS).max()
            for each in outlines(photographed(data.chelsea()[:, :450].repeat(2, 0).repeat(2, 1)[:400, :600]))
        )
        < 12
    )


def test_every_picture_on_a_long_page_is_reported_with_its_region(marker, marked_photo):
    sheet, places = page(5000, 1280), {TEXT: (600, 3900, 1080, 4220), "the cat": (40, 300, 491, 600)}
    sheet[3900:4220, 600:1080] = cv2.resize(marked_photo, (480, 320), interpolation=cv2.INTER_AREA)
    sheet[300:600, 40:491] = marker.embed(data.chelsea(), "the cat")
    sheet[2000:2427, 100:740] = data.rocket()
    readings = marker.read_all(sheet)
    assert sorted(reading.payload for reading in readings) == sorted(places)
    assert all(overlap(reading.region, places[reading.payload]) > 0.6 for reading in readings)


def test_two_recipients_copies_side_by_side_are_both_reported(marker, photo, marked_photo):
    readings = marker.read_all(np.hstack([marked_photo, marker.embed(photo, "another")]))
    assert [each.payload for each in sorted(readings, key=lambda each: each.region)] == [TEXT, "another"]


def test_a_loud_mark_of_another_key_is_not_scanned_again(marked_photo, monkeypatch):
    rescans, rescan = [], decoding.rescan
    monkeypatch.setattr(decoding, "rescan", lambda *arguments: rescans.append(arguments) or rescan(*arguments))
    stranger = hiwl_jax.Watermarker(b"another key, of at least 32 bytes")
    assert not stranger.read(marked_photo)
    assert not rescans
