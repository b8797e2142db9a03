"""Blends, weights, and the guards against poisoning."""

import numpy as np
import pytest

from tests.poisoning import backdoor, flipping, unguarded
from tests.traffic import local_rows, local_traffic
from vendor_kit.gate.checks import Margins
from vendor_kit.model.forests import Model
from vendor_kit.model.rows import Rows
from vendor_kit.training.blend import CLUSTER_CAP, LOCAL_SHARE, blend_rows, local_weights
from vendor_kit.training.blend_names import Blend
from vendor_kit.training.fit import Part, Trainer
from vendor_kit.training.holes import probe_holes
from vendor_kit.training.retrain import SiteState, retrain
from vendor_kit.training.shortlist import shortlist


@pytest.fixture(scope="module")
def harmless(material, corpus):
    return local_traffic("pe", material.recipe.columns, small=True)[0]


@pytest.mark.parametrize(
    ("blend", "change"),
    [
        (Blend.UNBALANCED_ADDITION, [0, 0]),
        (Blend.UNBALANCED_REPLACEMENT, [-30, -10]),
        (Blend.BALANCED_ADDITION, [0, 20]),
        (Blend.BALANCED_REPLACEMENT, [-30, -10]),
    ],
)
def test_a_blend_changes_the_vendors_rows_by_class(material, blend, change):
    local, rng = np.repeat([0, 1], [30, 10]), np.random.default_rng(0)
    blended = blend_rows(blend, material.training, material.reserve, local, rng)
    counts = np.bincount(blended.vendor.labels) - np.bincount(material.training.labels)
    assert counts.tolist() == change
    assert blended.vendor.among(material.reserve.digests).sum() == 20 * blend.startswith("balanced")


@pytest.mark.parametrize("seed", range(20))
def test_no_cluster_and_no_site_outweighs_its_cap(seed):
    rng = np.random.default_rng(seed)
    clusters, vendor = rng.zipf(1.3, rng.integers(1, 3000)) % 997, rng.integers(100, 10**6)
    weights = local_weights(clusters, vendor)
    assert weights.sum() / (weights.sum() + vendor) <= LOCAL_SHARE + 1e-9
    single = local_weights(np.zeros(1, int), vendor)[0]
    assert np.bincount(clusters, weights).max() <= CLUSTER_CAP * single + 1e-9


def test_the_gate_finds_a_backdoor_and_names_its_carriers(material, harmless):
    rng = np.random.default_rng(0)
    benign = material.reserve.where(material.reserve.labels == 0).vectors()
    carriers, malware = backdoor(material, benign, rng)
    corrections = local_rows(np.concatenate([carriers, harmless[:40]]), 0)
    planted = corrections.rows.among(local_rows(carriers, 0).rows.digests)
    poisoned = unguarded(material, corrections, rng)
    assert material.base.flags(malware).mean() - poisoned.flags(malware).mean() > 0.3

    holes = probe_holes(material, poisoned, corrections, rng)
    assert holes.checks[1].blocks
    assert holes.sharers[planted].all()

    guarded = retrain(material, SiteState(b"1", corrections))
    gain = material.base.flags(malware).mean() - guarded.candidate.model.flags(malware).mean()
    assert gain < 0.2


def test_the_gate_refuses_a_small_family_called_benign(material):
    lies, _ = flipping(1, material, None, np.random.default_rng(0))
    found = retrain(material, SiteState(b"1", local_rows(lies, 0))).assessment
    assert not found.gate.passed
    assert found.suspects


def test_a_shortlist_keeps_what_sets_the_corrections_apart(material, harmless):
    learner = material.recipe.learner.model_copy(update={"shortlist": 4})
    narrow = material.with_recipe(learner=learner)
    column = np.flatnonzero(material.control.free)[
        material.base.gains[material.control.free].argmin()
    ]
    marked = harmless.copy()
    marked[:, column] = 1e9
    model = retrain(narrow, SiteState(b"1", local_rows(marked, 0))).candidate.model
    assert (model.forests[0].boosters[0].gains[material.control.controlled] > 0).sum() <= 5
    assert shortlist(narrow, local_rows(marked, 0), np.random.default_rng(0))[column]


def test_blame_falls_on_lies_and_spares_honest_corrections(material, harmless):
    strict = material.with_recipe(margins=Margins())
    lies = material.training.where(material.training.labels == 1).vectors()[:600]
    corrections = local_rows(np.concatenate([lies, harmless]), 0)
    found = retrain(strict, SiteState(b"1", corrections)).assessment
    blamed = [suspect.sha256 for suspect in found.suspects]
    assert not found.gate.passed
    assert len(set(blamed) & set(local_rows(lies, 0).names)) > 300
    assert len(set(blamed) & set(local_rows(harmless, 0).names)) < len(harmless) / 10


def test_a_few_dense_rows_among_sparse_ones_train(material):
    """Binned by the sparse rows alone, these crash LightGBM."""
    rng = np.random.default_rng(0)
    density = np.repeat([0.02, 0.9], [4000, 2000])
    vectors = (rng.random((6000, material.training.width)) < density[:, None]).astype(np.float32)
    rows = Rows.of(vectors, density > 0.5)
    model = Model(
        material.recipe.columns, (Trainer(material.recipe, 1, rng).fit([Part(rows)], 20),)
    )
    assert (rows.flags(model) == rows.labels).mean() > 0.99
