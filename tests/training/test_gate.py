"""The gate's statistics and rules."""

import numpy as np
import pytest

from vendor_kit.gate import checks as gate
from vendor_kit.gate.checks import Gate, Margins, Outcome
from vendor_kit.gate.diversity import Overlap
from vendor_kit.gate.statistics import chance_of_passing, clopper_pearson, tango_z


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
    return rows < better, (rows >= better) & (rows < better + worse), np.zeros(total, np.int8)


@pytest.mark.parametrize(
    ("counts", "outcome"),
    [
        ((12, 9, 2000), Outcome.PASSED),
        ((0, 0, 200), Outcome.NOT_ENOUGH_EVIDENCE),
        ((40, 5, 2000), Outcome.FAILED),
    ],
)
def test_only_a_model_shown_as_good_passes(counts, outcome):
    _, check = gate.against_base(*verdicts(*counts), Margins())
    assert check.outcome is outcome
    assert Gate.of([check]).passed is (outcome is Outcome.PASSED)


def test_a_model_worse_by_the_margin_passes_about_one_time_in_twenty():
    draws = np.random.default_rng(0).multinomial(3000, [0.02, 0.01, 0.97], 2000)
    checks = (gate.against_base(*verdicts(b, c, 3000), Margins())[1] for b, c, _ in draws)
    assert 0.03 < np.mean([not check.blocks for check in checks]) < 0.065


def test_new_alerts_fail_unless_they_resemble_corrected_malware():
    active, candidate, _ = verdicts(60, 0, 1000)
    assert gate.alert_rate(active, candidate, active, Margins()).blocks
    assert not gate.alert_rate(active, candidate, candidate, Margins()).blocks


def test_a_larger_holdout_gives_an_equal_model_a_better_chance():
    assert chance_of_passing(0.01, 300, 0.01) < 0.5 < chance_of_passing(0.01, 3000, 0.01)


def test_overlap_gives_dice_and_jaccard():
    rows = np.arange(10)
    overlap = Overlap.of(rows < 4, (rows >= 2) & (rows < 6))
    assert (overlap.shared, overlap.dice, overlap.jaccard) == pytest.approx((2, 0.5, 1 / 3))
    assert Overlap.of(rows < 0, rows < 0).dice is None
