"""A backup file: an uncompressed zip of a site's files, and a manifest with their digests."""

import hashlib
import io
import os
import stat
import struct
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import IO, Literal

from pydantic import Field, ValidationError

from agent.backup.encryption import Keys, decrypted
from vendor_kit.common.errors import InsituError
from vendor_kit.common.records import Record, describe_invalid

_MANIFEST = "insitu-backup.json"
_MOST_LISTING_BYTES = 8 << 20  # of the manifest, or the zip's directory: some 40,000 members
_MOST_SMALL_BYTES = 1 << 20  # of a key, or the settings
_CHUNK_BYTES = 1 << 20
# No name can lead out of the site.
_SITE_FILE = r"^(site\.(db|toml)|(keys|kits|models)/\w[\w.-]*)$"
_ENCRYPTED = 1


class BackupMember(Record):
    """One file of a backup."""

    name: str = Field(pattern=_SITE_FILE)
    size: int
    sha256: str


class BackupManifest(Record):
    """What a backup holds, and when it was made."""

    format: Literal[1] = 1
    created: datetime
    insitu: str
    log_head: str
    members: tuple[BackupMember, ...] = Field(fail_fast=True)


def _copy(name: str, source: IO[bytes], target: IO[bytes]) -> BackupMember:
    digest, size = hashlib.sha256(), 0
    while chunk := source.read(_CHUNK_BYTES):
        digest.update(chunk)
        size += target.write(chunk)
    return BackupMember(name=name, size=size, sha256=digest.hexdigest())


def _private(name: str) -> zipfile.ZipInfo:
    entry = zipfile.ZipInfo(name)
    entry.external_attr = 0o600 << 16  # also for whoever unpacks it by hand
    return entry


def add_member(archive: zipfile.ZipFile, name: str, source: IO[bytes]) -> BackupMember:
    """Copy a file into the archive, and describe it for the manifest."""
    with archive.open(_private(name), "w", force_zip64=True) as target:
        return _copy(name, source, target)


def add_manifest(archive: zipfile.ZipFile, manifest: BackupManifest) -> None:
    """Add the manifest, which completes the archive."""
    archive.writestr(_private(_MANIFEST), manifest.model_dump_json(indent=1))


class _BoundedReader(io.BufferedReader):
    """`zipfile` reads a directory of any size at once, and needs many times that to list it."""

    def read(self, size: int | None = -1) -> bytes:
        if size and size > _MOST_LISTING_BYTES:
            raise zipfile.BadZipFile("it lists too many members")
        return super().read(size)


class Backup:
    """A backup that is open for reading."""

    def __init__(self, archive: zipfile.ZipFile, size: int) -> None:
        self._archive = archive
        # Nothing compressed, so nothing unpacks to more than the file's own size.
        if any(e.compress_type or e.flag_bits & _ENCRYPTED for e in archive.infolist()):
            raise zipfile.BadZipFile("it has compressed or encrypted members")
        self.manifest = BackupManifest.model_validate_json(archive.read(_MANIFEST))
        for member in self.manifest.members:
            if archive.getinfo(member.name).file_size != member.size:
                raise zipfile.BadZipFile(f"{member.name} does not match its size")
            if member.size > _MOST_SMALL_BYTES and member.name.startswith(("keys/", "site.toml")):
                raise zipfile.BadZipFile(f"{member.name} is too large")
        if sum(member.size for member in self.manifest.members) > size:
            raise zipfile.BadZipFile("its members overlap or repeat")

    def unpack(self, member: BackupMember, target: IO[bytes]) -> None:
        """Copy a member out, and raise an error if it is not what the manifest says."""
        with self._archive.open(member.name) as source:
            if _copy(member.name, source, target) != member:
                raise zipfile.BadZipFile(f"{member.name} does not match its digest")


@contextmanager
def open_backup(path: Path, keys: Keys, scratch: Path) -> Iterator[Backup]:
    """Open a backup for reading. `scratch` is a folder in which it may be decrypted."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise zipfile.BadZipFile("it is a folder, a pipe or a device")
        with (
            decrypted(path, keys, scratch) as plain,
            _BoundedReader(io.FileIO(plain.fileno(), closefd=False)) as stream,
            zipfile.ZipFile(stream) as archive,
        ):
            yield Backup(archive, os.fstat(plain.fileno()).st_size)
    except ValidationError as error:
        raise InsituError(
            f"The manifest of {path} cannot be read ({describe_invalid(error)}).",
            "If a newer insitu made the backup, upgrade insitu.",
        ) from error
    except (
        zipfile.BadZipFile,
        KeyError,
        EOFError,
        NotImplementedError,
        UnicodeDecodeError,
        struct.error,
    ) as error:
        raise InsituError(
            f"{path} is not an insitu backup, or is damaged: {str(error).strip(chr(34))}.",
            "Copy it again, or use another backup. Nothing was changed.",
        ) from error
