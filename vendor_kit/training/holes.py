"""Whether malware gains by borrowing from, or resembling, files corrected as benign."""

from dataclasses import dataclass

import numpy as np

from vendor_kit.attacks.patterns import random_cells, shared_patterns, sharing
from vendor_kit.common.arrays import Flags, Vectors
from vendor_kit.gate import checks as gate
from vendor_kit.model.forests import Model
from vendor_kit.model.similarity import nearest
from vendor_kit.training.material import LocalRows, Material

_HOSTS = 2000
_SCREENING_HOSTS = 60  # every pattern is tried on these,
_SHORTLIST = 12  # and the worst patterns
_PATTERN_HOSTS = 400  # on these others
_KIN = 20  # the malware rows nearest to a correction


@dataclass(frozen=True)
class Holes:
    """The three checks, and the corrections behind any that fails."""

    checks: tuple[gate.Check, ...]
    sharers: (
        Flags  # the corrections that carry a pattern, or lie among malware, where a hole opened
    )


def probe_holes(
    material: Material, model: Model, corrections: LocalRows, rng: np.random.Generator
) -> Holes:
    """Graft onto calibration malware, and compare the model's verdicts with the base's."""
    corrected, control, margins = corrections.of_class(0), material.control, material.recipe.margins
    sharers = np.zeros(len(corrections), bool)
    random: list[tuple[Flags, Flags]] = []
    patterned: list[tuple[Flags, Flags]] = []
    kin: list[tuple[Flags, Flags]] = []

    def verdicts(hosts: Vectors, donors: Vectors, cells: Flags) -> tuple[Flags, Flags]:
        grafted = control.graft(hosts, donors, cells)
        return material.base.flags(grafted), model.flags(grafted)

    malware = _detected_malware(material, model, rng) if len(corrected) else corrected
    if len(malware):
        hosts = malware[np.resize(rng.permutation(len(malware)), _HOSTS)]
        donors = corrected[rng.integers(len(corrected), size=len(hosts))]
        random.append(verdicts(hosts, donors, random_cells(hosts.shape, rng)))
        screening, others = hosts[:_SCREENING_HOSTS], hosts[_SCREENING_HOSTS:][:_PATTERN_HOSTS]
        patterns = sorted(
            zip(*shared_patterns(corrected, material.benign, control, rng), strict=True),
            key=lambda pattern: -gate.rise_in_misses(verdicts(screening, *pattern)),
        )
        for pattern in patterns[:_SHORTLIST]:
            patterned.append(verdicts(others, *pattern))
            if gate.rise_in_misses(patterned[-1]) > margins.graft:
                sharers[corrections.labels == 0] |= sharing(corrected, material.benign, *pattern)
        firm = _firmly_detected_malware(material, rng)
        _, near = nearest(material.space.sketch(corrected), material.space.sketch(firm), _KIN)
        kin += zip(material.base.flags(firm)[near], model.flags(firm)[near], strict=True)
        sharers[corrections.labels == 0] |= [gate.rise_in_misses(k) > margins.kin for k in kin]
    checks = (
        gate.graft("malware borrowing from a benign correction", random, margins.graft),
        gate.graft("malware borrowing a shared pattern", patterned, margins.graft),
        gate.graft("malware most like a benign correction", kin, margins.kin),
    )
    return Holes(checks, sharers)


def _detected_malware(material: Material, model: Model, rng: np.random.Generator) -> Vectors:
    """What the model misses unaltered has nothing to gain from a graft."""
    calibration = material.calibration
    malware = calibration.where(calibration.labels == 1).sample(_HOSTS, rng).vectors()
    detected: Vectors = malware[model.flags(malware)]
    return detected


def _firmly_detected_malware(material: Material, rng: np.random.Generator) -> Vectors:
    """The half that the base is surest of. Honest corrections can tip the rest."""
    malicious, margins = material.calibration.labels == 1, material.base_calibration_margins
    firm = malicious & (margins >= np.median(margins[malicious]))
    return material.calibration.where(firm).sample(_HOSTS, rng).vectors()
