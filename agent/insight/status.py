"""The site at a glance."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import func, select

from agent.insight import model_list
from agent.store import corrections, kits, schema
from agent.store.site import Site


@dataclass(frozen=True)
class LastRetrain:
    started: datetime
    state: str
    error: str | None
    model: int | None


@dataclass(frozen=True)
class Status:
    home: str
    name: str
    kit_lineage: str
    kit_version: int
    scans_files: bool
    model: int
    threshold: float
    awaiting_approval: list[int]
    files: int
    corrections: dict[str, int]  # by state
    trainable_corrections: int
    new_corrections: int  # trainable, and not in the latest candidate
    holdout_uses: int
    failures_in_a_row: int
    last_retrain: LastRetrain | None


def site_status(site: Site) -> Status:
    with site.database.reading() as connection:
        kit = kits.current(connection)
        listed = model_list.summaries(connection)
        active = next(model for model in listed if model.state == "active")
        state = schema.corrections.c.state
        by_state = connection.execute(select(state, func.count()).group_by(state))
        latest = select(schema.retrains).order_by(schema.retrains.c.id.desc()).limit(1)
        last = connection.execute(latest).first()
        return Status(
            home=str(site.home),
            name=site.settings.name,
            kit_lineage=kit.lineage,
            kit_version=kit.version,
            scans_files=kit.extractor_version is not None,
            model=active.model,
            threshold=active.threshold,
            awaiting_approval=[m.model for m in listed if m.state == "awaiting approval"],
            files=connection.execute(select(func.count()).select_from(schema.files)).scalar_one(),
            corrections=dict(by_state.all()),
            trainable_corrections=corrections.count_trainable(connection),
            new_corrections=corrections.count_trainable(connection, unmet_by=listed[-1].model),
            holdout_uses=len(model_list.holdout_uses(connection, kit.id)),
            failures_in_a_row=model_list.failures_in_a_row(connection),
            last_retrain=LastRetrain(
                model_list.moment(last.started_at), last.state, last.error, last.model
            )
            if last
            else None,
        )
