"""The HiWL paper's `smoke` preset, and the results that are committed."""

import dataclasses
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from experiments.hiwl import published
from experiments.hiwl.catalogue import EXPERIMENTS
from experiments.hiwl.presets import PRESETS
from experiments.hiwl.study import DOMAINS, Case, Study
from experiments.results import draw_result

pytestmark = pytest.mark.usefixtures("quick_compiling")
RESULTS = Path(__file__).parents[2] / "results/hiwl"


def launch(folder, *flags):
    command = [sys.executable, "-m", "experiments.hiwl_paper", "--preset=smoke", *flags]
    subprocess.run([*command, f"--work={folder}/work", f"--output={folder}/out"], check=True)
    records = {name: json.loads((folder / f"out/{name}.json").read_text()) for name in EXPERIMENTS}
    for name, record in records.items():
        assert record["settings"] == dataclasses.asdict(PRESETS["smoke"])
        assert record["machines"][0]["versions"]["jax"]
        assert name.startswith("figure") == (folder / f"out/{name}.png").exists()
    return {name: record["data"] for name, record in records.items()}


@pytest.fixture(scope="module")
def domains(photo_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("domains")
    for domain in DOMAINS:
        (folder / domain).symlink_to(photo_folder)
    return folder


def test_hiwl_smoke_draws_everything_from_three_different_runs(domains, tmp_path):
    data = launch(tmp_path, f"--data={domains}", f"--train_data={domains}")
    logs = {name: (tmp_path / f"work/{name}/run/metrics.jsonl").read_text() for name in data["table_8"]}
    stages = {name: [json.loads(line)["stage"] for line in log.splitlines()] for name, log in logs.items()}
    assert stages == {"stage-1": [1], "stage-2": [2], "both": [1, 2]}
    assert min(Image.open(tmp_path / "out/figure_6.png").size) > 3 * 32


def test_subtracting_the_same_messages_residual_leaves_the_cover(domains, tmp_path):
    study = Study(dataclasses.replace(PRESETS["cpu"], peers=""), domains, "", tmp_path)
    energy = {}
    for subtracted in ("nothing", "the-same-message", "another-message"):
        covers, marked, _ = study.sample(Case(8, subtracted=subtracted))
        energy[subtracted] = np.mean((marked.astype(float) - covers) ** 2)
    assert energy["the-same-message"] < 0.1 * energy["nothing"]
    assert energy["another-message"] == pytest.approx(2 * energy["nothing"], rel=0.2)
    with pytest.raises(ValueError, match="another model"):
        Study(dataclasses.replace(study.settings, model="photo"), domains, "", tmp_path)


@pytest.mark.parametrize("table", [published.TABLE_3, published.TABLE_7])
def test_quoted_rows_average_to_the_papers_own_means(table):
    for row in table.values():
        assert np.mean(list(row.values())[:18]) == pytest.approx(row["mean"], abs=0.1)


def test_each_committed_table_is_drawn_from_a_cpu_presets_json(tmp_path):
    folder = shutil.copytree(RESULTS, tmp_path / "hiwl")
    for name, experiment in EXPERIMENTS.items():
        assert json.loads((folder / f"{name}.json").read_text())["settings"] == dataclasses.asdict(PRESETS["cpu"])
        if not experiment.plot:
            assert draw_result(folder, name, experiment) == (RESULTS / f"{name}.md").read_text("utf-8")
