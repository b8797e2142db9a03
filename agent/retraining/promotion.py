"""Approve, reject and roll back. Only a person calls these."""

from agent.store import audit, corrections, kits, models
from agent.store.database import Connection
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
    if retracted := corrections.count_retracted(connection, model.number):
        return InsituError(
            f"{name} was trained on {retracted} corrections that no longer stand.", _RETRAIN
        )
    return None


def approve(site: Site, number: int, actor: str, note: str = "") -> int:
    """Returns the model that was active before."""
    with site.database.writing() as connection:
        model = models.entry(connection, number)
        if error := why_not_approvable(connection, model):
            raise error
        models.load(site, model)  # a damaged file must not become the active model
        before = models.last_activation(connection)
        models.activate(connection, number, before.id, actor)
        audit.append(connection, actor, "approve", model=number, digest=model.digest, note=note)
    return int(before.model)


def reject(site: Site, number: int, actor: str, note: str = "") -> None:
    """Rule a candidate out for good."""
    with site.database.writing() as connection:
        model = models.entry(connection, number)
        if number == models.active_number(connection):
            raise InsituError(f"Model {number} is active.", "Use `insitu rollback` first.")
        if model.is_base:
            raise InsituError(f"Model {number} is a kit's base.", "Only candidates are rejected.")
        if model.rejected:
            return
        models.reject(connection, number)
        audit.append(connection, actor, "reject", model=number, note=note)


def rollback(site: Site, actor: str, note: str = "") -> tuple[int, int]:
    """Undo the last approval still in force. Returns the models active before and after."""
    with site.database.writing() as connection:
        step = before = models.last_activation(connection)
        while step.model == before.model or models.entry(connection, step.model).rejected:
            if step.returns_to is None:
                raise InsituError(
                    f"No model was active before model {before.model}.", "There is nothing to undo."
                )
            step = models.activation(connection, step.returns_to)
        models.load(site, models.entry(connection, step.model))
        models.activate(connection, step.model, step.returns_to, actor)
        audit.append(
            connection, actor, "rollback", model=step.model, replaced=before.model, note=note
        )
    return before.model, step.model
