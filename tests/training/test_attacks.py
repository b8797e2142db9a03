"""Simulated evasion, and what hardening does to it."""

import numpy as np
import pytest

from vendor_kit.attacks.attacker import Attack, Attacker
from vendor_kit.training.retrain import SiteState, retrain
from vendor_kit.training.settings import Hardening


def detected(material, count):
    malware = material.calibration.where(material.calibration.labels == 1).vectors()
    return malware[material.base.flags(malware)][:count]


@pytest.mark.parametrize("attack", Attack)
def test_an_attack_keeps_to_what_the_attacker_controls(material, attack):
    base, control, malware = material.base, material.control, detected(material, 40)
    depths = np.linspace(0, 2, len(malware))

    def evade(threads):
        attacker = Attacker(control, material.benign, 300, threads)
        return attacker.evade([base], attack, malware, depths, np.random.default_rng(0))

    variants, reached = evade(1)
    assert reached.mean() > 0.5
    assert (base.margins(variants) < base.raw_threshold - depths)[reached].all()
    assert (variants == malware)[:, ~control.controlled].all()
    assert (variants >= malware)[:, control.grow].all()
    assert np.array_equal(evade(3)[0], variants)


def test_hardening_cuts_the_transfer_that_a_new_seed_leaves(kit, material):
    def transfer(hardening):
        done = retrain(
            material.with_recipe(hardening=hardening), SiteState(b"1"), evasions=kit.evasions
        )
        return [found.transferred.rate for found in done.assessment.candidate.transfer]

    assert max(transfer(Hardening())) <= 0.3
    assert max(transfer(Hardening.off())) > 0.8


def test_no_growing_column_lowers_a_monotone_lock(material):
    hardened = material.with_recipe(hardening=Hardening(evasions=200, monotone_lock=True))
    model, malware = retrain(hardened, SiteState(b"1")).candidate.model, detected(material, 200)
    grown = np.where(material.control.grow, malware * 7 + 1, malware)
    main, lock = (model.forest_margins(grown) - model.forest_margins(malware)).T
    assert lock.min() >= 0 > main.min()


def test_each_secret_penalises_other_columns(material):
    keyed = material.with_recipe(hardening=Hardening(evasions=0, lock=0, gain_penalty=0.9))
    plain = material.with_recipe(hardening=Hardening.off())

    def shared_gain(material):
        a, b = (retrain(material, SiteState(key)).candidate.model.gains for key in (b"1", b"2"))
        return np.minimum(a, b).sum()

    assert shared_gain(keyed) < shared_gain(plain) - 0.1


def test_sites_can_boost_on_top_of_the_base(material):
    on_top = material.with_recipe(on_top_of_base=True)
    done = retrain(on_top, SiteState(b"1"))
    assert (
        done.candidate.model.forests[0].boosters[0].text
        == material.base.forests[0].boosters[0].text
    )
    assert done.assessment.gate.passed
