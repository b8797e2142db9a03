"""Simulated sites. Each is trained once, by the `retrain` that real sites call."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from vendor_kit.attacks.attacker import Attack
from vendor_kit.common.arrays import Flags
from vendor_kit.common.progress import Progress, silent
from vendor_kit.evaluation.simulation.traffic import Traffic
from vendor_kit.gate.checks import Gate
from vendor_kit.gate.diversity import Knowledge
from vendor_kit.model.forests import Model
from vendor_kit.training.blend_names import Blend
from vendor_kit.training.evasions import OWN_SITES, AttackSet, Evasions
from vendor_kit.training.keyed import keyed_digest, keyed_rng
from vendor_kit.training.kit_data import KitData
from vendor_kit.training.plain import reseeded
from vendor_kit.training.retrain import SiteState, first_day_model, retrain

_FEWEST_CONTROLS, _MOST_CONTROLS = 2, 3


@dataclass(frozen=True)
class Treatment:
    """How a group of sites retrains."""

    corrections: int
    blend: Blend = Blend.UNBALANCED_ADDITION
    hardened: bool = True


@dataclass(frozen=True)
class SimulatedSite:
    """A site's model, and its verdicts on the holdout and on unseen local rows."""

    model: Model
    gate: Gate | None  # None for a model that was not retrained
    holdout_flags: Flags
    local_flags: Flags  # only where unseen
    unseen: Flags  # of the local rows
    evasions: list[Evasions] = field(default_factory=list)  # filled when it is first attacked


@dataclass(frozen=True)
class Experiment:
    """The same fields give the same results, whatever `jobs` is and whichever sections run."""

    kit_data: KitData
    base_evasions: Sequence[Evasions]
    traffic: Traffic
    sites: int = 10
    seed: int = 0
    attacked_rows: int = 400
    jobs: int = 1
    progress: Progress = silent
    _trained: dict[tuple[Treatment, int], SimulatedSite] = field(default_factory=dict, init=False)

    @property
    def default(self) -> Treatment:
        """All corrections, and the kit's hardening."""
        return Treatment(self.traffic.correctable)

    @property
    def unhardened(self) -> Treatment:
        """The same, with no simulated evasions."""
        return replace(self.default, hardened=False)

    @property
    def controls(self) -> int:
        """How many sites get each treatment that serves only for comparison."""
        return min(self.sites, _FEWEST_CONTROLS if self.kit_data.is_large else _MOST_CONTROLS)

    def rng(self, purpose: str) -> np.random.Generator:
        """A random stream that depends only on the seed and the purpose."""
        return keyed_rng(self._secret("experiment"), purpose)

    def each[Task, Result](
        self, step: str, work: Callable[[Task], Result], tasks: Sequence[Task]
    ) -> list[Result]:
        """Threads are enough: LightGBM and the attacks run without the GIL."""
        results: list[Result] = []
        with ThreadPoolExecutor(self.jobs) as pool:
            self.progress(step, 0, len(tasks))
            for result in pool.map(work, tasks):
                results.append(result)
                self.progress(step, len(results), len(tasks))
        return results

    def fleets(
        self, step: str, treatments: Sequence[Treatment], sites: int
    ) -> list[list[SimulatedSite]]:
        """A site has the same secret and the same traffic under every treatment."""
        wanted = dict.fromkeys((each, site) for each in treatments for site in range(sites))
        new = [order for order in wanted if order not in self._trained]
        trained = self.each(step, lambda order: self._retrain(*order), new)
        self._trained.update(zip(new, trained, strict=True))
        return [[self._trained[each, site] for site in range(sites)] for each in treatments]

    def fleet(self, treatment: Treatment) -> list[SimulatedSite]:
        """The sites under one treatment."""
        step = f"Sites {'with' if treatment.hardened else 'without'} hardening"
        return self.fleets(step, [treatment], self.sites if treatment.hardened else self.controls)[
            0
        ]

    @cached_property
    def rekeyed(self) -> list[SimulatedSite]:
        """Default sites after they have approved their models and then drawn a new secret."""
        first = self.fleet(self.default)

        def rekey(site: int) -> SimulatedSite:
            state, old = self._state(site, self.default.corrections), first[site].model
            state = replace(state, secret=self._secret(f"site {site} rekeyed"), active=old)
            result = retrain(self.kit_data, state)
            return self._judged(site, result.candidate.model, result.assessment.gate)

        return self.each("Rekeying", rekey, range(self.controls))

    @cached_property
    def seed_only(self) -> list[SimulatedSite]:
        """The control: the base's recipe again, with no corrections and no hardening."""
        kit_data = self.kit_data

        def train(site: int) -> SimulatedSite:
            seed = int(self.rng(f"seed {site}").integers(1, 2**31))
            return self._judged(site, reseeded(kit_data, seed), None)

        return self.each("A change of seed alone", train, range(self.controls))

    @cached_property
    def attack_set(self) -> AttackSet:
        """The holdout malware with which the sites are attacked."""
        return AttackSet.on(self.kit_data.holdout, self.kit_data.control, self.attacked_rows)

    def evasions_of(self, sites: Sequence[SimulatedSite]) -> list[list[Evasions]]:
        """What an attacker finds who has one of these sites' models."""

        def attack(site: SimulatedSite) -> None:
            site.evasions.extend(attack_set.against([site.model], Knowledge.ONE_SITE))

        attack_set = self.attack_set
        self.each("Attacking each site", attack, [site for site in sites if not site.evasions])
        return [site.evasions for site in sites]

    @cached_property
    def evasions_of_own_sites(self) -> list[Evasions]:
        """What an attacker finds who evades several sites of their own at once."""
        sources, attack_set = self._attackers_sites(OWN_SITES), self.attack_set
        found = self.each(
            "Attacking the attacker's own sites",
            lambda attack: attack_set.against(sources, Knowledge.OWN_SITES, attacks=[attack]),
            list(Attack),
        )
        return [each for part in found for each in part]

    def _attackers_sites(self, count: int) -> list[Model]:
        """What someone who has the kit, and no site's secret or corrections, can make."""

        def train(number: int) -> Model:
            return first_day_model(self.kit_data, self._secret(f"attacker {number}"))

        return self.each("The attacker's own sites", train, range(count))

    def _secret(self, name: str) -> bytes:
        return keyed_digest(str(self.seed).encode(), name.encode())

    def _state(self, site: int, corrections: int) -> SiteState:
        rng = self.rng(f"traffic {site}")
        draw = self.traffic.draw(rng)
        return SiteState(
            secret=self._secret(f"site {site}"),
            corrections=self.traffic.corrections(draw, corrections),
            recent=self.traffic.recent(draw, corrections, rng),
        )

    @cached_property
    def _unhardened_kit(self) -> KitData:
        return self.kit_data.with_recipe(
            hardening=self.kit_data.recipe.hardening.without_evasions()
        )

    def _retrain(self, treatment: Treatment, site: int) -> SimulatedSite:
        kit_data = self.kit_data if treatment.hardened else self._unhardened_kit
        result = retrain(kit_data, self._state(site, treatment.corrections), blend=treatment.blend)
        return self._judged(site, result.candidate.model, result.assessment.gate)

    def _judged(self, site: int, model: Model, gate: Gate | None) -> SimulatedSite:
        unseen = self.traffic.draw(self.rng(f"traffic {site}")).unseen
        local = self.traffic.flags(model, unseen)
        return SimulatedSite(model, gate, self.kit_data.holdout.flags(model), local, unseen)
