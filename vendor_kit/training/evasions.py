"""Attacks on some models, and how much malware they get past another."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import product

import numpy as np

from vendor_kit.attacks.attacker import Attack, Attacker
from vendor_kit.common.arrays import Flags, Indices, Vectors
from vendor_kit.gate.diversity import Evasion, Knowledge, Transfer, attack_label
from vendor_kit.gate.statistics import Rate
from vendor_kit.model.forests import Model
from vendor_kit.model.guarantee import Control
from vendor_kit.model.rows import Rows

DEPTHS = (0.0, 2.0, 8.0)  # raw units past a source's threshold that an attack aims for
OWN_SITES = 4
EVERY_ATTACK = "every attack in turn"
ATTACKED_ROWS = 400
_DONORS = 2000


@dataclass(frozen=True)
class Evasions:
    """One attack's variant of each malware row, whether or not it reached its depth."""

    attacker: Knowledge
    attack: Attack
    depth: float
    origins: Indices  # the row of malware behind each variant
    variants: Vectors
    detected: Flags  # a source flags the row as it is
    succeeded: Flags  # and none flags the variant

    def gets_in(self, target: Model, flags: Flags) -> Flags:
        """`flags` are the target's verdicts on all the unaltered rows that `origins` count."""
        return np.asarray(~flags[self.origins] | ~target.flags(self.variants))

    def transfer(self, target: Model, flags: Flags) -> Transfer:
        """How many of the evasions that worked also pass a target that flags the original."""
        return Transfer(
            attack=self.attack,
            depth=self.depth,
            succeeded=Rate.of(self.succeeded[self.detected]),
            transferred=Rate.of(~target.flags(self.variants[self.succeeded & flags[self.origins]])),
        )


@dataclass(frozen=True)
class AttackSet:
    """Malware to alter and benign files to borrow from, out of rows that no model trains on."""

    attacker: Attacker
    origins: Indices
    malware: Vectors
    threads: int = 1  # the results do not depend on it

    @classmethod
    def on(
        cls, rows: Rows, control: Control, count: int = ATTACKED_ROWS, threads: int = 1
    ) -> AttackSet:
        """The same rows always give the same attack set."""
        rng = np.random.default_rng(0)
        origins = np.sort(rng.permutation(np.flatnonzero(rows.labels == 1))[:count])
        donors = rng.permutation(np.flatnonzero(rows.labels == 0))[:_DONORS]
        sample = rows.only(np.concatenate([origins, donors]))
        vectors, malicious = sample.vectors(), sample.labels == 1
        return cls(Attacker(control, vectors[~malicious]), origins, vectors[malicious], threads)

    @classmethod
    def behind(cls, evasions: Sequence[Evasions], rows: Rows, control: Control) -> AttackSet:
        """The attack set on these rows that found these evasions."""
        return cls.on(rows, control, len(evasions[0].origins))

    def against(
        self,
        sources: Sequence[Model],
        attacker: Knowledge,
        depths: Sequence[float] = DEPTHS,
        attacks: Sequence[Attack] = tuple(Attack),
    ) -> list[Evasions]:
        """Run each attack to each depth, against all the sources at once."""

        def caught(vectors: Vectors) -> Flags:
            return np.asarray(np.any([source.flags(vectors) for source in sources], axis=0))

        def run(plan: tuple[Attack, float]) -> Evasions:
            attack, depth = plan
            aims, rng = np.full(len(self.malware), depth), np.random.default_rng(0)
            variants = self.attacker.evade(sources, attack, self.malware, aims, rng)
            succeeded = detected & ~caught(variants)
            return Evasions(attacker, attack, depth, self.origins, variants, detected, succeeded)

        detected = caught(self.malware)
        with ThreadPoolExecutor(self.threads) as pool:
            return list(pool.map(run, product(attacks, depths)))

    def stolen(self, target: Model) -> Flags:
        """Which rows get in when the attacker has the target, and so can try every attack."""
        by_forest, rng = target.forest_margins(self.malware), np.random.default_rng(0)
        passed, certified = ~target.verdicts(by_forest.max(axis=1)), target.certifies(by_forest)
        for attack in (Attack.GREEDY, Attack.CLIMB, Attack.GRAFT, Attack.RETRIES):
            rows = np.flatnonzero(~passed & ~certified)
            aims = np.zeros(len(rows))
            variants = self.attacker.evade([target], attack, self.malware[rows], aims, rng)
            passed[rows] = ~target.flags(variants)
        return np.asarray(passed)


def end_to_end(
    target: Model,
    flags: Flags,
    evasions: Sequence[Evasions],
    attack_set: AttackSet,
    is_base: bool = False,
) -> tuple[Evasion, ...]:
    """For each attacker behind these evasions and for a thief, the worst attack on the target.

    `flags` are its verdicts on the rows that the attack set was drawn from.
    """
    # The evasions of the base were found just as a thief of it would find them.
    worst, stolen = [], ~flags[attack_set.origins] if is_base else attack_set.stolen(target)
    for attacker in Knowledge:
        tried = [(e.gets_in(target, flags), e) for e in evasions if e.attacker is attacker]
        if tried:
            passed, found = max(tried, key=lambda pair: pair[0].sum())
            label = attack_label(found.attack, found.depth)
            worst.append(Evasion(attacker=attacker, evaded=Rate.of(passed), attack=label))
        for passed, _ in tried:
            stolen |= passed  # a thief has the kit too
    thief = Evasion(attacker=Knowledge.STOLEN, evaded=Rate.of(stolen), attack=EVERY_ATTACK)
    return (*worst, thief)
