"""Diversity against efficacy, lever by lever, on the PE kit's calibration rows.

Each line is six sites with no corrections, all cut at the target false-positive rate. The attacker
has the first site, or the first five, and the rest are the targets.
"""

from dataclasses import replace

import numpy as np

from tests.benchmarks.kits import in_parallel, opened_kit, percent
from vendor_kit.attacks.attacker import Attack, Attacker
from vendor_kit.gate.diversity import FEWEST_EVASIONS, Diversity
from vendor_kit.model.threshold import at_rate
from vendor_kit.training.evasions import find_evasions
from vendor_kit.training.keyed import keyed_rng
from vendor_kit.training.material import LocalRows
from vendor_kit.training.workshop import Workshop

IGNORED = 0.3  # of the free columns


def forest(material, secret, ignored=0.0, monotone=False):
    """A hardened model, with two levers that the product leaves out."""
    control = material.control
    workshop = Workshop(material, LocalRows.none(len(control.free)), secret, 1)
    if ignored:
        drawn = keyed_rng(secret, "ignored").random(len(control.free)) < ignored
        workshop.levers["feature_contri"] = (1.0 - (drawn & control.free)).tolist()
    if monotone:
        workshop.levers["monotone_constraints"] = control.grow.astype(int).tolist()
    return workshop.hardened_fit(material.training, ())


def any_of_three(material, secret):
    """Three models that ignore different columns. Any one is enough to flag."""
    fpr = material.recipe.target_fpr / 2
    models = [
        at_rate(forest(material, secret + bytes([n]), IGNORED), material.calibration, fpr)
        for n in range(3)
    ]
    forests = (replace(f, offset=f.offset - m.raw_threshold) for m in models for f in m.forests)
    return replace(models[0], forests=tuple(forests))


LINES = {
    "a new seed alone": ({"evasions": 0, "lock": 0}, forest),
    "evasions of the base": ({"lock": 0}, forest),
    "and a lock (the default)": ({}, forest),
    "a larger lock, and heavy evasions": ({"base_weight": 0.05, "lock": 0.5}, forest),
    "default, with keyed column penalties": ({"gain_penalty": 0.9, "column_share": 0.4}, forest),
    "default, with a monotone lock": ({"monotone_lock": True}, forest),
    "default, all monotone": ({}, lambda *site: forest(*site, monotone=True)),
    "default, ignoring keyed free columns": ({}, lambda *site: forest(*site, IGNORED)),
    "three such models, any one enough": ({}, any_of_three),
}


def measure(kit_material, line, small):
    levers, train = LINES[line]
    hardening = kit_material.recipe.hardening.model_copy(update=levers)
    material = kit_material.with_recipe(hardening=hardening)
    rows, base = material.calibration, material.base
    sites = [
        at_rate(train(material, bytes([n])), rows, material.recipe.target_fpr)
        for n in range(2 if small else 6)
    ]
    malware = rows.where(rows.labels == 1).vectors()
    attacked = malware[: 3 if small else 400]
    attacker = Attacker(material.control, rows.where(rows.labels == 0).vectors(), 1000)

    def transfer(sources, attacks):
        figures, targets = {}, sites[len(sources) :]
        for found in find_evasions(attacker, sources, attacked, np.random.default_rng(0), attacks):
            tried = [found.transfer(target, target.flags(attacked)) for target in targets]
            enough = len(found.origins) >= FEWEST_EVASIONS
            figures[tried[0].label] = {
                "succeeded": percent(tried[0].succeeded.rate or 0),
                "transferred": percent([t.transferred.rate for t in tried]) if enough else None,
            }
        return figures

    shared = [
        Diversity.of((base.gains, site.gains), (rows.flags(base), rows.flags(site)), rows.labels)
        for site in sites
    ]
    return {
        "extra missed": percent(
            [base.flags(malware).mean() - s.flags(malware).mean() for s in sites]
        ),
        "shared mistakes": percent([each.mistakes.dice for each in shared]),
        "shared gain": percent([each.shared_gain for each in shared]),
        "one site": transfer(sites[:1], (Attack.GREEDY, Attack.GRAFT)),
        "five sites": transfer(sites[:-1], (Attack.GREEDY,)),
    }


def run(small):
    with opened_kit("pe", small) as kit:
        figures = in_parallel(lambda line: measure(kit.material, line, small), LINES)
    return dict(zip(LINES, figures, strict=True))
