"""How much hardening a kit can afford. Only calibration rows are consulted."""

from statistics import fmean

from vendor_kit.common.arrays import Floats
from vendor_kit.common.progress import Progress, silent
from vendor_kit.model.threshold import quantile_cut
from vendor_kit.training.blend_names import Blend
from vendor_kit.training.candidate import train_candidate
from vendor_kit.training.material import LocalRows, Material
from vendor_kit.training.settings import Affordability, Hardening

# The part of an unhardened site's chance of passing the gate that a step must leave.
_MOST, _LEAST = 0.97, 0.7
_SMALL_CALIBRATION = 10_000  # rows, below which one site says too little
_SITES = 3
_MOST_ROWS_FOR_LOCK = 20_000
_KEYED_COLUMNS = {"gain_penalty": 0.9, "column_share": 0.4}


def afford(
    material: Material, threads: int = 1, progress: Progress = silent
) -> tuple[Hardening, tuple[Affordability, ...]]:
    """The strongest step that the gate leaves room for, and keyed penalties if they still fit."""
    tried = [_measure(material, "no hardening", Hardening.off(), threads, progress)]

    def fits(step: str, hardening: Hardening, part: float) -> bool:
        found = _measure(material, step, hardening, threads, progress)
        kept = found.chance_of_passing >= part * tried[0].chance_of_passing
        # A lower threshold can carry a worse model through the gate; a large set shows that.
        if part and len(material.calibration) >= _SMALL_CALIBRATION:
            kept &= (
                found.extra_missed - max(0, tried[0].extra_missed)
                <= material.recipe.margins.missed / 2
            )
        tried.append(found.model_copy(update={"kept": kept}))
        return tried[-1].kept

    chosen = next(
        hardening for step, hardening, part in _steps(material) if fits(step, hardening, part)
    )
    keyed = chosen.model_copy(update=_KEYED_COLUMNS)
    if chosen.lock and fits("and keyed column penalties", keyed, _MOST):
        chosen = keyed
    return chosen, tuple(tried)


def _steps(material: Material) -> list[tuple[str, Hardening, float]]:
    if material.start or len(material.training) > _MOST_ROWS_FOR_LOCK:
        # A lock learns from a small sample, and beside so strong a forest only adds false alarms.
        return [
            (
                f"evasions of the base, at weight {weight:g}",
                Hardening(base_weight=weight, depth=8, lock=0),
                part,
            )
            for weight, part in ((6, _MOST), (1.5, _MOST), (0.4, _LEAST), (0.1, 0))
        ]
    if material.control.free.any():
        return [
            ("heavy evasions of the base, and a lock", Hardening(base_weight=0.05), _MOST),
            ("evasions of the base, and a lock", Hardening(), _LEAST),
            ("evasions of the base, and a small lock", Hardening(lock=0.2), 0),
        ]
    # Where columns can only grow, neither a lock nor penalties cut transfer by much, and both
    # blunt what corrections teach.
    return [
        ("evasions of the base", Hardening(base_weight=0.3, lock=0), _LEAST / 2),
        ("light evasions of the base", Hardening(base_weight=0.1, lock=0), 0),
    ]


def _measure(
    material: Material, step: str, hardening: Hardening, threads: int, progress: Progress
) -> Affordability:
    labels = material.calibration.labels

    def missed(margins: Floats) -> float:
        cut = quantile_cut(margins[labels == 0], material.recipe.target_fpr)
        return float((margins[labels == 1] < cut).mean())

    trial = material.with_recipe(hardening=hardening)
    none = LocalRows.none(material.training.width)
    sites = _SITES if len(labels) < _SMALL_CALIBRATION else 1
    chances, misses = [], []
    for site in range(sites):
        progress(f"Trying {step}", site, sites)
        found = train_candidate(trial, none, (), bytes([site]), Blend.UNBALANCED_ADDITION, threads)
        chances.append(found.chance_of_passing)
        misses.append(missed(found.calibration_margins))
    return Affordability(
        step=step,
        hardening=hardening,
        chance_of_passing=fmean(chances),
        extra_missed=fmean(misses) - missed(material.base_calibration_margins),
        kept=False,
    )
