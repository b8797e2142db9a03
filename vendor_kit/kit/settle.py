"""The parts of a kit that can be chosen only once there is a plain forest: its certified forest,
the gate's margins and the sites' hardening."""

from dataclasses import dataclass, replace

import numpy as np

from vendor_kit.common.errors import InsituError
from vendor_kit.common.progress import Progress, silent
from vendor_kit.gate.checks import Margins
from vendor_kit.gate.statistics import Rate, rows_needed, testable_margin
from vendor_kit.kit.manifest import Shortfall
from vendor_kit.kit.plan import BuildSettings
from vendor_kit.model.rows import Rows
from vendor_kit.model.threshold import shared_cuts
from vendor_kit.training.candidate import Forests
from vendor_kit.training.fit import Part, Trainer
from vendor_kit.training.material import Material
from vendor_kit.training.plain import train_certified
from vendor_kit.training.settings import Hardening, TriedHardening
from vendor_kit.training.tuning import Base, SimulatedSites, Tuner

_MARGIN_DEVIATIONS = 6
_TESTABLE = 0.8  # the chance that an equally good model passes a margin that the holdout can test
_WHEN_WIDENED = 0.99
_LEAST_CHANCE = 0.5
_OTHER_ERRORS = 0.4  # of the base's error rate, on which a site with corrections differs from it


@dataclass(frozen=True)
class Settled:
    """A kit's contents as they will be signed, and how they were chosen."""

    material: Material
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


def settle(
    material: Material,
    settings: BuildSettings,
    *,
    all_training: Rows | None = None,
    fixed_cut: bool = False,
    threads: int = 1,
    progress: Progress = silent,
) -> Settled:
    """Fill in what the vendor left open. `material.base` is still one plain forest.

    The base's certified forest learns `all_training`, if the kit ships only some of those rows.
    """
    trainer = Trainer(material.recipe, threads, np.random.default_rng(0), progress)
    certified = train_certified(trainer, [Part(all_training or material.training)])
    base = Base(material, Forests(material.base.forests[0], certified), fixed_cut)
    usual = material.recipe.hardening
    sites = SimulatedSites(
        replace(material, base=base.at(usual.certified_share)), threads, progress
    )
    tuner = Tuner(material, base, sites, settings.extra_missed)
    margins, shortfalls = _margins(tuner, usual, settings.margins)
    tuner = replace(tuner, material=material.with_recipe(margins=margins))
    tried = (tuner.as_given(usual),) if settings.hardening else tuner.search()
    hardening = Hardening.model_validate(next(each.hardening for each in tried if each.kept))
    chosen = replace(tuner.material, base=base.at(hardening.certified_share))
    target = tuner.forecast(hardening.certified_share).target_fpr
    return Settled(chosen.with_recipe(hardening=hardening, target_fpr=target), tried, shortfalls)


def _margins(
    tuner: Tuner, style: Hardening, given: Margins | None
) -> tuple[Margins, tuple[Shortfall, ...]]:
    """The default margins: narrower if the holdout can tell smaller differences, and wider only
    if it cannot test them. The vendor's own margins stay as they are."""
    material, forecast = tuner.material, tuner.forecast(style.certified_share)
    labels, sites = material.calibration.labels, []
    for trial in tuner.simulated.trials(style):
        margins, target = trial.calibration, forecast.target_fpr
        cuts = shared_cuts(margins[labels == 0], target, style.certified_share)
        sites.append((margins - cuts).max(axis=1))
    chosen, shortfalls = [], []
    for errors, label, margin in (given or Margins()).by_class():
        wrong = Rate.of((forecast.base >= 0)[labels == label] != label)
        rows, (total, _) = int((material.holdout.labels == label).sum()), material.evidence(label)
        differing = float(np.mean([sum(forecast.flips(site, label)) for site in sites]))
        if testable_margin(differing, total, _TESTABLE) <= margin:
            # Room for a model that errs as often as the base, but on other rows.
            enough = round(_MARGIN_DEVIATIONS * float(np.sqrt(2 * wrong.high / total)), 4)
            chosen.append(min(margin, enough))
            continue
        differing = max(differing, _OTHER_ERRORS * wrong.high)
        chosen.append(testable_margin(differing, total, _WHEN_WIDENED))
        needed = round(rows_needed(differing, margin, _TESTABLE) * rows / total)
        shortfalls.append(
            Shortfall(errors=errors, rows=rows, needed=needed, wanted=margin, testable=chosen[-1])
        )
    return given or Margins(missed=chosen[0], false_positives=chosen[1]), tuple(shortfalls)
