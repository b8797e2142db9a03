"""Honest retrains on synthetic rows, with several secrets."""

from dataclasses import replace
from itertools import cycle

import numpy as np
import pytest

from tests.bad_candidates import blocked_by
from tests.traffic import local_rows, synthetic_in_house, synthetic_rows
from vendor_kit.gate.checks import Tolerances
from vendor_kit.model.forests import Forest, Model
from vendor_kit.model.guarantee import ControlRules
from vendor_kit.model.rewriting import scaled
from vendor_kit.model.threshold import as_score
from vendor_kit.training import fit
from vendor_kit.training.candidate import Forests
from vendor_kit.training.local import restraining_scans
from vendor_kit.training.plain import train_certified
from vendor_kit.training.retrain import SiteState, first_day_model, retrain
from vendor_kit.training.settings import Hardening, Learner
from vendor_kit.training.site_forests import SiteTrainer, TrainingSet


@pytest.mark.parametrize("seed", range(4))
def test_corrections_carry_over_and_nothing_else_gets_worse(synthetic, seed):
    base, (seen, unseen) = synthetic.base, np.split(synthetic_in_house(600, seed + 2), 2)
    ordinary = synthetic_rows(1000, 0, seed + 2)
    corrections = local_rows(seen[base.flags(seen)][:60], 0)
    # Its classes overlap so much that one false positive more or less moves the misses by a point.
    kit_data = synthetic.with_recipe(margins=Tolerances(missed=0.03))
    done = retrain(kit_data, SiteState(bytes([seed]), corrections, local_rows(ordinary, -1)))
    model, found = done.candidate.model, done.assessment
    assert blocked_by(found) == []
    cleared = 1 - model.flags(unseen[base.flags(unseen)]).mean()
    assert cleared > 0.85
    assert found.trained.base.false_positives.total == len(corrections) == 60
    assert found.held_out.false_positives_fixed.total == 60
    assert found.held_out.false_positives_fixed.rate == pytest.approx(cleared, abs=0.12)
    benign = synthetic.calibration.where(synthetic.calibration.labels == 0)
    assert benign.flags(model).mean() <= synthetic.recipe.target_fpr
    assert found.candidate.certified.rate > found.base_on_holdout.certified.rate - 0.1


def test_cross_validation_sees_that_scattered_corrections_do_not_carry_over(synthetic):
    benign = synthetic_rows(6000, 0, 3)
    corrections = local_rows(benign[np.argsort(-synthetic.base.margins(benign))[:30]], 0)
    found = retrain(synthetic, SiteState(b"1", corrections)).assessment
    assert (
        found.held_out.false_positives_fixed.rate < found.trained.false_positives_fixed.rate - 0.25
    )


def test_unlabelled_scans_restrain_new_alerts(synthetic):
    near = synthetic_rows(20000, 0, 4)
    near = near[~synthetic.base.flags(near)]
    near = near[np.argsort(-synthetic.base.margins(near))[:300]]
    free = first_day_model(synthetic, b"1").flags(near).sum()
    found = retrain(synthetic, SiteState(b"1", recent=local_rows(near, -1))).assessment
    assert len(found.new_alerts) < free / 2


def test_a_flood_of_unlabelled_malware_clears_none_of_it(synthetic):
    """Whoever can send files to a site can send these, and the ones that pass as well."""
    flood, other = synthetic_rows(5000, 1, 5), synthetic_rows(3000, 1, 6)
    none, recent = local_rows(flood[:0], 0), local_rows(flood, -1)
    used = restraining_scans(synthetic, synthetic.base, none, recent)
    assert len(used)
    assert not synthetic.base.flags(used.vectors).any()
    flooded = retrain(synthetic, SiteState(b"1", recent=recent)).candidate.model
    quiet = first_day_model(synthetic, b"1")
    assert flooded.flags(other).mean() > quiet.flags(other).mean() - 0.015


def test_unlabelled_scans_do_not_clear_their_flagged_neighbours(synthetic):
    """The site sees only the files of a family that pass, and none of those that alert."""
    family = synthetic_rows(2000, 1, 9) * np.float32(0.3) + np.float32(0.25)
    excess = synthetic.base.margins(family) - synthetic.base.raw_threshold
    passing, firm = family[excess < 0], family[excess > 1.5]
    assert min(len(passing), len(firm)) > 100
    seen = retrain(synthetic, SiteState(b"1", recent=local_rows(passing, -1))).candidate.model
    assert seen.flags(firm).mean() > 0.85


def test_benign_corrections_are_no_cheap_way_to_remove_the_floor(synthetic):
    """Files at the top of every growing column would, if cleared, clear all that lie below."""
    lies = synthetic_rows(40, 1, 8)
    lies[:, 6:12] = 9
    found = retrain(synthetic, SiteState(b"1", local_rows(lies, 0))).assessment
    kept = found.candidate.certified.rate > found.base_on_holdout.certified.rate - 0.12
    assert kept or not found.gate.passed


def test_each_refusal_on_the_same_evidence_raises_the_bar(synthetic):
    first = retrain(synthetic, SiteState(b"1"))
    refused = frozenset({"a", "b", first.candidate.model.digest})
    again = retrain(synthetic, SiteState(b"1", refused=refused)).assessment
    assert (first.assessment.attempt, again.attempt) == (1, 3)
    assert "try 3 on the same evidence" in again.gate.checks[0].reason


@pytest.mark.parametrize("column_share", [0.4, 1])
def test_giving_up_threads_and_taking_them_back_changes_no_tree(
    synthetic, monkeypatch, column_share
):
    """LightGBM lays its bins out by column for the first share, and by row for the second."""
    recipe = synthetic.with_recipe(learner=Learner(column_share=column_share)).recipe
    monkeypatch.setattr(fit, "_CELLS_FOR_THREADS", 0)
    monkeypatch.setattr(fit, "_SECONDS_WATCHED", 0)
    texts = set()
    for least_use, busy in ((0, int), (9, int), (0, cycle([2, 1, 0]).__next__)):
        monkeypatch.setattr(fit, "_LEAST_USE", least_use)
        trainer = fit.Trainer(recipe, 3, np.random.default_rng(0), busy=busy)
        texts.add(trainer.fit([fit.Part(synthetic.training)], 20).boosters[0].text)
    assert len(texts) == 1


def test_a_retrain_gives_the_same_model_and_findings_on_any_number_of_threads(synthetic_kit):
    kit_data, local = synthetic_kit.kit_data, synthetic_in_house(300, 2)
    site = SiteState(b"1", local_rows(local[kit_data.base.flags(local)][:30], 0))
    alone, shared = (
        retrain(each, site, evasions=synthetic_kit.evasions, threads=threads)
        for each, threads in ((kit_data, 1), (kit_data.for_training(), 3))
    )
    assert alone.candidate.model.digest == shared.candidate.model.digest
    assert alone.assessment == shared.assessment
    assert alone.assessment.held_out.false_positives_fixed.total == 30


@pytest.mark.parametrize("offset", [-6, 6])
def test_a_site_learns_the_same_on_top_of_a_base_whose_scores_are_all_too_low_or_too_high(
    synthetic, offset
):
    """As are those of a vendor's model that learnt other shares or weights of the classes."""
    on_top = synthetic.with_recipe(
        on_top_of_base=True, hardening=Hardening(base_share=1, evasions=0, certified_share=0)
    )
    main, cut = synthetic.base.forests[0], synthetic.base.raw_threshold
    constant = scaled(main.boosters[0], 0)
    recent, models = local_rows(synthetic_rows(300, 0, 3), -1), []
    for moved in (0, offset):
        leaves = np.where(
            constant.nodes.column < 0, moved / len(constant.nodes.roots), constant.nodes.value
        )
        extra = replace(constant, nodes=constant.nodes._replace(value=leaves))
        base = Model(
            on_top.recipe.columns, (Forest((*main.boosters, extra)),), as_score(cut + moved)
        )
        models.append(retrain(replace(on_top, base=base), SiteState(b"1", recent=recent)).candidate)
    assert models[1].calibration_margins == pytest.approx(models[0].calibration_margins, abs=0.01)


def test_on_top_of_the_whole_base_a_site_with_nothing_to_learn_keeps_its_scores(synthetic):
    hardening = Hardening(base_share=1, evasions=0, certified_share=0)
    on_top = synthetic.with_recipe(on_top_of_base=True, hardening=hardening)
    margins = on_top.calibration.margins(first_day_model(on_top, b"1"))
    assert margins == pytest.approx(on_top.base_calibration[:, 0] + on_top.base_shift, abs=0.01)


def test_both_forests_grow_with_the_corrections(synthetic):
    """With a first day's trees, a year of corrections is left half learnt."""
    kit_data = synthetic.with_recipe(
        hardening=Hardening(base_share=0.5, evasions=0), learner=Learner(trees=20)
    )
    rows = synthetic_rows(len(kit_data.training) // 4, 0, 5)
    trees = []
    for count in (0, len(rows) // 2, len(rows)):
        trainer = SiteTrainer(kit_data, b"1", kit_data.base, local_rows(rows[:0], -1))
        corrections = local_rows(rows[:count], 1)
        forests = Forests.train(
            trainer, TrainingSet(kit_data.training, corrections, kit_data.recipe.hardening)
        )
        trees.append([len(f.boosters[-1].nodes.roots) for f in (forests.main, forests.certified)])
    assert np.array(trees) == pytest.approx(np.array([[10, 10], [20, 20], [30, 30]]), abs=1)


def test_the_certified_forest_leaves_out_the_corrections_that_would_free_most_malware(synthetic):
    """Where every column can only grow, a file at the top of all of them lies above all malware."""
    recipe = synthetic.recipe.model_copy(update={"control": ControlRules(grow=("*",))})
    trainer = fit.Trainer(recipe, 1, np.random.default_rng(0))
    forests = Forests(
        synthetic.base.forests[0], train_certified(trainer, [fit.Part(synthetic.training)])
    )
    kit_data = replace(
        synthetic, recipe=recipe, base=forests.at_target(synthetic, synthetic.calibration)
    )
    lies = local_rows(synthetic_rows(200, 1, 8) + np.float32(2.5), 0)
    found = retrain(kit_data, SiteState(b"1", lies)).assessment
    assert found.candidate.certified.rate > found.base_on_holdout.certified.rate - 0.1
    assert "The certified forest still flags" in found.notes[-1]
