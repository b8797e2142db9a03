"""Evasions found against one model, and how many still work against another."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vendor_kit.attacks.attacker import Attack, Attacker
from vendor_kit.common.arrays import Flags, Indices, Vectors
from vendor_kit.gate.diversity import Transfer
from vendor_kit.gate.statistics import Rate
from vendor_kit.model.forests import Model

DEPTHS = (0.0, 2.0)  # barely past the threshold, and well past it


@dataclass(frozen=True)
class Evasions:
    attack: Attack
    depth: float
    attempts: int  # malware rows that a source detects
    origins: Indices  # the row of malware behind each variant
    variants: Vectors

    def transfer(self, target: Model, detected: Flags) -> Transfer:
        """`detected` holds the target's verdicts on the unaltered malware."""
        return Transfer(
            attack=self.attack,
            depth=self.depth,
            succeeded=Rate.counted(len(self.origins), self.attempts),
            transferred=Rate.of(~target.flags(self.variants[detected[self.origins]])),
        )


def find_evasions(
    attacker: Attacker,
    sources: Sequence[Model],
    malware: Vectors,
    rng: np.random.Generator,
    attacks: Sequence[Attack] = tuple(Attack),
) -> list[Evasions]:
    """Run each attack to each depth against all the sources at once."""
    rows = np.flatnonzero(np.any([source.flags(malware) for source in sources], axis=0))
    found = []
    for attack in attacks:
        for depth in DEPTHS:
            depths = np.full(len(rows), depth)
            variants, reached = attacker.evade(sources, attack, malware[rows], depths, rng)
            found.append(Evasions(attack, depth, len(rows), rows[reached], variants[reached]))
    return found
