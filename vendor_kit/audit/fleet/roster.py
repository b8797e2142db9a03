"""The sites that earlier audits have seen: each one's key, name and latest report."""

import fcntl
import os
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime, ValidationError

from vendor_kit.audit.report import LogHead
from vendor_kit.common.errors import InsituError
from vendor_kit.common.files import write_atomically
from vendor_kit.common.records import Record, describe_invalid


class Known(Record):
    """What is remembered of a site from one audit to the next."""

    name: str
    key: str
    reported: AwareDatetime
    report: str  # its digest
    log_head: LogHead
    lost_head: LogHead | None  # of an earlier report, and no longer in the site's log


Sites = dict[str, Known]  # by key


class _Roster(Record):
    format: Literal[1]
    lineages: dict[str, tuple[Known, ...]]


def plain_name(name: str) -> str:
    """The same for names that differ only in case, spacing or invisible characters."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return "".join(c for c in folded if c.isprintable() and not c.isspace())


def forget(sites: Sites, name: str) -> None:
    """Remove the site with this name or key."""
    found = [s.key for s in sites.values() if plain_name(name) in (plain_name(s.name), s.key)]
    if not found:
        raise InsituError(f"The roster has no site {name}.", "Give a site's name or its key.")
    for key in found:
        del sites[key]


@contextmanager
def open_roster(path: Path, lineage: str) -> Iterator[Sites]:
    """Changes are saved unless the block fails. Audits that share a roster take turns."""
    folder = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        lineages = _read(path)
        sites = {known.key: known for known in lineages.get(lineage, ())}
        before = dict(sites)
        yield sites
        if sites != before:
            _write(path, {**lineages, lineage: tuple(sites.values())})
    finally:
        os.close(folder)


def _read(path: Path) -> dict[str, tuple[Known, ...]]:
    try:
        return _Roster.model_validate_json(path.read_bytes()).lineages
    except FileNotFoundError:
        return {}
    except ValidationError as error:
        raise InsituError(
            f"The roster {path} cannot be read ({describe_invalid(error)[:200]}).",
            "Restore it from a copy, or name another with --roster.",
        ) from error


def _write(path: Path, lineages: dict[str, tuple[Known, ...]]) -> None:
    content = _Roster(format=1, lineages=lineages).model_dump_json(indent=1).encode()
    try:
        write_atomically(path, content, private=True)
    except OSError as error:
        raise InsituError(
            f"The roster {path} cannot be written: {error.strerror}.",
            "Name a file in a folder that you can write to with --roster.",
        ) from error
