"""Give a site a newer kit, or a whole copy of one that it has."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from agent.kits import install
from agent.retraining.attempts import retrain_lock
from agent.retraining.inputs import installed_kit
from agent.store import audit, corrections, kits, models
from agent.store.kits import KitEntry
from agent.store.site import Site
from vendor_kit.common.errors import InsituError
from vendor_kit.kit.envelope import KitRefusedError
from vendor_kit.kit.keys import fingerprint
from vendor_kit.kit.kit_file import Kit, open_kit, read_manifest
from vendor_kit.kit.manifest import Manifest


@dataclass(frozen=True)
class Upgrade:
    """What a kit would change. It cannot be undone, since an older kit is refused."""

    current_version: int
    version: int
    signer: str
    new_signer: bool
    has_rows: bool
    ends_retraining: bool  # the current kit has rows, and this one has none
    corrections: int  # that can be trained on now
    unusable_corrections: int  # of those, with vectors that lack this kit's columns


@dataclass(frozen=True)
class Installed:
    """What `install_kit` did."""

    outcome: Literal["upgraded", "repaired"]
    version: int
    signer: str
    new_signer: bool
    has_rows: bool  # without them there is no retraining
    base: int
    active: int
    corrections: int  # that can be trained on
    unusable_corrections: int  # of those, with vectors that lack this kit's columns


def refusal(current: KitEntry, offered: Manifest) -> InsituError | None:
    """Why a kit with a trusted signature may not follow the current one, if so."""
    if offered.lineage != current.lineage:
        return KitRefusedError(
            f"The kit is of lineage {offered.lineage}, and this site's is {current.lineage}.",
            "Ask the vendor for a kit of this site's lineage, or start another site with it.",
        )
    if offered.version <= current.version:
        return KitRefusedError(
            f"The kit has version {offered.version}, and this site already has {current.version}.",
            "Only a newer kit is installed. To go back to an earlier model, use `insitu rollback`.",
        )
    # An upgrade cannot be undone, and one key may sign kits for several products.
    if offered.extractor_version is None and current.extractor_version is not None:
        return KitRefusedError(
            "The kit is for vectors only, and this site scans files.",
            "Ask the vendor for a kit that scans files, or start another site with this one.",
        )
    return None


def keep_retraining(upgrade: Upgrade) -> None:
    """Refuse a kit that would end the site's retraining."""
    if upgrade.ends_retraining:
        raise InsituError(
            f"Kit version {upgrade.version} has no rows, so this site could no longer retrain.",
            "Ask the vendor for a kit with rows, or give --yes to install this one all the same.",
        )


def preview(site: Site, path: Path) -> Upgrade:
    """Verify a newer kit, and say what installing it would change."""
    with site.database.reading() as connection:
        held = kits.installed(connection)
    with _successor(site, path, held) as kit:
        return _changes(site, held[-1], kit)


def install_kit(
    site: Site, path: Path, actor: str, confirm: Callable[[Upgrade], None] = keep_retraining
) -> Installed:
    """Install a newer kit, or repair a stored one. The active model is left as it is.

    Every refusal comes before the first write. `confirm` may refuse too, by raising.
    """
    with site.database.reading() as connection:
        held = kits.installed(connection)
    if (entry := _same_version(path, held)) and not _is_whole(site, entry):
        with open_kit(path, entry.signer) as kit:
            if kit.digest == entry.digest:
                return _repair(site, entry, kit, actor)
    current = held[-1]
    with _successor(site, path, held) as kit:
        confirm(_changes(site, current, kit))
        conformal = install.base_conformal(kit)
        with retrain_lock(site):
            with site.database.reading() as connection:
                if kits.current(connection) != current:
                    raise InsituError("Another kit was installed meanwhile.", "Try again.")
            install.store_kit(site, kit)
            with site.database.writing() as connection:
                base = install.register_kit(site, connection, kit, conformal, actor)
        return _installed(site, "upgraded", kit, base.number, kit.signer != current.signer)


@contextmanager
def _successor(site: Site, path: Path, held: list[KitEntry]) -> Iterator[Kit]:
    """The head is checked first, which is quick, and again in the kit that was read."""
    if error := refusal(held[-1], _trusted_manifest(path, held)):
        raise error
    with open_kit(path, held[-1].signer) as kit:
        if error := refusal(held[-1], kit.manifest):
            raise error
        install.check_host(kit, site.settings.scan)
        yield kit


def _changes(site: Site, current: KitEntry, kit: Kit) -> Upgrade:
    columns = kit.manifest.recipe.columns
    with site.database.reading() as connection:
        return Upgrade(
            current_version=current.version,
            version=kit.manifest.version,
            signer=fingerprint(kit.signer),
            new_signer=kit.signer != current.signer,
            has_rows=kit.has_rows,
            ends_retraining=kits.has_rows(connection, current.id) and not kit.has_rows,
            corrections=corrections.count_trainable(connection),
            unusable_corrections=corrections.count_unusable(connection, columns),
        )


def _trusted_manifest(path: Path, held: list[KitEntry]) -> Manifest:
    trusted = held[-1].signer
    try:
        return read_manifest(path, trusted)
    except KitRefusedError:
        for retired in {entry.signer for entry in held} - {trusted}:
            if _manifest_or_none(path, retired):
                raise KitRefusedError(
                    f"{path} rests on a key that the vendor has replaced with"
                    f" {fingerprint(trusted)}.",
                    "Ask the vendor for a kit signed with that key.",
                ) from None
        raise


def _manifest_or_none(path: Path, signer: bytes) -> Manifest | None:
    with suppress(KitRefusedError):
        return read_manifest(path, signer)
    return None


def _same_version(path: Path, held: list[KitEntry]) -> KitEntry | None:
    offered = {signer: _manifest_or_none(path, signer) for signer in {e.signer for e in held}}
    for entry in held:
        if (manifest := offered[entry.signer]) and manifest.version == entry.version:
            return entry
    return None


def _is_whole(site: Site, entry: KitEntry) -> bool:
    with suppress(InsituError, OSError), installed_kit(site, entry):
        return True
    return False


def _repair(site: Site, entry: KitEntry, kit: Kit, actor: str) -> Installed:
    install.store_kit(site, kit)
    with site.database.writing() as connection:
        base = next(m for m in models.entries(connection) if m.is_base and m.kit_id == entry.id)
        audit.append(connection, actor, "kit-repair", digest=entry.digest, version=entry.version)
    return _installed(site, "repaired", kit, base.number, False)


def _installed(
    site: Site, outcome: Literal["upgraded", "repaired"], kit: Kit, base: int, new_signer: bool
) -> Installed:
    with site.database.reading() as connection:
        return Installed(
            outcome=outcome,
            version=kit.manifest.version,
            signer=fingerprint(kit.signer),
            new_signer=new_signer,
            has_rows=kit.has_rows,
            base=base,
            active=models.active_number(connection),
            corrections=corrections.count_trainable(connection),
            unusable_corrections=corrections.count_unusable(
                connection, kit.manifest.recipe.columns
            ),
        )
