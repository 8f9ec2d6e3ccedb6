import dataclasses
import subprocess
import sys

from PIL import Image

from hiwl_jax.training import PRESETS


def test_a_launcher_takes_a_commands_options_as_absl_spells_them(tmp_path):
    (tmp_path / "flags").write_text("--stage1_steps=7\n--nomasked\n")
    code = """
from experiments.launch import as_flags, launch
from hiwl_jax.training import PRESETS, TrainingConfig
from watermark_common.cli.flags import add_settings, override
options = as_flags(lambda parser: add_settings(parser, TrainingConfig, "", over_preset=True))
launch(lambda: print(override(PRESETS["photo-1"].training, options())))
"""
    command = [sys.executable, "-c", code, f"--flagfile={tmp_path}/flags", "--bfloat16=true", "--seed", "3"]
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    expected = dataclasses.replace(PRESETS["photo-1"].training, stage1_steps=7, masked=False, bfloat16=True, seed=3)
    assert printed.strip() == str(expected)


def test_the_demo_reads_its_message_back(tmp_path):
    command = [sys.executable, "-m", "experiments.hiwl_demo", f"--output={tmp_path}/demo.png"]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    assert sum(line.endswith("64/64 bits  b'my photo'") for line in lines) >= 6
    assert Image.open(tmp_path / "demo.png").width > 1000
