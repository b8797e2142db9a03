"""How much hardening a kit can afford. Only calibration rows are consulted."""

from dataclasses import replace
from statistics import fmean

from vendor_kit.learning.blend_names import Blend
from vendor_kit.learning.candidate import train_candidate
from vendor_kit.learning.material import LocalRows, Material
from vendor_kit.learning.settings import Hardening
from vendor_kit.progress import Progress, silent
from vendor_kit.records import Record

# The part of an unhardened site's chance of passing the gate that a step must leave.
_MAIN, _LAST_RESORT, _EXTRA = 0.65, 0.45, 0.8
_SMALL_CALIBRATION = 10_000  # rows, below which one site says too little
_SITES = 3
_KEYED_COLUMNS = {"gain_penalty": 0.9, "column_share": 0.4}
_BACKSTOP = {"backstop": 0.3}


class Affordability(Record):
    """One step that `build` tried, as a mean over simulated sites."""

    step: str
    hardening: Hardening
    chance_of_passing: float
    extra_missed: float  # beyond the base's rate
    extra_false_positives: float
    kept: bool


def afford(
    material: Material, threads: int = 1, progress: Progress = silent
) -> tuple[Hardening, tuple[Affordability, ...]]:
    """The strongest main step that the gate leaves room for, then each extra that still fits."""
    tried = [_measure(material, "no hardening", Hardening.off(), threads, progress)]

    def fits(step: str, hardening: Hardening, part: float) -> bool:
        found = _measure(material, step, hardening, threads, progress)
        # A step that costs nothing beside those already kept is kept too.
        needed = min(
            [part * tried[0].chance_of_passing, *(t.chance_of_passing for t in tried if t.kept)]
        )
        tried.append(found.model_copy(update={"kept": found.chance_of_passing >= needed}))
        return tried[-1].kept

    extras = {"keyed column penalties": _KEYED_COLUMNS}
    if material.control.free.any():
        steps = [
            ("evasions of the base and of a draft", Hardening(), _MAIN),
            ("the same, at a third of the weight", Hardening(own_weight=0.07), _LAST_RESORT),
        ]
    else:
        # Where columns can only grow, a draft cuts no transfer, and nothing gets round a backstop.
        steps = [("evasions of the base", Hardening(drafts=0, base_weight=0.3), _LAST_RESORT)]
        extras["a monotone backstop"] = _BACKSTOP
    steps.append(("light evasions of the base", Hardening(drafts=0), 0))
    chosen = next(hardening for step, hardening, part in steps if fits(step, hardening, part))
    for step, levers in extras.items():
        if fits(f"and {step}", stronger := chosen.model_copy(update=levers), _EXTRA):
            chosen = stronger
    return chosen, tuple(tried)


def _measure(
    material: Material, step: str, hardening: Hardening, threads: int, progress: Progress
) -> Affordability:
    labels = material.calibration.labels
    base_wrong = material.base.verdicts(material.base_calibration_margins) != labels
    trial = replace(material, recipe=material.recipe.model_copy(update={"hardening": hardening}))
    none = LocalRows.none(material.training.width)
    sites = _SITES if len(labels) < _SMALL_CALIBRATION else 1
    chances, extra_errors = [], 0 * labels
    for site in range(sites):
        progress(f"Trying {step}", site, sites)
        found = train_candidate(trial, none, (), bytes([site]), Blend.UNBALANCED_ADDITION, threads)
        chances.append(found.chance_of_passing)
        extra_errors += found.model.verdicts(found.calibration_margins) != labels
        extra_errors -= base_wrong
    return Affordability(
        step=step,
        hardening=hardening,
        chance_of_passing=fmean(chances),
        extra_missed=extra_errors[labels == 1].mean() / sites,
        extra_false_positives=extra_errors[labels == 0].mean() / sites,
        kept=False,
    )
