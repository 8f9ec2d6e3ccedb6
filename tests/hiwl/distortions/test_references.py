"""Each distortion, under `jit`, against Pillow, OpenCV or SciPy."""

import io

import cv2
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.ndimage
import scipy.stats
from PIL import Image, ImageEnhance, ImageOps

from hiwl_jax.distortions import filters, spatial, tone
from hiwl_jax.distortions.jpeg import jpeg


@pytest.fixture
def image(crops):
    return np.ascontiguousarray(crops[0, :100, :120])  # Not square, so swapped axes show.


def levels(function, image, *arguments):
    return 255 * np.clip(jax.jit(function)(image / 255, *arguments), 0, 1)


def warped(image, transform, background=0.0, nearest=False):
    return 255 * np.asarray(jax.jit(spatial.warp)(image / 255, transform, background, nearest)[0])


@pytest.mark.parametrize(("quality", "top", "left"), [(40, 0, 0), (50, 3, 6), (90, 15, 9)])
def test_jpeg_makes_the_same_errors_as_libjpeg(image, quality, top, left):
    file = io.BytesIO()
    padded = np.pad(image, ((top, 0), (left, 0), (0, 0)), "edge")
    Image.fromarray(padded).save(file, "JPEG", quality=quality, subsampling=2)
    expected = np.asarray(Image.open(file))[top:, left:].astype(float)
    ours = levels(jpeg, image, quality, jnp.array([top, left]))
    assert np.abs(ours - expected).mean() < 0.45 * np.abs(image - expected).mean()


def test_gaussian_noise_is_normal_with_the_stated_deviation():
    noisy = jax.jit(filters.gaussian_noise)(jax.random.key(0), jnp.zeros((64, 64, 3)), 7.0)
    assert scipy.stats.kstest(255 * np.ravel(noisy) / 7, "norm").pvalue > 0.01


@pytest.mark.parametrize(("sigma", "size"), [(1.0, 3), (3.0, 7), (8.0, 11)])
def test_gaussian_filter(image, sigma, size):
    expected = cv2.GaussianBlur(image.astype(np.float32), (size, size), sigma)
    np.testing.assert_allclose(levels(filters.gaussian_filter, image, sigma, size), expected, atol=0.01)


def test_dropout_keeps_a_binomial_share():
    kept = jax.jit(filters.dropout)(jax.random.key(0), jnp.ones((64, 64, 3)), jnp.zeros((64, 64, 3)), 0.7)
    assert set(np.unique(kept)) == {0, 1}
    assert scipy.stats.binomtest(int(kept.sum()), kept.size, 0.7).pvalue > 0.01


@pytest.mark.parametrize("size", [1, 3, 7, 11])
def test_median_filter(image, size):
    expected = scipy.ndimage.median_filter(image, (size, size, 1), mode="nearest")
    np.testing.assert_allclose(levels(filters.median_filter, image, size), expected, atol=0.01)


@pytest.mark.parametrize("factor", [0.5, 1.5])
@pytest.mark.parametrize(
    ("kind", "enhancer"), list(enumerate([ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color]))
)
def test_colour(image, kind, enhancer, factor):
    expected = enhancer(Image.fromarray(image)).enhance(factor)
    np.testing.assert_allclose(levels(tone.colour, image, factor, kind), expected, atol=1.5)


def test_greyscale_and_crushed_shadows(image):
    np.testing.assert_allclose(
        levels(tone.greyscale, image), Image.fromarray(image).convert("L").convert("RGB"), atol=0.51
    )
    np.testing.assert_allclose(levels(tone.crush_shadows, image), cv2.max(image, (128, 128, 128, 0)), atol=0.01)


def test_brightness(image):
    np.testing.assert_allclose(levels(tone.brightness, image, 0.2), cv2.add(image, (51, 51, 51, 0)), atol=0.01)


@pytest.mark.parametrize("factor", [0.2, 1.8])
def test_contrast(image, factor):
    expected = cv2.addWeighted(image, factor, image, 0, 127.5 * (1 - factor))
    np.testing.assert_allclose(levels(tone.contrast, image, factor), expected, atol=0.51)


@pytest.mark.parametrize(("radians", "factor"), [(-0.7, 1), (0.3, 1), (1.0, 1), (0, 0.1), (0, 1.9)])
def test_hue_and_saturation_on_all_kinds_of_colour(radians, factor):
    colours = np.random.default_rng(0).integers(16, size=(64, 64, 3)) * 17  # Coarse, so that channels often tie.
    h, s, v = cv2.split(cv2.cvtColor(np.float32(colours / 255), cv2.COLOR_RGB2HSV))
    changed = np.float32(np.dstack([(h + np.degrees(radians)) % 360, np.minimum(s * factor, 1), v]))
    ours = levels(lambda x: tone.saturation(tone.hue(x, radians), factor), colours)
    np.testing.assert_allclose(ours, 255 * cv2.cvtColor(changed, cv2.COLOR_HSV2RGB), atol=0.05)


def test_hue_passes_a_faint_tint_on_grey():
    tint = jnp.array([1.0, 0.2, -1.0]) * 1e-3
    change = jax.jvp(lambda pixel: tone.hue(pixel, 0.3), (0.5 + tint,), (tint,))[1]
    np.testing.assert_allclose(change, tone.hue(0.5 + tint, 0.3) - 0.5, atol=1e-6)


@pytest.mark.parametrize(("down", "across"), [(0.5, 1.5), (0.8, 0.6)])
def test_resize(image, down, across):
    expected = cv2.resize(cv2.resize(np.float32(image), None, fx=across, fy=down), (120, 100))
    np.testing.assert_allclose(levels(spatial.resize, image, jnp.array([down, across])), expected, atol=0.05)


def test_crop(image):
    expected = cv2.resize(np.float32(image[30:, :84]), (120, 100))
    ours = warped(image, spatial.zoom(image.shape, 1 / 0.7, jnp.array([0.0, 1.0])))
    np.testing.assert_allclose(ours[1:, :-1], expected[1:, :-1], atol=0.05)


def test_picture_in_picture_and_occlusion(image, crops):
    other = crops[1, :100, :120]
    expected = other.copy()
    expected[:20, 96:] = Image.fromarray(image).resize((24, 20), Image.Resampling.NEAREST)
    top_right = jnp.array([1.0, 0.0])
    inset = warped(image, spatial.zoom(image.shape, 0.2, top_right), other / 255, nearest=True)
    np.testing.assert_allclose(inset, expected, atol=0.01)
    np.testing.assert_allclose(levels(spatial.occlude, other, image / 255, 0.04, top_right), expected, atol=0.01)


def test_padding(crops):
    expected = cv2.resize(np.float32(ImageOps.expand(Image.fromarray(crops[0]), 64, "white")), (128, 128))
    np.testing.assert_allclose(warped(crops[0], spatial.zoom((128, 128), 0.5), 1.0), expected, atol=0.05)


def test_rotate(image):
    expected = scipy.ndimage.rotate(image.astype(float), -33, reshape=False, order=1)
    ours = warped(image, spatial.affine(image.shape, 33.0))
    np.testing.assert_allclose(ours[20:80, 30:90], expected[20:80, 30:90], atol=0.05)


@pytest.mark.parametrize("half_turn", [False, True])
def test_shear_and_affine(image, half_turn):
    slope = np.tan(np.radians(30))
    sheared = Image.fromarray(image).transform(
        (120, 100), Image.Transform.AFFINE, (1, slope, -50 * slope, 0, 1, 0), Image.Resampling.BILINEAR
    )
    ours = warped(image, spatial.affine(image.shape, 180.0 * half_turn, 30.0))
    np.testing.assert_allclose(ours[:, 31:89], np.rot90(sheared, 2 * half_turn)[:, 31:89], atol=1.05)
