"""The shell examples of the README and the manual, typed as they stand in a folder that has what they name."""

import re
import shlex
import shutil
import string
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file
from skimage import data

import capacity_jax.cli
import hiwl_jax.cli
from capacity_jax import load_model, save_model

ROOT = Path(__file__).parent.parent.parent
COMMANDS = {"hiwl": hiwl_jax.cli.main, "capacity": capacity_jax.cli.main}
MY_CODE = """
import capacity_jax
apply = capacity_jax.SmallResNet(widths=(32, 64)).apply
def classify(pictures):
    return capacity_jax.load_model("marked", apply).predict(pictures)
"""


def block(page, containing, language="sh"):
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.DOTALL | re.MULTILINE)
    (text,) = (text for kind, text in blocks if kind == language and containing in text)
    return text


@pytest.fixture
def shell(resnet, digits, tmp_path, monkeypatch, capsys):
    """Yields what each of a block's commands prints, so that a test can play the outside world in between."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("photos").mkdir()
    Image.fromarray(data.coffee()).save("photos/beach.jpg")
    for name in ("my_code", "their_api"):
        Path(f"{name}.py").write_text(MY_CODE)
    save_model(resnet, "clean")
    save_file({name: np.array(kernel) for name, kernel in resnet.kernels.items()}, "model.safetensors")
    for index in range(300):
        Path(f"train/{digits.labels[index]}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(digits.inputs[index, ..., 0]).save(f"train/{digits.labels[index]}/{index}.png")
    Path("test").symlink_to("train")

    def run(text, **extra):
        variables = dict(re.findall(r'^(\w+)="(.*)"$', text, re.MULTILINE))
        for line in re.findall(r"^(?:hiwl|capacity) .*", text, re.MULTILINE):
            command, _, target = string.Template(line).substitute(variables).partition(" > ")
            program, *arguments = shlex.split(command, comments=True)
            status = COMMANDS[program](arguments + extra.get(arguments[0], "").split())
            output, error = capsys.readouterr()
            assert status == 0, (line, output, error)
            if target:
                Path(target.split()[0]).write_text(output)
            yield output

    return run


def test_the_readme_marks_a_picture_and_a_model(shell):
    for output in shell(block("README.md", "hiwl read")):
        if "->" in output:
            Image.open("marked/beach.jpg").crop((100, 50, 550, 380)).save("found-online.jpg")
    assert "© Zoë 2027" in output
    Path("names.txt").write_text("Agency 1\nAgency 2\n")
    for output in shell(block("README.md", "hiwl trace")):
        if "->" in output:
            Image.open("copies/Agency 2/beach.jpg").crop((200, 100, 450, 300)).save("leak.jpg")
    assert ("Agency 2" in output, "Agency 1" in output) == (True, False)
    for output in shell(block("README.md", "capacity embed")):
        if "reads back" in output:
            shutil.copy("released.safetensors", "suspect.safetensors")
    assert "Marked by 'our team'" in output


def test_a_recipient_is_traced(shell):
    Path("recipients.csv").write_text(block("docs/tracing.md", "agency 1", ""))
    list(shell("hiwl keygen mine.key"))
    for output in shell(block("docs/tracing.md", "--manifest recipients.csv")):
        if "->" in output:
            shutil.copytree("copies/agency-2", "found-online")
    assert "agency 2" in Path("found.csv").read_text()


def test_the_manual_marks_a_file_of_weights(shell):
    for output in shell(block("docs/models.md", "model.safetensors")):
        if "reads back" in output:
            shutil.copy("marked.safetensors", "suspect.safetensors")
    assert "Marked by 'our team'" in output


def test_a_suspect_is_verified_by_weights_and_labels_and_attacked(shell, resnet):
    for output in shell(
        block("docs/models.md", "keygen team.key").replace("team.key", "my.key"),
        keygen="--scheme exponential --length 96",
        embed="--max-change 1",
        verify="--model my_code:apply",
    ):
        if "reads back" in output:
            shutil.copytree("marked", "suspect")
    for output in shell(block("docs/models.md", "export-triggers")):
        if "triggers to" in output:
            header, *rows = Path("asked/labels.csv").read_text().splitlines()
            labels = load_model("marked", resnet.apply).predict(np.load("asked/triggers.npy"))
            Path("asked/labels.csv").write_text("\n".join([header, *map("{}{}".format, rows, labels, strict=False)]))
    assert "decodes exactly" in output
    assert "exact" in next(shell(block("docs/capacity.md", "capacity plan")))
    quickly = "--attacks quantisation"
    assert "L = 96" in next(shell(block("docs/capacity.md", "capacity estimate"), estimate=quickly))
