"""Checks of a site's contents. Each says what it found, or raises what is wrong."""

import os
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from agent.retraining.inputs import installed_kit
from agent.retraining.install import check_host
from agent.scanning.judge import Judge
from agent.scanning.remote import find_daemon
from agent.store import kits
from agent.store.settings import site_settings
from agent.store.site import Site
from agent.upkeep import integrity
from agent.upkeep.host_checks import Caution
from agent.upkeep.integrity import StoredFile
from agent.upkeep.ledger import verify_log
from vendor_kit.errors import InsituError
from vendor_kit.kit.keys import fingerprint, read_private_key


def settings(home: Path) -> str:
    site_settings(home)
    return "valid"


def service(home: Path) -> str:
    from agent.daemon.cron import parse_cron

    chosen = site_settings(home)
    if chosen.schedule.cron:
        parse_cron(chosen.schedule.cron)
    for path in (
        *chosen.watch.folders,
        *chosen.clamd.roots,
        chosen.api.certificate,
        chosen.api.key,
    ):
        if path and not os.access(home / path, os.R_OK):
            raise InsituError(
                f"site.toml names {home / path}, which is missing or unreadable.",
                "Correct the setting, or let the site's owner read that path.",
            )
    return "the schedule parses, and every named path can be read"


def database(home: Path) -> str:
    with Site.open(home) as site, site.database.reading() as connection:
        integrity.check_database(connection)
        if broken := connection.exec_driver_sql("PRAGMA foreign_key_check").first():
            raise InsituError(
                f"The table {broken[0]} refers to rows of {broken[2]} that are gone.",
                "Restore an earlier backup with `insitu restore`.",
            )
        return f"whole, {site.database.path.stat().st_size / 2**20:,.1f} MiB"


def _require_whole(stored: list[StoredFile]) -> None:
    for file in sorted(stored, key=lambda file: not file.in_use):
        if file.fault:
            raise file.fault if file.in_use else Caution(file.fault.cause, file.fault.remedy)


def kit(home: Path) -> str:
    with Site.open(home) as site, site.database.reading() as connection:
        _require_whole(integrity.stored_kits(site, connection))
        current = kits.current(connection)
    return f"version {current.version} is whole, and signed by {fingerprint(current.signer)}"


def probes(home: Path) -> str:
    with (
        Site.open(home) as site,
        site.database.reading() as connection,
        installed_kit(site, kits.current(connection)) as opened,
    ):
        check_host(opened, site.settings.scan)
    return "this host computes what the vendor's did"


def models(home: Path) -> str:
    with Site.open(home) as site, site.database.reading() as connection:
        _require_whole(stored := integrity.stored_models(site, connection))
        judge = Judge.load(site, connection)
    judge.warm()
    return f"{len(stored)} whole; model {judge.number} is active, and scores"


def keys(home: Path) -> str:
    with Site.open(home) as site:
        site.secret(site.epoch)
        try:
            read_private_key(site.identity_path, Ed25519PrivateKey, "identity.key")
        except (InsituError, FileNotFoundError):
            raise InsituError(
                f"{site.identity_path}, which signs reports, is missing or damaged.",
                "Take it from a backup: `unzip -p BACKUP keys/identity.key`.",
            ) from None
        for epoch in range(site.epoch):
            try:
                site.secret(epoch)
            except InsituError as error:
                remedy = f"Older models replay only with it: `unzip -p BACKUP keys/secret-{epoch}`."
                raise Caution(error.cause, remedy) from None
    return "the identity key and every secret are there"


def log(home: Path) -> str:
    with Site.open(home) as site, site.database.reading() as connection:
        result = verify_log(connection)
    if result.faults:
        raise InsituError(
            result.faults[0].reason,
            "Keep a copy of the site, and compare it with a backup. `insitu log verify` lists all.",
        )
    return f"intact up to entry {result.entries}"


def daemon(home: Path) -> str:
    if not (running := find_daemon(home)):
        raise Caution(
            "No daemon answers for this site.",
            "Start it with `systemctl start insitu`; `journalctl -u insitu` says why it stopped.",
        )
    if running.problems:
        raise InsituError("The daemon runs, but has problems.", " ".join(running.problems))
    return "running and healthy"
