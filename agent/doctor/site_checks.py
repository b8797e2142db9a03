"""Checks of a site's contents. Each says what it found, or raises what is wrong."""

import os
import pwd
import subprocess
from pathlib import Path

from agent.backup import integrity
from agent.backup.integrity import StoredFile
from agent.backup.ledger import verify_log
from agent.daemon.paths import PathOptions, daemon_paths
from agent.daemon.schedule.cron import parse_cron
from agent.doctor.host_checks import Caution
from agent.kits.install import check_host
from agent.reports.model_list import SHARED_BASE
from agent.retraining.inputs import installed_kit
from agent.scanning.classifier import Classifier
from agent.scanning.remote import find_daemon
from agent.store import kits
from agent.store import models as stored_models
from agent.store.hosts import listed
from agent.store.settings import site_settings
from agent.store.site import Site
from vendor_kit.common.errors import InsituError
from vendor_kit.kit.keys import fingerprint


def settings(home: Path) -> str:
    """Check that site.toml is valid."""
    site_settings(home)
    return "valid"


def service(home: Path) -> str:
    """Check that the daemon could follow the settings."""
    chosen = site_settings(home)
    if chosen.schedule.cron:
        parse_cron(chosen.schedule.cron)
    tls = [Path(name) for name in (chosen.api.certificate, chosen.api.key) if name]
    for path in (*chosen.watch.folders, *chosen.clamd.roots, *tls):
        if not _owner_can_read(home, home / path):
            raise InsituError(
                f"site.toml names {home / path}, which is missing, or closed to the site's owner.",
                "Correct the setting, or let the site's owner read that path.",
            )
    with Site(home) as site:
        daemon_paths(site, PathOptions(None, None, (), None))
    return "the schedule, addresses and paths in site.toml can be used"


def _owner_can_read(home: Path, path: Path) -> bool:
    """The daemon runs as the owner, and root's own rights say nothing about that."""
    owner = home.stat()
    if os.geteuid() != 0 or owner.st_uid == 0:
        return os.access(path, os.R_OK)
    try:
        account = pwd.getpwuid(owner.st_uid)
        groups = os.getgrouplist(account.pw_name, account.pw_gid)
    except KeyError:
        groups = []
    test = ["test", "-r", str(path.absolute())]
    asked = subprocess.run(test, user=owner.st_uid, group=owner.st_gid, extra_groups=groups)
    return asked.returncode == 0


def database(home: Path) -> str:
    """Check the database for damage."""
    with Site.open(home) as site, site.database.reading() as connection:
        site.database.check(connection, references=True)
        size = f"{site.database.used_bytes() / 2**20:,.1f} MiB"
        return f"{site.database.name} answers, {size}" if site.link else f"whole, {size}"


def _require_whole(stored: list[StoredFile]) -> None:
    for file in sorted(stored, key=lambda file: not file.in_use):
        if file.fault:
            raise file.fault if file.in_use else Caution(file.fault.cause, file.fault.remedy)


def kit(home: Path) -> str:
    """Check that the installed kits are whole."""
    with Site.open(home) as site, site.database.reading() as connection:
        _require_whole(integrity.stored_kits(site, connection))
        current = kits.current(connection)
    return f"version {current.version} is whole, and signed by {fingerprint(current.signer)}"


def probes(home: Path) -> str:
    """Check that this host computes the kit's probes as the vendor's did."""
    with (
        Site.open(home) as site,
        site.database.reading() as connection,
        installed_kit(site, kits.current(connection)) as opened,
    ):
        check_host(opened, site.settings.scan)
    return "this host computes what the vendor's did"


def models(home: Path) -> str:
    """Check that the models are whole, and that the active one scores."""
    with Site.open(home) as site, site.database.reading() as connection:
        _require_whole(stored := integrity.stored_models(site, connection))
        classifier = Classifier.load(site, connection)
        runs_base = stored_models.entry(connection, classifier.number).is_base
    classifier.warm()
    if runs_base:
        raise Caution(
            SHARED_BASE, "Run `insitu retrain`, or let the daemon, and approve the result."
        )
    return f"{len(stored)} whole; model {classifier.number} is active, and scores"


def keys(home: Path) -> str:
    """Check that the keys and secrets are whole."""
    with Site.open(home) as site, site.database.reading() as connection:
        _require_whole(integrity.stored_keys(site, connection))
    if site.only_scans:
        return "this host only scans, and needs none"
    return "the identity key and every secret are there"


def log(home: Path) -> str:
    """Check the audit log's chain."""
    with Site.open(home) as site, site.database.reading() as connection:
        result = verify_log(connection)
    if result.faults:
        raise InsituError(
            result.faults[0].reason,
            "Keep a copy of the site, and compare it with a backup. `insitu log verify` lists all.",
        )
    return f"intact up to entry {result.entries}"


def daemon(home: Path) -> str:
    """Check that a daemon answers, and has no problems."""
    if not (running := find_daemon(home)):
        raise Caution(
            "No daemon answers for this site.",
            "Start it with `systemctl start insitu`; `journalctl -u insitu` says why it stopped.",
        )
    if running.problems:
        raise InsituError("The daemon runs, but has problems.", " ".join(running.problems))
    return "running and healthy"


def hosts(home: Path) -> str:
    """Check the other hosts that share the site."""
    with Site.open(home) as site, site.database.reading() as connection:
        every = listed(connection)
    found = "; ".join(
        f"{host.name} is {host.state}"
        + (
            f" with model {host.model}, last contact {host.last_contact:%F %T} UTC"
            if host.last_contact
            else ""
        )
        for host in every
    )
    if any(host.state != "up" or host.problem for host in every):
        raise Caution(
            f"{found}.",
            "`insitu hosts` gives their problems. Start or remove those that are not up.",
        )
    if not any(host.runs_schedule for host in every):
        raise Caution(f"{found}.", "None runs the schedule. Check the admin hosts' daemons.")
    return found
