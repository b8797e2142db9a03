"""Blends, weights, and the guards against poisoning."""

import numpy as np
import pytest

from tests.poisoning import backdoor, flipping, unguarded
from tests.traffic import local_rows, local_traffic
from vendor_kit.gate.checks import Tolerances
from vendor_kit.model.forests import Model
from vendor_kit.model.rows import Rows
from vendor_kit.training.backdoors import probe_backdoors
from vendor_kit.training.blend import CLUSTER_CAP, LOCAL_SHARE, blend_rows, local_weights
from vendor_kit.training.blend_names import Blend
from vendor_kit.training.fit import Part, Trainer
from vendor_kit.training.retrain import SiteState, retrain
from vendor_kit.training.shortlist import shortlist


@pytest.fixture(scope="module")
def harmless(kit_data, corpus):
    return local_traffic("pe", kit_data.recipe.columns, small=True)[0]


@pytest.mark.parametrize(
    ("blend", "change"),
    [
        (Blend.UNBALANCED_ADDITION, [0, 0]),
        (Blend.UNBALANCED_REPLACEMENT, [-30, -10]),
        (Blend.BALANCED_ADDITION, [0, 20]),
        (Blend.BALANCED_REPLACEMENT, [-30, -10]),
    ],
)
def test_a_blend_changes_the_vendors_rows_by_class(kit_data, blend, change):
    local, rng = np.repeat([0, 1], [30, 10]), np.random.default_rng(0)
    blended = blend_rows(blend, kit_data.training, kit_data.reserve, local, rng)
    counts = np.bincount(blended.vendor.labels) - np.bincount(kit_data.training.labels)
    assert counts.tolist() == change
    assert blended.vendor.among(kit_data.reserve.digests).sum() == 20 * blend.startswith("balanced")


@pytest.mark.parametrize("seed", range(20))
def test_no_cluster_and_no_site_outweighs_its_cap(seed):
    rng = np.random.default_rng(seed)
    clusters, vendor = rng.zipf(1.3, rng.integers(1, 3000)) % 997, rng.integers(100, 10**6)
    weights = local_weights(clusters, vendor)
    assert weights.sum() / (weights.sum() + vendor) <= LOCAL_SHARE + 1e-9
    single = local_weights(np.zeros(1, int), vendor)[0]
    assert np.bincount(clusters, weights).max() <= CLUSTER_CAP * single + 1e-9


def test_the_gate_finds_a_backdoor_and_names_its_carriers(kit_data, harmless):
    rng = np.random.default_rng(0)
    benign = kit_data.reserve.where(kit_data.reserve.labels == 0).vectors()
    carriers, malware = backdoor(kit_data, benign, rng)
    corrections = local_rows(np.concatenate([carriers, harmless[:40]]), 0)
    planted = corrections.rows.among(local_rows(carriers, 0).rows.digests)
    poisoned = unguarded(kit_data, corrections, rng)
    assert kit_data.base.flags(malware).mean() - poisoned.flags(malware).mean() > 0.3

    backdoors = probe_backdoors(kit_data, poisoned, corrections, rng)
    assert backdoors.checks[1].blocks
    assert backdoors.sharers[planted].all()

    guarded = retrain(kit_data, SiteState(b"1", corrections))
    gain = kit_data.base.flags(malware).mean() - guarded.candidate.model.flags(malware).mean()
    assert gain < 0.2


def test_the_gate_refuses_a_small_family_called_benign(kit_data):
    lies, _ = flipping(1, kit_data, None, np.random.default_rng(0))
    found = retrain(kit_data, SiteState(b"1", local_rows(lies, 0))).assessment
    assert not found.gate.passed
    assert found.suspects


def test_a_shortlist_keeps_what_sets_the_corrections_apart(kit_data, harmless):
    learner = kit_data.recipe.learner.model_copy(update={"shortlist": 4})
    narrow = kit_data.with_recipe(learner=learner)
    column = np.flatnonzero(kit_data.control.free)[
        kit_data.base.gains[kit_data.control.free].argmin()
    ]
    marked = harmless.copy()
    marked[:, column] = 1e9
    model = retrain(narrow, SiteState(b"1", local_rows(marked, 0))).candidate.model
    assert (model.forests[0].boosters[0].gains[kit_data.control.controlled] > 0).sum() <= 5
    assert shortlist(narrow, local_rows(marked, 0), np.random.default_rng(0))[column]


def test_blame_falls_on_lies_and_spares_honest_corrections(kit_data, harmless):
    strict = kit_data.with_recipe(margins=Tolerances())
    lies = kit_data.training.where(kit_data.training.labels == 1).vectors()[:600]
    corrections = local_rows(np.concatenate([lies, harmless]), 0)
    found = retrain(strict, SiteState(b"1", corrections)).assessment
    blamed = [suspect.sha256 for suspect in found.suspects]
    assert not found.gate.passed
    assert len(set(blamed) & set(local_rows(lies, 0).names)) > 300
    assert len(set(blamed) & set(local_rows(harmless, 0).names)) < len(harmless) / 10


def test_a_few_dense_rows_among_sparse_ones_train(kit_data):
    """Binned by the sparse rows alone, these crash LightGBM."""
    rng = np.random.default_rng(0)
    density = np.repeat([0.02, 0.9], [4000, 2000])
    vectors = (rng.random((6000, kit_data.training.width)) < density[:, None]).astype(np.float32)
    rows = Rows.of(vectors, density > 0.5)
    model = Model(
        kit_data.recipe.columns, (Trainer(kit_data.recipe, 1, rng).fit([Part(rows)], 20),)
    )
    assert (rows.flags(model) == rows.labels).mean() > 0.99
