"""Evasions found against some models, tried on the simulated sites."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from vendor_kit.common.records import Record
from vendor_kit.evaluation.simulation.cohorts import HARDENED, compared_fleets
from vendor_kit.evaluation.simulation.experiment import Experiment, SimulatedSite
from vendor_kit.evaluation.simulation.pooling import Pooled, Tally
from vendor_kit.gate.diversity import FEWEST_EVASIONS, attack_label
from vendor_kit.training.evasions import Evasions


class Source(StrEnum):
    """What the attacker has a copy of."""

    BASE = "the base"
    SITE = "another site"
    BEFORE_REKEY = "the same site before a rekey"
    OWN_SITES = "four sites of the attacker's own"


class PooledTransfer(Record):
    """How often one attack's evasions pass the targets."""

    attack: str
    depth: float
    succeeded: float | None  # the share of detected malware for which the attack found an evasion
    evasions: int  # distinct ones, of malware that a target detects unaltered
    transferred: Pooled | None  # None with fewer than FEWEST_EVASIONS

    @property
    def label(self) -> str:
        """The attack and its depth, in words."""
        return attack_label(self.attack, self.depth)


class Scenario(Record):
    """Each attack on one source, tried on one kind of site."""

    source: Source
    target: str
    attacks: tuple[PooledTransfer, ...]

    def worst(self, deep: bool | None = None) -> Pooled | None:
        """Of the attacks that can be quoted: well past the threshold, barely past it, or all."""
        chosen = (attack for attack in self.attacks if deep in (None, attack.depth > 0))
        quoted = (attack.transferred for attack in chosen if attack.transferred)
        return max(quoted, key=lambda pooled: pooled.rate or 0, default=None)


@dataclass(frozen=True)
class _Trial:
    """One source's evasions, with holdout rows as their origins, and whom they are tried on."""

    evasions: Sequence[Evasions]
    targets: dict[tuple[int, ...], SimulatedSite]  # by the sites involved, the target last


def from_base(experiment: Experiment) -> list[Scenario]:
    """Evasions of the base, tried on each of the compared fleets."""
    return [
        _scenario(experiment, Source.BASE, name, [_against_all(experiment.base_evasions, sites)])
        for name, sites in compared_fleets(experiment).items()
    ]


def site_to_site(experiment: Experiment) -> Scenario:
    """Each site's evasions, tried on every other."""
    sites = experiment.fleet(experiment.default)
    trials = [
        _Trial(found, {(a, b): site for b, site in enumerate(sites) if b != a})
        for a, found in enumerate(experiment.evasions_of(sites))
    ]
    return _scenario(experiment, Source.SITE, HARDENED, trials)


def after_rekey(experiment: Experiment) -> Scenario:
    """Each site's evasions, tried on its own model after a rekey."""
    found = experiment.evasions_of(experiment.fleet(experiment.default))
    trials = [_Trial(found[n], {(n,): new}) for n, new in enumerate(experiment.rekeyed)]
    return _scenario(experiment, Source.BEFORE_REKEY, HARDENED, trials)


def from_attackers_sites(experiment: Experiment) -> Scenario:
    """Evasions of the attacker's own sites, tried on the real ones."""
    trial = _against_all(experiment.evasions_of_own_sites, experiment.fleet(experiment.default))
    return _scenario(experiment, Source.OWN_SITES, HARDENED, [trial])


def _against_all(evasions: Sequence[Evasions], sites: Sequence[SimulatedSite]) -> _Trial:
    return _Trial(evasions, {(number,): site for number, site in enumerate(sites)})


def _scenario(
    experiment: Experiment, source: Source, target: str, trials: Sequence[_Trial]
) -> Scenario:
    def pool(index: int) -> PooledTransfer:
        found = [trial.evasions[index] for trial in trials]
        return _pooled(found, [trial.targets for trial in trials])

    kinds = range(len(trials[0].evasions))
    attacks = experiment.each(f"Trying evasions of {source}", pool, kinds)
    return Scenario(source=source, target=target, attacks=tuple(attacks))


def _pooled(
    found: Sequence[Evasions], targets: Sequence[dict[tuple[int, ...], SimulatedSite]]
) -> PooledTransfer:
    rows = np.unique(np.concatenate([each.origins for each in found]))
    tallies, distinct = [], 0
    for evasions, tried_on in zip(found, targets, strict=True):
        places = np.searchsorted(rows, evasions.origins)
        used = np.zeros(len(places), bool)
        for sites, site in tried_on.items():
            detected = site.holdout_flags[evasions.origins] & evasions.succeeded
            counted, passed = np.zeros((2, len(rows)), bool)
            counted[places] = detected
            passed[places] = detected & ~site.model.flags(evasions.variants)
            tallies.append(Tally(sites, counted, passed))
            used |= detected
        distinct += int(used.sum())
    attempts = sum(each.detected.sum() for each in found)
    return PooledTransfer(
        attack=found[0].attack,
        depth=found[0].depth,
        succeeded=sum(each.succeeded.sum() for each in found) / attempts if attempts else None,
        evasions=distinct,
        transferred=Pooled.of(tallies) if distinct >= FEWEST_EVASIONS else None,
    )
