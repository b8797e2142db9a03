"""The files themselves: one, a folder, a zip or a CaRT. Archives unpack only in memory."""

import io
import os
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import IO, Any

from agent.labels.formats.claims import NOT_PE, FileClaim, PassedOver
from agent.labels.formats.labelling import Labelling
from vendor_kit.errors import InsituError
from vendor_kit.features.samples import walk
from vendor_kit.tables.sheet import shown

PASSWORD = b"infected"
MAX_MEMBERS = 100_000
MAX_MEMBER_BYTES = 256 << 20
MAX_TOTAL_BYTES = 16 << 30
MAX_RATIO = 200
# Below this, any ratio is harmless: padded files do shrink a thousandfold.
_SMALL_BYTES = 256 << 20

# A folder may hold the site, and closing one of these would drop this process's SQLite locks.
_SITE_DATABASE = ("site.db", "site.db-shm")

CART_MAGIC = b"CART\x01\x00"
_CART_HEADER = struct.Struct("<6s8x16sQ")
_UNPACK_IT = "Unpack it yourself, and import the folder."


def file_claims(path: Path, labelling: Labelling) -> Iterator[FileClaim | PassedOver]:
    """Read a folder, with those inside it, or a single file."""
    if path.is_file() and is_archive(path):
        yield from zip_claims(path, labelling)
        return
    for file in walk([path]):
        try:
            content = pe_content(file)
        except OSError as error:
            yield PassedOver(str(file), str(error.strerror))
            continue
        if content:
            yield _claim(str(file), file.relative_to(path), content, labelling)
        else:
            yield PassedOver(str(file), NOT_PE)


def pe_content(path: Path) -> bytes | Path | None:
    """Give the path of a PE file, or the bytes of one in a CaRT."""
    if Path(os.path.realpath(path)).name in _SITE_DATABASE:
        return None
    with path.open("rb") as stream:
        start = stream.read(len(CART_MAGIC))
        if start != CART_MAGIC:
            return path if start.startswith(b"MZ") else None
        content = _uncart(stream, path)
    return content if content.startswith(b"MZ") else None


def _claim(
    where: str, inside: PurePath, content: bytes | Path, labelling: Labelling
) -> FileClaim | PassedOver:
    label = labelling.decide((), inside.parent.parts)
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
                content.tell() > MAX_MEMBER_BYTES
            ):
                raise InsituError(
                    f"{path} unpacks to over {MAX_MEMBER_BYTES >> 20} MiB.", _UNPACK_IT
                )
    except (struct.error, zlib.error, ValueError, OverflowError) as error:
        raise InsituError(
            f"{path} is a damaged CaRT file, or one with a private key.", _UNPACK_IT
        ) from error
    return content.getvalue()


def is_archive(path: Path) -> bool:
    """Whether to import the programs inside this file, and not to read it as an export."""
    with path.open("rb") as stream:
        return stream.read(4) in (b"PK\x03\x04", b"PK\x05\x06")


def zip_claims(path: Path, labelling: Labelling) -> Iterator[FileClaim | PassedOver]:
    import pyzipper

    from agent.labels.formats.zip_crypto import speed_up

    try:
        with pyzipper.AESZipFile(path) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
            _check_members(path, members)
            speed_up(archive)
            for member in members:
                if content := _member_content(archive, member):
                    inside = PurePath(member.filename.replace("\\", "/"))
                    yield _claim(member.filename, inside, content, labelling)
                else:
                    yield PassedOver(member.filename, NOT_PE)
    except (
        pyzipper.BadZipFile,
        zlib.error,
        struct.error,
        EOFError,
        ValueError,
        LookupError,
        RuntimeError,
        OSError,  # A damaged offset makes the library seek before the start.
    ) as error:
        if "Bad password" in str(error):
            raise InsituError(f'The password of {path} is not "infected".', _UNPACK_IT) from error
        raise InsituError(
            f"{path} is damaged, or has another password: {error}.", "Copy or pack it again."
        ) from error


def _member_content(archive: Any, member: Any) -> bytes | None:
    stated = member.file_size
    # The library cuts at this size, and an AES member has no CRC that would show the cut.
    member.file_size += 1
    with archive.open(member, pwd=PASSWORD) as stream:
        if stream.read(2) != b"MZ":
            return None
        content: bytes = b"MZ" + stream.read(stated)
    if len(content) != stated:
        raise ValueError(f"{shown(member.filename)} is not of its stated size")
    return content


def _check_members(path: Path, members: list[Any]) -> None:
    """Refuse from the directory alone. No member is ever read past the size that it states."""
    total = sum(member.file_size for member in members)
    packed = path.stat().st_size
    if len(members) > MAX_MEMBERS or total > MAX_TOTAL_BYTES:
        raise InsituError(
            f"{path} holds more than {MAX_MEMBERS:,} files or {MAX_TOTAL_BYTES >> 30} GiB.",
            "Split it into smaller zips.",
        )
    overlapping = sum(member.compress_size for member in members) > packed
    if overlapping or total > max(_SMALL_BYTES, MAX_RATIO * packed):
        raise InsituError(
            f"{path} would unpack from {packed:,} bytes to {total:,}, as a zip bomb does.",
            "Check where it came from.",
        )
    for member in members:
        name = f"{shown(member.filename)} in {path}"
        if member.file_size > MAX_MEMBER_BYTES:
            raise InsituError(f"{name} is larger than {MAX_MEMBER_BYTES >> 20} MiB.", _UNPACK_IT)
        # The library cannot bound the output of bzip2 and LZMA.
        if member.compress_type not in (0, 8):
            raise InsituError(f"{name} is not packed with Deflate.", _UNPACK_IT)
