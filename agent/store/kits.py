"""The kits that a site has installed. The newest is the one that it retrains from."""

import time
from dataclasses import dataclass

from sqlalchemy import Connection, exists, select

from agent.store.schema import kits, models


@dataclass(frozen=True)
class KitEntry:
    """An installed kit. `extractor_version` is None if it cannot scan files."""

    id: int
    digest: str
    lineage: str
    version: int
    signer: bytes
    extractor_version: int | None
    installed_at: float


def current(connection: Connection) -> KitEntry:
    """The kit that was installed last."""
    return KitEntry(*connection.execute(select(kits).order_by(kits.c.id.desc()).limit(1)).one())


def entry(connection: Connection, kit_id: int) -> KitEntry:
    """The kit with this ID."""
    return KitEntry(*connection.execute(select(kits).where(kits.c.id == kit_id)).one())


def installed(connection: Connection) -> list[KitEntry]:
    """Oldest first."""
    return [KitEntry(*row) for row in connection.execute(select(kits).order_by(kits.c.id))]


def has_rows(connection: Connection, kit_id: int) -> bool:
    """Whether a site can retrain from this kit. Only rows give its models calibration scores."""
    calibrated = exists().where(models.c.kit_id == kit_id, models.c.conformal.is_not(None))
    return bool(connection.scalar(select(calibrated)))


def add(connection: Connection, **columns: object) -> int:
    """Make a kit the current one, and give its id."""
    added = kits.insert().values(installed_at=time.time(), **columns)
    return int(connection.execute(added.returning(kits.c.id)).scalar_one())
