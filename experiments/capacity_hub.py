"""Marks three models from the Hugging Face Hub, and verifies each after many edits. Run it again to resume.

pip install torch timm transformers onnx onnxscript
python -m experiments.capacity_hub --photos=photos
"""

import json
from pathlib import Path

from absl import flags
from huggingface_hub import snapshot_download

from experiments.capacity.hub.models import MODELS
from experiments.capacity.hub.trials import Trials
from experiments.launch import launch
from watermark_common.io.files import local_path
from watermark_common.resuming import kept

PHOTOS = flags.DEFINE_string("photos", None, "A folder of 400 photos, on which harm is measured.", required=True)
CHOSEN = flags.DEFINE_multi_enum("model", list(MODELS), list(MODELS), "A model; may be repeated.")
ONLY = flags.DEFINE_list("only", [], "The measurements to make. Default: all.")
OUTPUT = flags.DEFINE_string("output", "runs/hub", "The folder for the models, finished parts and hub.json.")


def _download(name: str, output: Path) -> Path:
    wanted = ["config.json", "tokenizer*.json", "vocab.json", "merges.txt", "model.safetensors"]
    return Path(snapshot_download(name, local_dir=output / name / "clean", allow_patterns=wanted))


def main() -> None:
    output, names, record = local_path(OUTPUT.value), list(MODELS), dict[str, dict]()
    for name in CHOSEN.value:
        clean, unrelated = _download(name, output), _download(names[names.index(name) - 1], output)
        trials = Trials(MODELS[name], clean, unrelated, local_path(PHOTOS.value), output / name)
        for label, measure in trials.measurements().items():
            if not ONLY.value or label in ONLY.value:
                record.setdefault(name, {})[label] = found = kept(output / name / f"{label}.json", measure)
                print(name, label, found, flush=True)
    (output / "hub.json").write_text(json.dumps(record, indent=1) + "\n")


if __name__ == "__main__":
    launch(main)
