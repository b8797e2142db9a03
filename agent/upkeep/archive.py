"""A backup file: an uncompressed zip of a site's files, and a manifest with their digests."""

import hashlib
import struct
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import IO, Literal

from pydantic import Field, ValidationError

from vendor_kit.errors import InsituError
from vendor_kit.records import Record, describe_invalid

_MANIFEST = "insitu-backup.json"
_MOST_MANIFEST_BYTES = 64 << 20
_CHUNK_BYTES = 1 << 20
# No name can lead out of the site.
_SITE_FILE = r"^(site\.(db|toml)|(keys|kits|models)/\w[\w.-]*)$"
_ENCRYPTED = 1


class Member(Record):
    name: str = Field(pattern=_SITE_FILE)
    size: int
    sha256: str


class BackupManifest(Record):
    format: Literal[1] = 1
    created: datetime
    insitu: str
    log_head: str
    members: tuple[Member, ...]


def _copy(name: str, source: IO[bytes], target: IO[bytes]) -> Member:
    digest, size = hashlib.sha256(), 0
    while chunk := source.read(_CHUNK_BYTES):
        digest.update(chunk)
        size += target.write(chunk)
    return Member(name=name, size=size, sha256=digest.hexdigest())


def _private(name: str) -> zipfile.ZipInfo:
    entry = zipfile.ZipInfo(name)
    entry.external_attr = 0o600 << 16  # also for whoever unpacks it by hand
    return entry


def add_member(archive: zipfile.ZipFile, name: str, source: IO[bytes]) -> Member:
    with archive.open(_private(name), "w", force_zip64=True) as target:
        return _copy(name, source, target)


def add_manifest(archive: zipfile.ZipFile, manifest: BackupManifest) -> None:
    archive.writestr(_private(_MANIFEST), manifest.model_dump_json(indent=1))


class Backup:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        # Nothing compressed, so nothing unpacks to more than the file's own size.
        if any(e.compress_type or e.flag_bits & _ENCRYPTED for e in archive.infolist()):
            raise zipfile.BadZipFile("it has compressed or encrypted members")
        with archive.open(_MANIFEST) as stream:
            self.manifest = BackupManifest.model_validate_json(stream.read(_MOST_MANIFEST_BYTES))

    def unpack(self, member: Member, target: IO[bytes]) -> None:
        with self._archive.open(member.name) as source:
            if _copy(member.name, source, target) != member:
                raise zipfile.BadZipFile(f"{member.name} does not match its digest")


@contextmanager
def open_backup(path: Path) -> Iterator[Backup]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield Backup(archive)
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
