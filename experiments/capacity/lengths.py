"""Tables 3 and 4, and Figures 6, 8 and 9: Theorem 3's minimal length. Drops here are in points."""

import collections
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from capacity_jax.estimation.capacity import half_interval
from capacity_jax.estimation.lengths import necessary_length
from capacity_jax.theory import plan_length
from experiments.capacity import published
from experiments.capacity.attackers import Condition
from experiments.capacity.study import Study
from watermark_common.io.tables import markdown

_MAX_DROPS = 1, 2, 3
_CLASSES, _SAMPLES = 10, 100_000

Repeat = dict[str, list[Any]]  # What `measure` keeps of one scheme in one repeat.


def measure(conditions: dict[str, Condition], study: Study) -> dict[str, Any]:
    """By condition and scheme, for each repeat: F(L), the drop that breaks the mark, and the minimal lengths."""
    settings, data = study.settings, collections.defaultdict[str, dict[str, list[Any]]](dict)
    series = collections.defaultdict(list)
    for cell in study.cells():
        series[cell.scheme, cell.repeat].append(cell)
    for label, condition in conditions.items():
        for (scheme, _), cells in series.items():
            estimates = [study.estimate(cell, condition) for cell in cells]
            minimal = [necessary_length(estimates, drop / 100, settings.length_step) for drop in _MAX_DROPS]
            data[label].setdefault(scheme, []).append({
                "fidelity": [100 * (each.fidelity or 0) for each in estimates],
                "robustness": [100 * each.robustness for each in estimates],
                "broken": [int(each.cheapest_break() is not None) for each in estimates],
                "marked_error_rate": [each.points[0].error_rate for each in estimates],
                "unmarked_error_rate": [study.outcome(cell, condition)["unmarked_error_rate"] for cell in cells],
                "minimal": [found and [found[0], 100 * found[1]] for found in minimal],
            })  # fmt: skip
    return {"identity_bits": settings.identity_bits, "lengths": settings.message_lengths, "conditions": data}


def _with_interval(values: Sequence[float], sign: str = "") -> str:
    mean = f"{np.mean(values):{sign}z.2f}"
    return f"{mean} ± {half_interval(values):.2f}" if len(values) > 1 else mean


def _measured_cell(repeats: list[Repeat], row: int, data: dict[str, Any]) -> str:
    found = [repeat["minimal"][row] for repeat in repeats]
    if all(found):
        lengths, costs = np.transpose(found)
        return f"{_with_interval(lengths / data['identity_bits'])} ({costs.mean():z.2f})"

    def alone(repeat: Repeat) -> str:
        if minimal := repeat["minimal"][row]:
            return f"{minimal[0] / data['identity_bits']:.2f}"
        longer_may_do = repeat["fidelity"][-1] < _MAX_DROPS[row]
        return f"> {data['lengths'][-1] / data['identity_bits']:g}" if longer_may_do else "none"

    each = [alone(repeat) for repeat in repeats]
    return each[0] if len(set(each)) == 1 else "; ".join(each)


def _quoted_cell(configuration: str, drop: int, scheme: str) -> str:
    if scheme not in published.SCHEMES:
        return ""
    column = published.SCHEMES.index(scheme)
    length, cost = (each[configuration][drop][column] for each in (published.LENGTHS, published.COSTS))
    return f"{length / published.IDENTITY_BITS:.2f} ({cost:.2f})" if length else "≥ 8"


def table(quoted: tuple[str, ...], data: dict[str, Any]) -> str:
    schemes, rows = list(next(iter(data["conditions"].values()))), []
    for row, drop in enumerate(_MAX_DROPS):
        rows += [[drop, f"{name} (quoted)", *(_quoted_cell(name, drop, x) for x in schemes)] for name in quoted]
        for label, measured in data["conditions"].items():
            rows.append([drop, label, *(_measured_cell(measured[x], row, data) for x in schemes)])
    caption = (
        "The minimal length over J: the mean of the repeats, its 95% interval, and in brackets its cost F in points. "
        "Where a repeat found no length, each repeat is listed. "
        f"J is {data['identity_bits']} bits here and {published.IDENTITY_BITS} in the paper. "
        "`none` means that marking costs Δ before it protects."
    )
    return f"{caption}\n\n{markdown(['Δ', 'Configuration', *schemes], rows, labels=2)}"


def robustness_table(data: dict[str, Any]) -> str:
    conditions, longer = data["conditions"], np.array(data["lengths"]) > data["identity_bits"]
    first, *others = conditions

    def means(label: str, scheme: str, name: str) -> list[float]:
        return [float(np.mean(repeat[name], where=longer)) for repeat in conditions[label][scheme]]

    def cost(label: str, scheme: str) -> str:
        return _with_interval(means(label, scheme, "fidelity"))

    def breaking_drop(label: str, scheme: str) -> str:
        return "≥ " * (min(means(label, scheme, "broken")) < 1) + _with_interval(means(label, scheme, "robustness"))

    def gain(label: str, scheme: str) -> str:
        after, before = (np.array(means(each, scheme, "robustness")) for each in (label, first))
        return _with_interval((after - before).tolist(), "+")

    def section(caption: str, cell: Callable[[str, str], str], labels: Iterable[str]) -> str:
        rows = [[label, *(cell(label, scheme) for scheme in conditions[first])] for label in labels]
        return f"{caption}\n\n{markdown(['Configuration', *conditions[first]], rows)}"

    return "\n\n".join([
        "All are in points, and are means over the lengths above J, with the 95% interval of the repeats.",
        section("The drop that breaks the mark. After ≥, some mark outlasted the attack.", breaking_drop, conditions),
        section(f"Its gain over the {first} row, repeat by repeat.", gain, others),
        section("The cost of marking, F(L).", cost, conditions),
    ])  # fmt: skip


def plot(data: dict[str, Any], figure: Figure) -> None:
    schemes, lengths = list(next(iter(data["conditions"].values()))), data["lengths"]
    figure.set_size_inches(1 + 2.6 * max(len(schemes), 3), 4.2)
    grid = figure.subplots(1, len(schemes), sharey=True, squeeze=False)[0]
    for axes, scheme in zip(grid, schemes, strict=True):
        for index, (label, measured) in enumerate(data["conditions"].items()):
            cost, robustness = (np.array([x[name] for x in measured[scheme]]) for name in ("fidelity", "robustness"))
            total, colour = cost + robustness, f"C{index}"
            axes.plot(lengths, cost.mean(0), ":", color=colour)
            axes.plot(lengths, total.mean(0), "o-", color=colour, label=label, markersize=3)
            unbroken = ~np.all([x["broken"] for x in measured[scheme]], 0)
            axes.plot(np.array(lengths)[unbroken], total.mean(0)[unbroken], "^", color=colour, markersize=8)
            axes.fill_between(lengths, total.min(0), total.max(0), color=colour, alpha=0.12, linewidth=0)
        axes.set(title=scheme, xlabel="L (bits)", xticks=lengths)
        axes.grid(axis="y", alpha=0.3)
    grid[0].set_ylabel("F(L) + the drop that breaks it (points)\ndotted: F(L) alone; ▲: never broken")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)


def measure_theory(_: Study) -> dict[str, Any]:
    identities, drops = [256, 512, 768, 1024], np.linspace(0.5, 5, 10).tolist()
    plans = [[plan_length(bits, drop / 100, _CLASSES, _SAMPLES) for drop in drops] for bits in identities]
    closed_form, exact = np.moveaxis(np.array(plans), -1, 0).tolist()
    return {"identity_bits": identities, "max_drops": drops, "closed_form": closed_form, "exact": exact}


def plot_theory(data: dict[str, Any], figure: Figure) -> None:
    axes = figure.subplots()
    for index, bits in enumerate(data["identity_bits"]):
        for name, style, label in (("closed_form", "--", "Eq. 20"), ("exact", "-", "exact entropy")):
            spare = np.array(data[name][index]) - bits
            axes.plot(data["max_drops"], spare, style, color=f"C{index}", label=f"J = {bits}, {label}")
    axes.set(xlabel="Δ (points)", ylabel="minimal L less J (bits)", title=f"B = {_CLASSES}, D = {_SAMPLES:,}")
    axes.legend(frameon=False)
