"""The site's numbered models, and which of them is active."""

import hashlib
import time
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection, Row, func, select

from agent.store.dialects import insert_many
from agent.store.schema import activations, model_rows, models
from agent.store.site import Site
from vendor_kit.common.errors import InsituError

if TYPE_CHECKING:
    from vendor_kit.model.forests import Model
    from vendor_kit.monitoring.conformal import Conformal


@dataclass(frozen=True)
class ModelEntry:
    """A model's record. The model itself is in the file that `digest` names."""

    number: int
    kit_id: int
    digest: str
    threshold: float
    created_at: float
    created_by: str
    rejected: bool
    gated_against: int | None
    passed: bool | None

    @property
    def is_base(self) -> bool:
        """Whether it came with a kit, and so met no gate."""
        return self.gated_against is None


_ENTRIES = select(*(models.c[field.name] for field in fields(ModelEntry))).order_by(models.c.number)
_LAST_ACTIVATION = select(activations).order_by(activations.c.id.desc()).limit(1)


def entries(connection: Connection) -> list[ModelEntry]:
    """Every model, oldest first."""
    return [ModelEntry(*row) for row in connection.execute(_ENTRIES)]


def entry(connection: Connection, number: int) -> ModelEntry:
    """The model with this number, or an error."""
    row = connection.execute(_ENTRIES.where(models.c.number == min(number, 2**62))).first()
    if row is None:
        raise InsituError(f"There is no model {number}.", "`insitu models` lists them.")
    return ModelEntry(*row)


def detail(connection: Connection, number: int, column: str) -> Any:
    """One of the large columns: provenance, assessment or conformal."""
    return connection.scalar(select(models.c[column]).where(models.c.number == number))


def last_activation(connection: Connection) -> Row[Any]:
    """The approval or rollback that is in force."""
    return connection.execute(_LAST_ACTIVATION).one()


def activation(connection: Connection, activation_id: int) -> Row[Any]:
    """An approval or a rollback: its `model`, and the activation that it `returns_to`."""
    return connection.execute(select(activations).where(activations.c.id == activation_id)).one()


def active_number(connection: Connection) -> int:
    """The number of the model that serves."""
    return int(last_activation(connection).model)


def activate(connection: Connection, number: int, returns_to: int | None, actor: str) -> None:
    """Make a model active. A rollback will go to the activation `returns_to`."""
    row = {"model": number, "returns_to": returns_to, "at": time.time(), "actor": actor}
    connection.execute(activations.insert(), row)


def reject(connection: Connection, number: int) -> None:
    """Rule a model out for good."""
    connection.execute(models.update().where(models.c.number == number).values(rejected=True))


def rows_of(connection: Connection, number: int) -> Sequence[Any]:
    """`sha256`, `vector_id`, `label` and `held_out` of the files that a model met, by SHA-256."""
    query = select(model_rows).where(model_rows.c.model == number).order_by(model_rows.c.sha256)
    return connection.execute(query).all()


def served(connection: Connection) -> list[int]:
    """Every model that has been active, the latest first."""
    latest_first = select(activations.c.model).order_by(activations.c.id.desc())
    return list(dict.fromkeys(connection.scalars(latest_first)))


def refused_since_last_pass(connection: Connection, kit_id: int) -> list[ModelEntry]:
    """This kit's candidates that did not pass, since the last one that did."""
    passes = select(func.coalesce(func.max(models.c.number), -1)).where(models.c.passed)
    later = models.c.number > passes.scalar_subquery()
    refused = _ENTRIES.where(models.c.kit_id == kit_id, ~models.c.passed, later)
    return [ModelEntry(*row) for row in connection.execute(refused)]


def add_rows(connection: Connection, number: int, rows: Sequence[tuple[str, int, int]]) -> None:
    """Record the SHA-256, vector and label of each file that a model learned from.

    The label is -1 for an unlabelled scan that only restrained it.
    """
    insert_many(connection, model_rows, model_rows.c.keys(), [(number, *r, False) for r in rows])


def digest_of(content: bytes) -> str:
    """The digest that names a model's file."""
    return hashlib.sha256(content).hexdigest()


def add(
    site: Site,
    connection: Connection,
    model: Model,
    conformal: Conformal | None,
    actor: str,
    **columns: object,
) -> ModelEntry:
    """The file is on disk before the row that names it is committed."""
    content = model.to_bytes()
    digest = digest_of(content)
    site.write(site.model_path(digest), content)
    site.share(site.model_path(digest))
    number = connection.execute(
        select(func.coalesce(func.max(models.c.number) + 1, 0))
    ).scalar_one()
    connection.execute(
        models.insert().values(
            number=number,
            digest=digest,
            threshold=model.threshold,
            created_at=time.time(),
            created_by=actor,
            rejected=False,
            conformal=conformal.to_bytes() if conformal else None,
            **columns,
        )
    )
    return entry(connection, number)


def load(site: Site, model: ModelEntry) -> Model:
    """Read a model's file, and refuse it unless it has its recorded digest."""
    # It brings Numba, which commands that only list models can do without.
    from vendor_kit.model.forests import Model

    path = site.model_path(model.digest)
    if not (content := _whole(path, model.digest) or _whole(site.fetch(path), model.digest)):
        raise InsituError(
            f"The file of model {model.number} is missing or damaged: {path}.",
            f"Rebuild it with `insitu replay {model.number}`, or restore a backup.",
        )
    return Model.from_bytes(content)


def _whole(path: Path, digest: str) -> bytes | None:
    return content if path.exists() and digest_of(content := path.read_bytes()) == digest else None
