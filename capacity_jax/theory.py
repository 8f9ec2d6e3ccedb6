"""What the paper proves about capacity. Nothing here needs a model. Drops are fractions: 0.01 is one point."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, special


def entropy(rate: Any) -> Any:
    """Binary entropy, in bits."""
    rate = np.asarray(rate, float)
    return (special.entr(rate) + special.entr(1 - rate)) / math.log(2)


def capacity_bound(error_rate: Any, length: float) -> Any:
    """The most bits that a mark carries when a share of them is read wrongly: C <= L (1 - H(ε)) (Theorem 2, Eq. 8).

    Args:
        error_rate: ε, or an array of them. A rate past 1/2 counts as 1/2 (Eq. 7).
        length: L, the message's bits.

    >>> round(capacity_bound(0.11, 256))
    128
    """
    return length * np.clip(1 - entropy(np.minimum(error_rate, 0.5)), 0, 1)


def p_value(errors: int, length: int) -> float:
    """The chance of so few errors among `length` fair coins. Whole numbers keep it exact until the last division.

    >>> p_value(1, 4)
    0.3125
    """
    ways, total = 1, 0
    for count in range(errors + 1):
        total += ways
        ways = ways * (length - count) // (count + 1)
    return max(total / 2**length, math.ulp(0))


class Plan(NamedTuple):
    """Appendix A's minimal message length. Each is None where marking alone would cost the whole allowed drop."""

    closed_form: float | None
    exact: float | None


def plan_length(identity_bits: int, max_drop: float, classes: int, samples: int) -> Plan:
    """The shortest trigger mark that keeps an identity, from theory alone (Appendix A).

    `closed_form` is Eq. 20, which solves L / (D log2 B) + (B - 1) / B (1 - √(J / L)) = Δ. `exact` solves the same
    balance with true entropy in place of 4x(1 - x).

    Args:
        identity_bits: J.
        max_drop: Δ, the loss of accuracy up to which copies are to be protected.
        classes: B.
        samples: D, the number of training examples.

    >>> [round(length) for length in plan_length(1024, 0.03, 10, 100_000)]
    [1088, 1152]
    """
    for name, value, low in (("identity_bits", identity_bits, 1), ("classes", classes, 2), ("samples", samples, 1)):
        if not low <= value <= 10**15:
            raise ValueError(f"{name} is {value}; expected {low} to 10^15.")
    if not 0 < max_drop < 1:
        raise ValueError(f"max_drop is {max_drop}; expected a fraction between 0 and 1, such as 0.03 for 3 points.")
    bits_in_data, wrong_share = samples * math.log2(classes), (classes - 1) / classes
    ruinous = max_drop * bits_in_data  # Here F(L) of Eq. 16 reaches the allowed drop.
    if identity_bits >= ruinous:
        return Plan(None, None)

    def spare_bits(length: float) -> float:
        drop_left = max_drop - length / bits_in_data
        return capacity_bound(max(drop_left, 0) / (2 * wrong_share), length) - identity_bits  # Eq. 17

    p, q = bits_in_data * (wrong_share - max_drop), -wrong_share * bits_in_data * math.sqrt(identity_bits)
    # Eq. 20 is the positive root of x³ + px + q. As printed, it cancels badly for large data sets.
    root = np.roots([1, 0, p, q]).real.max()
    return Plan(float(root**2), float(optimize.brentq(spare_bits, identity_bits, ruinous, xtol=1e-10, maxiter=500)))


def minimal_length(
    lengths: Sequence[int],
    fidelity: Sequence[float],
    robustness: Sequence[float],
    identity_bits: int,
    max_drop: float,
    step: int = 50,
) -> tuple[int, float] | None:
    """Theorem 3: the shortest L, in steps of `step`, with F(L) < Δ <= F(L) + robustness(L), and its F(L).

    `robustness` is the least drop at which an attack leaves no more than the identity's bits. Both are interpolated
    between the measured lengths, and never beyond them. The length is necessary, not sufficient.
    """
    order = np.argsort(lengths)
    measured, costs, resistances = (np.asarray(values)[order] for values in (lengths, fidelity, robustness))
    shortest = max(measured[0], identity_bits)
    grid = np.arange(math.ceil(shortest / step) * step, measured[-1] + 1, step)
    for length in np.union1d(grid, measured[measured >= shortest]):
        cost = float(np.interp(length, measured, costs))
        if cost < max_drop <= cost + np.interp(length, measured, resistances):
            return int(length), cost
    return None


def certified_radii(agreeing: Any, draws: int, confidence: float = 0.99) -> np.ndarray:
    """For each bit, the ρ/σ within which no change of the weights can flip its vote under N(0, σ²) noise.

    `agreeing` counts the independent draws that read each bit rightly. The bounds are Clopper and Pearson's, and hold
    for all the bits at once.
    """
    agreeing = np.asarray(agreeing)
    lowest = special.betaincinv(np.maximum(agreeing, 1), draws - agreeing + 1, (1 - confidence) / agreeing.size)
    return np.where(agreeing > 0, np.maximum(special.ndtri(lowest), 0), 0)
