"""The files themselves: one, a folder, a container or a CaRT. No member is written to a folder."""

import io
import os
import struct
import zlib
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from pathlib import Path, PurePath
from typing import IO

from agent.labels.formats.claims import NOT_PE, Claim, FileClaim, HashClaim, PassedOver
from agent.labels.formats.labelling import Labelling
from vendor_kit.common.errors import InsituError
from vendor_kit.features.causes import Cause
from vendor_kit.features.containers.findings import ContainerLimits, Finding, Kind, inside
from vendor_kit.features.containers.formats import formats_of, may_hold_files
from vendor_kit.features.containers.pool import Found, Unpackers
from vendor_kit.features.content import Content, is_program
from vendor_kit.features.pool import Limits
from vendor_kit.features.samples import walk
from vendor_kit.tables.sheet import shown

PASSWORD = "infected"
CONTAINER_LIMITS = ContainerLimits(seconds=3600)  # an analyst is there to interrupt it
_LIMITS = Limits()

# A folder may hold the site, and closing one of these would drop this process's SQLite locks.
_SITE_DATABASE = ("site.db", "site.db-shm", "replica.db", "replica.db-shm")

CART_MAGIC = b"CART\x01\x00"
_CART_HEADER = struct.Struct("<6s8x16sQ")
_UNPACK_IT = "Unpack it yourself, and import the folder."
# An export can look like these, or be packed in them.
_MAY_BE_EXPORTS = {"mail", "ole", "gzip", "bzip2", "xz", "zstd"}


def file_claims(path: Path, labelling: Labelling) -> Iterator[Claim]:
    """Read a folder, with those inside it, or a single file. Containers give their programs."""
    with _unpackers() as unpackers:
        for file in walk([path]):
            place = file.relative_to(path)
            try:
                if content := pe_content(file):
                    yield _claim(str(file), place, content, labelling)
                    continue
                members = _members(file, unpackers)
                yield from _member_claims(file, members, place, labelling, alone=file == path)
            except OSError as error:
                yield PassedOver(str(file), str(error.strerror))


def pe_content(path: Path) -> bytes | Path | None:
    """Give the path of a PE file, or the bytes of one in a CaRT."""
    if _is_database(path):
        return None
    with path.open("rb") as stream:
        if stream.read(len(CART_MAGIC)) != CART_MAGIC:
            return path if is_program(Content.of(stream.fileno())) else None
        content = _uncart(stream, path)
    return content if is_program(Content.of(content)) else None


def is_archive(path: Path) -> bool:
    """Whether to import the programs inside this file, and not to read it as an export."""
    with path.open("rb") as stream:
        if set(formats_of(Content.of(stream.fileno()))) - _MAY_BE_EXPORTS:
            return True
    with _unpackers() as unpackers, closing(_members(path, unpackers)) as members:
        return any(finding.kind == Kind.PROGRAM for finding, _ in members)


def programs_in(paths: Iterable[Path]) -> Iterator[str]:
    """The SHA-256 of each program inside those of the files that are containers."""
    with _unpackers() as unpackers:
        for path in paths:
            yield from (str(found.sha256) for found, data in _members(path, unpackers) if data)


def _is_database(path: Path) -> bool:
    return Path(os.path.realpath(path)).name in _SITE_DATABASE


def _unpackers() -> Unpackers:
    return Unpackers(1, _LIMITS.memory_bytes, _LIMITS.max_file_bytes)


def _members(path: Path, unpackers: Unpackers) -> Generator[Found]:
    """Named from the outermost container on, and without fragments."""
    if _is_database(path):
        return
    with path.open("rb") as stream:
        content, places = Content.of(stream.fileno()), {"": ("", False)}
        if not may_hold_files(content, False):
            return
        with closing(unpackers.unpack(content, CONTAINER_LIMITS, PASSWORD)) as findings:
            for found, data in findings:
                place, fragment = places[found.parent]
                place, fragment = inside(place, found.name), fragment or found.fragment
                if found.sha256 and found.kind != Kind.OTHER:
                    places.setdefault(found.sha256, (place, fragment))
                if not fragment:
                    yield found._replace(name=place), data


def _member_claims(
    path: Path, members: Iterator[Found], folder: PurePath, labelling: Labelling, alone: bool
) -> Iterator[Claim]:
    """A container that was named `alone` is imported whole or not at all."""
    programs: set[str | None] = set()
    said = False
    for found, data in members:
        where = (found.name or str(path)) if alone else inside(str(path), found.name)
        is_own = not found.parent or found.cause is None
        if found.kind == Kind.FAULT and alone and is_own:
            raise _refusal(path, found)
        if found.parent in programs:  # a self-extracting program is labelled as itself
            programs.add(found.sha256)
        elif found.kind == Kind.FAULT:
            said = True
            yield PassedOver(where, str(found.reason))
        elif found.kind == Kind.PROGRAM:
            programs.add(found.sha256)
            said = True
            name = PurePath(found.name.replace("\\", "/").replace("!", "/"))
            claim = _claim(where, folder.parent / name, data, labelling)
            if not data and isinstance(claim, FileClaim):  # a second copy, whose folder may differ
                yield HashClaim(where, str(found.sha256), claim.label)
            else:
                yield claim
        elif alone and found.name and not found.parent and found.kind != Kind.CONTAINER:
            said = True
            yield PassedOver(where, NOT_PE)
    if not said:
        yield PassedOver(str(path), NOT_PE)


def _refusal(path: Path, fault: Finding) -> InsituError:
    if fault.cause and fault.cause.is_among(["Encrypted"]):
        return InsituError(f'The password of {path} is not "{PASSWORD}".', _UNPACK_IT)
    name = f"{shown(fault.name)} in {path}" if fault.name else path
    is_damage = fault.cause == Cause.BROKEN_CONTAINER
    return InsituError(
        f"{name}: {fault.reason}.",
        "Copy or pack it again, and check its password." if is_damage else _UNPACK_IT,
    )


def _claim(
    where: str, place: PurePath, content: bytes | Path, labelling: Labelling
) -> FileClaim | PassedOver:
    label = labelling.decide((), place.parent.parts)
    if isinstance(label, str):
        return PassedOver(where, label if labelling.default is None else f"its folder {label}")
    return FileClaim(where, content, label)


def _uncart(stream: IO[bytes], path: Path) -> bytes:
    from cryptography.hazmat.decrepit.ciphers.algorithms import ARC4
    from cryptography.hazmat.primitives.ciphers import Cipher

    content, inflater = io.BytesIO(), zlib.decompressobj()
    try:
        stream.seek(0)
        _, key, metadata_size = _CART_HEADER.unpack(stream.read(_CART_HEADER.size))
        stream.seek(metadata_size, os.SEEK_CUR)
        cipher = Cipher(ARC4(key), None).decryptor()
        while not inflater.eof:
            if not (chunk := stream.read(1 << 16)):
                raise ValueError("cut short")
            if content.write(inflater.decompress(cipher.update(chunk))) and (
                content.tell() > _LIMITS.max_file_bytes
            ):
                raise InsituError(
                    f"{path} unpacks to over {_LIMITS.max_file_bytes >> 20} MiB.", _UNPACK_IT
                )
    except (struct.error, zlib.error, ValueError, OverflowError) as error:
        raise InsituError(
            f"{path} is a damaged CaRT file, or one with a private key.", _UNPACK_IT
        ) from error
    return content.getvalue()
