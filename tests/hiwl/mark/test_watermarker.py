import io

import cv2
import jax
import numpy as np
import pytest
from PIL import Image, ImageDraw
from skimage import data
from skimage.metrics import peak_signal_noise_ratio

import hiwl_jax
from hiwl_jax.mark.painter import Painter
from hiwl_jax.mark.stress import EVERYDAY_EDITS
from hiwl_jax.masking import mask_features
from hiwl_jax.networks.tiled_encoder import cells_to_pixels

TEXT = "© Zoë 2027"
pytestmark = pytest.mark.filterwarnings("ignore:.*not bound")


def jpeg(image, quality):
    file = io.BytesIO()
    Image.fromarray(image).save(file, "JPEG", quality=quality)
    return Image.open(file)


def line_art():
    page = Image.new("RGB", (500, 400), "white")
    for radius in range(20, 260, 30):
        ImageDraw.Draw(page).circle((250, 200), radius, outline="black", width=2)
    return np.asarray(page)


@pytest.mark.parametrize("edit", EVERYDAY_EDITS)
def test_the_mark_survives_everyday_edits(marker, marked_photo, edit):
    assert marker.read(EVERYDAY_EDITS[edit](Image.fromarray(marked_photo))).payload == TEXT


def test_the_mark_is_faint_and_fainter_still_on_flat_ground(marker, photo, marked_photo):
    assert peak_signal_noise_ratio(photo, marked_photo) >= 43
    flat = np.full_like(photo, 180)
    assert peak_signal_noise_ratio(flat, marker.embed(flat, TEXT)) >= 48


def test_a_reading_describes_the_edit(marker, marked_photo):
    plain = marker.read(marked_photo)
    assert (plain.scale, plain.rotation, plain.mirrored, plain.region) == (1, 0, False, (0, 0, 600, 400))
    assert plain.margin > marker.read(jpeg(marked_photo, 40)).margin
    turned = marker.read(Image.fromarray(marked_photo[:, ::-1]).rotate(-20, Image.Resampling.BICUBIC))
    assert (turned.mirrored, turned.rotation) == (True, pytest.approx(20, abs=1))
    assert marker.read(marked_photo[100:300, 150:450]).scale == pytest.approx(1.7, abs=0.1)
    collage = cv2.resize(data.astronaut(), (1000, 700))
    collage[250:650, 100:700] = marked_photo
    np.testing.assert_allclose(marker.read(collage).region, (100, 250, 700, 650), atol=80)


@pytest.mark.parametrize(
    "make",
    [
        lambda: np.full((300, 400, 3), 255, np.uint8),
        lambda: np.zeros((300, 400, 3), np.uint8),
        data.camera,
        line_art,
        lambda: cv2.resize(data.astronaut(), (128, 128), interpolation=cv2.INTER_AREA),
        lambda: cv2.resize(data.rocket()[300:364], (2000, 200)),
    ],
)
def test_awkward_pictures_are_marked_and_read(marker, make):
    image = make()
    marked = marker.embed(image, TEXT)
    assert marked.shape == image.shape
    assert peak_signal_noise_ratio(image, marked) >= 40
    assert marker.read(marked).payload == TEXT


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA"])
def test_pillow_images_keep_their_mode_and_alpha(marker, photo, mode):
    image = Image.fromarray(np.dstack([photo, np.tile(np.arange(600) // 8 + 180, (400, 1)).astype(np.uint8)])).convert(
        mode
    )
    marked = marker.embed(image, TEXT)
    assert (marked.mode, marker.read(marked).payload) == (mode, TEXT)
    assert marked.convert("RGBA").getchannel("A") == image.convert("RGBA").getchannel("A")


def test_only_the_right_key_finds_a_mark(marker, key, photo, marked_photo):
    assert marker.read(photo) == hiwl_jax.Reading(found=False)
    assert not hiwl_jax.Watermarker().read(marked_photo)
    assert not marker.read(hiwl_jax.Watermarker().embed(photo, TEXT))
    assert marker.read(marked_photo, keys=[b"wrong", None, key]).key_index == 2
    assert marker.read(marked_photo[60:, 100:], keys=[None, key]).key_index == 1


@pytest.mark.parametrize("seed", range(3))
def test_two_keys_share_a_picture(marker, key, marked_photo, seed):
    second = np.random.default_rng(seed).bytes(32)
    both = jpeg(hiwl_jax.Watermarker(second).embed(marked_photo, "agency"), 75)
    assert [reading.payload for reading in marker.read_all(both, [key, second])] == [TEXT, "agency"]


def test_each_picture_gets_its_own_shift(marker):
    residuals = [
        marker.embed(np.full((300, 300, 3), level, np.uint8), TEXT) - float(level) for level in range(100, 108)
    ]
    assert np.var(np.mean(residuals, 0)) < 0.3 * np.var(residuals)


def test_a_new_size_compiles_nothing(marker, photo, marked_photo, caplog):
    marker.read(marked_photo[50:, 50:])
    with jax.log_compiles():
        assert marker.read(marker.embed(photo[:311, :457], TEXT)[30:, 40:])
    assert "Compiling" not in caplog.text


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, x: m.embed(x[:100, :100], TEXT), "100 x 100.*minimum is 128 x 128"),
        (lambda m, x: m.embed(np.zeros((70, 2000, 3), np.uint8), TEXT), "20:1"),
        (lambda m, x: m.embed(x.astype(int), TEXT), "int64"),
        (lambda m, x: m.embed(x, TEXT, float("nan")), "strength is nan"),
        (lambda m, x: m.embed(Image.new("P", (200, 200)), TEXT), "mode P"),
        (lambda m, x: m.read(x[None, None]), r"\(1, 1, 400, 600, 3\)"),
        (lambda m, x: m.read(x, keys=b"one key"), "expected a list"),
        (lambda m, x: hiwl_jax.Watermarker("secret"), "a str key"),
        (lambda m, x: hiwl_jax.Watermarker(b""), "empty"),
        (lambda m, x: hiwl_jax.Watermarker(model="hiwl-128"), "64 bits.*preset=photo"),
        (lambda m, x: hiwl_jax.Watermarker(model="photo-1").embed(x, TEXT), "only for reading"),
    ],
)
def test_bad_input_is_explained(marker, photo, call, message):
    with pytest.raises(ValueError, match=message):
        call(marker, photo)


def test_the_strength_is_fitted_to_the_picture_and_strength_is_a_factor_on_that(marker, photo, marked_photo):
    def change(image, marked):
        return np.std(marked - image.astype(float))

    assert change(photo, marker.embed(photo, TEXT, 2)) == pytest.approx(2 * change(photo, marked_photo), rel=0.08)
    easy, hard = cv2.resize(data.chelsea(), (1800, 1200)), np.dstack([data.gravel(), data.grass(), data.gravel().T])
    fitted = [change(x, marker.embed(x, TEXT)) / change(x, marker.embed(x, TEXT, verify=False)) for x in (easy, hard)]
    assert fitted[0] < 1 < fitted[1]


def test_a_page_of_text_survives_webp(marker):
    page, rng = Image.new("RGB", (1240, 1754), "white"), np.random.default_rng(0)
    lines = ("".join(rng.choice(list("etaoinshrdlu  "), 105)) for _ in range(48))
    ImageDraw.Draw(page).multiline_text((140, 160), "\n".join(lines), "black", font_size=21, spacing=8)
    marker.embed(page, TEXT).save(file := io.BytesIO(), "WEBP", quality=75)
    reading = marker.read(file.getvalue())
    assert (reading.payload, reading.bound) == (TEXT, True)


@pytest.mark.parametrize("grey", [False, True])
def test_the_host_paints_what_the_network_was_trained_to(photo, grey):
    model, cover = hiwl_jax.load("photo"), photo[100:228, 200:328, [1, 1, 1] if grey else [0, 1, 2]].copy()
    network, painter = model.network.bind(model.params), Painter(model)
    signs = np.random.default_rng(0).choice(np.float32([-1, 1]), (1, model.config.bits))
    expected = 255 * network.masked(network.residual(cover[None], signs), mask_features(cover)[None])[0]
    planes = np.asarray(cells_to_pixels(np.tensordot(signs, model.scanner.carriers, 1), 128, 128))[0]
    np.testing.assert_allclose(
        painter.coloured(painter.limited(planes) * painter.mask(cover)._replace(ceilings=np.inf).at(1)),
        expected,
        atol=2e-3,
    )
