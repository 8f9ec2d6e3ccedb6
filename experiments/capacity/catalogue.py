"""Each table and figure by name, with the conditions that it compares."""

from collections.abc import Iterable
from functools import partial

from experiments.capacity import curves, lengths
from experiments.capacity.attackers import Condition
from experiments.capacity.study import Study
from experiments.results import Experiment

_KEYED = {"adversarial overwriting": Condition(), "cheapest bits (ours)": Condition("cheapest-bits")}
_ATTACKS = {"fine-tuning": Condition("fine-tuning"), "neuron pruning": Condition("neuron-pruning")} | _KEYED
_SHARES = {f"{share:.0%} of the data": Condition(data_share=share) for share in (0.1, 0.2, 0.3)}
_PLAIN_VOTES = {"baseline": Condition(), "MROV": Condition(vote="weights"), "MROV at 3σ": Condition(vote="loud")}
_VOTES = _PLAIN_VOTES | {
    f"{name}{', adaptive attacker' * adaptive}": condition._replace(adaptive=adaptive)
    for name, condition in {
        "MROV-V-1": Condition(vote="paper"),
        "MROV-V-2": Condition(vote="paper", smoothed=True),
        "MROV-V-1, our G": Condition(vote="ours"),
    }.items()
    for adaptive in (False, True)
}
_CONDITIONS = {
    "figure_5": _ATTACKS,
    "table_3": _KEYED,
    "figure_6": _KEYED,
    "figure_7": _VOTES,
    "table_4": _VOTES,
    "figure_8": _VOTES,
    "figure_11": _SHARES,
}


def _curves(name: str, title: str) -> Experiment:
    return Experiment(title, partial(curves.measure, _CONDITIONS[name]), curves.table, curves.plot)


def _minimal_lengths(name: str, title: str, *quoted: str) -> Experiment:
    return Experiment(title, partial(lengths.measure, _CONDITIONS[name]), partial(lengths.table, quoted))


def _expense(name: str, title: str) -> Experiment:
    return Experiment(title, partial(lengths.measure, _CONDITIONS[name]), lengths.robustness_table, lengths.plot)


EXPERIMENTS = {
    "classifier": Experiment("The clean classifier", Study.accuracy, "Its test accuracy is {:.2%}.".format),
    "figure_5": _curves("figure_5", "Figure 5: capacity under each attack"),
    "table_3": _minimal_lengths("table_3", "Table 3: the minimal length", "baseline"),
    "figure_6": _expense("figure_6", "Figure 6: the cost of marking and of removing"),
    "figure_7": _curves("figure_7", "Figure 7: capacity with MROV-V, under adversarial overwriting"),
    "table_4": _minimal_lengths("table_4", "Table 4: the minimal length with MROV-V", "MROV-V-1", "MROV-V-2"),
    "figure_8": _expense("figure_8", "Figure 8: the cost of marking and of removing, with MROV-V"),
    "figure_9": Experiment("Figure 9: the minimal length in theory", lengths.measure_theory, plot=lengths.plot_theory),
    "figure_11": _curves("figure_11", "Figure 11: capacity against attackers with more data"),
}


def conditions_of(names: Iterable[str]) -> list[Condition]:
    return [condition for name in names for condition in _CONDITIONS.get(name, {}).values()]
