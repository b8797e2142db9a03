"""Where each model stands."""

from dataclasses import dataclass
from datetime import datetime
from itertools import takewhile

from agent.retraining.promotion import why_not_approvable
from agent.store import kits, models
from agent.store.database import Connection
from agent.store.models import ModelEntry
from vendor_kit.common.wording import moment

FAILURES_THAT_PAUSE = 3
AWAITING = "awaiting approval"
SHARED_BASE = "This site runs the base, which every customer has, so attackers can test against it."


@dataclass(frozen=True)
class ModelSummary:
    """One line of `insitu models`."""

    model: int
    kind: str
    state: str
    created: datetime
    created_by: str
    kit_version: int
    threshold: float
    digest: str


def _state(connection: Connection, model: ModelEntry, served: list[int]) -> str:
    if model.number == served[0]:
        return "active"
    if model.rejected:
        return "rejected"
    if model.number in served:
        return "retired"
    if model.passed is False:
        return "not passed"
    if why_not_approvable(connection, model):
        return "outdated"
    # Once a site's own model of a new kit has served, that kit's base is no longer waited for.
    if model.is_base and any(models.entry(connection, n).kit_id == model.kit_id for n in served):
        return "unused"
    return AWAITING


def summaries(connection: Connection) -> list[ModelSummary]:
    """Every model and its state, oldest first."""
    served = models.served(connection)
    return [
        ModelSummary(
            model=model.number,
            kind="base" if model.is_base else "site",
            state=_state(connection, model, served),
            created=moment(model.created_at),
            created_by=model.created_by,
            kit_version=kits.entry(connection, model.kit_id).version,
            threshold=model.threshold,
            digest=model.digest,
        )
        for model in models.entries(connection)
    ]


def holdout_uses(connection: Connection, kit_id: int) -> list[ModelEntry]:
    """The kit's candidates. Each was tested on its holdout once."""
    return [m for m in models.entries(connection) if m.kit_id == kit_id and not m.is_base]


def failures_in_a_row(connection: Connection) -> int:
    """Of the current kit's latest candidates. FAILURES_THAT_PAUSE of them pause the schedule."""
    uses = holdout_uses(connection, kits.current(connection).id)
    return len(list(takewhile(lambda model: not model.passed, reversed(uses))))
