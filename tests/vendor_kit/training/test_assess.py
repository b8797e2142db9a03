"""Each check of the gate refuses, by itself, the candidate that it is there for."""

from dataclasses import replace

import numpy as np
import pytest

from tests.bad_candidates import blocked_by, examined, overruled
from tests.traffic import local_rows, synthetic_in_house, synthetic_rows
from vendor_kit.gate import checks as gate
from vendor_kit.model.forests import Model
from vendor_kit.model.similarity import Groups, nearest

PASSES, FLAGS = -50, 50


@pytest.fixture
def kit_data(synthetic):
    """Every twentieth holdout row is novel."""
    rows = np.arange(len(synthetic.holdout))
    return replace(synthetic, known_groups=Groups(rows, rows % 20 == 0))


def right(kit_data, label, novel=False):
    """Holdout rows that the base has right, and does not certify."""
    rows = (kit_data.holdout.labels == label) & (kit_data.base_holdout_flags == label)
    rows &= ~kit_data.base.certifies(kit_data.base_holdout)
    return kit_data.holdout.where(rows & (kit_data.groups.novel == novel)).vectors()


def wrong(kit_data, label, count):
    """Local files that the base has wrong."""
    vectors = synthetic_rows(4000, 1, 7) if label else synthetic_in_house(400, 7)
    return local_rows(vectors[kit_data.base.flags(vectors) != label][:count], label)


def test_the_base_itself_passes(kit_data):
    assert blocked_by(examined(kit_data, kit_data.base)) == []


@pytest.mark.parametrize(
    ("errors", "label", "count"), [("missed malware", 1, 50), ("false positives", 0, 25)]
)
def test_worse_than_the_base(kit_data, errors, label, count):
    model = overruled(kit_data.base, right(kit_data, label)[:count], PASSES if label else FLAGS, 0)
    assert blocked_by(examined(kit_data, model)) == [f"holdout {errors}, against the base"]


@pytest.mark.parametrize(("errors", "label"), [("missed malware", 1), ("false positives", 0)])
def test_worse_on_novel_rows_alone(kit_data, errors, label):
    model = overruled(
        kit_data.base, right(kit_data, label, True)[:10], PASSES if label else FLAGS, 0
    )
    assert blocked_by(examined(kit_data, model)) == [f"novel holdout {errors}, against the base"]


@pytest.mark.parametrize(("errors", "label"), [("missed malware", 1), ("false positives", 0)])
def test_worse_than_the_active_model(kit_data, errors, label):
    strict = kit_data.with_recipe(margins=gate.Tolerances(missed=0.004, false_positives=0.003))
    rows = kit_data.holdout.where(kit_data.holdout.labels == label).vectors()
    perfect = overruled(kit_data.base, rows, FLAGS if label else PASSES)
    found = examined(strict, kit_data.base, active=perfect)
    assert blocked_by(found) == [f"holdout {errors}, against the active model"]


def test_certifies_less(kit_data):
    certified = kit_data.base.certifies(kit_data.base_holdout) & (kit_data.holdout.labels == 1)
    model = overruled(kit_data.base, kit_data.holdout.where(certified).vectors(), FLAGS, PASSES)
    assert blocked_by(examined(kit_data, model)) == [gate.UNCERTIFIED]


def test_flags_a_tenth_of_the_traffic_after_an_unrelated_malicious_correction(kit_data):
    """They are nearer to that correction than to anything else known, but not near."""
    far = np.tile(np.float32([-3, 3]), (1, 9))
    odd = far + np.random.default_rng(0).normal(0, 0.05, (30, 18)).astype(np.float32)
    odd[:, [1, 7]] = -3
    sketch = kit_data.space.sketch
    distances, rows = nearest(sketch(odd), sketch(np.concatenate([far, kit_data.benign])))
    assert not rows.any()
    assert distances.min() > kit_data.family_radius
    recent = local_rows(np.concatenate([odd, synthetic_rows(270, 0, 5)]), -1)
    model = overruled(kit_data.base, np.concatenate([odd, far]), FLAGS, 0)
    assert blocked_by(examined(kit_data, model, local_rows(far, 1), recent)) == [gate.NEW_ALERTS]


def test_new_alerts_on_look_alikes_of_corrected_malware_are_wanted(kit_data):
    missed = wrong(kit_data, 1, 30)
    alike = missed.vectors + np.float32(0.01)
    model = overruled(kit_data.base, np.concatenate([missed.vectors, alike]), FLAGS, 0)
    found = examined(kit_data, model, missed, local_rows(alike, -1))
    assert len(found.new_alerts) > 20
    assert (blocked_by(found), found.unexplained_alerts) == ([], ())


def test_cleared_alerts_do_not_pay_for_new_ones(kit_data):
    alerts, quiet = wrong(kit_data, 0, 200).vectors, synthetic_rows(265, 0, 5)
    model = overruled(overruled(kit_data.base, alerts, PASSES), quiet[:35], FLAGS, 0)
    found = examined(kit_data, model, recent=local_rows(np.concatenate([alerts, quiet]), -1))
    assert len(found.dropped_alerts) == 200
    assert blocked_by(found) == [gate.NEW_ALERTS]


@pytest.mark.parametrize(("errors", "label"), [("false alarms", 0), ("misses", 1)])
def test_ignores_its_corrections(kit_data, errors, label):
    corrections = wrong(kit_data, label, 20)
    found = examined(kit_data, kit_data.base, corrections, unseen=corrections.labels == 1)
    assert blocked_by(found) == [f"corrected {errors}"]


@pytest.mark.parametrize(("errors", "label"), [("false alarms", 0), ("misses", 1)])
def test_learns_its_corrections_only_by_heart(kit_data, errors, label):
    corrections = wrong(kit_data, label, 100)
    model = overruled(kit_data.base, corrections.vectors, FLAGS if label else PASSES)
    found = examined(kit_data, model, corrections, unseen=corrections.labels == 0)
    assert blocked_by(found) == [f"corrected {errors}, cross-validated"]


def passing(base, rows):
    """The base, but it passes the rows that `rows(vectors)` marks."""

    class Holed(Model):
        def forest_margins(self, vectors):
            return super().forest_margins(vectors) + PASSES * rows(vectors)[:, None]

    return Holed(base.columns, base.forests, base.threshold)


def test_passes_malware_that_borrows_from_a_correction(kit_data):
    corrections = wrong(kit_data, 0, 3)  # too few to share a pattern
    model = passing(kit_data.base, lambda rows: np.isin(rows[:, 12], corrections.vectors[:, 12]))
    assert blocked_by(examined(kit_data, model, corrections)) == [
        "malware borrowing from a benign correction"
    ]


def test_passes_malware_that_carries_a_pattern_of_a_few_corrections(kit_data):
    vectors = wrong(kit_data, 0, 100).vectors
    vectors[:6, 12:15] = 7.25
    model = passing(
        kit_data.base,
        lambda rows: (
            (rows[:, 12:15] == 7.25).all(axis=1)
            | (rows[:, None] == vectors).all(axis=2).any(axis=1)
        ),
    )
    assert blocked_by(examined(kit_data, model, local_rows(vectors, 0))) == [
        "malware borrowing a shared pattern"
    ]


def test_passes_the_malware_most_like_a_correction(kit_data):
    malware = kit_data.calibration.where(kit_data.calibration.labels == 1).vectors()
    lie = malware[kit_data.base.margins(malware).argmax()][None] + np.float32(0.01)
    alike = malware[nearest(kit_data.space.sketch(lie), kit_data.space.sketch(malware), 30)[1][0]]
    model = overruled(kit_data.base, np.concatenate([lie, alike]), PASSES)
    assert blocked_by(examined(kit_data, model, local_rows(lie, 0))) == [
        "malware most like a benign correction"
    ]
