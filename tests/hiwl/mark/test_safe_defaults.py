"""What `Watermarker` must never do under its default settings: blame the wrong person, lose a mark, or hang."""

import hashlib
import io
import os
import pickle
import subprocess
import sys
import uuid
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw
from skimage import data

import hiwl_jax
from hiwl_jax.mark.stress import EVERYDAY_EDITS

TEXT = "© Zoë 2027"
STORED = Path(__file__).parents[2] / "format_1/pictures"
pytestmark = pytest.mark.filterwarnings("ignore:.*not bound")


def encoded(image, format, **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    "edit",
    [
        np.asarray,
        lambda image: image.resize((560, 373)),
        lambda image: encoded(image.resize((650, 410)), "JPEG", quality=85),
        *(EVERYDAY_EDITS[name] for name in ("half the area", "rotated", "mirrored", "screenshot")),
    ],
)
def test_a_second_mark_under_one_key_is_refused_with_the_first_payload(marker, marked_photo, edit):
    with pytest.raises(ValueError, match=TEXT) as refusal:
        marker.embed(edit(Image.fromarray(marked_photo)), "second")
    assert pickle.loads(pickle.dumps(refusal.value)).payload == TEXT


def test_a_mark_in_format_1_also_refuses_a_second():
    marker = hiwl_jax.Watermarker(hiwl_jax.load_key(STORED / "owner.key"))
    with pytest.raises(ValueError, match="0f8fad5b") as refusal:
        marker.embed((STORED / "keyed_uuid.jpg").read_bytes(), "second")
    assert isinstance(refusal.value.payload, uuid.UUID)


def test_a_mark_on_a_later_page_refuses_a_second(marker, marked_photo):
    pages = encoded(Image.fromarray(data.chelsea()), "TIFF", append_images=[Image.fromarray(marked_photo)])
    with pytest.raises(ValueError, match=TEXT):
        marker.embed(pages, "second")


def static(shape):
    return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)


@pytest.mark.parametrize("kind", [np.asarray, Image.fromarray])
def test_a_picture_that_cannot_carry_a_mark_raises(marker, kind):
    with pytest.raises(ValueError, match="did not read back"):
        marker.embed(kind(static((130, 130))), TEXT)
    assert np.shape(marker.embed(kind(static((130, 130))), TEXT, verify=False)) == (130, 130)


def test_every_page_is_read_back(marker, photo):
    pages = encoded(Image.fromarray(photo), "TIFF", append_images=[Image.fromarray(static((130, 130)))])
    with pytest.raises(ValueError, match="did not read back"):
        marker.embed(pages, TEXT)


def test_a_white_logo_reads_on_any_background_or_is_refused(marker):
    logo = Image.new("RGBA", (420, 320), (255, 255, 255, 0))
    ImageDraw.Draw(logo).text((210, 160), "LOGO", "white", anchor="mm", font_size=110)
    with pytest.raises(ValueError, match="did not read back"):
        marker.embed(logo, TEXT)
    ImageDraw.Draw(logo).circle((210, 160), 135, "white")
    marked = marker.embed(logo, TEXT)
    for colour in "white", "black", "teal":
        shown = Image.alpha_composite(Image.new("RGBA", logo.size, colour), marked).convert("RGB")
        assert marker.read(shown).payload == TEXT, colour


def test_the_margin_means_the_same_on_every_path_and_falls_as_edits_add_up(marker, marked_photo):
    image = Image.fromarray(marked_photo)
    unedited = marker.read(image).margin
    for lossless in np.rot90(marked_photo), marked_photo[:, ::-1], 255 - marked_photo, image.resize((900, 400)):
        assert marker.read(lossless).margin == pytest.approx(unedited, abs=1)
    turned = image.rotate(25, Image.Resampling.BILINEAR)
    cropped = turned.crop((60, 40, 540, 360))
    margins = [marker.read(each).margin for each in (turned, cropped, encoded(cropped, "JPEG", quality=70))]
    assert margins[0] == pytest.approx(unedited, abs=1)  # Turning loses little but the corners.
    assert min(unedited, margins[0]) > margins[1] > margins[2]


@pytest.mark.parametrize("encoding", ["ascii", "utf-16"])
def test_a_key_files_content_is_the_key_in_it(key, marked_photo, encoding):
    content = f"watermark-key-1:{key.hex()}\n".encode(encoding)
    assert hiwl_jax.Watermarker(content).read(marked_photo).payload == TEXT
    assert hiwl_jax.Watermarker().read(marked_photo, [content]).payload == TEXT
    with pytest.raises(ValueError, match="not a key file"):
        hiwl_jax.Watermarker(content[:60])


def test_a_mark_made_with_a_key_files_raw_bytes_reads_by_the_upgrade_step():
    content = (STORED / "owner.key").read_bytes()
    stored = (Path(__file__).parent / "marked_with_raw_key_file.jpg").read_bytes()  # By release 0.1.0.
    assert hiwl_jax.Watermarker(hashlib.sha256(content).digest()).read(stored).payload == "raw bytes"


def test_a_marker_pickles(key, marked_photo):
    for model in "photo", hiwl_jax.load("photo"):
        marker = hiwl_jax.Watermarker(key, model)
        assert marker.read(marked_photo)
        assert pickle.loads(pickle.dumps(marker)).read(marked_photo).payload == TEXT


FORKING = """
import multiprocessing, sys, warnings
import hiwl_jax
from skimage import data

warnings.simplefilter("ignore")
marker = hiwl_jax.Watermarker(b"a key", sys.argv[1])

def work(_):
    try:
        return marker.read(marker.embed(data.chelsea(), "child", verify=False)).payload
    except RuntimeError as error:
        return str(error)

for _ in range(2):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(pool.map_async(work, [0]).get(100)[0])
    marker.embed(data.chelsea(), "parent", verify=False)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="No fork here.")
@pytest.mark.parametrize(
    "model", ["photo", str(Path(hiwl_jax.__file__).parent / "weights/photo")], ids=["name", "folder"]
)
def test_a_marker_works_after_a_fork_or_says_at_once_why_not(model):
    result = subprocess.run([sys.executable, "-c", FORKING, model], capture_output=True, text=True, check=True)
    before_use, after_use = result.stdout.splitlines()
    assert before_use == "child"
    assert "spawn" in after_use


@pytest.mark.filterwarnings("ignore:.*not bound")
def test_a_small_logo_on_transparency_is_not_marked_twice(marker, photo):
    down, across = np.indices((768, 768)) - 384
    alpha = np.uint8(255) * (np.hypot(down, across) < 140)
    marked = marker.embed(np.dstack([Image.fromarray(photo).resize((768, 768)), alpha]), "first")
    with pytest.raises(hiwl_jax.AlreadyMarkedError):
        marker.embed(marked, "second")
