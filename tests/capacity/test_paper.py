"""The capacity paper's `smoke` preset, and the results that are committed."""

import dataclasses
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from experiments.capacity.catalogue import EXPERIMENTS
from experiments.capacity.presets import PRESETS
from experiments.capacity.study import Condition, Study
from experiments.results import draw_result

pytestmark = pytest.mark.usefixtures("quick_compiling")
ROOT = Path(__file__).parent.parent.parent


def test_smoke_draws_everything_and_an_array_finishes_what_is_missing(digits, test_digits, tmp_path, monkeypatch):
    for name, each in (("train", digits), ("test", test_digits)):
        np.savez(tmp_path / name, inputs=each.inputs, labels=each.labels)
    paths = {"data": "train.npz", "test_data": "test.npz", "work": "work", "output": "out"}
    flags = [f"--{name}={tmp_path / path}" for name, path in paths.items()]
    subprocess.run([sys.executable, "-m", "experiments.capacity_paper", "--preset=smoke", *flags], check=True, cwd=ROOT)
    records = {name: json.loads((tmp_path / f"out/{name}.json").read_text()) for name in EXPERIMENTS}
    for name, record in records.items():
        assert record["settings"] == dataclasses.asdict(PRESETS["smoke"])
        assert record["machines"][0]["versions"]["jax"]
        assert name.startswith("figure") == (tmp_path / f"out/{name}.png").exists()
    # The tables must show what the attacks did: the one with the key erases the mark, and fine-tuning does not.
    curves = records["figure_5"]["data"]["uchida"]["64"]
    assert all(capacities[-1] <= 1 for _, capacities in curves["cheapest bits (ours)"])
    assert all(capacities[-1] > 32 for _, capacities in curves["fine-tuning"])

    study = Study(PRESETS["smoke"], digits, test_digits, tmp_path / "work")
    for cell in study.cells():
        (tmp_path / f"work/{cell}/{Condition()}.json").unlink()
    attacked = []
    monkeypatch.setattr(study, "_attack", lambda *part: attacked.append(part))
    for job in range(2):
        study.run([Condition(), Condition("fine-tuning")], job, jobs=2)
        assert attacked == [(cell, Condition()) for cell in study.cells()[: job + 1]]


def test_each_committed_table_is_drawn_from_the_cpu_presets_json(tmp_path):
    committed = ROOT / "results/capacity"
    folder = shutil.copytree(committed, tmp_path / "capacity")
    for name, experiment in EXPERIMENTS.items():
        settings = json.loads((folder / f"{name}.json").read_text())["settings"]
        repeats = 1 if name in ("figure_5", "figure_11") else 3
        assert settings == dataclasses.asdict(PRESETS["cpu"]) | {"repeats": repeats}
        if not experiment.plot:
            assert draw_result(folder, name, experiment) == (committed / f"{name}.md").read_text("utf-8")
