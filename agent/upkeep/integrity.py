"""Whether a site's database, kits and models are whole."""

from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import Connection

from agent.retraining.inputs import installed_kit
from agent.retraining.upgrade import installed_kits
from agent.store import models
from agent.store.kits import KitEntry
from agent.store.models import ModelEntry
from agent.store.site import Site
from vendor_kit.errors import InsituError


@dataclass(frozen=True)
class StoredFile:
    path: Path
    in_use: bool  # the current kit, or the active model
    fault: InsituError | None


def check_database(connection: Connection) -> None:
    finding = connection.exec_driver_sql("PRAGMA quick_check(1)").scalar_one()
    if finding != "ok":
        raise InsituError(
            f"The database is damaged: {finding.splitlines()[-1]}.",
            "Restore an earlier backup with `insitu restore`.",
        )


def stored_kits(site: Site, connection: Connection) -> list[StoredFile]:
    held = installed_kits(connection)
    return [StoredFile(site.kit_path(k.digest), k is held[-1], _kit_fault(site, k)) for k in held]


def stored_models(site: Site, connection: Connection) -> list[StoredFile]:
    active = models.active_number(connection)
    return [
        StoredFile(site.model_path(model.digest), model.number == active, _model_fault(site, model))
        for model in models.entries(connection)
    ]


def stored_files(site: Site, connection: Connection) -> list[StoredFile]:
    return stored_kits(site, connection) + stored_models(site, connection)


def _kit_fault(site: Site, kit: KitEntry) -> InsituError | None:
    try:
        with installed_kit(site, kit):
            return None
    except (InsituError, FileNotFoundError):
        return InsituError(
            f"The stored copy of kit version {kit.version} is missing or damaged.",
            "Repair it with `insitu kit install` and the vendor's file of that version.",
        )


def _model_fault(site: Site, model: ModelEntry) -> InsituError | None:
    path = site.model_path(model.digest)
    if path.exists() and models.digest_of(path.read_bytes()) == model.digest:
        return None
    return InsituError(
        f"The file of model {model.number} is missing or damaged.",
        f"Rebuild it with `insitu replay {model.number}`.",
    )
