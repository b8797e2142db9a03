"""Approve, reject and roll back. Only a person calls these."""

from sqlalchemy import Connection, func, select

from agent.store import audit, corrections, kits, models, schema
from agent.store.models import ModelEntry
from agent.store.site import Site
from vendor_kit.common.errors import InsituError

_RETRAIN = "Run `insitu retrain` for a new candidate."


def why_not_approvable(connection: Connection, model: ModelEntry) -> InsituError | None:
    """The current kit's base needs no gate."""
    name, active = f"Model {model.number}", models.active_number(connection)
    if model.number == active:
        return InsituError(f"{name} is already active.", "There is nothing to do.")
    if model.rejected:
        return InsituError(f"{name} was rejected.", _RETRAIN)
    if model.kit_id != kits.current(connection).id:
        return InsituError(f"{name} belongs to an earlier kit.", _RETRAIN)
    if model.is_base:
        return None
    if not model.passed:
        return InsituError(
            f"{name} did not pass the gate.", f"`insitu show {model.number}` says why."
        )
    if model.gated_against != active:
        return InsituError(
            f"{name} was gated against model {model.gated_against}, but {active} is active now.",
            _RETRAIN,
        )
    if retracted := retracted_corrections(connection, model.number):
        return InsituError(
            f"{name} was trained on {retracted} corrections that no longer stand.", _RETRAIN
        )
    return None


def retracted_corrections(connection: Connection, number: int) -> int:
    rows, standing = schema.model_rows, corrections.trainable().subquery()
    same = (standing.c.sha256 == rows.c.sha256) & (standing.c.label == rows.c.label)
    return connection.execute(
        select(func.count())
        .select_from(rows.outerjoin(standing, same))
        .where(rows.c.model == number, ~rows.c.held_out, standing.c.sha256.is_(None))
    ).scalar_one()


def approve(site: Site, number: int, actor: str) -> int:
    """Returns the model that was active before."""
    with site.database.writing() as connection:
        model = models.entry(connection, number)
        if error := why_not_approvable(connection, model):
            raise error
        models.load(site, model)  # a damaged file must not become the active model
        before = models.last_activation(connection)
        models.activate(connection, number, before.id, actor)
        audit.append(connection, actor, "approve", model=number, digest=model.digest)
    return int(before.model)


def reject(site: Site, number: int, actor: str) -> None:
    with site.database.writing() as connection:
        model = models.entry(connection, number)
        if number == models.active_number(connection):
            raise InsituError(f"Model {number} is active.", "Use `insitu rollback` first.")
        if model.is_base:
            raise InsituError(f"Model {number} is a kit's base.", "Only candidates are rejected.")
        if model.rejected:
            return
        chosen = schema.models.update().where(schema.models.c.number == number)
        connection.execute(chosen.values(rejected=True))
        audit.append(connection, actor, "reject", model=number)


def rollback(site: Site, actor: str) -> tuple[int, int]:
    """Undo the last approval still in force. Returns the models active before and after."""
    steps = schema.activations
    with site.database.writing() as connection:
        step = before = models.last_activation(connection)
        while step.model == before.model or models.entry(connection, step.model).rejected:
            if step.returns_to is None:
                raise InsituError(
                    f"No model was active before model {before.model}.", "There is nothing to undo."
                )
            step = connection.execute(select(steps).where(steps.c.id == step.returns_to)).one()
        models.load(site, models.entry(connection, step.model))
        models.activate(connection, step.model, step.returns_to, actor)
        audit.append(connection, actor, "rollback", model=step.model, replaced=before.model)
    return before.model, step.model
