"""A mark that was moved to another picture names nobody."""

import csv
import io
import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image
from skimage import data

import hiwl_jax

TEXT = "© Zoë 2027"


def plus(image, change):
    return np.rint(image + change).clip(0, 255).astype(np.uint8)


@pytest.fixture(scope="module", params=["rocket", "astronaut"])
def other(request, photo):
    return cv2.resize(getattr(data, request.param)(), photo.shape[1::-1], interpolation=cv2.INTER_AREA)


def test_a_genuine_mark_is_bound_and_names_its_original(marker, photo, marked_photo):
    reading = marker.read(marked_photo[70:, 130:])
    assert (reading.found, reading.copied, reading.format, reading.bound) == (True, False, 2, True)
    assert [reading.serial] == marker.serials(photo) != marker.serials(plus(photo, np.eye(400, 600)[..., None]))


@pytest.mark.parametrize("gain", [1.5, 4])
def test_the_exact_mark_on_another_picture_is_called_copied(marker, photo, marked_photo, other, gain):
    reading = marker.read(plus(other, gain * (marked_photo - photo.astype(float))))
    assert (reading.found, reading.copied, reading.payload, reading.serial) == (False, True, None, None)


@pytest.mark.parametrize("limit", [3, 10])
def test_fine_detail_does_not_carry_a_mark_over(marker, marked_photo, other, limit):
    detail = marked_photo - cv2.GaussianBlur(marked_photo.astype(np.float32), (0, 0), 2.4)
    assert not marker.read(plus(other, detail.clip(-limit, limit)))


def test_a_faint_ghost_of_the_original_does_not_pass_for_it(marker, photo, marked_photo, other):
    ghost = photo - cv2.GaussianBlur(photo.astype(np.float32), (0, 0), 12)
    assert marker.read(plus(other, 2 * (marked_photo - photo.astype(float)) + 1.8 * ghost / ghost.std())).copied


def test_a_pasted_patch_is_found_only_where_it_is(marker, photo, marked_photo, other):
    forged = plus(other, marked_photo - photo.astype(float))
    forged[:200, :300] = marked_photo[:200, :300]
    reading = marker.read(forged)
    assert reading.copied or (reading.region[2] < 400 and reading.region[3] < 280)


@pytest.mark.parametrize("flat", [np.full((300, 400), 128), np.tile(np.linspace(40, 220, 400), (300, 1))])
def test_a_picture_too_flat_to_bond_says_so_and_still_reads(marker, flat):
    with pytest.warns(UserWarning, match="not bound"):
        reading = marker.read(marker.embed(flat.astype(np.uint8), TEXT))
    assert (reading.payload, reading.bound) == (TEXT, False)
    Image.fromarray(flat.astype(np.uint8)).save(file := io.BytesIO(), "PNG")
    marked = marker.embed_file(file.getvalue(), TEXT, verify=False)
    assert (marked.bound, "not bound" in marked.notes[-1]) == (False, True)


def test_a_model_trained_for_format_1_still_writes_it(key, marker, photo):
    own = hiwl_jax.Watermarker(key, Path(hiwl_jax.__file__).parent / "weights/photo-1")
    with pytest.warns(UserWarning, match="format 1"):
        marked = own.embed(photo, TEXT)
    for reading in own.read(marked), marker.read(marked), marker.read(marked[60:, 100:][:, ::-1]):
        assert (reading.payload, reading.format, reading.bound, reading.serial) == (TEXT, 1, False, None)


def test_the_command_names_nobody_for_a_copied_mark(hiwl, photo):
    change = hiwl_jax.Watermarker().embed(photo, "the owner") - photo.astype(float)
    Image.fromarray(plus(data.rocket()[:400, :600], 2 * change)).save("forged.png")
    status, sentence, _ = hiwl("read", "forged.png", "--csv", "found.csv")
    record, table = json.loads(hiwl("read", "forged.png", "--json")[1]), Path("found.csv").read_text("utf-8-sig")
    (row,) = csv.DictReader(table.splitlines())
    assert (status, record["found"], record["copied"], row["found"], row["copied"]) == (1, False, True, "False", "True")
    assert "names nobody" in sentence
    assert "the owner" not in f"{sentence}{record}{table}"
