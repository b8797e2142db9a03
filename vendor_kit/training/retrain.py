"""A whole retrain, free of I/O. Sites, the simulation and the timeline all call this."""

from collections.abc import Sequence
from dataclasses import dataclass

from vendor_kit.common.progress import Progress, silent
from vendor_kit.common.side_jobs import SideJobs
from vendor_kit.gate.assessment import Assessment
from vendor_kit.model.forests import Model
from vendor_kit.model.similarity import clusters
from vendor_kit.training.assess import GateEvidence, HoldoutBaseline
from vendor_kit.training.blend_names import Blend
from vendor_kit.training.candidate import Candidate, train_candidate
from vendor_kit.training.cross_validation import start_cross_validation
from vendor_kit.training.evasions import Evasions
from vendor_kit.training.fit import load_lightgbm
from vendor_kit.training.kit_data import KitData, LocalRows
from vendor_kit.training.local import restraining_scans
from vendor_kit.training.site_forests import SiteTrainer


@dataclass(frozen=True)
class SiteState:
    """What a site brings. The defaults describe its first day."""

    secret: bytes
    corrections: LocalRows | None = None
    recent: LocalRows | None = None  # distinct unlabelled scans
    active: Model | None = None  # the base, if None
    refused: frozenset[str] = frozenset()  # digests of models refused on the same evidence


@dataclass(frozen=True)
class Retrained:
    """A candidate, the unlabelled scans that restrained it, and the gate's findings."""

    candidate: Candidate
    restraining: LocalRows
    assessment: Assessment


def first_day_model(kit_data: KitData, secret: bytes, progress: Progress = silent) -> Model:
    """What anyone who has the kit can train."""
    none = LocalRows.none(kit_data.training.width)
    trainer = SiteTrainer(kit_data, secret, kit_data.base, none, progress=progress)
    return train_candidate(trainer, none, Blend.UNBALANCED_ADDITION).model


def retrain(
    kit_data: KitData,
    site: SiteState,
    *,
    evasions: Sequence[Evasions] = (),
    blend: Blend = Blend.UNBALANCED_ADDITION,
    threads: int = 1,
    progress: Progress = silent,
) -> Retrained:
    """Train a candidate and put it before the gate. With `evasions`, measure those on it too."""
    none = LocalRows.none(kit_data.training.width)
    corrections, recent = site.corrections or none, site.recent or none
    active = site.active or kit_data.base
    with SideJobs(threads) as side_jobs:
        progress("Reading the kit's rows", 0, None)
        space = side_jobs.start(lambda: kit_data.space)
        load_lightgbm()
        baseline = HoldoutBaseline.of(kit_data, active, corrections, evasions)
        groups = clusters(space().sketch(corrections.vectors))
        restraining = restraining_scans(kit_data, active, corrections, recent)
        trainer = SiteTrainer(
            kit_data, site.secret, active, restraining, threads, progress, side_jobs
        )
        side_jobs.start(lambda: kit_data.evidence(0))  # for the threshold
        unseen = start_cross_validation(trainer, corrections, groups)
        candidate = train_candidate(trainer, corrections, blend)
        # The same model again is no new try.
        attempt = 1 + len(site.refused - {candidate.model.digest}) if site.refused else 1
        progress("Checking the gate", 0, None)
        evidence = GateEvidence(
            kit_data, candidate, active, corrections, groups, unseen, recent, site.secret
        )
        return Retrained(candidate, restraining, evidence.assess(baseline, attempt, side_jobs))
