"""An estimate as a table, as JSON and as a plot. Every figure is labelled with the attacks behind it."""

import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from capacity_jax.attacks import find_attack
from capacity_jax.estimation.capacity import Estimate
from capacity_jax.estimation.lengths import necessary_length
from watermark_common.io.files import write_new

_DROPS = 0, 0.005, 0.01, 0.03
_PLOTTED_POINTS = 5
_WORST, _KEYLESS = "worst of all", "worst without the key"


def _attack_sets(estimate: Estimate) -> dict[str, list[str]]:
    names = estimate.attacks
    keyless = [name for name in names if not find_attack(name).needs_key]
    return ({_KEYLESS: keyless} if 0 < len(keyless) < len(names) else {}) | ({_WORST: names} if names else {})


def _views(estimate: Estimate) -> dict[str, Estimate]:
    sets = {name: [name] for name in estimate.attacks} | _attack_sets(estimate)
    return {label: estimate.under(names) for label, names in sets.items()}


def _breaking(estimate: Estimate) -> str:
    if (point := estimate.cheapest_break()) is None:
        if all(curve.stop == "complete" for curve in estimate.curves):
            return "not broken"
        return f"not broken up to δ = {100 * estimate.robustness:.2f}"
    if not point.step:
        return "before any attack"
    text, known = f"δ = {100 * point.drop:.2f} ± {100 * point.drop_error:.2f}", estimate.followed_to
    return text if known is None or known >= point.drop else f"{text}, but some were followed only to {100 * known:.2f}"


def _lengths(estimates: Sequence[Estimate], max_drop: float) -> dict[str, tuple[int, float] | None]:
    if len(estimates) < 2:
        return {}
    sets = _attack_sets(estimates[0]).items()
    return {label: necessary_length([each.under(names) for each in estimates], max_drop) for label, names in sets}


def table(estimates: Sequence[Estimate], max_drop: float) -> list[str]:
    lines = ["Bits left at most, by the attack's cost δ in points: the worst seed (the mean's 95% interval)."]
    for estimate in estimates:
        cost = "" if estimate.fidelity is None else f", F(L) = {100 * estimate.fidelity:.2f}"
        heading = "".join(f"{f'δ ≤ {100 * drop:g}':17}" for drop in _DROPS)
        lines += ["", f"{f'L = {estimate.length}{cost}':26}{heading}down to {estimate.identity_bits} bits at"]
        for label, view in _views(estimate).items():
            cells = []
            for drop in _DROPS:
                interval = view.over_seeds(drop).interval
                cells.append(f"{view.capacity(drop):.0f}" + (" ({:.0f}-{:.0f})".format(*interval) if interval else ""))
            lines.append(f"{label:26}{''.join(f'{cell:17}' for cell in cells)}{_breaking(view)}")
        lines += [f"{name:26}not applied: {reason}" for name, reason in estimate.not_applied.items()]
    for label, found in _lengths(estimates, max_drop).items():
        answer = f"{found[0]} bits, costing {100 * found[1]:.2f} points" if found else "none of those measured"
        lines += ["", f"Necessary length for Δ = {100 * max_drop:g} points ({label}): {answer}."]
    return lines


def record(estimates: Sequence[Estimate], max_drop: float) -> dict[str, Any]:
    def summary(view: Estimate) -> dict[str, Any]:
        broken = view.cheapest_break()
        capacities = [{"drop": drop, "worst": view.capacity(drop)} | view.over_seeds(drop)._asdict() for drop in _DROPS]
        outcome = {"broken_at": broken._asdict()} if broken else {"not_broken_up_to": view.robustness}
        return {"attacks": view.attacks, "capacity": capacities, "followed_to": view.followed_to} | outcome

    return {
        "max_drop": max_drop,
        "necessary_length": {
            label: found and {"length": found[0], "fidelity": found[1]}
            for label, found in _lengths(estimates, max_drop).items()
        },
        "estimates": [
            {
                "length": estimate.length,
                "identity_bits": estimate.identity_bits,
                "fidelity": estimate.fidelity,
                "summary": {label: summary(view) for label, view in _views(estimate).items()},
                "not_applied": estimate.not_applied,
                "curves": [curve.to_json() for curve in estimate.curves],
            }
            for estimate in estimates
        ],
    }


def draw_curves(axes: Axes, estimate: Estimate) -> None:
    """Each attack's step function, which ends where its measurements do."""
    for index, name in enumerate(estimate.attacks):
        drops, capacities = estimate.under([name]).staircase()
        axes.step(
            100 * drops,
            capacities,
            "--" if find_attack(name).needs_key else "-",
            where="post",
            marker="o",
            markevery=[0, -1],
            markersize=4,
            color=colormaps["tab20"](2 * index % 20 + index // 10 % 2),
            label=name + " (with the key)" * find_attack(name).needs_key,
        )
    axes.axhline(estimate.identity_bits, color="grey", linestyle=":", label="the identity's bits")
    axes.set(xlim=(-0.1, _PLOTTED_POINTS), ylim=(-0.03 * estimate.length, 1.05 * estimate.length))
    axes.set(title=f"L = {estimate.length}", xlabel="accuracy lost, δ (points)", ylabel="bits left, at most")


def write_report(folder: Path, estimates: Sequence[Estimate], max_drop: float) -> None:
    """Writes `capacity.json` and `capacity.png`."""
    figure, picture = Figure((3 + 4.5 * len(estimates), 4), layout="constrained"), io.BytesIO()
    for axes, estimate in zip(figure.subplots(1, len(estimates), squeeze=False)[0], estimates, strict=True):
        draw_curves(axes, estimate)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper", frameon=False)
    figure.savefig(picture, format="png", dpi=110)
    write_new(folder / "capacity.png", picture.getvalue(), overwrite=True)
    write_new(folder / "capacity.json", json.dumps(record(estimates, max_drop), indent=1).encode(), overwrite=True)
