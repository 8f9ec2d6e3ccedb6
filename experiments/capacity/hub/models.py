"""Three Hub models in their own frameworks: loading, running, a short fine-tune, and export to ONNX."""

import dataclasses
import pydoc_data.topics
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import numpy as np
import timm
import torch
import transformers
from PIL import Image, ImageOps

from watermark_common.io.images import list_images

Arrays = dict[str, np.ndarray]
Training = Literal["fine-tuning", "light fine-tuning", "lora", "distillation"]
_TOKENS, _PASSAGES = 256, 12
_STEPS, _BATCH, _TRAINING_SIDE, _TRAINING_TOKENS = 10, 4, 64, 32
_RATES, _LORA_RANK = {"fine-tuning": 2e-3, "light fine-tuning": 3e-4, "lora": 2e-2, "distillation": 1e-5}, 8


def _pictures(folder: Path, count: int, mean: Any, spread: Any) -> torch.Tensor:
    paths = list_images(folder)
    chosen = paths[:: max(1, len(paths) // count)][:count]
    pixels = np.stack([np.asarray(ImageOps.fit(Image.open(path).convert("RGB"), (224, 224))) for path in chosen])
    return torch.tensor(((pixels / np.float32(255) - mean) / spread).astype(np.float32)).permute(0, 3, 1, 2)


def _passages(folder: Path) -> torch.Tensor:
    """English that every Python has: its language reference."""
    text = " ".join(" ".join(pydoc_data.topics.topics.values()).split())[: 8 * _TOKENS * _PASSAGES]
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(text, verbose=False)["input_ids"]
    return torch.tensor(tokens[: _TOKENS * _PASSAGES]).reshape(_PASSAGES, _TOKENS)


@dataclasses.dataclass(frozen=True)
class HubModel:
    """How to `load` a folder and make its `inputs` from that folder and some photos. `options` go to each call."""

    load: Callable[[Path], torch.nn.Module]
    inputs: Callable[[Path, Path], torch.Tensor]
    options: dict[str, Any] = dataclasses.field(default_factory=dict)

    def logits(self, network: torch.nn.Module, inputs: torch.Tensor, weights: Any = None) -> torch.Tensor:
        outputs = torch.func.functional_call(network, weights or {}, (inputs,), self.options)
        return getattr(outputs, "logits", outputs)

    def outputs(self, folder: Path, inputs: torch.Tensor) -> dict[str, Any]:
        """The top predictions of the model in `folder`, and a language model's perplexity."""
        network, tops, losses = self.load(folder).eval(), [], []
        with torch.no_grad():
            for batch in inputs.split(8 if inputs.is_floating_point() else 1):
                tops += (logits := self.logits(network, batch)).argmax(-1).ravel().tolist()
                if not inputs.is_floating_point():
                    losses.append(torch.nn.functional.cross_entropy(logits[0, :-1], batch[0, 1:]).item())
        return {"top": tops, "perplexity": float(np.exp(np.mean(losses))) if losses else None}

    def trained(self, folder: Path, inputs: torch.Tensor, how: Training, teacher: Path | None = None) -> Arrays:
        """The weights after ten steps of Adam on small inputs: to new labels, next tokens, or a teacher's outputs."""
        torch.manual_seed(0)
        network = self.load(folder).eval().requires_grad_(how != "lora")
        teaching = teacher and self.load(teacher).eval().requires_grad_(False)
        matrices = {name: each for name, each in network.named_parameters() if each.ndim > 1 and len(each) > 1}
        factors = {
            name: (
                torch.zeros(len(each), _LORA_RANK),
                torch.randn(_LORA_RANK, each[0].numel()) / each[0].numel() ** 0.5,
            )
            for name, each in (matrices.items() if how == "lora" else ())
        }
        learned = [factor.requires_grad_() for pair in factors.values() for factor in pair] or network.parameters()
        optimizer = torch.optim.Adam(learned, _RATES[how], fused=True)

        def merged() -> dict[str, torch.Tensor]:
            return {name: matrices[name] + (up @ down).view_as(matrices[name]) for name, (up, down) in factors.items()}

        for _ in range(_STEPS):
            batch = inputs[rows := torch.randint(len(inputs), (_BATCH,))]
            if batch.is_floating_point():
                batch = torch.nn.functional.interpolate(batch, _TRAINING_SIDE, mode="area")
                logits, targets = self.logits(network, batch, merged()), rows % 10
            else:
                batch, targets = batch[:, :_TRAINING_TOKENS], batch[:, 1 : _TRAINING_TOKENS + 1].ravel()
                logits = self.logits(network, batch, merged()).flatten(0, 1)
            if teaching:
                targets = self.logits(teaching, batch).reshape(logits.shape).softmax(-1)
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(logits, targets).backward()
            optimizer.step()
        return {name: each.detach().numpy() for name, each in (dict(network.named_parameters()) | merged()).items()}

    def weights(self, folder: Path) -> Arrays:
        return {name: each.detach().numpy() for name, each in self.load(folder).named_parameters()}

    def export(self, folder: Path, inputs: torch.Tensor, path: Path) -> None:
        """PyTorch's own export, which renames, transposes, and folds BatchNorm into the convolutions."""
        network, options = self.load(folder).eval(), {"use_cache": False} if not inputs.is_floating_point() else {}

        class Logits(torch.nn.Module):
            def __init__(self) -> None:
                super().__init__()
                self.network = network

            def forward(self, batch: torch.Tensor) -> torch.Tensor:
                outputs = self.network(batch, **options)
                return getattr(outputs, "logits", outputs)

        torch.onnx.export(Logits().eval(), (inputs[:1],), path, verbose=False)


MODELS = {
    "timm/resnet50.a1_in1k": HubModel(
        lambda folder: timm.create_model(f"local-dir:{folder}", pretrained=True),
        lambda _, photos: _pictures(photos, 400, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    ),
    "distilbert/distilgpt2": HubModel(
        transformers.AutoModelForCausalLM.from_pretrained, lambda folder, _: _passages(folder), {"use_cache": False}
    ),
    "google/vit-base-patch16-224": HubModel(
        transformers.AutoModelForImageClassification.from_pretrained,
        lambda _, photos: _pictures(photos, 200, 0.5, 0.5),
        {"interpolate_pos_encoding": True},
    ),
}
