"""The search for the hardening that lets least malware in. Only calibration rows are consulted.

It chooses first how far a site starts from the base, and then how much weight evasions get. The
certified forest's share of the false positives only moves the cuts, so every share is judged
without training again.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean

import numpy as np

from vendor_kit.common.arrays import Floats, Vectors
from vendor_kit.common.progress import Progress, silent
from vendor_kit.gate.diversity import Knowledge
from vendor_kit.model.forests import Forest, Model
from vendor_kit.model.threshold import quantile_cut, shared_cuts, with_cuts
from vendor_kit.training.candidate import Forests, site_cuts
from vendor_kit.training.evasions import DEPTHS, AttackSet
from vendor_kit.training.forecast import Forecast, certified_share, flagged
from vendor_kit.training.kit_data import KitData, LocalRows
from vendor_kit.training.settings import Hardening, TriedHardening
from vendor_kit.training.site_forests import SiteTrainer, TrainingSet

_CERTIFIED_SHARES = (0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7)
# The least like the base first. Of two that let in nearly as much, the earlier is kept.
_STYLES: dict[str, dict[str, float]] = {
    "afresh, with keyed column penalties": {"gain_penalty": 0.8, "column_share": 0.5},
    "afresh, with fewer columns a tree": {"column_share": 0.5},
    "afresh": {},
    "from half of the base": {"base_share": 0.5, "base_weight": 0.1},
    "from the whole base": {"base_share": 1.0, "base_weight": 0.1},
}
_EVASION_FACTORS = {"heavier evasions": 10, "the heaviest evasions": 100, "no evasions": 0}
_NEARLY_AS_MUCH = 0.02
_COST_OF_REFUSAL = 1  # points of evasion, for each point less in the chance of passing the gate
# Calibration rows measure the extra misses with noise, and the search favours the lucky.
_PART_OF_BUDGET = 0.7
_COST_OF_MISSES = 100  # points of evasion, for each point missed beyond that
_NEARBY_RATES = (0.8, 0.9, 1.0, 1.1, 1.25)
_SMALL_CALIBRATION = 10_000  # rows, below which one site says too little
_ATTACKED_ROWS = 200


@dataclass(frozen=True)
class Base:
    """The vendor's two forests. `kit_data.base` is the main one alone."""

    kit_data: KitData
    forests: Forests
    fixed_cut: bool = False  # the vendor has set the main forest's threshold

    @cached_property
    def _margins(self) -> Floats:
        model = self.forests.model(self.kit_data.recipe.columns)
        return self.kit_data.calibration.forest_margins(model)

    def _cuts(self, share: float) -> Floats:
        benign = self._margins[self.kit_data.calibration.labels == 0]
        target = self.kit_data.recipe.target_fpr
        if not self.fixed_cut:
            return shared_cuts(benign, target, share)
        certified = quantile_cut(benign[:, 1], share * target)
        return np.array([self.kit_data.base.raw_threshold, certified])

    def at(self, share: float) -> Model:
        """With this share of the false positives for the certified forest."""
        if not share or not self.forests.certified:
            return self.kit_data.base
        return with_cuts(self.forests.model(self.kit_data.recipe.columns), self._cuts(share))

    def excess(self, share: float) -> Floats:
        """The margins of that model's forests on each calibration row, less its threshold."""
        if not share or not self.forests.certified:
            return self.kit_data.base_calibration - self.kit_data.base.raw_threshold
        return self._margins - self._cuts(share)


@dataclass(frozen=True)
class Trial:
    """The margins of one simulated first-day site's forests, before they have cuts."""

    calibration: Floats
    malware: Floats
    evasions: list[Floats]  # of that malware, by each attack on the base


@dataclass(frozen=True)
class SimulatedSites:
    """Trains the same few sites under any hardening, and fits nothing twice."""

    kit_data: KitData
    threads: int = 1
    progress: Progress = silent
    _trials: dict[Hardening, list[Trial]] = field(default_factory=dict)
    _certified: dict[tuple[bytes, float], Forest | None] = field(default_factory=dict)

    @cached_property
    def _attacked(self) -> list[Vectors]:
        """Calibration malware, and then each attack's variants of it."""
        kit_data = self.kit_data
        self.progress("Attacking the base", 0, None)
        attack_set = AttackSet.on(
            kit_data.calibration, kit_data.control, _ATTACKED_ROWS, self.threads
        )
        found = attack_set.against([kit_data.base], Knowledge.BASE, DEPTHS[-1:])
        return [attack_set.malware, *(each.variants for each in found)]

    @cached_property
    def _trainers(self) -> list[SiteTrainer]:
        kit_data, none = self.kit_data, LocalRows.none(self.kit_data.training.width)
        count = 2 if len(kit_data.calibration) < _SMALL_CALIBRATION else 1
        threads = -(-self.threads // count)
        return [
            SiteTrainer(kit_data, bytes([n]), kit_data.base, none, threads) for n in range(count)
        ]

    def trials(self, hardening: Hardening) -> list[Trial]:
        """One for each site."""
        kit_data, attacked = self.kit_data, self._attacked
        training_set = TrainingSet(
            kit_data.training, LocalRows.none(kit_data.training.width), hardening
        )

        def trial(trainer: SiteTrainer) -> Trial:
            if (key := (trainer.secret, hardening.base_share)) not in self._certified:
                self._certified[key] = trainer.certified_forest(training_set)
            forests = Forests(trainer.main_forest(training_set), self._certified[key])
            model = forests.model(kit_data.recipe.columns)
            malware, *evasions = map(model.forest_margins, attacked)
            return Trial(kit_data.calibration.forest_margins(model), malware, evasions)

        if hardening not in self._trials:
            self.progress("Trying ways to harden", len(self._trials), None)
            with ThreadPoolExecutor(self.threads) as pool:
                self._trials[hardening] = list(pool.map(trial, self._trainers))
        return self._trials[hardening]


@dataclass(frozen=True)
class Tuner:
    """`kit_data.base` is the vendor's main forest alone."""

    kit_data: KitData
    base: Base
    simulated: SimulatedSites
    budget: float  # of extra misses, beyond that forest's at the same false-positive rate

    def forecast(self, share: float) -> Forecast:
        """Against the base as it would be at this share."""
        return Forecast.against(self.kit_data, self.base.excess(share))

    def as_given(self, hardening: Hardening) -> TriedHardening:
        """What the vendor's own choice would achieve."""
        tried = self._judge("as configured", hardening, self.simulated.trials(hardening))
        return tried.model_copy(update={"kept": True})

    def search(self) -> tuple[TriedHardening, ...]:
        """Each way of training that was tried, at its best share. One of them is kept."""
        on_top = self.kit_data.recipe.on_top_of_base
        styles = {name: Hardening.model_validate(style) for name, style in _STYLES.items()}
        tried: list[TriedHardening] = []
        for name, style in reversed(styles.items()):
            # The whole base leaves least room for corrections, so it is for kits that need it.
            if style.base_share > 0 if on_top else style.base_share < 1:
                tried.insert(0, self._at_best_share(name, style))
                # Fits are dear in a large kit, and those still less like the base would do worse.
                if self.kit_data.is_large and self._best(tried, _NEARLY_AS_MUCH) is not tried[0]:
                    break
        kept = start = self._best(tried, _NEARLY_AS_MUCH)
        for name, factor in _EVASION_FACTORS.items():
            # Heavier ones are tried while they pay, and none only if none of them did.
            if kept is (tried[-1] if factor == max(_EVASION_FACTORS.values()) else start):
                weight = round(factor * styles[start.step].base_weight, 6)
                style = styles[start.step].model_copy(update={"base_weight": weight})
                tried.append(self._at_best_share(f"{start.step}, with {name}", style))
                kept = self._best([kept, tried[-1]], _NEARLY_AS_MUCH / 2)
        return tuple(each.model_copy(update={"kept": each is kept}) for each in tried)

    def _at_best_share(self, name: str, style: Hardening) -> TriedHardening:
        shares = _CERTIFIED_SHARES if self.base.forests.certified else (0.0,)
        options = (style.model_copy(update={"certified_share": share}) for share in shares)
        trials = self.simulated.trials(style)
        return self._best([self._judge(name, option, trials) for option in options], 0)

    def _best(self, tried: Sequence[TriedHardening], tolerance: float) -> TriedHardening:
        """The least evasion, counting the risk of refusal and misses beyond the budget."""

        def cost(each: TriedHardening) -> float:
            over = max(0, each.extra_missed - _PART_OF_BUDGET * self.budget)
            refused = 1 - each.chance_of_passing
            return (each.evasion or 0) + _COST_OF_REFUSAL * refused + _COST_OF_MISSES * over

        least = min(map(cost, tried))
        return next(each for each in tried if cost(each) <= least + tolerance)

    def _judge(self, name: str, hardening: Hardening, trials: Sequence[Trial]) -> TriedHardening:
        share = hardening.certified_share
        forecast, chances, evaded = self.forecast(share), [], []
        for trial in trials:
            cuts, chance = site_cuts(forecast, trial.calibration, share)
            as_it_is, *altered = (
                flagged((each - cuts).max(axis=1)) for each in (trial.malware, *trial.evasions)
            )
            from_base = max(1 - np.minimum(as_it_is, variant).mean() for variant in altered)
            # A thief gets in nearly all that is not certified.
            stolen = 1 - certified_share(self.kit_data, trial.calibration - cuts)
            chances.append(chance)
            evaded.append((from_base + stolen) / 2)
        missed = fmean(self._missed(trial.calibration, share) for trial in trials)
        return TriedHardening(
            step=name,
            hardening=hardening.model_dump(),
            chance_of_passing=fmean(chances),
            extra_missed=missed - self._missed(self.kit_data.base_calibration, 0),
            evasion=fmean(evaded),
            kept=False,
        )

    def _missed(self, margins: Floats, share: float) -> float:
        """A mean over rates near the target, since a few benign rows decide any one cut."""
        labels, target = self.kit_data.calibration.labels, self.kit_data.recipe.target_fpr
        benign, malware = margins[labels == 0], margins[labels == 1]
        cuts = (shared_cuts(benign, min(0.999, target * rate), share) for rate in _NEARBY_RATES)
        return 1 - fmean(flagged((malware - cut).max(axis=1)).mean() for cut in cuts)
