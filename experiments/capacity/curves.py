"""Figures 5, 7 and 11: capacity against the attacker's loss of accuracy. Drops here are in points."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from experiments.capacity.attackers import Condition
from experiments.capacity.study import Study
from watermark_common.io.tables import markdown

_PLOTTED_DROP = 4
_TABULATED_DROPS = 1, 2, 3


def measure(conditions: dict[str, Condition], study: Study) -> dict[str, Any]:
    """By scheme, length and condition: each repeat's step function, as the corners' drops and capacities."""
    data: dict[str, Any] = {}
    for cell in filter(study.is_attacked, study.cells()):
        for label, condition in conditions.items():
            drops, capacities = study.estimate(cell, condition).staircase()
            repeats = data.setdefault(cell.scheme, {}).setdefault(cell.length, {}).setdefault(label, [])
            repeats.append([(100 * drops).tolist(), capacities.tolist()])
    return data


def _mean_capacity(repeats: list[Any], drops: Any) -> np.ndarray:
    return np.mean([np.take(bits, np.searchsorted(corners, drops, "right") - 1) for corners, bits in repeats], 0)


def table(data: dict[str, Any]) -> str:
    rows = []
    for scheme, lengths in data.items():
        for length, conditions in lengths.items():
            means = (_mean_capacity(repeats, _TABULATED_DROPS) for repeats in conditions.values())
            rows.append([scheme, length, *(", ".join(f"{bits:.0f}" for bits in mean) for mean in means)])
    caption = "Bits left at most, at drops of 1, 2 and 3 points. Each is the mean of the repeats."
    return f"{caption}\n\n{markdown(['Scheme', 'L', *conditions], rows)}"


def plot(data: dict[str, Any], figure: Figure) -> None:
    """A row for each length. A line is the repeats' mean, and ends where their measurements do."""
    lengths = list(next(iter(data.values())))
    figure.set_size_inches(1 + 2.6 * max(len(data), 3), 1.2 + 2 * len(lengths))
    grid = figure.subplots(len(lengths), len(data), sharex=True, sharey="row", squeeze=False)
    for column, (scheme, measured) in zip(grid.T, data.items(), strict=True):
        for axes, length in zip(column, lengths, strict=True):
            for index, (label, repeats) in enumerate(measured[length].items()):
                drops = np.unique(np.concatenate([corners for corners, _ in repeats]))
                look = {"linestyle": "--" if "adaptive" in label else "-", "marker": "o", "markevery": [-1], "ms": 3}
                axes.step(drops, _mean_capacity(repeats, drops), where="post", label=label, c=f"C{index}", **look)
            axes.set(xlim=(-0.1, _PLOTTED_DROP), ylim=(-0.04 * int(length), 1.05 * int(length)))
        column[0].set_title(scheme)
        column[-1].set_xlabel("accuracy lost, δ (points)")
    for axes, length in zip(grid[:, 0], lengths, strict=True):
        axes.set_ylabel(f"bits left of {length}")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
