"""What the packages import, and what happens without an extra."""

import json
import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

import hiwl_jax
from hiwl_jax.shipped import shipped_names
from hiwl_jax.training import open_source
from watermark_common.training.metrics import MetricsLog

ROOT = Path(__file__).parents[1]
NOT_FOR_MARKING = {"chex", "dm_pix", "matplotlib", "optax", "orbax", "tensorboardX", "tensorflow_datasets"}


def test_marking_and_reading_import_nothing_that_only_training_needs(crops, tmp_path):
    Image.fromarray(np.hstack(crops[:3])).resize((384, 256)).save(tmp_path / "a.png")
    code = """
import sys
from hiwl_jax.cli import main
assert main("embed a.png --output b.png --text x".split()) == main("read b.png".split()) == 0
print(*{name.partition(".")[0] for name in sys.modules})
"""
    printed = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True, capture_output=True, text=True)
    imported = set(printed.stdout.splitlines()[-1].split())
    assert "jax" in imported
    assert not imported & NOT_FOR_MARKING


@pytest.mark.parametrize(
    ("package", "forbidden"),
    [
        ("hiwl_jax", "capacity_jax|experiments"),
        ("capacity_jax", "hiwl_jax|experiments"),
        ("watermark_common", "capacity_jax|hiwl_jax|experiments"),
    ],
)
def test_imports_point_only_down(package, forbidden):
    pattern = re.compile(rf"^\s*(from|import) ({forbidden})\b", re.MULTILINE)
    assert [path.name for path in (ROOT / package).rglob("*.py") if pattern.search(path.read_text("utf-8"))] == []


@pytest.mark.parametrize("name", shipped_names())
def test_a_shipped_model_is_the_same_through_orbax(name):
    quick, through_orbax = hiwl_jax.load(name), hiwl_jax.load(ROOT / "hiwl_jax/weights" / name)
    assert quick.config == through_orbax.config
    jax.tree.map(np.testing.assert_array_equal, quick.params, through_orbax.params)


def test_tfds_data_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow_datasets", None)
    with pytest.raises(ModuleNotFoundError, match=r'pip install "hiwl-jax\[tfds\]"'):
        open_source("tfds:cifar10")


def test_training_logs_without_tensorboard_and_names_its_extra(monkeypatch, tmp_path, capsys):
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    log = MetricsLog(tmp_path / "run", 0)
    log.write(1, {"loss": 0.5})
    log.close()
    assert json.loads((tmp_path / "run/metrics.jsonl").read_text())["loss"] == 0.5
    assert 'pip install "hiwl-jax[tensorboard]"' in capsys.readouterr().err
