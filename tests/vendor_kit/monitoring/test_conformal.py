import itertools
from dataclasses import replace

import numpy as np
import pytest

from vendor_kit.common.errors import InsituError
from vendor_kit.monitoring.conformal import Conformal, Cutoffs, quartile_cutoffs, search_cutoffs


@pytest.fixture(scope="module")
def answers(known):
    return known("transcendent")


@pytest.fixture(scope="module")
def calibration(answers):
    rows = answers["calibration"]
    return np.array(rows["score"]), np.array(rows["y"])


@pytest.fixture(scope="module")
def conformal(calibration):
    return Conformal.fit(*calibration, 0.0)


def credibility_named(answers, name):
    return np.array(answers[name.removesuffix(".cred")]["cred"])


@pytest.mark.parametrize(
    ("rows", "values"),
    [("test", "test_pvalues"), ("calibration", "calibration_pvalues_for_predicted_label")],
)
def test_p_values_match_the_reference(answers, conformal, rows, values):
    assessed = conformal.assess(np.array(answers[rows]["score"]))
    assert assessed.credibility == pytest.approx(answers[values]["cred"])
    assert assessed.confidence == pytest.approx(answers[values]["conf"])


def test_quartiles_match_the_reference(answers, calibration):
    margins, labels = calibration
    right = (margins > 0) == labels
    for case, quartile in itertools.product(answers["quartiles"], (1, 2, 3)):
        rows = {"correct": right, "incorrect": ~right, "all": slice(None)}[case["consider"]]
        credibility = credibility_named(answers, case["of"])[rows]
        expected = case["thresholds"][f"q{quartile}"]
        found = quartile_cutoffs(credibility, margins[rows] > 0, quartile)
        assert found == pytest.approx((expected["gw"], expected["mw"]))


def test_rejection_matches_the_reference(answers, conformal):
    cases = [case for case in answers["rejection_on_test"] if "conf" not in case["thresholds"]]
    assert len(cases) == 2
    for case in cases:
        least = case["thresholds"]["cred"]
        cut = replace(conformal, cutoffs=Cutoffs(least["gw"], least["mw"]))
        assert cut.assess(np.array(answers["test"]["score"])).reliable.tolist() == case["keep"]


def test_search_finds_the_reference_optimum(answers, calibration):
    margins, labels = calibration
    for case in answers["search_optimum_on_calibration"]:
        share = case["min_kept_per_true_class"]
        credibility = credibility_named(answers, case["of"])
        found = search_cutoffs(credibility, margins > 0, labels, (share, share))
        assert found == pytest.approx((case["thresholds"]["gw"], case["thresholds"]["mw"]))


@pytest.mark.parametrize("seed", range(25))
def test_search_equals_trying_every_pair(seed):
    random = np.random.default_rng(seed)
    labels = (random.random(60) < 0.4).astype(np.int8)
    margins = np.round(random.normal(2.0 * labels - 1), 1)
    flagged = margins >= 0
    credibility = Conformal.fit(margins, labels, 0.0).assess(margins).credibility

    def merit(low, high):
        kept = credibility >= np.where(flagged, high, low)
        if kept[labels == 0].mean() < 0.8 or kept[labels == 1].mean() < 0.7:
            return -1, 0
        hits = (kept & flagged & (labels == 1)).sum()
        return 2 * hits / ((kept & flagged).sum() + labels[kept].sum()), kept.sum()

    levels = np.unique(credibility)
    best = max(itertools.starmap(merit, itertools.product(levels, levels)))
    assert merit(*search_cutoffs(credibility, flagged, labels, (0.8, 0.7))) == best


def test_a_margin_on_the_threshold_is_malicious():
    conformal = Conformal.fit(np.array([-2.0, -1, 0, 1, 2]), np.array([0, 0, 1, 1, 1]), 0.0)
    assert conformal.assess(np.zeros(1)).credibility == pytest.approx([1 / 3])


def test_bytes_round_trip(conformal):
    margins = np.linspace(-6, 6, 97)
    before = conformal.assess(margins)
    after = Conformal.from_bytes(conformal.to_bytes()).assess(margins)
    for name in vars(before):
        assert np.array_equal(getattr(before, name), getattr(after, name))


def test_damaged_or_newer_bytes_are_refused(conformal):
    whole = conformal.to_bytes()
    for content in (b"", whole[:30], whole[:-8], whole + b"\0", b"x" + whole[1:]):
        with pytest.raises(InsituError, match="damaged"):
            Conformal.from_bytes(content)
    with pytest.raises(InsituError, match="format 2"):
        Conformal.from_bytes(whole[:16] + b"\2" + whole[17:])


def test_one_class_is_refused():
    with pytest.raises(InsituError, match="0 malicious"):
        Conformal.fit(np.arange(4.0), np.zeros(4, np.int8), 2.0)
