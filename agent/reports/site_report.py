"""Gather the site's report, and write it for an admin to carry out."""

from collections import Counter
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from agent.reports import model_list
from agent.retraining.inputs import installed_kit
from agent.store import audit, audit_reading, corrections, files, kits, models
from agent.store.database import Connection
from agent.store.site import Site
from vendor_kit.audit import report as parts
from vendor_kit.audit.report import Count, SiteReport
from vendor_kit.audit.sealing import seal
from vendor_kit.common.errors import InsituError
from vendor_kit.common.files import atomic_writer
from vendor_kit.common.wording import moment
from vendor_kit.evaluation.sharing import Sharing
from vendor_kit.gate.assessment import Assessment
from vendor_kit.kit.keys import fingerprint, read_private_key
from vendor_kit.kit.kit_file import Kit
from vendor_kit.model.forests import Model
from vendor_kit.training.assess import on_holdout
from vendor_kit.training.evasions import AttackSet


@dataclass(frozen=True)
class Outgoing:
    """A report, with the keys that sign and seal it."""

    report: SiteReport
    identity: Ed25519PrivateKey
    recipient: bytes

    @property
    def signed_by(self) -> str:
        """The fingerprint of the site's identity key."""
        return fingerprint(self.identity.public_key().public_bytes_raw())

    @property
    def sealed_to(self) -> str:
        """The fingerprint of the vendor's report key."""
        return fingerprint(self.recipient)


def draft_report(site: Site, with_overlap: bool) -> Outgoing:
    """Changes nothing."""
    identity = _identity(site)
    with site.database.reading() as connection:
        entry = kits.current(connection)
        active = models.entry(connection, models.active_number(connection))
        model = parts.ActiveModel(
            number=active.number,
            is_base=active.is_base,
            kit_version=kits.entry(connection, active.kit_id).version,
            created=moment(active.created_at),
        )
        log = _log(connection, audit_reading.verify(connection).intact)
        activity, held_out = _activity(connection, entry.id), _held_out(connection, active.number)
    with installed_kit(site, entry) as kit:
        report = SiteReport(
            site=site.settings.name,
            created=datetime.now(UTC),
            insitu_version=version("insitu"),
            kit=parts.InstalledKit(lineage=entry.lineage, version=entry.version, digest=kit.digest),
            audit_log=log,
            model=model,
            activity=activity,
            held_out_corrections=held_out,
            vendor_holdout=_on_holdout(kit, models.load(site, active), with_overlap),
        )
        return Outgoing(report, identity, bytes.fromhex(kit.manifest.report_key))


def write_report(site: Site, draft: Outgoing, path: Path, actor: str) -> Outgoing:
    """The file appears only once the log names it. Returns what it holds."""
    holdout = draft.report.vendor_holdout
    about = {
        "file": str(path.absolute()),
        "model": draft.report.model.number,
        "with_overlap": holdout is not None and holdout.wrong_rows is not None,
    }
    with atomic_writer(path) as stream, site.database.writing() as connection:
        log = _log(connection, draft.report.audit_log.intact)
        audit.append(connection, actor, "report", **about)
        # Its own entry is the head, so no two reports have the same one, even after a restore.
        log = log.model_copy(update={"head": str(audit.head(connection))})
        report = draft.report.model_copy(update={"audit_log": log})
        stream.write(seal(report.model_dump_json().encode(), draft.identity, draft.recipient))
        stream.flush()
    return replace(draft, report=report)


def _on_holdout(kit: Kit, active: Model, with_overlap: bool) -> parts.OnHoldout | None:
    """Every row counts: leaving out those that equal a correction would tell of corrections."""
    model = active.over(kit.manifest.recipe.columns)
    if model is None or not kit.has_rows:
        return None
    kit_data = kit.kit_data
    by_forest, attack_set = (
        kit_data.holdout.forest_margins(model),
        AttackSet.behind(kit.evasions, kit_data.holdout, kit_data.control),
    )
    found = on_holdout(kit_data, model, by_forest, kit.evasions, attack_set)
    assert found.certified
    assert found.novel
    flags = model.verdicts(by_forest.max(axis=1))
    wrong = tuple(np.flatnonzero(flags != kit_data.holdout.labels).tolist())
    return parts.OnHoldout(
        gets_in=tuple(
            parts.GetsIn(attacker=e.attacker, malware=Count.of(e.evaded)) for e in found.evasion
        ),
        certified=Count.of(found.certified),
        missed=Count.of(found.efficacy.missed),
        false_positives=Count.of(found.efficacy.false_positives),
        novel_missed=Count.of(found.novel.missed),
        novel_false_positives=Count.of(found.novel.false_positives),
        shared_with_base=Sharing.of([found.diversity]),
        evasions_of_base=tuple(
            parts.AttackTransfer(attack=t.attack, depth=t.depth, still_pass=Count.of(t.transferred))
            for t in found.transfer
        ),
        wrong_rows=wrong if with_overlap else None,
    )


def _identity(site: Site) -> Ed25519PrivateKey:
    site.require_keys()
    try:
        return read_private_key(site.identity_path, Ed25519PrivateKey, "identity.key")
    except (InsituError, FileNotFoundError) as error:
        raise InsituError(
            f"{site.identity_path} is missing or damaged.", "`insitu doctor` says how to mend it."
        ) from error


def _log(connection: Connection, intact: bool) -> parts.AuditLog:
    earlier = audit.last_heads(connection, "report", parts.MOST_EARLIER_HEADS)
    return parts.AuditLog(
        head=str(audit.head(connection)),
        intact=intact,
        heads_of_earlier_reports=tuple(map(str, earlier)),
    )


def _activity(connection: Connection, kit_id: int) -> parts.Activity:
    labels = Counter(row.label for row in corrections.trainable(connection))
    candidates = model_list.holdout_uses(connection, kit_id)
    states = [model.state for model in model_list.summaries(connection)]
    return parts.Activity(
        files_known=files.count(connection),
        benign_corrections=labels[0],
        malicious_corrections=labels[1],
        candidates_passed=Count(
            count=sum(bool(model.passed) for model in candidates), total=len(candidates)
        ),
        failures_in_a_row=model_list.failures_in_a_row(connection),
        awaiting_approval=states.count(model_list.AWAITING),
    )


def _held_out(connection: Connection, number: int) -> parts.HeldOutCorrections | None:
    if not (stored := models.detail(connection, number, "assessment")):
        return None
    local = Assessment.model_validate_json(stored).held_out
    return parts.HeldOutCorrections(
        false_positives_fixed=Count.of(local.false_positives_fixed),
        misses_fixed=Count.of(local.misses_fixed),
    )
