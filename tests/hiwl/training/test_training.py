import dataclasses
import functools
import json
import re
import subprocess
import sys

import jax
import numpy as np
import pytest
from skimage.metrics import structural_similarity

import hiwl_jax
from hiwl_jax.networks import build_network
from hiwl_jax.training import PRESETS, losses, open_source, train
from hiwl_jax.training.batches import make_batch, references
from hiwl_jax.training.data import Source
from hiwl_jax.training.stages import Constants, compile_step, initial_state, train_step

NETWORK = PRESETS["smoke"].network
CONFIG = dataclasses.replace(PRESETS["smoke"].training, stage1_steps=50, stage2_steps=100)
pytestmark = pytest.mark.usefixtures("quick_compiling")
UNMASKED = np.ones((4, 1, 1, 1), np.float32)


def read_log(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def one_step(network_config, config, covers, times=1):
    network = build_network(network_config)
    state = initial_state(network, config)
    for _ in range(times):
        state, metrics = compile_step(network, config, (jax.devices()[0],)).run(
            state, make_batch(network, config, 0, covers, UNMASKED), Constants()
        )
    return initial_state(network, config), state, metrics


@pytest.fixture(scope="module")
def source(photo_folder):
    return open_source(str(photo_folder))


@pytest.fixture(scope="module")
def run(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    train(NETWORK, CONFIG, source, folder)
    return folder


def test_training_learns_through_both_stages_and_the_result_loads(run, crops):
    log = read_log(run)
    assert [line["stage"] for line in log] == [1, 2, 2]
    assert log[-1]["message_loss"] < 0.6 * log[0]["message_loss"]
    model, bits = hiwl_jax.load(run), np.arange(8) % 3 == 0
    assert np.mean(model.decode(hiwl_jax.add_residual(crops[:, :32, :32], model.residual(bits))) == bits) > 0.9


def test_an_interrupted_run_ends_exactly_where_an_unbroken_one_does(run, source, tmp_path):
    reads = iter(range(10**6))

    def read_until_interrupted(index):
        if next(reads) > 115 * CONFIG.batch_size:
            raise KeyboardInterrupt
        return source.read(index)

    with pytest.raises(KeyboardInterrupt):
        train(NETWORK, CONFIG, Source(source.count, read_until_interrupted), tmp_path, checkpoint_every=70)
    resumed = train(NETWORK, CONFIG, source, tmp_path)
    jax.tree.map(np.testing.assert_array_equal, resumed.params, hiwl_jax.load(run).params)
    assert [line["step"] for line in read_log(tmp_path)] == [50, 70, 100, 150]


def test_resuming_with_other_settings_is_refused(run, source):
    with pytest.raises(ValueError, match="seed=0, not 1"):
        train(NETWORK, dataclasses.replace(CONFIG, seed=1), source, run)


def test_numbered_folders_of_photos_are_never_pruned_as_old_checkpoints(source, tmp_path):
    (tmp_path / "01").mkdir()
    with pytest.raises(ValueError, match="not a training run"):
        train(NETWORK, CONFIG, source, tmp_path)


def test_a_non_finite_loss_stops_the_run_and_is_not_saved(source, tmp_path):
    with pytest.raises(FloatingPointError, match=r"step \d is kept"):
        train(NETWORK, dataclasses.replace(CONFIG, learning_rate=1e30), source, tmp_path, checkpoint_every=1)
    assert hiwl_jax.load(tmp_path).config == NETWORK


def test_only_stage_2_takes_residuals_from_other_images(crops):
    covers = crops[:4, :32, :32]
    first, second = (make_batch(build_network(NETWORK), CONFIG, step, covers, UNMASKED) for step in (49, 50))
    assert (references(first, first.covers, first.others) == covers).all()
    assert (references(second, second.covers, second.others) != covers).any((1, 2, 3)).all()


def test_a_run_with_a_target_starts_loud_and_without_geometry(crops):
    config = dataclasses.replace(CONFIG, target_psnr=38.0, geometry_ramp=0.5)
    first, middle, last = (
        make_batch(build_network(NETWORK), config, step, crops[:4], UNMASKED) for step in (0, 45, 149)
    )
    assert (first.target_psnr[0], first.fade[0], first.draws.reach[0, 0]) == (27, 0, 0)
    assert all(0 < share < 1 for share in (middle.target_psnr[0] / 38, middle.fade[0], middle.draws.reach[0, 0]))
    assert (last.target_psnr[0], last.fade[0], last.draws.reach[0, 0]) == (38, 1, 1)
    two_levels = np.full((1, 4, 4, 3), 2 / 255)
    psnr = 10 * np.log10(255**2 / (4 + 1 / 12))
    assert losses.hinge_loss(two_levels, np.array([psnr - 1])) == 0
    assert losses.hinge_loss(two_levels, np.array([psnr + 3])) == pytest.approx(2.5, abs=1e-3)


def test_the_adversarial_loss_alone_moves_the_encoder(crops):
    config = dataclasses.replace(CONFIG, message_weight=0.0, mse_weight=0.0, ssim_weight=0.0, chroma_weight=0.0)
    before, after, _ = one_step(NETWORK, dataclasses.replace(config, schedule="constant"), crops[:4, :32, :32])
    changed = jax.tree.map(lambda old, new: bool((old != new).any()), before, after)
    assert changed.params["params"]["carriers"]["noise"]
    assert not changed.params["params"]["front"]["filters"]
    assert changed.discriminator_params["params"]["Conv_0"]["kernel"]


def test_deep_fits_one_batch_with_the_papers_message_loss(crops):
    network = dataclasses.replace(NETWORK, architecture="deep", decoder_width=4, stride=8)
    config = dataclasses.replace(CONFIG, message_loss="mse", distortions="none", learning_rate=3e-3)
    metrics = one_step(network, config, crops[:4, :32, :32], times=40)[2]
    assert metrics["accuracy"] == 1
    assert metrics["message_loss"] < 0.1


def test_loss_terms_match_their_definitions(crops, marked):
    expected = structural_similarity(
        crops[0], marked[0], channel_axis=-1, gaussian_weights=True, use_sample_covariance=False
    )
    assert 1 - losses.ssim_loss(crops[:1] / 255, marked[:1] / 255) == pytest.approx(expected, abs=1e-4)
    logit_of_four_fifths = np.log([4.0])
    equation_5 = np.log(0.8) + np.log(1 - 0.2)
    assert losses.discriminator_loss(logit_of_four_fifths, -logit_of_four_fifths) == pytest.approx(-equation_5)
    outputs, message = np.array([[0.9, 0.4]]), np.array([[1, 0]])
    assert losses.message_loss("mse", (outputs - 0.5)[None], 2 * message - 1) == pytest.approx((0.01 + 0.16) / 2)


@pytest.mark.parametrize("architecture", ["tiled", "deep"])
def test_bfloat16_convolves_in_it_and_keeps_float32_weights(architecture, crops):
    network = build_network(dataclasses.replace(NETWORK, architecture=architecture, decoder_width=2))
    config = dataclasses.replace(CONFIG, bfloat16=True)
    batch = jax.eval_shape(functools.partial(make_batch, network, config), 0, crops[:4, :32, :32], UNMASKED)
    step = jax.make_jaxpr(functools.partial(train_step, network, config), return_shape=True)
    program, (state, _) = step(initial_state.eval_shape(network, config), batch, Constants())
    assert re.search(r":bf16\[[\d,]+\] = conv_general_dilated", str(program))
    assert {leaf.dtype for leaf in jax.tree.leaves(state.params)} == {np.dtype("float32")}


@pytest.mark.parametrize(
    ("flag", "message"),
    [("--export=used", "used already holds"), ("--output=gs://bucket/run", "argument --output: Got gs://")],
)
def test_the_launcher_reports_bad_input_in_one_line_before_it_trains(model, tmp_path, flag, message):
    model.save(tmp_path / "used")
    command = [sys.executable, "-m", "experiments.hiwl_train", "--data=.", "--output=run", flag]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert result.returncode == 2
    assert result.stderr.splitlines()[-1].startswith(f"error: {message}")
    assert "Traceback" not in result.stderr


def test_fine_tuning_may_drop_pilots_gain_parts_and_leave_the_mark_as_it_is(run, source, tmp_path):
    parent, network = hiwl_jax.load(run), dataclasses.replace(NETWORK, pilots=0, colour_regression=True)
    config = dataclasses.replace(CONFIG, stage1_steps=0, stage2_steps=1, decoder_only=True, schedule="constant")
    old, new = (
        each.params["params"] for each in (parent, train(network, config, source, tmp_path / "a", start_from=parent))
    )
    np.testing.assert_array_equal(new["carriers"]["noise"], old["carriers"]["noise"][: NETWORK.bits])
    assert 0 < np.abs(new["front"]["filters"] - old["front"]["filters"]).max() < CONFIG.learning_rate
    # A preset that does not name the gained part can go on from there.
    plain, child = dataclasses.replace(NETWORK, pilots=0), hiwl_jax.load(tmp_path / "a")
    assert train(plain, config, source, tmp_path / "c", start_from=child).config == network
    with pytest.raises(ValueError, match="other shapes"):
        train(NETWORK, CONFIG, source, tmp_path / "b", start_from=hiwl_jax.load("hiwl-128"))
