"""Add and remove hosts. An invitation is the file that a new host joins with."""

import json
import re
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from agent.kits.install import check_host, make_folders, require_no_site
from agent.retraining.inputs import installed_kit
from agent.scanning.classifier import Classifier
from agent.store import audit, hosts, kits
from agent.store.membership import HOST_NAME, MEMBERSHIP, HostRole, Membership, read_membership
from agent.store.settings import SETTINGS
from agent.store.site import Site
from vendor_kit.common.errors import InsituError
from vendor_kit.common.files import atomic_writer, read_small
from vendor_kit.common.records import Record

_MOST_BYTES = 1 << 20
# What makes verdicts and scheduled jobs the same on every host. The rest suits one machine.
_COMMON_SETTINGS: dict[str, Any] = {
    "scan": {"max_file_mib", "allow"},
    "containers": True,
    "retrain": {"blend", "recent_days"},
    "schedule": True,
    "retention": True,
}


class Invitation(Record):
    """All that a host needs to join. It holds a password and, for an admin host, a key."""

    format: Literal["insitu invitation 1"] = "insitu invitation 1"
    membership: Membership
    settings: str
    identity_key: str | None


def _as_owner(site: Site) -> Membership:
    if not site.link:
        raise InsituError(
            "A site in SQLite has one host.", "Move it to PostgreSQL first, with `insitu move`."
        )
    if site.link.membership.role != HostRole.OWNER:
        raise InsituError(
            "Only the site's first host adds and removes hosts.",
            "Run this on the owner that `insitu hosts` lists.",
        )
    return site.link.membership


def invite(
    site: Site, name: str, role: HostRole, output: Path, server: str | None, actor: str
) -> Membership:
    """Add a host, and write its invitation. `server` is the database's address as it reaches it."""
    owner = _as_owner(site)
    if not re.fullmatch(HOST_NAME, name):
        raise InsituError(
            "That name is unusable for a host.",
            "Give up to 63 letters, digits, dots, hyphens and underscores.",
        )
    if output.exists():
        raise InsituError(f"{output} exists.", "Choose another name with --output.")
    is_admin = role == HostRole.ADMIN
    if is_admin:
        site.share_secrets()
    with atomic_writer(output, private=True) as stream, site.database.writing() as connection:
        membership = hosts.add(connection, owner, name, role, server)
        audit.append(connection, actor, "host", name=name, role=role)
        key = site.identity_path.read_text() if is_admin else None
        invitation = Invitation(membership=membership, settings=_settings(site), identity_key=key)
        stream.write(invitation.model_dump_json(indent=1).encode())
        stream.flush()
    return membership


def _settings(site: Site) -> str:
    def lines(values: dict[str, Any]) -> list[str]:
        return [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in values.items()]

    text = ["# configs/site.toml describes every setting.", *lines({"name": site.settings.name})]
    chosen = site.settings.model_dump(mode="json", include=_COMMON_SETTINGS, exclude_unset=True)
    for section, values in chosen.items():
        text += ["", f"[{section}]", *lines(values)] if values else []
    return "\n".join([*text, ""])


def remove(site: Site, name: str, actor: str) -> HostRole:
    """Shut a host out of the database, and give the role that it had."""
    _as_owner(site)
    with site.database.writing() as connection:
        role = hosts.remove(connection, name)
        audit.append(connection, actor, "host-removal", name=name)
    return role


def _read(path: Path) -> Invitation:
    try:
        return Invitation.model_validate_json(
            read_small(path, _MOST_BYTES).decode("utf-8-sig", errors="replace")
        )
    except ValidationError:
        raise InsituError(
            f"{path} is not an invitation, or is damaged.",
            "Make one on the site's first host with `insitu hosts add`.",
        ) from None


def join(home: Path, path: Path) -> Membership:
    """Make this folder a host's, once it has proved the site's kit and active model.

    A folder that was a host's before keeps its settings and its backlog.
    """
    invitation, before = _read(path), read_membership(home)
    membership = invitation.membership
    if before is None or before.role == HostRole.OWNER:
        require_no_site(home)
    if not invitation.identity_key and any(home.glob("keys/*")):
        raise InsituError(
            f"{home} holds a site's keys, and a host that only scans must not.",
            "Give a new or empty folder as --home.",
        )
    with Site(home, membership=membership) as site:
        with site.database.reading() as connection:  # before anything is written
            hosts.require_release(hosts.site_release(connection))
        make_folders(site)
        site.prepare()
        with site.local.reading() as connection:
            entry = kits.current(connection)
            site.fetch(site.kit_path(entry.digest))  # in place of any that a failed try left
            with installed_kit(site, entry) as kit:
                check_host(kit, site.settings.scan)
            Classifier.load(site, connection)
        with site.database.writing() as connection:
            if not hosts.note_joined(connection, membership.host) and before != membership:
                raise InsituError(
                    f"A host has already joined as {membership.host}.",
                    "Each host needs an invitation of its own, from `insitu hosts add`.",
                )
            if invitation.identity_key:
                site.write(site.identity_path, invitation.identity_key.encode())
            if not (home / SETTINGS).exists():
                site.write(home / SETTINGS, invitation.settings.encode())
            site.write(home / MEMBERSHIP, membership.to_toml())
        site.fetch_secrets()
    return membership
