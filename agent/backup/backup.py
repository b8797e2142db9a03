"""Copy a site as it is at one moment, without stopping anything."""

import os
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, BinaryIO

from agent.backup import archive
from agent.backup.encryption import Encrypt
from agent.backup.integrity import stored_files
from agent.store import audit
from agent.store.database import Connection
from agent.store.settings import SETTINGS
from agent.store.site import DATABASE, Site
from agent.store.sqlite import new_copy
from vendor_kit.common.errors import InsituError
from vendor_kit.common.files import atomic_writer, scratch_folder
from vendor_kit.common.progress import Progress, silent

_SCRATCH = ".backing-up-"


@dataclass(frozen=True)
class BackedUp:
    """What `insitu backup` wrote."""

    backup: str
    size: int
    encrypted: bool
    log_head: str
    left_out: list[str]  # why, for each damaged secret, kit or model that is no longer in use


def back_up(
    site: Site,
    output: Path,
    replace: bool,
    progress: Progress = silent,
    encrypt: Encrypt | None = None,
) -> BackedUp:
    """A site too damaged to restore is refused, so that it cannot displace a good backup."""
    site.require_keys()
    _check_output(site, output, replace)
    # Beside the output, since the site's own disk may be the reason for the backup. But what is to
    # be encrypted must never lie in the clear on that medium.
    scratch = site.home if encrypt else output.parent
    with ExitStack() as stack:
        progress("Copying the database", 0, None)
        with site.database.reading() as connection:
            head = str(audit.head(connection))
            copy = stack.enter_context(_copy_database(site, connection, scratch))
            site.database.check(connection)
            stored = stored_files(site, connection)
        if fatal := [file.fault for file in stored if file.fault and file.in_use]:
            raise fatal[0]
        left_out = [file.fault.cause for file in stored if file.fault]
        if left_out and output.exists():
            raise InsituError(
                f"{left_out[0]} {output} may hold the last whole copy.",
                "Choose another name, or mend the site as `insitu doctor` says.",
            )
        # Kits, models and keys never change, and each is written before the row that needs it.
        whole = {file.path for file in stored if not file.fault}
        paths = [*site.home.glob(SETTINGS), *sorted(whole)]
        sources = {str(path.relative_to(site.home)): path for path in paths}
        with atomic_writer(output, private=True) as stream:
            plain = stack.enter_context(TemporaryFile(dir=scratch)) if encrypt else stream
            _write(plain, copy, sources, head, progress)
            if encrypt:
                progress("Encrypting", 0, None)
                plain.seek(0)
                encrypt(plain, stream)
    return BackedUp(str(output), output.stat().st_size, bool(encrypt), head, left_out)


def _check_output(site: Site, output: Path, replace: bool) -> None:
    if output.is_dir() or not output.parent.is_dir():
        raise InsituError(f"Cannot write {output}.", "Name a file in a folder that exists.")
    if output.resolve().is_relative_to(site.home.resolve()):
        raise InsituError(f"{output} is inside the site.", "Keep the backup somewhere else.")
    if output.exists() and not output.is_file():
        raise InsituError(f"{output} is not a regular file.", "Name a file.")
    if output.exists() and not replace:
        raise InsituError(f"{output} exists.", "Choose another name, or give --replace.")


def _require_private(scratch: Path) -> None:
    """FAT and some network shares ignore the mode that a file is made with."""
    if scratch.stat().st_mode & 0o077:
        raise InsituError(
            f"The file system of {scratch.parent} would let other users read the site's secrets.",
            "Mount it with umask=077, or write the backup elsewhere.",
        )


def _open_source(path: Path) -> BinaryIO:
    """Root must not follow a link that the site's owner has made."""
    if not path.is_symlink():
        return os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW), "rb")
    if path.lstat().st_uid not in (0, os.geteuid()):
        raise InsituError(
            f"{path} is a link that another user has made.",
            "Put the file itself there, or make the backup as the site's owner.",
        )
    return path.open("rb")


@contextmanager
def _copy_database(site: Site, connection: Connection, folder: Path) -> Iterator[BinaryIO]:
    """The copy loses its name before its first byte, so that a kill leaves nothing of it."""
    with scratch_folder(folder, _SCRATCH) as scratch, (scratch / DATABASE).open("x+b") as stream:
        _require_private(scratch)
        with new_copy(scratch / DATABASE) as copy:
            with suppress(OSError):  # a network share may keep a name for an open file
                (scratch / DATABASE).unlink()
                scratch.rmdir()
            site.database.copy_to(connection, copy)
        yield stream


def _write(
    stream: IO[bytes], database: BinaryIO, sources: dict[str, Path], head: str, progress: Progress
) -> None:
    with zipfile.ZipFile(stream, "w") as target:
        progress("Writing the backup", 0, len(sources))
        members = [archive.add_member(target, DATABASE, database)]
        for done, (name, path) in enumerate(sources.items()):
            progress("Writing the backup", done, len(sources))
            with _open_source(path) as source:
                members.append(archive.add_member(target, name, source))
        manifest = archive.BackupManifest(
            created=datetime.now(UTC).replace(microsecond=0),
            insitu=version("insitu"),
            log_head=head,
            members=tuple(members),
        )
        archive.add_manifest(target, manifest)
