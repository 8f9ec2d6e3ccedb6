import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from capacity_jax import AttackSettings, Estimate, capacity_bound, plan_length
from capacity_jax.algorithm_1 import Curve, Point, measured_steps, paired_drop, run_algorithm_1
from capacity_jax.theory import certified_radii, entropy, minimal_length, p_value

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)
outcomes = st.lists(st.tuples(st.floats(0, 1), st.floats(-0.05, 0.3)), min_size=1, max_size=12)


@pytest.mark.parametrize(
    ("bits", "drop", "closed_form", "exact"),
    [
        (256, 0.01, 261.3230, 268.4079),
        (256, 0.03, 273.4419, 290.7178),
        (1024, 0.01, 1039.8136, 1062.0830),
        (1024, 0.03, 1087.6366, 1151.5871),
    ],
)
def test_appendix_a_gives_the_reference_values(bits, drop, closed_form, exact):
    assert plan_length(bits, drop, 10, 100_000) == pytest.approx((closed_form, exact), abs=1e-4)


@seeded
@given(st.integers(1, 4096), st.floats(1e-3, 0.9), st.integers(2, 1000), st.integers(10, 10**10))
def test_a_plan_solves_equation_19_or_has_no_solution(bits, drop, classes, samples):
    plan, in_data = plan_length(bits, drop, classes, samples), samples * math.log2(classes)
    if bits / in_data >= drop:
        assert plan == (None, None)
    else:
        robustness = (classes - 1) / classes * (1 - math.sqrt(bits / plan.closed_form))
        assert plan.closed_form / in_data + robustness == pytest.approx(drop, abs=1e-7)
        assert bits <= plan.closed_form * (1 + 1e-9) <= plan.exact * (1 + 1e-8)


def test_entropy_and_p_values_match_scipy():
    assert entropy(0.11) == pytest.approx(stats.entropy([0.11, 0.89], base=2))
    assert capacity_bound([0, 0.5, 0.9], 256).tolist() == [256, 0, 0]
    for errors, length in itertools.product((0, 30, 128, 256), (256, 1000)):
        assert p_value(errors, length) == pytest.approx(stats.binom.cdf(errors, length, 0.5), rel=1e-9, abs=0)
    assert p_value(89, 256) < 1e-6 < p_value(90, 256)
    assert p_value(435, 1024) < 1e-6 < p_value(436, 1024)
    assert p_value(0, 4096) > 0


def test_the_certificate_is_limited_by_its_draws_and_the_number_of_bits():
    assert certified_radii([100], 100) == pytest.approx(1.70, abs=0.005)
    assert certified_radii([100] * 256, 100) == pytest.approx(1.30, abs=0.005)
    assert certified_radii([0, 50, 60], 100).tolist() == [0, 0, 0]


def test_theorem_3_steps_by_50_and_never_ruins_the_model_or_extrapolates():
    assert minimal_length([256, 1256], [0, 0.01], [0, 0.03], 200, 0.02) == (800, pytest.approx(0.00544))
    assert minimal_length([256, 512], [0.03, 0.04], [0, 0], 200, 0.02) is None
    assert minimal_length([256, 512], [0, 0], [0, 0.019], 200, 0.02) is None


def follow(attack, steps=40, spaced=False):
    def drop(model):
        return model[1], 0.001

    attacked = measured_steps(attack, steps, spaced)
    return run_algorithm_1((0, 0), attacked, lambda model: model[0], drop, 256, AttackSettings(steps=steps))


@seeded
@given(outcomes, st.integers(1, 50), st.booleans())
def test_algorithm_1_stops_an_endless_attack_and_says_why(models, steps, spaced):
    points, stop = follow(itertools.cycle(models), steps, spaced)
    reasons = {
        "step limit": points[-1].step == steps,
        "drop limit": points[-1].drop > 0.1,
        "capacity floor": capacity_bound(points[-1].error_rate, 256) <= 1,
    }
    assert reasons[stop]
    assert points[-1].step <= steps


@seeded
@given(outcomes, outcomes, st.floats(0, 0.4), st.floats(0, 0.4))
def test_theorem_1_capacity_is_bounded_and_falls_with_the_drop_and_with_more_attacks(first, second, low, rise):
    both = Estimate(256, 64, (Curve("a", 1, 0, *follow(first)), Curve("b", 1, 1, *follow(second))))
    assert 0 <= both.capacity(low + rise) <= both.capacity(low) <= both.under(["a"]).capacity(low) <= 256
    assert both.capacity(low) <= both.over_seeds(low).mean + 1e-9


def test_a_curve_is_a_step_function_that_counts_negative_drops_and_admits_what_it_did_not_reach():
    points = [Point(0, 0, 0, 0), Point(1, 0.1, -0.002, 0), Point(2, 0.2, 0.02, 0)]
    found = Estimate(256, 64, (Curve("a", None, None, points, "step limit"),))
    assert found.capacity(0) == found.capacity(0.0199) == capacity_bound(0.1, 256)
    assert found.capacity(0.02) == found.capacity(0.5) == capacity_bound(0.2, 256)
    assert (found.cheapest_break(), found.robustness) == (None, 0.02)


def test_the_drop_has_a_paired_standard_error():
    before, after = np.random.default_rng(0).random((2, 500)) < 0.8
    differences = before.astype(float) - after
    assert paired_drop(before, after) == pytest.approx((differences.mean(), stats.sem(differences)))


def test_the_interval_over_seeds_is_students():
    rates = 0.10, 0.11, 0.13
    curves = tuple(Curve("a", 1, seed, [Point(1, rate, 0, 0)], "step limit") for seed, rate in enumerate(rates))
    each = capacity_bound(rates, 256)
    mean, interval = Estimate(256, 64, curves).over_seeds(0)
    assert (mean, *interval) == pytest.approx((each.mean(), *stats.t.interval(0.95, 2, each.mean(), stats.sem(each))))
