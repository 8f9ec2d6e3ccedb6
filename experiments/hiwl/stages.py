"""Table 8: three training runs of equal length, each tested with and without sight of the cover."""

import itertools
from typing import Any

import numpy as np

from experiments.hiwl import published
from experiments.hiwl.study import STAGES, Case, Study
from hiwl_jax.model import Model
from watermark_common.io.tables import markdown

_SEEN = {"latent": "cover", "single-shot": "coco"}


def likeness(model: Model, messages: np.ndarray, covers: np.ndarray) -> float:
    """The mean correlation between residuals: of one message on many covers, or of many messages on one."""
    residuals = [model.residual(bits, cover).ravel() for bits, cover in itertools.product(messages, covers)]
    return float(np.corrcoef(residuals)[np.triu_indices(len(residuals), 1)].mean())


def measure(study: Study) -> dict[str, Any]:
    """Table 8: quality and accuracy after stage 1 alone, stage 2 alone, and both."""

    def scores(case: Case) -> dict[str, Any]:
        return {"quality": study.quality(case)} | {suite: study.accuracy(case, suite) for suite in ("released", "mild")}

    few = study.settings.few_images
    return {
        name: {"likeness": likeness(study.model(name), study.messages(1, name), study.covers("coco", few, name))}
        | {test: scores(Case(study.settings.images, name, sees=seen)) for test, seen in _SEEN.items()}
        for name in STAGES
    }


def table(data: dict[str, Any]) -> str:
    """Table 8 as Markdown, above the paper's rows."""
    rows, quoted = [], []
    for name, run in data.items():
        for test in _SEEN:
            quality, released = run[test]["quality"], run[test]["released"]
            values = [quality["psnr"], quality["apd"], *(released[edit] for edit in ("dropout", "jpeg", "mean"))]
            rows.append([name, test, *(f"{x:.2f}" for x in (*values, run[test]["mild"]["mean"], run["likeness"]))])
            quoted.append([f"{name} (quoted)", test, *(f"{x:.2f}" for x in published.TABLE_8[name][test]), "", ""])
    header = "Trained", "Tested", "PSNR", "APD", "Dropout", "JPEG", "Mean of 18", "Mean of mild", "Likeness"
    caption = "Accuracies are in percent. Likeness is the correlation between one message's residuals on two covers."
    return f"{caption}\n\n{markdown(header, rows + quoted, labels=2)}"
