import dataclasses
import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
import simplejpeg

import hiwl_jax
from hiwl_jax.networks import build_network
from hiwl_jax.training import PRESETS
from watermark_common.io.images import read_image
from watermark_common.training.compiling import jit_for_one_run

SHIPPED = Path(hiwl_jax.__file__).parent / "weights" / "hiwl-128"


def test_one_residual_marks_any_cover(model, marked, bits):
    assert (model.decode(marked) == bits).all()
    assert np.abs(model.logits(marked)).min() > 1
    assert np.abs(model.residual(bits)).max() <= model.config.max_change


def test_the_latent_path_gives_each_image_its_own_message(model, crops):
    covers, messages = np.concatenate([crops, crops[:3]]), np.random.default_rng(1).random((11, 64)) < 0.5
    encoded = model.encode(covers, messages)
    assert (model.decode(encoded) == messages).all()
    alone = hiwl_jax.add_residual(covers[-1:], model.residual(messages[-1], reference=covers[-1]))
    assert np.mean(encoded[-1] == alone) > 0.999


def test_empty_batches(model, crops, bits):
    assert model.decode(crops[:0]).shape == (0, 64)
    assert model.encode(crops[:0], bits).shape == hiwl_jax.add_residual(crops[:0], model.residual(bits)).shape


@pytest.mark.parametrize("shape", [(1, 1, 1), (23, 128, 128), (2, 700, 501)])
def test_the_saturating_add_equals_float_arithmetic(shape):
    rng = np.random.default_rng(0)
    images = rng.integers(256, size=(*shape, 3), dtype=np.uint8)[..., ::-1]
    residual, before = rng.normal(0, 150, (*shape[1:], 3)).round(1) + 0.01, images.copy()
    np.testing.assert_array_equal(hiwl_jax.add_residual(images, residual), np.rint(images + residual).clip(0, 255))
    np.testing.assert_array_equal(images, before)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, x: m.residual(np.ones(63, bool)), r"\(63,\).*expected.*\(64,\)"),
        (lambda m, x: m.residual(-np.ones(64)), "-1.*only 0 and 1"),
        (lambda m, x: m.residual("hello"), "U5.*expected booleans"),
        (lambda m, x: m.decode(x / 255), "float64.*expected uint8"),
        (lambda m, x: m.decode(x[0]), r"\(128, 128, 3\).*image\[None\]"),
        (lambda m, x: m.decode(x.transpose(0, 3, 1, 2)), r"\(8, 3, 128, 128\).*\(N, H, W, 3\)"),
        (lambda m, x: m.decode([x[0], x[1, :50]]), "different shapes"),
        (lambda m, x: m.decode(x[:, :8]), "at least 16"),
        (lambda m, x: m.encode(x[:, :64], np.ones(64)), r"\(8, 64, 128, 3\).*\(N, 128, 128, 3\)"),
        (lambda m, x: m.encode(x, np.ones((3, 64))), r"\(3, 64\).*\(8, 64\)"),
        (lambda m, x: hiwl_jax.add_residual(x, np.zeros((64, 64, 3))), r"\(N, 64, 64, 3\)"),
        (lambda m, x: hiwl_jax.add_residual(x, np.full((128, 128, 3), np.nan)), "NaN"),
    ],
)
def test_bad_input_says_what_arrived_and_what_was_expected(model, crops, call, message):
    with pytest.raises(ValueError, match=message):
        call(model, crops)


def test_saving_keeps_the_weights_and_never_overwrites(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("mine")
    jax.tree.map(np.testing.assert_array_equal, hiwl_jax.load("mine").params, model.params)
    with pytest.raises(FileExistsError):
        model.save("mine")


def test_a_deep_model_has_the_same_interface(crops, tmp_path):
    config = dataclasses.replace(PRESETS["smoke"].network, architecture="deep", decoder_width=2)
    hiwl_jax.Model(config, jit_for_one_run(build_network(config).initial_params)(jax.random.key(0))).save(tmp_path)
    deep = hiwl_jax.load(tmp_path)
    assert deep.residual(np.ones(8)).shape == (32, 32, 3)
    assert deep.decode(crops[:3]).shape == (3, 8)


def test_a_wrong_name_or_folder_is_explained(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"'hiwl128'.*hiwl-128"):
        hiwl_jax.load("hiwl128")
    with pytest.raises(FileNotFoundError, match="no checkpoint"):
        hiwl_jax.load(tmp_path)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda settings, step: settings.update(version=99), "version 99; expected"),
        (lambda settings, step: settings["network"].update(width=5), "other shapes"),
        (lambda settings, step: shutil.rmtree(step / "params" / "d"), "no readable 'params'"),
    ],
)
def test_a_damaged_checkpoint_is_explained(tmp_path, damage, message):
    step = shutil.copytree(SHIPPED, tmp_path / "copy") / "0"
    settings = json.loads((step / "settings" / "metadata").read_text())
    damage(settings, step)
    (step / "settings" / "metadata").write_text(json.dumps(settings))
    with pytest.raises(ValueError, match=message):
        hiwl_jax.load(step.parent)


def test_the_shipped_model_is_small_and_is_its_presets(model):
    assert sum(path.stat().st_size for path in SHIPPED.rglob("*")) < 5e6
    assert model.config == dataclasses.replace(PRESETS["hiwl-128-lpips"].network, psnr=40.65)


@pytest.mark.parametrize("edit", [lambda image: image, np.rot90, lambda image: image[20:, 12:]])
def test_a_mark_from_the_first_releases_weights_still_decodes(model, edit):
    marked = read_image(Path(__file__).with_name("marked_by_released_hiwl_128.png"))
    assert np.packbits(model.decode([edit(marked)])[0]).tobytes() == b"released"


@pytest.mark.parametrize("name", ["hiwl-128", "hiwl-deep", "photo", "photo-1"])
def test_a_shipped_model_passes_the_checks_of_any_checkpoint(name):
    assert hiwl_jax.load(Path(hiwl_jax.__file__).parent / "weights" / name).config == hiwl_jax.load(name).config


def test_the_shipped_deep_model_is_its_presets_and_survives_jpeg(crops, bits):
    deep = hiwl_jax.load("hiwl-deep")
    assert deep.config == PRESETS["hiwl-deep"].network
    marked = hiwl_jax.add_residual(crops, deep.residual(bits))
    shared = np.stack([simplejpeg.decode_jpeg(simplejpeg.encode_jpeg(each, 50)) for each in marked])
    assert np.mean(deep.decode(shared) == bits) > 0.9
