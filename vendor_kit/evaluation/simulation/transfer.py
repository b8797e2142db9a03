"""Evasions found against some models, tried on the simulated sites."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from vendor_kit.attacks.attacker import Attack, Attacker
from vendor_kit.common.records import Record
from vendor_kit.evaluation.simulation.cohorts import HARDENED, UNHARDENED, compared_fleets
from vendor_kit.evaluation.simulation.experiment import Experiment, SimulatedSite
from vendor_kit.evaluation.simulation.pooling import Pooled, Tally
from vendor_kit.gate.diversity import FEWEST_EVASIONS, attack_label
from vendor_kit.model.forests import Model
from vendor_kit.training.evasions import Evasions, find_evasions

_ATTACKERS_SITES = 5
_DONORS = 2000


class Source(StrEnum):
    """What the attacker has a copy of."""

    BASE = "the base"
    SITE = "another site"
    BEFORE_REKEY = "the same site before a rekey"
    OWN_SITES = "five sites of the attacker's own"


class PooledTransfer(Record):
    attack: str
    depth: float
    succeeded: float | None  # the share of detected malware for which the attack found an evasion
    evasions: int  # distinct ones, of malware that a target detects unaltered
    transferred: Pooled | None  # None with fewer than FEWEST_EVASIONS

    @property
    def label(self) -> str:
        return attack_label(self.attack, self.depth)


class Scenario(Record):
    source: Source
    target: str
    attacks: tuple[PooledTransfer, ...]

    def worst(self, deep: bool | None = None) -> Pooled | None:
        """Of the attacks that can be quoted: well past the threshold, barely past it, or all."""
        chosen = (attack for attack in self.attacks if deep in (None, attack.depth > 0))
        quoted = (attack.transferred for attack in chosen if attack.transferred)
        return max(quoted, key=lambda pooled: pooled.rate or 0, default=None)


@dataclass(frozen=True)
class _Campaign:
    """One source's evasions, with holdout rows as their origins, and whom they are tried on."""

    evasions: Sequence[Evasions]
    targets: dict[tuple[int, ...], SimulatedSite]  # by the sites involved, the target last


def from_base(experiment: Experiment) -> list[Scenario]:
    return [
        _scenario(experiment, Source.BASE, name, [_against_all(experiment.base_evasions, sites)])
        for name, sites in compared_fleets(experiment).items()
    ]


def site_to_site(experiment: Experiment, hardened: bool = True) -> Scenario:
    sites = experiment.fleet(experiment.default if hardened else experiment.unhardened)
    campaigns = [
        _Campaign(found, {(a, b): site for b, site in enumerate(sites) if b != a})
        for a, found in enumerate(_attack_each(experiment, sites))
    ]
    target = HARDENED if hardened else UNHARDENED
    return _scenario(experiment, Source.SITE, target, campaigns)


def after_rekey(experiment: Experiment) -> Scenario:
    found = _attack_each(experiment, experiment.fleet(experiment.default))
    campaigns = [_Campaign(found[n], {(n,): new}) for n, new in enumerate(experiment.rekeyed)]
    return _scenario(experiment, Source.BEFORE_REKEY, HARDENED, campaigns)


def from_attackers_sites(experiment: Experiment) -> Scenario:
    sources = experiment.attackers_sites(_ATTACKERS_SITES)
    # One campaign, and one that often fails, must still find enough evasions to be quoted.
    rows = 2 * experiment.attacked_rows
    (found,) = _attack(experiment, "Attacking the attacker's own sites", [sources], rows)
    campaign = _against_all(found, experiment.fleet(experiment.default))
    return _scenario(experiment, Source.OWN_SITES, HARDENED, [campaign])


def _against_all(evasions: Sequence[Evasions], sites: Sequence[SimulatedSite]) -> _Campaign:
    return _Campaign(evasions, {(number,): site for number, site in enumerate(sites)})


def _attack_each(experiment: Experiment, sites: Sequence[SimulatedSite]) -> list[list[Evasions]]:
    if new := [site for site in sites if not site.evasions]:
        alone = [[site.model] for site in new]
        found = _attack(experiment, "Attacking each site", alone, experiment.attacked_rows)
        for site, evasions in zip(new, found, strict=True):
            site.evasions.extend(evasions)
    return [site.evasions for site in sites]


def _attack(
    experiment: Experiment, step: str, groups: Sequence[Sequence[Model]], count: int
) -> list[list[Evasions]]:
    """Attack each group's models all at once, with rows that no model has trained on."""
    holdout, rng = experiment.material.holdout, experiment.rng("attacked rows")
    rows = np.sort(rng.permutation(np.flatnonzero(holdout.labels == 1))[:count])
    malware = holdout.only(rows).vectors()
    donors = holdout.where(holdout.labels == 0).sample(_DONORS, rng).vectors()
    attacker = Attacker(experiment.material.control, donors)

    def run(task: tuple[int, Attack]) -> list[Evasions]:
        group, attack = task
        rng = experiment.rng(f"{attack} on {group}")
        found = find_evasions(attacker, groups[group], malware, rng, [attack])
        return [replace(each, origins=rows[each.origins]) for each in found]

    tasks = [(group, attack) for group in range(len(groups)) for attack in Attack]
    results: list[list[Evasions]] = [[] for _ in groups]
    for (group, _), found in zip(tasks, experiment.each(step, run, tasks), strict=True):
        results[group] += found
    return results


def _scenario(
    experiment: Experiment, source: Source, target: str, campaigns: Sequence[_Campaign]
) -> Scenario:
    def pool(index: int) -> PooledTransfer:
        found = [campaign.evasions[index] for campaign in campaigns]
        return _pooled(found, [campaign.targets for campaign in campaigns])

    kinds = range(len(campaigns[0].evasions))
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
            detected = site.holdout_flags[evasions.origins]
            counted, passed = np.zeros((2, len(rows)), bool)
            counted[places] = detected
            passed[places] = detected & ~site.model.flags(evasions.variants)
            tallies.append(Tally(sites, counted, passed))
            used |= detected
        distinct += int(used.sum())
    attempts = sum(each.attempts for each in found)
    return PooledTransfer(
        attack=found[0].attack,
        depth=found[0].depth,
        succeeded=sum(len(each.origins) for each in found) / attempts if attempts else None,
        evasions=distinct,
        transferred=Pooled.of(tallies) if distinct >= FEWEST_EVASIONS else None,
    )
