"""Whether a site's database, keys, kits and models are whole."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from agent.retraining.inputs import installed_kit
from agent.store import audit_reading, kits, models
from agent.store.database import Connection
from agent.store.kits import KitEntry
from agent.store.models import ModelEntry
from agent.store.site import Site
from vendor_kit.common.errors import InsituError
from vendor_kit.kit.keys import read_private_key


@dataclass(frozen=True)
class StoredFile:
    """A key, kit or model of the site, and what is wrong with it if anything."""

    path: Path
    in_use: bool  # the current kit, the active model, the identity key or the newest secret
    fault: InsituError | None


def stored_kits(site: Site, connection: Connection) -> list[StoredFile]:
    """Check each installed kit."""
    held = kits.installed(connection)
    return [StoredFile(site.kit_path(k.digest), k is held[-1], _kit_fault(site, k)) for k in held]


def stored_models(site: Site, connection: Connection) -> list[StoredFile]:
    """Check each model's file."""
    active = models.active_number(connection)
    return [
        StoredFile(site.model_path(model.digest), model.number == active, _model_fault(site, model))
        for model in models.entries(connection)
    ]


def stored_keys(site: Site, connection: Connection) -> list[StoredFile]:
    """Check the identity key and each secret."""
    if site.only_scans:
        return []
    epochs = {0, *range(site.epoch + 1)}
    # Only the log shows that the newest secret is gone. Its own damage is reported elsewhere.
    with suppress(InsituError, KeyError, TypeError, ValueError):
        rekeys = audit_reading.entries(connection, "rekey", None, None)
        epochs.update(int(entry.detail["epoch"]) for entry in rekeys)
    secrets = [_stored_secret(site, epoch, epoch == max(epochs)) for epoch in sorted(epochs)]
    return [StoredFile(site.identity_path, True, _identity_fault(site)), *secrets]


def stored_files(site: Site, connection: Connection) -> list[StoredFile]:
    """Check all keys, kits and models."""
    kinds = (stored_keys, stored_kits, stored_models)
    return [file for kind in kinds for file in kind(site, connection)]


def _identity_fault(site: Site) -> InsituError | None:
    with suppress(InsituError, FileNotFoundError):
        read_private_key(site.identity_path, Ed25519PrivateKey, "identity.key")
        return None
    return InsituError(
        f"{site.identity_path}, which signs reports, is missing or damaged.",
        "Take it from a backup with `unzip -p BACKUP keys/identity.key`, or make a new one with"
        " `openssl genpkey -algorithm ed25519`.",
    )


def _stored_secret(site: Site, epoch: int, is_newest: bool) -> StoredFile:
    path = site.identity_path.with_name(f"secret-{epoch}")
    try:
        site.secret(epoch)
    except InsituError as error:
        remedy = f"Take it from a backup with `unzip -p BACKUP keys/{path.name}`"
        remedy += ", or run `insitu retrain --rekey`." if is_newest else ", to replay its models."
        return StoredFile(path, is_newest, InsituError(error.cause, remedy))
    return StoredFile(path, is_newest, None)


def _kit_fault(site: Site, kit: KitEntry) -> InsituError | None:
    try:
        with installed_kit(site, kit):
            return None
    except InsituError, FileNotFoundError:
        remedy = "Repair it with `insitu kit install` and the vendor's file of that version."
        if site.link:
            remedy += f" Or delete {site.kit_path(kit.digest)}, which is then fetched again."
        cause = f"The stored copy of kit version {kit.version} is missing or damaged."
        return InsituError(cause, remedy)


def _model_fault(site: Site, model: ModelEntry) -> InsituError | None:
    with suppress(FileNotFoundError), site.model_file(model.digest).open("rb") as stream:
        if hashlib.file_digest(stream, "sha256").hexdigest() == model.digest:
            return None
    return InsituError(
        f"The file of model {model.number} is missing or damaged.",
        f"Rebuild it with `insitu replay {model.number}`.",
    )
