"""Every architecture's training step lowers for a GPU and a TPU, though neither is present."""

import re

import jax
import pytest

from benchmarks.accelerator import hiwl
from hiwl_jax.training import stages


def lowered(workload):
    exported = jax.export.export(jax.jit(workload.function), platforms=["cuda", "tpu"])(*workload.arguments)
    assert exported.platforms == ("cuda", "tpu")
    return exported.mlir_module()


@pytest.mark.parametrize(("preset", "bfloat16"), [("smoke", False), ("photo", False), ("gpu", True)])
def test_a_step_lowers_with_no_call_to_the_host(preset, bfloat16, monkeypatch):
    monkeypatch.setattr(hiwl, "initial_state", stages.initial_state.eval_shape)  # Lowering needs no values.
    assert "callback" not in re.sub(r"loc\(.*", "", lowered(hiwl.training_step(preset, bfloat16, small=True)))


@pytest.mark.usefixtures("quick_compiling")
def test_the_distortions_and_ssim_ask_for_exact_products():
    workloads = hiwl.workloads(small=True)
    for workload in (next(workloads), next(workloads)):
        products = re.findall(r"stablehlo\.(?:dot_general|convolution).*", lowered(workload))
        assert products
        assert all("HIGHEST" in product for product in products)
