"""What `build` measures once, so that no site has to."""

from dataclasses import replace

import numpy as np

from vendor_kit.attacks.attacker import Attacker
from vendor_kit.gate.efficacy import Efficacy
from vendor_kit.gate.statistics import Rate, chance_of_passing
from vendor_kit.kit.manifest import ClassCounts, Findings
from vendor_kit.kit.split import PARTS, Cleaning
from vendor_kit.model.forests import Model
from vendor_kit.training.assess import standing
from vendor_kit.training.evasions import Evasions, find_evasions
from vendor_kit.training.material import Material
from vendor_kit.training.settings import Affordability

_ATTACKED_ROWS = 400


def base_evasions(material: Material, threads: int) -> list[Evasions]:
    """Attack the base with holdout malware, borrowing from benign rows that no model trains on."""
    rng = np.random.default_rng(0)
    holdout = material.holdout
    rows = np.sort(rng.permutation(np.flatnonzero(holdout.labels == 1))[:_ATTACKED_ROWS])
    donors = holdout.where(holdout.labels == 0).sample(2000, rng).vectors()
    found = find_evasions(
        Attacker(material.control, donors, threads=threads),
        [material.base],
        holdout.only(rows).vectors(),
        rng,
    )
    return [replace(evasions, origins=rows[evasions.origins]) for evasions in found]


def survey(
    material: Material,
    seed_only: Model,
    evasions: list[Evasions],
    cleaning: Cleaning,
    affordability: tuple[Affordability, ...],
) -> Findings:
    labels, holdout = material.calibration.labels, material.holdout
    base_flags = material.base.verdicts(material.base_calibration_margins)
    differs = base_flags != material.calibration.flags(seed_only)
    chances = [
        chance_of_passing(differs[labels == label].mean(), (holdout.labels == label).sum(), margin)
        for _, label, margin in material.recipe.margins.by_class()
    ]
    counts = {part: np.bincount(getattr(material, part).labels, minlength=2) for part in PARTS}
    everything = np.ones(len(holdout), bool)
    return Findings(
        cleaning=cleaning,
        sets={part: ClassCounts(benign=n[0], malicious=n[1]) for part, n in counts.items()},
        calibration_false_positives=Rate.of(base_flags[labels == 0]),
        holdout=Efficacy.of(material.base_holdout_flags, holdout.labels),
        seed_only=standing(material, seed_only, holdout.flags(seed_only), everything, evasions),
        chance_of_passing=float(np.prod(chances)),
        affordability=affordability,
    )
