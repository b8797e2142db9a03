"""The gate's statistics and rules."""

from dataclasses import replace

import numpy as np
import pytest

from vendor_kit.gate import checks as gate
from vendor_kit.gate.checks import Gate, Outcome, Tolerances
from vendor_kit.gate.diversity import Overlap
from vendor_kit.gate.statistics import (
    chance_of_passing,
    clopper_pearson,
    critical_z,
    rows_needed,
    tango_z,
)


@pytest.mark.parametrize(
    ("count", "total", "bounds"),
    [
        (0, 299, (0.0, 0.009969146792899267)),
        (3, 1000, (0.0008181753982218001, 0.007735244718479458)),
        (20, 20, (0.8608916593317348, 1.0)),
    ],
)
def test_exact_bounds_match_known_answers(count, total, bounds):
    assert clopper_pearson(count, total, 0.05) == pytest.approx(bounds, abs=1e-9)


@pytest.mark.parametrize(
    ("worse", "better", "total", "margin", "z"),
    [
        (12, 9, 2000, 0.005, -1.4333569554290095),
        (12, 9, 2000, 0.01, -3.031735941250893),
        (0, 0, 200, 0.01, -1.4213381090374029),
        (3, 20, 500, 0.01, -4.247330026989647),
        (100, 100, 10000, 0.005, -3.439456900253469),
    ],
)
def test_tango_matches_known_answers(worse, better, total, margin, z):
    assert tango_z(worse, better, total, margin) == pytest.approx(z, abs=1e-9)


def verdicts(worse, better, total):
    """Of the base and a candidate, on benign rows."""
    rows = np.arange(total)
    after = (rows >= better) & (rows < better + worse)
    return gate.Paired(rows < better, after, np.zeros(total, np.int8), rows)


@pytest.mark.parametrize(
    ("counts", "outcome"),
    [
        ((12, 9, 2000), Outcome.PASSED),
        ((0, 0, 200), Outcome.NOT_ENOUGH_EVIDENCE),
        ((40, 5, 2000), Outcome.FAILED),
    ],
)
def test_only_a_model_shown_as_good_passes(counts, outcome):
    _, check = gate.against_base(verdicts(*counts), Tolerances())
    assert check.outcome is outcome
    assert Gate.of([check]).passed is (outcome is Outcome.PASSED)


def test_a_model_worse_by_the_margin_passes_one_time_in_twenty_however_often_it_tries():
    draws = np.random.default_rng(0).multinomial(3000, [0.02, 0.01, 0.97], (1500, 5))

    def passes(attempt, worse, better, _):
        return not gate.against_base(verdicts(worse, better, 3000), Tolerances(), attempt)[1].blocks

    passed = np.array([[passes(n, *draw) for n, draw in enumerate(tries, 1)] for tries in draws])
    assert 0.025 < passed[:, 0].mean() <= passed.any(axis=1).mean() < 0.06


def test_near_duplicates_are_one_piece_of_evidence():
    distinct = verdicts(12, 9, 2000)
    copies = replace(distinct, clusters=distinct.clusters // 10)
    assert not gate.against_base(distinct, Tolerances())[1].blocks
    assert gate.against_base(copies, Tolerances())[1].outcome is Outcome.NOT_ENOUGH_EVIDENCE


@pytest.mark.parametrize(("alerts", "blocks"), [(35, True), (12, True), (5, False), (0, False)])
def test_new_alerts_fail_past_their_margin(alerts, blocks):
    assert gate.new_alerts(np.arange(265) < alerts, Tolerances()).blocks is blocks


def test_a_larger_holdout_gives_an_equal_model_a_better_chance():
    small, large = (chance_of_passing(0.005, 0.005, rows, 0.01) for rows in (300, 3000))
    assert small < 0.5 < 0.9 < large


def test_the_rows_said_to_be_needed_give_the_chance_that_was_wanted():
    rows = rows_needed(0.02, 0.01, 0.8)
    worse, better, _ = np.random.default_rng(0).multinomial(rows, [0.01, 0.01, 0.98], 4000).T
    assert (tango_z(worse, better, rows, 0.01) < -critical_z()).mean() == pytest.approx(
        0.8, abs=0.04
    )


def test_overlap_gives_dice_and_jaccard():
    rows = np.arange(10)
    overlap = Overlap.of(rows < 4, (rows >= 2) & (rows < 6))
    assert (overlap.shared, overlap.dice, overlap.jaccard) == pytest.approx((2, 0.5, 1 / 3))
    assert Overlap.of(rows < 0, rows < 0).dice is None
