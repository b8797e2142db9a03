"""Start a site from a kit."""

import json
import os
import re
import shutil
from importlib.resources import files
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from agent.scanning.workers import extractor_pool
from agent.store import audit, kits, models
from agent.store.database import Connection
from agent.store.membership import sqlite_file
from agent.store.models import ModelEntry
from agent.store.settings import SETTINGS, ScanSettings
from agent.store.site import DATABASE, FOLDERS, REPLICA, Site, holds_site
from vendor_kit.common.errors import InsituError
from vendor_kit.common.files import sync_directory
from vendor_kit.features.columns import EXTRACTOR_VERSION
from vendor_kit.kit.keys import fingerprint, private_pem
from vendor_kit.kit.kit_file import Kit, open_kit
from vendor_kit.monitoring.conformal import Conformal

SET_ASIDE = "replaced-"  # begins the name of a folder with the site that a restore replaced
_UNFINISHED = "unfinished.db"
_SETTINGS_HEAD = """\
# This site's settings, each at its default. To change one, remove the # before it. A relative path
# starts at this folder. The daemon reads them at its start and on SIGHUP.
"""


def check_host(kit: Kit, settings: ScanSettings) -> None:
    """Refuse a kit unless this host computes its probes as the vendor's did."""
    if kit.manifest.extractor_version not in (None, EXTRACTOR_VERSION):
        raise InsituError(
            f"The kit needs extractor version {kit.manifest.extractor_version}; this insitu has"
            f" {EXTRACTOR_VERSION}.",
            "Install the insitu release that the vendor names for this kit.",
        )
    with extractor_pool(settings, 1) as pool:
        kit.probes.check(kit.base, pool.extract)


def base_conformal(kit: Kit) -> Conformal | None:
    """The calibration of the kit's base, or None for a kit without rows."""
    if not kit.has_rows:
        return None
    kit_data = kit.kit_data
    margins, labels = kit_data.base_calibration_margins, kit_data.calibration.labels
    return Conformal.fit(margins, labels, kit.base.raw_threshold)


def store_kit(site: Site, kit: Kit) -> None:
    """Copy a verified kit into the site."""
    with site.writer(site.kit_path(kit.digest)) as stream:
        kit.copy_to(stream)
    site.share(site.kit_path(kit.digest))


def register_kit(
    site: Site, connection: Connection, kit: Kit, conformal: Conformal | None, actor: str
) -> ModelEntry:
    """Make a stored kit the current one. Its base takes the next number, and is not activated."""
    manifest = kit.manifest
    about = {"digest": kit.digest, "lineage": manifest.lineage, "version": manifest.version}
    kit_id = kits.add(
        connection, signer=kit.signer, extractor_version=manifest.extractor_version, **about
    )
    base = models.add(site, connection, kit.base, conformal, actor, kit_id=kit_id)
    about |= {"signer": fingerprint(kit.signer), "base": base.number, "base_digest": base.digest}
    audit.append(connection, actor, "kit", **about)
    return base


def require_own_folder(home: Path) -> None:
    """Refuse a folder that holds anything but a site's own files."""
    ours = (*FOLDERS, SETTINGS, _UNFINISHED, REPLICA, SET_ASIDE, "lost+found", ".")
    if home.exists() and any(not path.name.startswith(ours) for path in home.iterdir()):
        raise InsituError(
            f"{home} holds other files, and a site needs a private folder of its own.",
            "Give a new or empty folder as --home.",
        )


def require_no_site(home: Path) -> None:
    """Refuse a folder that is not free for a new site or host."""
    if holds_site(home):
        raise InsituError(
            f"{home} already holds a site.",
            "Use `insitu kit install` to upgrade its kit, or give another --home.",
        )
    require_own_folder(home)


def create_site(
    home: Path,
    kit_path: Path,
    trusted: bytes,
    name: str | None,
    actor: str,
    database: str | None = None,
) -> None:
    """Nothing is written until the kit is proved, and no site exists until all is written."""
    require_no_site(home)
    if database is None:
        _create_unfinished(home, kit_path, trusted, name, actor)
        (home / _UNFINISHED).rename(home / DATABASE)
    elif path := sqlite_file(database):
        if os.path.lexists(path) or not (path.parent.is_dir() or path.parent == home.absolute()):
            raise InsituError(f"Cannot make {path}.", "Name a new file in a folder that exists.")
        _create_unfinished(home, kit_path, trusted, name, actor)
        shutil.move(home / _UNFINISHED, path)
        if not holds_site(home):
            (home / DATABASE).symlink_to(path)
    else:
        from agent.store import moving

        moving.require_empty(owner := moving.as_owner(database), home)
        _create_unfinished(home, kit_path, trusted, name, actor)
        with Site(home, _UNFINISHED) as site:
            moving.move(site, owner)
        (home / _UNFINISHED).unlink()
    sync_directory(home)


def _create_unfinished(
    home: Path, kit_path: Path, trusted: bytes, name: str | None, actor: str
) -> None:
    with open_kit(kit_path, trusted) as kit, Site(home, _UNFINISHED) as site:
        check_host(kit, site.settings.scan)
        conformal = base_conformal(kit)
        _lay_out(site, name)
        store_kit(site, kit)
        site.local.migrate()
        with site.database.writing() as connection:
            base = register_kit(site, connection, kit, conformal, actor)
            models.activate(connection, base.number, None, actor)


def commented_defaults(name: str | None) -> str:
    """A new site's settings file: every setting, described and commented out.

    Keys are written in full, as `scan.jobs`, so that any one line can be switched on by itself.
    """
    _, _, sample = files(__package__).joinpath(SETTINGS).read_text().partition("\n\n")
    lines, section = [_SETTINGS_HEAD], ""
    for line in sample.splitlines():
        if heading := re.fullmatch(r"\[(.+)\]", line):
            section = f"{heading[1]}."
        elif line.startswith("name = ") and not section and name:
            lines.append(f"name = {json.dumps(name, ensure_ascii=False)}")
        else:
            lines.append(re.sub(r"^(?:# )?(?=\w+ = )", f"#{section}", line))
    return "\n".join([*lines, ""])


def make_folders(site: Site) -> None:
    """A site's private folder, and those inside it."""
    site.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    site.home.chmod(0o700)
    for folder in FOLDERS:
        (site.home / folder).mkdir(mode=0o700, exist_ok=True)
        site.adopt(site.home / folder)


def _lay_out(site: Site, name: str | None) -> None:
    make_folders(site)
    for leftover in site.home.glob(f"{_UNFINISHED}*"):
        leftover.unlink()
    site.write(site.local.path, b"")
    if not site.identity_path.exists():
        site.write(site.identity_path, private_pem(Ed25519PrivateKey.generate()))
    if site.epoch < 0:
        site.draw_secret()
    if not (site.home / SETTINGS).exists():
        site.write(site.home / SETTINGS, commented_defaults(name).encode())
    elif name and name != site.settings.name:
        raise InsituError(f"{site.home / SETTINGS} exists.", "Set the name there, not with --name.")
