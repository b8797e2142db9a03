"""A whole retrain, free of I/O. Sites, the simulation and the timeline all call this."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vendor_kit.common.arrays import Flags
from vendor_kit.common.progress import Progress, silent
from vendor_kit.gate.assessment import Assessment
from vendor_kit.model.forests import Model
from vendor_kit.model.similarity import clusters
from vendor_kit.training.assess import Trial
from vendor_kit.training.blend_names import Blend
from vendor_kit.training.candidate import Candidate, train_candidate
from vendor_kit.training.evasions import Evasions
from vendor_kit.training.hold_out import held_out
from vendor_kit.training.material import LocalRows, Material


@dataclass(frozen=True)
class SiteState:
    """What a site brings. The defaults describe its first day."""

    secret: bytes
    corrections: LocalRows | None = None
    met_by_active: frozenset[str] = frozenset()  # names of corrections it was trained or tested on
    recent: LocalRows | None = None  # distinct unlabelled scans
    active: Model | None = None  # the base, if None
    earlier: Sequence[Model] = ()  # the site's own models to harden against


@dataclass(frozen=True)
class Retrained:
    candidate: Candidate
    held_out: Flags  # of the corrections
    assessment: Assessment


def retrain(
    material: Material,
    site: SiteState,
    *,
    evasions: Sequence[Evasions] = (),
    blend: Blend = Blend.UNBALANCED_ADDITION,
    threads: int = 1,
    progress: Progress = silent,
) -> Retrained:
    none = LocalRows.none(len(material.recipe.columns))
    corrections = site.corrections or none
    new = np.array([name not in site.met_by_active for name in corrections.names], bool)
    groups = clusters(material.space.sketch(corrections.vectors))
    held = held_out(corrections, groups, new, site.secret)
    trained = corrections.where(~held)
    candidate = train_candidate(
        material, trained, site.earlier, site.secret, blend, threads, progress
    )
    progress("Checking the gate", 0, None)
    trial = Trial(
        material,
        candidate,
        site.active or material.base,
        trained,
        corrections.where(held),
        site.recent or none,
        site.secret,
    )
    return Retrained(candidate, held, trial.assess(evasions))
