"""Simulated evasion, and what hardening does to it."""

import numpy as np
import pytest

from tests.ember_mock import model_text, real_vectors
from vendor_kit.attacks.attacker import Attack, Attacker
from vendor_kit.attacks.search import restricted
from vendor_kit.features.kernels import kernel_input
from vendor_kit.gate.diversity import Knowledge
from vendor_kit.model.forests import Forest, Model
from vendor_kit.model.scoring import forest_margins
from vendor_kit.model.trees import Booster
from vendor_kit.training.evasions import AttackSet, end_to_end
from vendor_kit.training.retrain import SiteState, first_day_model, retrain
from vendor_kit.training.settings import Hardening


def detected(kit_data, count):
    malware = kit_data.calibration.where(kit_data.calibration.labels == 1).vectors()
    return malware[kit_data.base.flags(malware)][:count]


@pytest.mark.parametrize("attack", Attack)
def test_an_attack_keeps_to_what_the_attacker_controls(synthetic, attack):
    kit_data = synthetic
    base, control, malware = kit_data.base, kit_data.control, detected(kit_data, 40)
    depths = np.linspace(0, 2, len(malware))
    attacker = Attacker(control, kit_data.benign, 300)
    variants = attacker.evade([base], attack, malware, depths, np.random.default_rng(0))
    reached = base.forest_margins(variants)[:, 0] < base.raw_threshold - depths
    assert reached.mean() > 0.5
    assert (variants == malware)[:, ~control.controlled].all()
    assert (variants >= malware)[:, control.grow].all()


def test_attacks_find_the_same_variants_on_any_number_of_threads(synthetic):
    found = [
        AttackSet.on(synthetic.holdout, synthetic.control, 10, threads).against(
            [synthetic.base], Knowledge.BASE
        )
        for threads in (1, 3)
    ]
    assert len(found[0]) == 12
    assert all(np.array_equal(a.variants, b.variants) for a, b in zip(*found, strict=True))


@pytest.mark.usefixtures("shared")
@pytest.mark.parametrize("share", [0, 0.03, 0.5, 1])
def test_trees_restricted_to_some_columns_score_every_variant_as_the_whole_trees_do(share):
    """The published model has splits on categories too."""
    rng, nodes = np.random.default_rng(0), Booster.parse(model_text().decode()).nodes
    vector, *donors = real_vectors()
    columns = np.flatnonzero(rng.random(len(vector)) < share)
    places = np.full(len(vector) + 1, -1, np.int32)
    places[columns] = np.arange(len(columns))
    variants = np.where(places[:-1] >= 0, donors, vector)
    trees, narrow = restricted(nodes, vector, places), variants.take(columns, axis=1)
    assert (len(trees.column) < len(nodes.column)) == (share < 1)
    for rows in (slice(None), slice(3)):  # in a block, and one by one
        expected = forest_margins(nodes, kernel_input(variants[rows]))
        assert forest_margins(trees, kernel_input(narrow[rows])) == pytest.approx(expected)


@pytest.mark.parametrize("attack", Attack)
def test_an_attack_goes_on_against_the_main_forest_where_it_cannot_pass_the_other(
    synthetic, attack
):
    """Another site may not certify that row."""
    base, malware = synthetic.base, detected(synthetic, 200)
    malware = malware[base.certifies(base.forest_margins(malware))]
    attacker, rng = Attacker(synthetic.control, synthetic.benign), np.random.default_rng(0)
    variants = attacker.evade([base], attack, malware, np.full(len(malware), 8.0), rng)
    assert base.flags(variants).all()
    assert (base.forest_margins(variants)[:, 0] < base.raw_threshold).mean() > 0.7


def test_end_to_end_evasion_counts_what_passes_unaltered_and_stops_at_what_is_certified(
    synthetic_kit,
):
    kit_data = synthetic_kit.kit_data
    attack_set = AttackSet.behind(synthetic_kit.evasions, kit_data.holdout, kit_data.control)
    model = first_day_model(kit_data, b"1")
    found = end_to_end(model, kit_data.holdout.flags(model), synthetic_kit.evasions, attack_set)
    assert [each.attacker for each in found] == list(Knowledge)
    missed = (~model.flags(attack_set.malware)).sum()
    uncertified = (~model.certifies(model.forest_margins(attack_set.malware))).sum()
    counts = [each.evaded.count for each in found]
    assert missed < min(counts)
    assert 0.95 * uncertified <= counts[-1] == max(counts) <= uncertified


def test_each_defence_stops_its_attacker(kit, kit_data):
    def evaded(**hardening):
        site = kit_data.with_recipe(hardening=Hardening(**hardening))
        found = retrain(site, SiteState(b"1"), evasions=kit.evasions).assessment.candidate.evasion
        return found[0].evaded.rate, found[-1].evaded.rate

    assert min(evaded(certified_share=0, evasions=0)) > 0.6
    with_base, stolen = evaded(certified_share=0, base_weight=0.05)
    assert with_base < 0.4 < 0.85 < stolen
    assert evaded(evasions=0)[1] < 0.72


def test_each_secret_penalises_other_columns(kit_data):
    def shared_gain(penalty):
        site = kit_data.with_recipe(
            hardening=Hardening(evasions=0, certified_share=0, gain_penalty=penalty)
        )
        a, b = (first_day_model(site, secret).gains for secret in (b"1", b"2"))
        return np.minimum(a, b).sum()

    assert shared_gain(0.9) < shared_gain(0) - 0.1


@pytest.mark.parametrize("share", [0.5, 1])
def test_a_site_serves_the_share_of_the_base_that_it_trained_from(synthetic, share):
    model = first_day_model(synthetic.with_recipe(hardening=Hardening(base_share=share)), b"1")
    rows, base = synthetic.benign, synthetic.base
    for ours, theirs in zip(model.forests, base.forests, strict=True):
        start, whole = (Model(base.columns, (Forest(f.boosters[:1]),)) for f in (ours, theirs))
        assert start.margins(rows) == pytest.approx(share * whole.margins(rows))
