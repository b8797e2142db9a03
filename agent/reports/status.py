"""The site at a glance."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from agent.reports import model_list
from agent.reports.drift import drift_state
from agent.retraining.attempts import is_running
from agent.scanning.remote import find_daemon
from agent.store import corrections, files, hosts, kits, retrains
from agent.store.database import Connection
from agent.store.hosts import Host
from agent.store.retrains import RetrainState
from agent.store.site import Site
from vendor_kit.common.wording import moment
from vendor_kit.monitoring.alarm import DriftState


@dataclass(frozen=True)
class LastRetrain:
    """How the latest retrain went."""

    started: datetime
    state: str
    error: str | None
    model: int | None


@dataclass(frozen=True)
class Status:
    """All that `insitu status` says."""

    home: str
    name: str
    kit_lineage: str
    kit_version: int
    scans_files: bool
    can_retrain: bool  # not from a kit without rows
    daemon_running: bool
    daemon_problems: list[str]
    model: int
    model_kit_version: int  # behind `kit_version` until a model of the new kit is approved
    threshold: float
    runs_base: bool
    awaiting_approval: list[int]
    base: int  # the current kit's
    files: int
    corrections: dict[str, int]  # by state
    trainable_corrections: int
    new_corrections: int  # trainable, and not in the latest candidate
    retracted_corrections: int  # that the active model was trained on
    holdout_uses: int
    failures_in_a_row: int
    schedule_paused: bool
    last_retrain: LastRetrain | None
    drift: DriftState
    drift_alarm: bool
    database: str
    hosts: list[Host]  # none at a site in SQLite

    @property
    def candidates(self) -> list[int]:
        """The site's own models that await approval."""
        return [number for number in self.awaiting_approval if number != self.base]

    def advice(self) -> Iterator[str]:
        """What an admin should know or do, apart from approving a candidate."""
        if self.runs_base:
            lacks_one = self.can_retrain and not self.awaiting_approval
            remedy = " The daemon or `insitu retrain` prepares its own." if lacks_one else ""
            yield model_list.SHARED_BASE + remedy
        if self.drift_alarm:
            yield (
                "Traffic has drifted. `insitu drift` says how; `insitu review` lists files to"
                " label."
            )
        if self.retracted_corrections:
            yield (
                f"Model {self.model} was trained on {self.retracted_corrections} corrections that"
                " no longer stand. `insitu retrain` makes one without them."
            )
        if self.schedule_paused:
            yield (
                f"Scheduled retraining is paused: {self.failures_in_a_row} candidates in a row did"
                " not pass. It resumes when an `insitu retrain` passes."
            )
        if not self.can_retrain:
            yield (
                "This site cannot retrain, because its kit has no rows. Corrections set their own"
                " files' verdicts, and no model learns from them."
            )
            if self.base in self.awaiting_approval:
                yield (
                    "The new kit's base has learnt none of them either:"
                    f" `insitu approve {self.base}`."
                )
        elif self.model_kit_version != self.kit_version and not self.candidates:
            yield (
                f"Model {self.model} is from the earlier kit. `insitu retrain` makes a candidate"
                " from the new one, with your corrections."
            )


def site_status(site: Site) -> Status:
    """What `insitu status` shows."""
    daemon = find_daemon(site.home)
    with site.database.reading() as connection:
        kit = kits.current(connection)
        can_retrain = kits.has_rows(connection, kit.id)
        listed = model_list.summaries(connection)
        active = next(model for model in listed if model.state == "active")
        drift = drift_state(connection)
        failures = model_list.failures_in_a_row(connection)
        return Status(
            home=str(site.home),
            name=site.settings.name,
            kit_lineage=kit.lineage,
            kit_version=kit.version,
            scans_files=kit.extractor_version is not None,
            can_retrain=can_retrain,
            daemon_running=daemon is not None,
            daemon_problems=daemon.problems if daemon else [],
            model=active.model,
            model_kit_version=active.kit_version,
            runs_base=active.kind == "base",
            threshold=active.threshold,
            awaiting_approval=[m.model for m in listed if m.state == model_list.AWAITING],
            base=max(m.model for m in listed if m.kind == "base"),
            files=files.count(connection),
            corrections=corrections.count_by_state(connection),
            trainable_corrections=corrections.count_trainable(connection) if can_retrain else 0,
            new_corrections=corrections.count_trainable(connection, unmet_by=listed[-1].model)
            if can_retrain
            else 0,
            retracted_corrections=corrections.count_retracted(connection, active.model),
            holdout_uses=len(model_list.holdout_uses(connection, kit.id)),
            failures_in_a_row=failures,
            schedule_paused=failures >= model_list.FAILURES_THAT_PAUSE,
            last_retrain=_last_retrain(site, connection),
            drift=drift,
            drift_alarm=drift is DriftState.ALARM,
            database=site.database.name,
            hosts=hosts.listed(connection),
        )


def _last_retrain(site: Site, connection: Connection) -> LastRetrain | None:
    if not (last := retrains.latest(connection)):
        return None
    killed = last.state == RetrainState.RUNNING and not is_running(site)
    state = RetrainState.INTERRUPTED if killed else last.state
    return LastRetrain(moment(last.started_at), state, last.error, last.model)
