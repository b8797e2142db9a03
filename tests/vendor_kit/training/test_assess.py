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
def material(synthetic):
    """Every twentieth holdout row is novel."""
    rows = np.arange(len(synthetic.holdout))
    return replace(synthetic, known_groups=Groups(rows, rows % 20 == 0))


def right(material, label, novel=False):
    """Holdout rows that the base has right, and does not certify."""
    rows = (material.holdout.labels == label) & (material.base_holdout_flags == label)
    rows &= ~material.base.certifies(material.base_holdout)
    return material.holdout.where(rows & (material.groups.novel == novel)).vectors()


def wrong(material, label, count):
    """Local files that the base has wrong."""
    vectors = synthetic_rows(4000, 1, 7) if label else synthetic_in_house(400, 7)
    return local_rows(vectors[material.base.flags(vectors) != label][:count], label)


def test_the_base_itself_passes(material):
    assert blocked_by(examined(material, material.base)) == []


@pytest.mark.parametrize(
    ("errors", "label", "count"), [("missed malware", 1, 50), ("false positives", 0, 25)]
)
def test_worse_than_the_base(material, errors, label, count):
    model = overruled(material.base, right(material, label)[:count], PASSES if label else FLAGS, 0)
    assert blocked_by(examined(material, model)) == [f"holdout {errors}, against the base"]


@pytest.mark.parametrize(("errors", "label"), [("missed malware", 1), ("false positives", 0)])
def test_worse_on_novel_rows_alone(material, errors, label):
    model = overruled(
        material.base, right(material, label, True)[:10], PASSES if label else FLAGS, 0
    )
    assert blocked_by(examined(material, model)) == [f"novel holdout {errors}, against the base"]


@pytest.mark.parametrize(("errors", "label"), [("missed malware", 1), ("false positives", 0)])
def test_worse_than_the_active_model(material, errors, label):
    strict = material.with_recipe(margins=gate.Margins(missed=0.004, false_positives=0.003))
    rows = material.holdout.where(material.holdout.labels == label).vectors()
    perfect = overruled(material.base, rows, FLAGS if label else PASSES)
    found = examined(strict, material.base, active=perfect)
    assert blocked_by(found) == [f"holdout {errors}, against the active model"]


def test_certifies_less(material):
    certified = material.base.certifies(material.base_holdout) & (material.holdout.labels == 1)
    model = overruled(material.base, material.holdout.where(certified).vectors(), FLAGS, PASSES)
    assert blocked_by(examined(material, model)) == [gate.UNCERTIFIED]


def test_flags_a_tenth_of_the_traffic_after_an_unrelated_malicious_correction(material):
    """They are nearer to that correction than to anything else known, but not near."""
    far = np.full((1, 18), -2, np.float32)
    far[:, ::2] = 3
    odd = far + np.random.default_rng(0).normal(0, 2.5, (30, 18)).astype(np.float32) * (
        np.arange(18) < 12
    )
    odd[:, 12:] = -3
    recent = local_rows(np.concatenate([odd, synthetic_rows(270, 0, 5)]), -1)
    model = overruled(material.base, np.concatenate([odd, far]), FLAGS, 0)
    assert blocked_by(examined(material, model, local_rows(far, 1), recent)) == [gate.NEW_ALERTS]


def test_new_alerts_on_look_alikes_of_corrected_malware_are_wanted(material):
    missed = wrong(material, 1, 30)
    alike = missed.vectors + np.float32(0.01)
    model = overruled(material.base, np.concatenate([missed.vectors, alike]), FLAGS, 0)
    found = examined(material, model, missed, local_rows(alike, -1))
    assert len(found.new_alerts) > 20
    assert (blocked_by(found), found.unexplained_alerts) == ([], ())


def test_cleared_alerts_do_not_pay_for_new_ones(material):
    alerts, quiet = wrong(material, 0, 200).vectors, synthetic_rows(265, 0, 5)
    model = overruled(overruled(material.base, alerts, PASSES), quiet[:35], FLAGS, 0)
    found = examined(material, model, recent=local_rows(np.concatenate([alerts, quiet]), -1))
    assert len(found.dropped_alerts) == 200
    assert blocked_by(found) == [gate.NEW_ALERTS]


@pytest.mark.parametrize(("errors", "label"), [("false alarms", 0), ("misses", 1)])
def test_ignores_its_corrections(material, errors, label):
    corrections = wrong(material, label, 20)
    found = examined(material, material.base, corrections, unseen=corrections.labels == 1)
    assert blocked_by(found) == [f"corrected {errors}"]


@pytest.mark.parametrize(("errors", "label"), [("false alarms", 0), ("misses", 1)])
def test_learns_its_corrections_only_by_heart(material, errors, label):
    corrections = wrong(material, label, 100)
    model = overruled(material.base, corrections.vectors, FLAGS if label else PASSES)
    found = examined(material, model, corrections, unseen=corrections.labels == 0)
    assert blocked_by(found) == [f"corrected {errors}, cross-validated"]


def passing(base, rows):
    """The base, but it passes the rows that `rows(vectors)` marks."""

    class Holed(Model):
        def forest_margins(self, vectors):
            return super().forest_margins(vectors) + PASSES * rows(vectors)[:, None]

    return Holed(base.columns, base.forests, base.threshold)


def test_passes_malware_that_borrows_from_a_correction(material):
    corrections = wrong(material, 0, 3)  # too few to share a pattern
    model = passing(material.base, lambda rows: np.isin(rows[:, 12], corrections.vectors[:, 12]))
    assert blocked_by(examined(material, model, corrections)) == [
        "malware borrowing from a benign correction"
    ]


def test_passes_malware_that_carries_a_pattern_of_a_few_corrections(material):
    vectors = wrong(material, 0, 100).vectors
    vectors[:6, 12:15] = 7.25
    model = passing(
        material.base,
        lambda rows: (
            (rows[:, 12:15] == 7.25).all(axis=1)
            | (rows[:, None] == vectors).all(axis=2).any(axis=1)
        ),
    )
    assert blocked_by(examined(material, model, local_rows(vectors, 0))) == [
        "malware borrowing a shared pattern"
    ]


def test_passes_the_malware_most_like_a_correction(material):
    malware = material.calibration.where(material.calibration.labels == 1).vectors()
    lie = malware[material.base.margins(malware).argmax()][None] + np.float32(0.01)
    alike = malware[nearest(material.space.sketch(lie), material.space.sketch(malware), 30)[1][0]]
    model = overruled(material.base, np.concatenate([lie, alike]), PASSES)
    assert blocked_by(examined(material, model, local_rows(lie, 0))) == [
        "malware most like a benign correction"
    ]
