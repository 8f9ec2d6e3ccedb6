"""Tables 3, 5, 6, 7 and 9, and Figure 9: bit accuracy under the 18 edits."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from experiments.hiwl.published import INTO, OUT_OF
from experiments.hiwl.study import DOMAINS, OURS, Case, Study
from hiwl_jax.evaluation.report import column_table
from watermark_common.io.tables import markdown

Columns = dict[str, dict[str, float]]
_LEVELS = 1 / 3, 2 / 3, 1, 4 / 3


def _quoted(published: Columns) -> Columns:
    return {f"{name} (quoted)": column for name, column in published.items()}


def measure_suites(peers_see: str, study: Study) -> dict[str, Columns]:
    """Tables 3 and 9: accuracy under each edit. Ours is single-shot; a peer's encoder sees what `peers_see` names."""
    ours, data = Case(study.settings.images), {}
    for suite in ("released", "printed"):
        others = [study.accuracy(ours._replace(domain=domain), suite)["mean"] for domain in DOMAINS[1:]]
        data[suite] = {OURS: study.accuracy(ours, suite) | {"other domains": float(np.mean(others))}}
        data[suite] |= {name: study.accuracy(case, suite) for name, case in study.peer_cases(peers_see).items()}
    return data


def suites_table(published: Columns, data: dict[str, Columns]) -> str:
    """Table 3 or 9 as Markdown, beside the paper's columns."""
    return "\n\n".join([
        "Bit accuracy in percent on COCO, at the strengths of the authors' code. `other domains` averages their means.",
        column_table("Edit", data["released"] | _quoted(published)),
        "At the strengths that Table 1 prints.",
        column_table("Edit", data["printed"]),
    ])  # fmt: skip


def measure_transfer(domains: tuple[str, ...], study: Study) -> Columns:
    """Tables 5 and 6: mean accuracy of residuals made on COCO and added to each domain, and the reverse."""

    def mean(**fields: Any) -> float:
        return study.accuracy(Case(study.settings.few_images, **fields))["mean"]

    return {
        f"{OURS}, {INTO}": {domain: mean(domain=domain, sees="coco") for domain in domains},
        f"{OURS}, {OUT_OF}": {domain: mean(sees=domain) for domain in domains},
    }


def transfer_table(published: Columns, data: Columns) -> str:
    """Table 5 or 6 as Markdown, above the paper's rows."""
    rows = [[name, *(f"{mean:.2f}" for mean in row.values())] for name, row in (data | _quoted(published)).items()]
    caption = "Mean bit accuracy in percent, of residuals that were made on one domain and added to another."
    return f"{caption}\n\n{markdown(['Method', *next(iter(data.values()))], rows)}"


def measure_subtraction(study: Study) -> Columns:
    """Table 7: accuracy once an attacker has subtracted the residual of another marked picture."""
    case = Case(study.settings.few_images)
    return {
        f"{OURS}, less another message's": study.accuracy(case._replace(subtracted="another-message")),
        f"{OURS}, less the same message's": study.accuracy(case._replace(subtracted="the-same-message")),
    }


def subtraction_table(published: Columns, data: Columns) -> str:
    """Table 7 as Markdown, beside the paper's columns."""
    caption = "Bit accuracy in percent, once an attacker has subtracted a residual taken from another picture."
    return f"{caption}\n\n{column_table('Edit', data | _quoted(published))}"


def measure_levels(study: Study) -> dict[str, Any]:
    """Figure 9: each method's accuracy under each edit, at four strengths."""
    data = {}
    for name, case in ({OURS: Case(study.settings.few_images)} | study.peer_cases("cover")).items():
        scores = [study.accuracy(case, level=level) for level in _LEVELS]
        data[name] = {edit: [each[edit] for each in scores] for edit in scores[0]}
    return {"levels": _LEVELS, "methods": data}


def levels_table(data: dict[str, Any]) -> str:
    """Figure 9's means over all edits, as Markdown."""
    rows = [[name, *(f"{mean:.2f}" for mean in edits["mean"])] for name, edits in data["methods"].items()]
    caption = "Mean bit accuracy in percent. Level 1 is the strength of the authors' code."
    return f"{caption}\n\n{markdown(['Level', *(f'{level:.2f}' for level in data['levels'])], rows)}"


def plot_levels(data: dict[str, Any], figure: Figure) -> None:
    """Figure 9: a panel for each edit."""
    figure.set_size_inches(12, 8)
    grid = figure.subplots(4, 5, sharex=True, sharey=True).ravel()
    for axes, edit in zip(grid, data["methods"][OURS], strict=False):
        for name, edits in data["methods"].items():
            axes.plot(data["levels"], edits[edit], "o-", markersize=3, label=name)
        axes.set(title=edit, ylim=(30, 103), xticks=data["levels"], xticklabels=["1/3", "2/3", "1", "4/3"])
    grid[-1].axis("off")
    grid[-1].legend(*grid[0].get_legend_handles_labels(), loc="center", frameon=False)
    figure.supxlabel("level")
    figure.supylabel("bit accuracy, %")
