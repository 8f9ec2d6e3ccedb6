import functools
import re

import jax
import numpy as np
import optax

from capacity_jax import SmallResNet
from capacity_jax.models.training import _State, _step

NETWORK, OPTIMIZER = SmallResNet(3, widths=(4,)), optax.sgd(0.1)
BATCH = np.linspace(0, 255, 8 * 8 * 8 * 3).reshape(8, 8, 8, 3).astype(np.uint8), np.arange(8) % 3


def initial_state():
    variables = jax.jit(NETWORK.init)(jax.random.key(0), BATCH[0] / 255)
    return _State(variables, OPTIMIZER.init(variables["params"]))


def test_two_halves_of_a_batch_give_the_step_and_statistics_of_the_whole():
    step, state = functools.partial(_step, NETWORK, OPTIMIZER, False), initial_state()
    halves = jax.tree.map(lambda leaf: leaf.reshape(2, 4, *leaf.shape[1:]), BATCH)
    whole = jax.jit(functools.partial(step, axis=None))(state, BATCH)
    split = jax.jit(jax.vmap(functools.partial(step, state, axis="devices"), axis_name="devices"))(halves)
    jax.tree.map(lambda one, two: np.testing.assert_allclose(two[1], one, atol=1e-5), whole, split)


def test_bfloat16_convolves_in_it_and_keeps_float32_weights():
    for bfloat16 in (False, True):
        step = functools.partial(_step, NETWORK, OPTIMIZER, bfloat16, axis=None)
        program, result = jax.make_jaxpr(step, return_shape=True)(initial_state(), BATCH)
        assert set(re.findall(r":(\w+)\[[\d,]+\] = conv_general_dilated", str(program))) == {
            "bf16" if bfloat16 else "f32"
        }
        assert {leaf.dtype for leaf in jax.tree.leaves(result)} == {np.dtype("float32")}
