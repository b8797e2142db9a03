"""The parts of a kit that can be chosen only once there is a plain forest: its certified forest,
the gate's margins and the sites' hardening."""

from dataclasses import dataclass, replace

import numpy as np

from vendor_kit.common.errors import InsituError
from vendor_kit.common.progress import Progress, silent
from vendor_kit.gate.checks import Tolerances
from vendor_kit.gate.statistics import Rate, rows_needed, testable_margin
from vendor_kit.kit.manifest import Shortfall
from vendor_kit.kit.plan import BuildSettings
from vendor_kit.model.rows import Rows
from vendor_kit.model.threshold import shared_cuts
from vendor_kit.training.candidate import Forests
from vendor_kit.training.fit import Part, Trainer
from vendor_kit.training.kit_data import KitData
from vendor_kit.training.plain import train_certified
from vendor_kit.training.settings import Hardening, TriedHardening
from vendor_kit.training.tuning import Base, SimulatedSites, Tuner

_MARGIN_DEVIATIONS = 6
_TESTABLE = 0.8  # the chance that an equally good model passes a margin that the holdout can test
_WHEN_WIDENED = 0.98
_LEAST_CHANCE = 0.5
_OTHER_ERRORS = 0.4  # of the base's error rate, on which a site with corrections differs from it


@dataclass(frozen=True)
class TunedKit:
    """A kit's contents as they will be signed, and how they were chosen."""

    kit_data: KitData
    tried: tuple[TriedHardening, ...]
    shortfalls: tuple[Shortfall, ...]

    @property
    def chance_of_passing(self) -> float:
        """Of an honest site, on its first day."""
        return next(tried.chance_of_passing for tried in self.tried if tried.kept)

    def require_passable(self) -> None:
        """Refuse a kit whose honest sites would mostly fail the gate."""
        if self.chance_of_passing < _LEAST_CHANCE:
            raise InsituError(
                f"An honest site would pass this kit's gate only {self.chance_of_passing:.0%} of"
                " the time, so the kit was not signed."
                + "".join(f" {shortfall}" for shortfall in self.shortfalls),
                "Give more rows, or leave [margins] and [hardening] for `build` to choose.",
            )


def tune_kit(
    kit_data: KitData,
    settings: BuildSettings,
    *,
    all_training: Rows | None = None,
    fixed_cut: bool = False,
    threads: int = 1,
    progress: Progress = silent,
) -> TunedKit:
    """Fill in what the vendor left open. `kit_data.base` is still one plain forest.

    The base's certified forest learns `all_training`, if the kit ships only some of those rows.
    """
    trainer = Trainer(kit_data.recipe, threads, np.random.default_rng(0), progress)
    certified = train_certified(trainer, [Part(all_training or kit_data.training)])
    base = Base(kit_data, Forests(kit_data.base.forests[0], certified), fixed_cut)
    usual = kit_data.recipe.hardening
    sites = SimulatedSites(
        replace(kit_data, base=base.at(usual.certified_share)), threads, progress
    )
    tuner = Tuner(kit_data, base, sites, settings.extra_missed)

    def with_margins(margins: Tolerances, shortfalls: tuple[Shortfall, ...]) -> TunedKit:
        within = replace(tuner, kit_data=kit_data.with_recipe(margins=margins))
        tried = (within.as_given(usual),) if settings.hardening else within.search()
        hardening = Hardening.model_validate(next(each.hardening for each in tried if each.kept))
        chosen = replace(within.kit_data, base=base.at(hardening.certified_share))
        target = within.forecast(hardening.certified_share).target_fpr
        return TunedKit(
            chosen.with_recipe(hardening=hardening, target_fpr=target), tried, shortfalls
        )

    wanted = settings.margins or Tolerances()
    evidence = _evidence(tuner, usual, wanted)
    testable = all(each.can_test for each in evidence)
    if settings.margins:
        return with_margins(wanted, () if testable else _shortfalls(evidence))
    if testable:
        missed, false_positives = (each.narrowed for each in evidence)
        tuned = with_margins(Tolerances(missed=missed, false_positives=false_positives), ())
        if tuned.chance_of_passing >= _TESTABLE:
            return tuned
    missed, false_positives = (max(each.narrowed, each.widened) for each in evidence)
    return with_margins(
        Tolerances(missed=missed, false_positives=false_positives), _shortfalls(evidence)
    )


@dataclass(frozen=True)
class _Evidence:
    """What the holdout can show about one kind of error. Shares are of the rows of that class."""

    errors: str
    wanted: float  # the margin
    rows: int
    independent: float  # what those rows are worth, with near-duplicates counted as one
    base_error: float  # at the top of its interval
    worse: float  # that a first-day site turns wrong
    better: float

    @property
    def can_test(self) -> bool:
        each_way = (self.worse + self.better) / 2
        return testable_margin(each_way, each_way, self.independent, _TESTABLE) <= self.wanted

    @property
    def narrowed(self) -> float:
        """Still with room for a model that errs as often as the base, but on other rows."""
        deviation = float(np.sqrt(2 * self.base_error / self.independent))
        return min(self.wanted, round(_MARGIN_DEVIATIONS * deviation, 4))

    @property
    def differing(self) -> float:
        return max(self.worse + self.better, _OTHER_ERRORS * self.base_error)

    @property
    def widened(self) -> float:
        worse = max(self.worse, self.differing / 2)
        return testable_margin(worse, self.differing - worse, self.independent, _WHEN_WIDENED)


def _evidence(tuner: Tuner, style: Hardening, wanted: Tolerances) -> list[_Evidence]:
    kit_data, forecast = tuner.kit_data, tuner.forecast(style.certified_share)
    labels, sites, found = kit_data.calibration.labels, [], []
    for trial in tuner.simulated.trials(style):
        cuts = shared_cuts(
            trial.calibration[labels == 0], forecast.target_fpr, style.certified_share
        )
        sites.append((trial.calibration - cuts).max(axis=1))
    for errors, label, margin in wanted.by_class():
        wrong = Rate.of((forecast.base >= 0)[labels == label] != label)
        rows, (worth, _) = int((kit_data.holdout.labels == label).sum()), kit_data.evidence(label)
        flips = np.mean([forecast.flips(site, label) for site in sites], axis=0).tolist()
        found.append(_Evidence(errors, margin, rows, worth, wrong.high, *flips))
    return found


def _shortfalls(evidence: list[_Evidence]) -> tuple[Shortfall, ...]:
    return tuple(
        Shortfall(
            errors=each.errors,
            rows=each.rows,
            needed=round(
                max(
                    rows_needed(each.differing, each.wanted, _WHEN_WIDENED) / each.independent,
                    each.widened / each.wanted,
                )
                * each.rows
            ),
            wanted=each.wanted,
            testable=each.widened,
        )
        for each in evidence
        if each.widened > each.wanted
    )
