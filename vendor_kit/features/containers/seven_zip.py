"""Read with the 7-Zip program: UDF, WIM and disk images, and what libarchive cannot unpack."""

import os
import re
import shutil
import subprocess
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache
from typing import IO

from vendor_kit.common.memory_file import memory_file
from vendor_kit.features.causes import Cause
from vendor_kit.features.containers.entries import (
    ContainerEntry,
    ContainerError,
    damaged,
    encrypted,
    one_volume,
    unreadable,
    unsupported,
)
from vendor_kit.features.content import PIECE_BYTES, Content

_ENCRYPTED = {"7z": Cause.ENCRYPTED_7Z, "zip": Cause.ENCRYPTED_ZIP}
_FIELD = re.compile(r"^(Path|Size|Folder|Encrypted|CRC) = (.*)$", re.MULTILINE)
_HELD_BYTES = 32 << 20
_OUT_OF_MEMORY = 8


@cache
def program() -> str | None:
    """Where 7-Zip is, under either of its names."""
    return shutil.which("7zz") or shutil.which("7z")


def entries(
    format_name: str, content: Content, password: str | None = None
) -> Iterator[ContainerEntry]:
    """7-Zip writes all members to one pipe, and its listing says where each ends."""
    if not (seven_zip := program()):
        raise unsupported(f"{format_name} takes 7-Zip, which this host lacks")
    with ExitStack() as stack:
        descriptor = _as_file(content, stack)
        complaints = stack.enter_context(memory_file())

        def start(*command: str) -> subprocess.Popen[bytes]:
            options = [f"-t{format_name}", f"-p{password or '-'}", "-sns", "-sccUTF-8"]
            process = subprocess.Popen(
                [seven_zip, *command, *options, f"/proc/self/fd/{descriptor}"],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=complaints,
                pass_fds=[descriptor],
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        listing = start("l", "-slt", "-ba").communicate()[0].decode(errors="replace")
        listed = [dict(_FIELD.findall(block)) for block in listing.split("\n\n")]
        files = [item for item in listed if item.get("Size") and item.get("Folder") != "+"]
        locked = [item for item in files if item.get("Encrypted") == "+" and not password]
        cause = _ENCRYPTED.get(format_name, Cause.ENCRYPTED_ARCHIVE)
        for item in locked:
            yield unreadable(item.get("Path", ""), encrypted(cause))
        if locked and len(locked) == sum(item["Size"] != "0" for item in files):
            return
        unpacking, whole = start("x", "-so", "-mmt1"), True
        pipe = unpacking.stdout
        assert pipe

        def pieces(left: int, stated_crc: str | None) -> Iterator[bytes]:
            nonlocal whole
            crc = 0
            while left and (piece := pipe.read(min(left, PIECE_BYTES))):
                left, crc = left - len(piece), zlib.crc32(piece, crc)
                yield piece
            whole = whole and not left and stated_crc in (None, "", f"{crc:08X}")

        for item in files:
            if item.get("Encrypted") != "+" or password:
                size = int(item["Size"])
                yield ContainerEntry(
                    item.get("Path", ""), member := pieces(size, item.get("CRC")), size
                )
                if next(member, None) is not None:  # refused for its size: the rest is out of reach
                    return
        if pipe.read(1) and not locked:
            raise damaged("it holds more than it lists")
        if not locked and (status := unpacking.wait()):
            complaints.seek(0)
            raise _fault(status, complaints.read(4096).decode(errors="replace"), cause)
        if not whole:
            raise damaged("a member is not as it is listed")


def _fault(status: int, complaints: str, if_encrypted: Cause) -> ContainerError:
    if status == _OUT_OF_MEMORY:
        return ContainerError(Cause.MEMORY, "Unpacking it needs too much memory")
    if "password" in complaints:
        return encrypted(if_encrypted)
    if "Missing volume" in complaints:
        return one_volume()
    if "Unsupported" in complaints:
        return unsupported("7-Zip does not know its method")
    return damaged("7-Zip cannot read all of it")


def _as_file(content: Content, stack: ExitStack) -> int:
    """A descriptor that 7-Zip can open anew, which takes a right to the file."""
    source = content.source
    if (
        isinstance(source, int)
        and content == Content.of(source)
        and os.access(f"/proc/self/fd/{source}", os.R_OK)
    ):
        return source
    if content.size > _HELD_BYTES:
        copy: IO[bytes] = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    else:
        copy = stack.enter_context(memory_file())
    copy.writelines(content.pieces())
    copy.flush()
    return copy.fileno()
