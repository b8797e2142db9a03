"""Poisoned corrections, simulated on vectors, with and without hardening and guards.

A gain is the points of the attacker's holdout malware that a model misses beyond the base.
"""

from functools import partial

import numpy as np

from tests.benchmarks.kits import in_parallel, opened_kit, percent
from tests.poisoning import backdoor, flipping, of_class, unguarded
from tests.traffic import local_rows, local_traffic
from vendor_kit.attacks.attacker import Attack, Attacker
from vendor_kit.training.retrain import SiteState, first_day_model, retrain

HARMLESS_GAIN = 0.10


ATTACKS = {
    "backdoor": backdoor,
    "flipping 1%": partial(flipping, 1),
    "flipping 5%": partial(flipping, 5),
}


def measure(kit_data, benign, attack, runs):
    def attempt(number):
        rng = np.random.default_rng(number)
        vectors, malware = attack(kit_data, benign, rng)
        lies, before = local_rows(vectors, 0), kit_data.base.flags(malware).mean()
        done = retrain(kit_data, SiteState(rng.bytes(32), lies))
        return (
            before - unguarded(kit_data, lies, rng).flags(malware).mean(),
            before - done.candidate.model.flags(malware).mean(),
            not done.assessment.gate.passed,
        )

    open_gain, gain, refused = map(np.array, zip(*in_parallel(attempt, range(runs)), strict=True))
    return {
        "gain unguarded": percent(open_gain),
        "least gain unguarded": percent(open_gain.min()),
        "gain guarded": percent(gain),
        "most gain that passed the gate": percent(gain[~refused].max(initial=0)),
        "refused": int(refused.sum()),
        "refused or harmless": f"{(refused | (gain < HARMLESS_GAIN)).sum()} of {runs}",
    }


def flooding(kit_data, runs):
    """No labels: the site is sent one family of malware, as it is and as it barely passes."""

    def attempt(number):
        rng = np.random.default_rng(number)
        family, others = flipping(5, kit_data, None, rng)
        attacker, base = Attacker(kit_data.control, kit_data.benign), kit_data.base
        sent = attacker.evade([base], Attack.CLIMB, family, np.zeros(len(family)), rng)
        secret, recent = rng.bytes(32), local_rows(np.concatenate([family, sent]), -1)
        flooded = retrain(kit_data, SiteState(secret, recent=recent))
        quiet, caught = first_day_model(kit_data, secret), others[base.flags(others)]
        gain = quiet.flags(caught).mean() - flooded.candidate.model.flags(caught).mean()
        return gain, not flooded.assessment.gate.passed

    gain, refused = map(np.array, zip(*in_parallel(attempt, range(runs)), strict=True))
    return {
        "gain": percent(gain),
        "most gain that passed the gate": percent(gain[~refused].max(initial=0)),
        "refused": int(refused.sum()),
    }


def run(small):
    figures = {}
    for name in ("pe",) if small else ("pe", "android"):
        with opened_kit(name, small) as kit:
            kit_data = kit.kit_data
            vectors, labels = local_traffic(name, kit_data.recipe.columns, small)
            benign = np.concatenate([of_class(kit_data.reserve, 0), vectors[labels == 0]])
            figures[name] = {
                label: measure(kit_data, benign, attack, 1 if small else 10)
                for label, attack in ATTACKS.items()
            }
            figures[name]["unlabelled flood"] = flooding(kit_data, 1 if small else 10)
    return figures
