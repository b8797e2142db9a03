"""Train a site's model and set its threshold. The same inputs always give the same model."""

from dataclasses import dataclass, replace

import numpy as np

from vendor_kit.common.arrays import Floats
from vendor_kit.model.forests import Forest, Model
from vendor_kit.model.rows import Rows
from vendor_kit.model.threshold import quantile_cut, shared_cuts, with_cuts
from vendor_kit.training.blend import blend_rows
from vendor_kit.training.blend_names import Blend
from vendor_kit.training.forecast import Forecast, certified_share
from vendor_kit.training.keyed import keyed_rng
from vendor_kit.training.kit_data import KitData, LocalRows
from vendor_kit.training.site_forests import SiteTrainer, TrainingSet

_RATES = (1.0, 0.95, 0.9, 0.85, 0.8, 0.7, 0.6)  # of the target, the preferred one first
_NEARLY_BEST = 0.99  # of the best chance of passing
_MOST_OF_BEST = 0.9
_MOST_SHARE = 0.8


@dataclass(frozen=True)
class Candidate:
    """A site's model, with what the calibration rows say of it."""

    model: Model
    calibration_margins: Floats
    chance_of_passing: float
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Forests:
    """A model's forests before they have cuts."""

    main: Forest
    certified: Forest | None = None

    @classmethod
    def train(cls, trainer: SiteTrainer, training_set: TrainingSet) -> Forests:
        """Both, as far as the hardening asks for them."""
        beside = trainer.for_one_thread() if trainer.threads > 1 else trainer
        certified = trainer.side_jobs.start(lambda: beside.certified_forest(training_set))
        return cls(trainer.main_forest(training_set), certified())

    def model(self, columns: tuple[str, ...]) -> Model:
        """Side by side, still without a threshold."""
        return Model(columns, tuple(f for f in (self.main, self.certified) if f))

    def at_target(self, kit_data: KitData, calibration: Rows) -> Model:
        """Cut so that together they flag the target share of these benign rows."""
        recipe, model = kit_data.recipe, self.model(kit_data.recipe.columns)
        benign = calibration.where(calibration.labels == 0).forest_margins(model)
        return with_cuts(
            model, shared_cuts(benign, recipe.target_fpr, recipe.hardening.certified_share)
        )


def train_candidate(trainer: SiteTrainer, corrections: LocalRows, blend: Blend) -> Candidate:
    """A site's model, from the kit's rows and all of these corrections."""
    kit_data = trainer.kit_data
    rng = keyed_rng(trainer.secret, "blend")
    blended = blend_rows(blend, kit_data.training, kit_data.reserve, corrections.labels, rng)
    forests = Forests.train(
        trainer, TrainingSet(blended.vendor, corrections, kit_data.recipe.hardening)
    )
    candidate = with_site_threshold(kit_data, forests)
    return replace(candidate, notes=blended.notes + candidate.notes)


def with_site_threshold(kit_data: KitData, forests: Forests) -> Candidate:
    """Cut at the target false-positive rate, or below it if that helps to pass the gate."""
    share = kit_data.recipe.hardening.certified_share
    if not forests.certified or kit_data.base.certified_forest:
        return _cut(kit_data, forests, share)
    # This base has paid nothing for a certified forest, so the gate's margin must.
    without = _cut(kit_data, replace(forests, certified=None), 0)
    for part in (1, 1 / 2, 1 / 4, 1 / 8):
        candidate = _cut(kit_data, forests, part * share)
        if candidate.chance_of_passing >= _MOST_OF_BEST * without.chance_of_passing:
            return candidate
    note = "This kit's gate leaves no room for a certified forest. Ask the vendor for a new kit."
    return replace(without, notes=(note,))


def _cut(kit_data: KitData, forests: Forests, share: float) -> Candidate:
    model = forests.model(kit_data.recipe.columns)
    margins = kit_data.calibration.forest_margins(model)
    forecast = Forecast.against(kit_data, kit_data.base_calibration - kit_data.base.raw_threshold)
    cuts, chance = site_cuts(forecast, margins, share)
    model = with_cuts(model, cuts)
    return Candidate(model, (margins - cuts).max(axis=1) + model.raw_threshold, chance)


def site_cuts(forecast: Forecast, margins: Floats, share: float) -> tuple[Floats, float]:
    """Each forest's cut, from its `margins` on the calibration rows, and the chance of passing."""
    kit_data = forecast.kit_data
    benign, target = margins[kit_data.calibration.labels == 0], forecast.target_fpr
    # A large family can lie just under the certified forest's cut, so its share may have to grow.
    shares = [share] + [s for s in np.arange(share + 0.05, _MOST_SHARE, 0.05) if forecast.certified]
    enough = forecast.certified - kit_data.recipe.margins.certified / 3
    options: list[Floats] = []
    for at_target in (shared_cuts(benign, target, each) for each in shares):
        certified = certified_share(kit_data, margins - at_target)
        if not options or certified >= enough:
            options += [_stricter(benign, at_target, rate * target) for rate in _RATES]
        if certified >= enough:
            break
    chances = np.array([forecast.chance(margins - cuts) for cuts in options])
    best = int(np.argmax(chances >= _NEARLY_BEST * chances.max()))
    return options[best], float(chances[best])


def _stricter(benign: Floats, cuts: Floats, fpr: float) -> Floats:
    """These cuts, with the main forest's raised until the model flags at most `fpr` if it can."""
    certified = (benign[:, 1:] >= cuts[1:]).any(axis=1)
    main = quantile_cut(np.where(certified, np.inf, benign[:, 0]), max(fpr, certified.mean()))
    return np.array([main, *cuts[1:]])
