import dataclasses
import functools
import re

import jax
import numpy as np
import optax
import pytest

from capacity_jax import Data, SmallResNet
from capacity_jax.models.training import _augment, _State, prepare_job, train_step
from capacity_jax.settings import TrainingSettings

pytestmark = pytest.mark.usefixtures("quick_compiling")
NETWORK, OPTIMIZER, SETTINGS = SmallResNet(3, widths=(4,)), optax.sgd(0.1), TrainingSettings(batch_size=8)
DATA = Data(np.random.default_rng(0).integers(256, size=(16, 8, 8, 3), dtype=np.uint8), np.arange(16) % 3)


def first_step():
    job, state = prepare_job(NETWORK, DATA, SETTINGS)
    return (
        _State(state.variables, OPTIMIZER.init(state.variables["params"])),
        next(job.batches(0)),
        *jax.device_put(job.constants),
    )


def test_two_halves_of_a_batch_give_the_step_and_statistics_of_the_whole():
    step, (state, batch, resident) = functools.partial(train_step, NETWORK, OPTIMIZER, SETTINGS), first_step()
    halves = jax.tree.map(lambda leaf: leaf.reshape(2, 4, *leaf.shape[1:]), batch)
    whole = jax.jit(step)(state, batch, resident)
    split = jax.jit(jax.vmap(lambda half: step(state, half, resident, "devices"), axis_name="devices"))(halves)
    jax.tree.map(lambda one, two: np.testing.assert_allclose(two[1], one, atol=1e-5), whole, split)


def test_data_too_large_for_the_device_gives_the_same_step(monkeypatch):
    step = jax.jit(functools.partial(train_step, NETWORK, OPTIMIZER, SETTINGS))
    resident = first_step()
    monkeypatch.setattr(Data, "fits_on_device", False)
    streamed = first_step()
    assert (resident[1].images, streamed[2]) == (None, None)
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-6), step(*resident), step(*streamed))


def test_a_picture_is_moved_and_mirrored_as_numpy_would():
    draw = first_step()[1].draw
    assert 0 < draw.mirrored.sum() < 8
    for moved, (row, down, across, mirrored) in zip(
        _augment(DATA.inputs[draw.rows], draw, 2), zip(*draw, strict=True), strict=True
    ):
        window = np.pad(DATA.inputs[row], ((2, 2), (2, 2), (0, 0)), "reflect")[down : down + 8, across : across + 8]
        np.testing.assert_array_equal(moved, window[:, ::-1] if mirrored else window)


@pytest.mark.parametrize("bfloat16", [False, True])
def test_bfloat16_multiplies_in_it_and_keeps_float32_weights(bfloat16):
    step = functools.partial(train_step, NETWORK, OPTIMIZER, dataclasses.replace(SETTINGS, bfloat16=bfloat16))
    program, result = jax.make_jaxpr(step, return_shape=True)(*first_step())
    types = set(re.findall(r":(\w+)\[[\d,]+\] = (?:conv_general_dilated|dot_general)", str(program)))
    assert types == {"bf16" if bfloat16 else "f32"}
    assert {leaf.dtype for leaf in jax.tree.leaves(result)} == {np.dtype("float32")}
