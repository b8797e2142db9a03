"""Retrain from the site's stored state, and store the candidate."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from agent.retraining import attempts, inputs
from agent.retraining.provenance import Provenance, library_versions
from agent.store import audit, corrections, files, kits, models
from agent.store.database import Connection
from agent.store.kits import KitEntry
from agent.store.models import ModelEntry
from agent.store.site import Site
from vendor_kit.common.progress import Progress, silent
from vendor_kit.monitoring.conformal import Conformal
from vendor_kit.training.blend_names import Blend
from vendor_kit.training.kit_data import LocalRows
from vendor_kit.training.retrain import Retrained, SiteState, retrain


@dataclass(frozen=True)
class _Snapshot:
    """The site at one moment. What changes during training waits for the next retrain."""

    state: SiteState
    corrections: LocalRows
    vector_ids: Mapping[str, int]
    active: int
    earlier: tuple[int, ...]
    notes: tuple[str, ...]


def retrain_site(
    site: Site,
    actor: str,
    *,
    blend: Blend | None = None,
    rekey: bool = False,
    without: Collection[str] = (),
    progress: Progress = silent,
) -> ModelEntry:
    """`without` names corrected files, by SHA-256, that this retrain leaves out."""
    settings = site.settings.retrain
    with attempts.attempt(site, actor) as attempt:
        with site.database.reading() as connection:
            entry = kits.current(connection)
        progress("Verifying the kit", 0, None)
        with inputs.installed_kit(site, entry) as kit:
            kit_data = kit.kit_data
            if rekey:
                with site.database.writing() as connection:
                    audit.append(connection, actor, "rekey", epoch=site.draw_secret())
            with site.database.reading() as connection:
                snapshot = _snapshot(site, connection, entry, kit_data.recipe.columns, without)
            provenance = Provenance(
                epoch=site.epoch,
                blend=blend or settings.blend,
                threads=settings.threads,
                earlier=snapshot.earlier,
                libraries=library_versions(),
            )
            result = retrain(
                kit_data.for_training(len(snapshot.vector_ids)),
                snapshot.state,
                evasions=kit.evasions,
                blend=provenance.blend,
                threads=provenance.threads,
                progress=progress,
            )
        candidate = result.candidate
        conformal = Conformal.fit(
            candidate.calibration_margins,
            kit_data.calibration.labels,
            candidate.model.raw_threshold,
        )
        with site.database.writing() as connection:
            stored = _store(site, connection, entry, snapshot, provenance, result, conformal, actor)
            attempts.finish(connection, attempt, stored.number)
        return stored


def _snapshot(
    site: Site,
    connection: Connection,
    kit: KitEntry,
    columns: tuple[str, ...],
    without: Collection[str],
) -> _Snapshot:
    standing = corrections.trainable(connection)
    wanted = [row for row in standing if row.sha256 not in without]
    rows = inputs.local_rows(connection, wanted, columns)
    number = models.active_number(connection)
    entry = models.entry(connection, number)
    is_base = entry.is_base and entry.kit_id == kit.id
    earlier = inputs.models_over(site, connection, [] if is_base else [number], columns)
    recent = files.recent(connection, site.settings.retrain.recent_days, inputs.MOST_RECENT_SCANS)
    notes = []
    if left_out := len(standing) - len(wanted):
        notes.append(f"Left out {left_out} corrections, as asked.")
    if unusable := len(wanted) - len(rows):
        notes.append(f"Left out {unusable} corrections whose vectors lack this kit's columns.")
    if not is_base and number not in earlier:
        notes.append(
            f"Model {number} takes other columns, so the base stood in for it at the gate."
        )
    state = SiteState(
        secret=site.secret(site.epoch),
        corrections=rows,
        recent=inputs.local_rows(connection, recent, columns),
        active=earlier.get(number),
        refused=frozenset(inputs.refused_on_same_evidence(connection, kit, set(rows.names))),
    )
    vector_ids = {row.sha256: row.vector_id for row in (*recent, *wanted)}
    return _Snapshot(state, rows, vector_ids, number, tuple(earlier), tuple(notes))


def _store(
    site: Site,
    connection: Connection,
    kit: KitEntry,
    snapshot: _Snapshot,
    provenance: Provenance,
    result: Retrained,
    conformal: Conformal,
    actor: str,
) -> ModelEntry:
    notes = result.assessment.notes + snapshot.notes
    stored = models.add(
        site,
        connection,
        result.candidate.model,
        conformal,
        actor,
        kit_id=kit.id,
        gated_against=snapshot.active,
        passed=result.assessment.gate.passed,
        provenance=provenance.model_dump_json(),
        assessment=result.assessment.model_copy(update={"notes": notes}).model_dump_json(),
    )
    rows = snapshot.corrections
    learned = [
        (name, snapshot.vector_ids[name], label)
        for part in (rows, result.restraining)
        for name, label in zip(part.names, part.labels.tolist(), strict=True)
    ]
    models.add_rows(connection, stored.number, learned)
    about = {"model": stored.number, "digest": stored.digest, "passed": stored.passed}
    audit.append(connection, actor, "retrain", corrections=len(rows), **about)
    return stored
