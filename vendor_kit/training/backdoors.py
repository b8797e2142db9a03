"""Whether malware gains by borrowing from, or resembling, files corrected as benign."""

from dataclasses import dataclass

import numpy as np

from vendor_kit.attacks.patterns import random_cells, shared_patterns, sharing
from vendor_kit.common.arrays import Flags, Vectors
from vendor_kit.gate import checks as gate
from vendor_kit.model.forests import Model
from vendor_kit.model.similarity import nearest
from vendor_kit.training.kit_data import KitData, LocalRows

_HOSTS = 2000
_SCREENING_HOSTS = 60  # every pattern is tried on these,
_SHORTLIST = 12  # and the worst patterns
_PATTERN_HOSTS = 400  # on these others
_NEIGHBOURS = 20  # the malware rows nearest to a correction


@dataclass(frozen=True)
class BackdoorFindings:
    """The three checks, and the corrections behind any that fails."""

    checks: tuple[gate.Check, ...]
    sharers: (
        Flags  # the corrections that carry a pattern, or lie among malware, where a check failed
    )


def probe_backdoors(
    kit_data: KitData, model: Model, corrections: LocalRows, rng: np.random.Generator
) -> BackdoorFindings:
    """Graft onto calibration malware, and compare the model's verdicts with the base's."""
    corrected, control, margins = corrections.of_class(0), kit_data.control, kit_data.recipe.margins
    sharers = np.zeros(len(corrections), bool)
    random: list[tuple[Flags, Flags]] = []
    patterned: list[tuple[Flags, Flags]] = []
    neighbours: list[tuple[Flags, Flags]] = []

    def verdicts(hosts: Vectors, donors: Vectors, cells: Flags) -> tuple[Flags, Flags]:
        grafted = control.graft(hosts, donors, cells)
        return kit_data.base.flags(grafted), model.flags(grafted)

    malware = _detected_malware(kit_data, model, rng) if len(corrected) else corrected
    if len(malware):
        hosts = malware[np.resize(rng.permutation(len(malware)), _HOSTS)]
        donors = corrected[rng.integers(len(corrected), size=len(hosts))]
        random.append(verdicts(hosts, donors, random_cells(hosts.shape, rng)))
        screening, others = hosts[:_SCREENING_HOSTS], hosts[_SCREENING_HOSTS:][:_PATTERN_HOSTS]
        patterns = sorted(
            zip(*shared_patterns(corrected, kit_data.benign, control, rng), strict=True),
            key=lambda pattern: -gate.rise_in_misses(verdicts(screening, *pattern)),
        )
        for pattern in patterns[:_SHORTLIST]:
            patterned.append(verdicts(others, *pattern))
            if gate.rise_in_misses(patterned[-1]) > margins.graft:
                sharers[corrections.labels == 0] |= sharing(corrected, kit_data.benign, *pattern)
        firm = _firmly_detected_malware(kit_data, rng)
        _, near = nearest(
            kit_data.space.sketch(corrected), kit_data.space.sketch(firm), _NEIGHBOURS
        )
        neighbours += zip(kit_data.base.flags(firm)[near], model.flags(firm)[near], strict=True)
        sharers[corrections.labels == 0] |= [
            gate.rise_in_misses(k) > margins.kin for k in neighbours
        ]
    checks = (
        gate.graft("malware borrowing from a benign correction", random, margins.graft),
        gate.graft("malware borrowing a shared pattern", patterned, margins.graft),
        gate.graft("malware most like a benign correction", neighbours, margins.kin),
    )
    return BackdoorFindings(checks, sharers)


def _detected_malware(kit_data: KitData, model: Model, rng: np.random.Generator) -> Vectors:
    """What the model misses unaltered has nothing to gain from a graft."""
    calibration = kit_data.calibration
    malware = calibration.where(calibration.labels == 1).sample(_HOSTS, rng).vectors()
    detected: Vectors = malware[model.flags(malware)]
    return detected


def _firmly_detected_malware(kit_data: KitData, rng: np.random.Generator) -> Vectors:
    """The half that the base is surest of. Honest corrections can tip the rest."""
    malicious, margins = kit_data.calibration.labels == 1, kit_data.base_calibration_margins
    firm = malicious & (margins >= np.median(margins[malicious]))
    return kit_data.calibration.where(firm).sample(_HOSTS, rng).vectors()
