"""When a retrain is due. `reason` decides; `read_facts` gathers what it needs."""

import hashlib
from dataclasses import dataclass

from agent.reports import model_list
from agent.store import corrections, models, retrains
from agent.store.database import Connection
from agent.store.settings import ScheduleSettings

_DAY = 86400


@dataclass(frozen=True)
class ScheduleFacts:
    """What the schedule needs to know of the site."""

    inputs: str  # a digest of the kit and of the corrections that can be trained on
    has_news: bool  # the latest candidate was made from other inputs, or there is none
    new_corrections: int
    latest_model_at: float
    last_ended_at: float  # of the last retrain that finished or failed
    last_started_at: float
    paused: bool
    first_day: bool  # the kit has no candidate yet
    awaiting_approval: int


def can_learn(facts: ScheduleFacts, tried_inputs: str | None) -> bool:
    """The same inputs would give the same model, and cost a use of the holdout."""
    return facts.has_news and facts.inputs != tried_inputs and not facts.paused


def reason(
    facts: ScheduleFacts, settings: ScheduleSettings, drifting: bool, now: float
) -> str | None:
    """The trigger that holds now, cron apart."""
    if facts.first_day and settings.first_day:
        return "first day"
    if now < facts.last_ended_at + settings.rest_hours * 3600:
        return None
    if 0 < settings.after_corrections <= facts.new_corrections:
        return "corrections"
    if 0 < settings.max_age_days * _DAY <= now - facts.latest_model_at:
        return "age"
    return "drift" if settings.on_drift and drifting else None


def read_facts(connection: Connection) -> ScheduleFacts:
    """Gather them. This reads every trainable correction."""
    latest = models.entries(connection)[-1]
    digest = hashlib.sha256(b"%d" % latest.kit_id)
    for row in corrections.trainable(connection):
        digest.update(f" {row.sha256} {row.label}".encode())
    new = corrections.count_trainable(connection, unmet_by=latest.number)
    has_rows = models.detail(connection, latest.number, "conformal") is not None
    changed = latest.is_base or new or corrections.count_retracted(connection, latest.number)
    last_retrain = retrains.latest(connection)
    states = [model.state for model in model_list.summaries(connection)]
    return ScheduleFacts(
        inputs=digest.hexdigest(),
        has_news=has_rows and bool(changed),
        new_corrections=new,
        latest_model_at=latest.created_at,
        last_ended_at=retrains.last_ended_at(connection),
        last_started_at=last_retrain.started_at if last_retrain else 0,
        paused=model_list.failures_in_a_row(connection) >= model_list.FAILURES_THAT_PAUSE,
        first_day=latest.is_base,
        awaiting_approval=states.count("awaiting approval"),
    )
