"""What a CPU can show of the steps that an accelerator takes."""

import re

import jax
import numpy as np
import pytest

from benchmarks.accelerator.capacity import workloads
from capacity_jax import AttackSettings, estimate, tuning
from capacity_jax.models import convolutions

pytestmark = pytest.mark.usefixtures("quick_compiling")


@pytest.fixture
def as_on_an_accelerator(monkeypatch):
    monkeypatch.setattr(convolutions, "on_cpu", lambda: False)
    with jax.default_device(jax.devices()[0]):  # `jit` keeps these traces apart from those of other tests.
        yield


@pytest.mark.usefixtures("as_on_an_accelerator")
def test_every_step_and_vote_lowers_for_cuda_and_tpu_and_projections_stay_exact():
    for each in workloads(small=True):
        leaves, structure = jax.tree.flatten(each.arguments)

        def flat(*leaves, each=each, structure=structure):
            return jax.tree.leaves(each.function(*structure.unflatten(leaves)))

        program = jax.export.export(jax.jit(flat), platforms=["cuda", "tpu"])(*leaves).mlir_module()
        assert "callback" not in program, each.name
        assert "optimization_barrier" not in program, f"{each.name} took the CPU's form"
        if each.exact:
            assert all("HIGHEST" in line for line in re.findall(r"stablehlo\.dot_general.*", program)), each.name


@pytest.mark.parametrize(("scheme", "attack"), [("uchida", "adversarial-overwriting"), ("content", "cheapest-bits")])
def test_attackers_under_vmap_draw_the_curves_that_they_draw_alone(scheme, attack, owned, digits, monkeypatch):
    (key, marked), settings = owned(scheme), AttackSettings(steps=12)
    options = {"attacks": [attack], "seeds": 2, "learning_rates": [0.01, 0.03], "settings": settings}
    alone = estimate(marked, key, digits, digits, **options)
    monkeypatch.setattr(convolutions, "on_cpu", lambda: False)
    monkeypatch.setattr(tuning, "run", None)
    together = estimate(marked, key, digits, digits, **options)
    assert len({str(curve.points) for curve in alone.curves}) == 4
    for one, other in zip(alone.curves, together.curves, strict=True):
        assert (one[:3], one.stop) == (other[:3], other.stop)
        np.testing.assert_allclose(one.points, other.points, atol=0.01)


@pytest.mark.parametrize(
    ("images", "kernel", "options"),
    [
        ((2, 9, 7, 3), (4, 3, 3, 5), {"window_strides": (2, 1), "padding": ((1, 2), (0, 1))}),
        ((2, 8, 8, 6), (3, 3, 6, 5), {"window_strides": (1, 1), "padding": "SAME"}),
        ((2, 7, 2, 6), (3, 3, 6, 5), {"window_strides": (1, 1), "padding": "SAME"}),
        ((2, 1, 5, 6), (3, 3, 6, 5), {"window_strides": (1, 1), "padding": "SAME"}),
        ((2, 3, 4, 6), (2, 3, 6, 5), {"window_strides": (1, 1), "padding": ((1, 1), (2, 2)), "lhs_dilation": (2, 3)}),
    ],
)
def test_a_cpus_quicker_convolutions_give_xlas_outputs_and_gradients(images, kernel, options):
    def as_written(images, kernel):
        return jax.lax.conv_general_dilated(images, kernel, dimension_numbers=("NHWC", "HWIO", "NHWC"), **options)

    def quickly(*arrays):
        return convolutions.run_quickly(lambda: jax.jit(as_written)(*arrays))

    def with_gradients(function):
        outputs, backward = jax.vjp(function, *arrays)
        return outputs, *backward(np.cos(np.arange(outputs.size, dtype=np.float32)).reshape(outputs.shape))

    arrays = [np.random.default_rng(0).standard_normal(shape, np.float32) for shape in (images, kernel)]
    assert "conv_general" not in str(jax.make_jaxpr(quickly)(*arrays))
    for ours, theirs in zip(
        *(jax.jit(with_gradients, static_argnums=0)(x) for x in (quickly, as_written)), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, atol=1e-5 * np.abs(theirs).max())
