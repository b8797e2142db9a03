"""Splits, constraints, AUT and the class ratio."""

from dataclasses import replace

import numpy as np
import pytest

from tests.dated_rows import dated, monthly
from vendor_kit.common.errors import InsituError
from vendor_kit.evaluation.decay import Counts, aut, benign_weight
from vendor_kit.evaluation.ratio import downsample, error_for, rebalance, search_ratio
from vendor_kit.evaluation.slots import realistic, schedule, shared_period, split_by_time
from vendor_kit.kit.plan import BuildSettings, make_recipe
from vendor_kit.kit.split import split_rows
from vendor_kit.model.rows import Rows


@pytest.fixture(scope="module")
def answers(known):
    return known("tesseract")


def days(dates):
    return np.array(dates, "M8[D]")


def listed(split):
    return split[0].tolist(), [slot.rows.tolist() for slot in split[1]]


def test_aut_matches_the_reference(answers):
    for case in answers["aut"]:
        if "quirk" not in case and case["aut"] is not None:
            assert aut(case["values"]) == pytest.approx(case["aut"])
    assert aut([0.9]) is None
    assert aut([0.9, None, 0.7]) == pytest.approx(0.8)


def test_splits_match_the_reference_without_its_quirks(answers):
    by_month, by_quarter, _, late_start, creeping = answers["split"]
    for case, months in ((by_month, (2, 1)), (by_quarter, (3, 3))):
        assert listed(split_by_time(days(case["t"]), *months)) == (case["train"], case["tests"])
    late = split_by_time(days(late_start["t"]), 1, 2, np.datetime64("2020-02"))
    assert listed(late) == ([6, 2], late_start["tests"])
    months = days(creeping["t"]).astype("M8[M]")
    _, slots = split_by_time(days(creeping["t"]), 1)
    assert all((months[slot.rows] == slot.start).all() for slot in slots)


@pytest.mark.parametrize("seed", range(10))
def test_training_strictly_precedes_every_slot(seed):
    random = np.random.default_rng(seed)
    seen = np.datetime64("2019-12-31") + random.integers(500, size=2000)
    training, slots = split_by_time(seen, int(random.integers(1, 9)), int(random.integers(1, 4)))
    parts = [training, *(slot.rows for slot in slots)]
    assert sorted(np.concatenate(parts)) == list(range(2000))
    assert all(seen[parts[n]].max() < seen[parts[n + 1]].min() for n in range(len(slots)))


def test_constraints_match_the_reference_without_its_quirks(answers):
    for case in answers["c2"]:
        ok = shared_period(days(case["t"]), np.array(case["y"])).all()
        assert ok == (case["ok"] and "quirk" not in case)
    for case in answers["c3"]:
        assert realistic(case["n_pos"] / case["n"], case["target"]) == (
            case["ok"] or "quirk" in case
        )


def test_slot_metrics_match_the_reference(answers):
    case = answers["slot_metrics"][0]
    flagged, labels = ([np.array(row) for row in case[key]] for key in ("y_pred", "y_true"))
    counts = list(map(Counts.of, flagged, labels, strict=True))
    assert counts == list(zip(case["tp"], case["fn"], case["fp"], case["tn"], strict=True))
    assert [slot.recall for slot in counts] == pytest.approx(case["tpr"])
    assert [slot.false_positive_rate for slot in counts] == pytest.approx(case["fpr"])
    assert [slot.f1 for slot in counts] == pytest.approx([*case["f1"][:2], None])
    pooled = Counts.of(np.concatenate(flagged), np.concatenate(labels))
    for target, error in case["error_for_target"].items():
        assert error_for(target, pooled) == pytest.approx(error)


def test_reweighting_gives_the_precision_of_real_traffic():
    labels, flagged = np.repeat([1, 0], 100), np.repeat([1, 0, 1, 0], [90, 10, 5, 95])
    counts = Counts.of(flagged, labels, benign_weight(0.5, 0.1))
    assert counts.precision == pytest.approx(0.1 * 0.9 / (0.1 * 0.9 + 0.9 * 0.05))


def test_downsampling_matches_the_reference(answers):
    for case in answers["downsample"][:-1]:
        labels = np.repeat([0, 1], [case["n_neg"], case["n_pos"]])
        kept = labels[downsample(labels, case["rate"], np.random.default_rng(0))]
        assert np.bincount(kept).tolist() == [case["kept_neg"], case["kept_pos"]]


def test_each_breach_is_named_and_mended():
    seen, labels = monthly(
        (9, 0), (9, 0), (9, 0), (9, 1), (9, 1), (9, 0), (5, 5), (10, 1), (0, 0), (9, 1)
    )
    sha256 = [f"{number}" for number in range(len(labels))]
    sha256[-21] = sha256[30]
    planned = schedule(dated(seen, labels, sha256=sha256), 4)
    assert [(breach.constraint, breach.where) for breach in planned.breaches] == [
        ("C2", "training window"),
        ("C1", "test slots"),
        ("C2", "2020-06"),
        ("C2", "2020-09"),
        ("C3", "2020-07"),
    ]
    assert planned.training.tolist() == list(range(18, 37))
    assert [len(slot.rows) for slot in planned.slots] == [10] * 4
    assert planned.malware_share == 0.1


def test_a_partial_last_slot_is_flagged():
    seen, labels = monthly(*[(9, 1)] * 6)
    by_month = dated(seen, labels)
    assert [schedule(by_month, 1, months).ends_early for months in (1, 2)] == [False, True]
    for day, early in ((10, True), (28, False)):
        assert schedule(dated(seen + np.timedelta64(day, "D"), labels), 1).ends_early == early


def test_a_balanced_test_set_is_named():
    (breach,) = schedule(dated(*monthly(*[(5, 5)] * 3)), 1).breaches
    assert breach.constraint == "C3"
    assert "50%" in breach.found


@pytest.mark.parametrize(
    ("counts", "months", "message"),
    [
        ([(0, 5), (0, 0), (0, 0), (9, 0), (9, 1), (9, 1)], 4, "C2.*malicious rows from 2020-01"),
        ([(9, 1)] * 3, 2, "has 1 after 2 months"),
        ([(9, 1), (9, 0), (9, 0)], 1, "C2, 2020-03.*no malicious rows"),
    ],
)
def test_what_cannot_be_mended_is_refused(counts, months, message):
    with pytest.raises(InsituError, match=message):
        schedule(dated(*monthly(*counts)), months)


def test_a_window_outside_the_table_is_refused():
    with pytest.raises(InsituError, match="runs from 2020-01 to 2020-03"):
        schedule(dated(*monthly(*[(9, 1)] * 3)), 1, start=np.datetime64("2015-01"))


def test_undated_rows_are_refused():
    with pytest.raises(InsituError, match="1 of 2 rows have no `seen`"):
        schedule(dated(["2020-01-01", "NaT"], [0, 1]), 1)


def test_ratio_search_stays_in_time_and_under_the_error_limit():
    seen, labels = monthly(*[(900, 100)] * 12)
    values = np.random.default_rng(0).normal(2.0 * labels)

    def bayes(training, validation):
        assert seen[training].max() < np.datetime64("2020-09") <= seen[validation].min()
        share = labels[training].mean()
        return values[validation] > 1 + np.log((1 - share) / share) / 2

    found = search_ratio(labels, seen, bayes, np.random.default_rng(0), "recall")
    assert [trial.share for trial in found.trials] == pytest.approx(np.arange(1, 13) / 20)
    allowed = [trial.share for trial in found.trials if trial.error <= 0.05]
    assert found.natural == 0.1 < found.best == max(allowed) < 0.6
    hopeless = search_ratio(
        labels, seen, lambda _, rows: labels[rows] == 0, np.random.default_rng(0)
    )
    assert hopeless.best == 0.1


def test_rebalancing_thins_the_training_set_and_never_reads_the_holdout():
    seen, labels = monthly(*[(170, 30)] * 8)
    vectors = np.random.default_rng(0).normal(labels[:, None], size=(len(labels), 4))
    rows = Rows.of(vectors.astype(np.float32), labels)
    split = split_rows(rows, seen)
    recipe = make_recipe(tuple("abcd"), rows, 0.05, BuildSettings(learner={"trees": 5}))
    thinned, found = rebalance(recipe, split, rows, seen)
    assert thinned.training.labels.mean() == pytest.approx(found.best, abs=0.01)
    assert thinned.holdout is split.holdout

    flipped = np.where(rows.among(split.holdout.digests), 1 - labels, labels)
    assert rebalance(recipe, split, replace(rows, labels=flipped), seen)[1] == found
    with pytest.raises(InsituError, match="`seen` date"):
        rebalance(recipe, split, rows, np.full_like(seen, "NaT"))


def test_ratio_search_needs_three_months():
    seen, labels = monthly((9, 1), (9, 1))
    with pytest.raises(InsituError, match="three months"):
        search_ratio(labels, seen, None, np.random.default_rng(0))
