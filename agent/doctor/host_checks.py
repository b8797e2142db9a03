"""Checks that need neither a site nor LightGBM. Each says what it found, or raises why not."""

import ctypes
import platform
import shutil
import stat
from collections.abc import Iterator
from importlib.metadata import PackageNotFoundError, requires, version
from pathlib import Path
from re import match
from shlex import quote

from agent.store import system_log
from vendor_kit.common.cores import usable_cores
from vendor_kit.common.errors import InsituError
from vendor_kit.features.cache import cache_directory

_LEAST_FREE_BYTES = 64 << 20
_LOW_FREE_BYTES = 1 << 30


class Caution(InsituError):  # noqa: N818
    """Worth mending, though the site works."""


def host() -> str:
    """Check the libraries that insitu needs."""
    from agent.store.sqlite import sqlite_version

    for requirement in requires("insitu") or ():
        if "extra ==" not in requirement and (name := match(r"[\w.-]+", requirement)):
            try:
                version(name[0])
            except PackageNotFoundError:
                raise InsituError(f"{name[0]} is missing.", "Install insitu again.") from None
    return (
        f"insitu {version('insitu')}, Python {platform.python_version()},"
        f" SQLite {sqlite_version()}, {usable_cores()} cores"
    )


def openmp() -> str:
    """Check for the OpenMP library that LightGBM needs."""
    try:
        ctypes.CDLL("libgomp.so.1")
    except OSError as error:
        raise InsituError(
            f"Retraining and `explain` need OpenMP: {error}.",
            "Install the package libgomp1 (on Red Hat, libgomp).",
        ) from error
    return "libgomp.so.1 loads"


def archives() -> str:
    """Check for the libraries and programs that open containers."""
    try:
        ctypes.CDLL("libarchive.so.13")
    except OSError as error:
        raise InsituError(
            f"Opening 7z, RAR, tar, CAB and ISO files needs libarchive: {error}.",
            "Install the package libarchive13 (on Red Hat, libarchive).",
        ) from error
    if not (program := shutil.which("7zz") or shutil.which("7z")):
        raise Caution(
            "Without 7-Zip, UDF, WIM and disk images cannot be opened, and are `error`.",
            "Install the package 7zip.",
        )
    return f"libarchive.so.13 loads; 7-Zip is {program}"


def cache() -> str:
    """Check that compiled code can be kept."""
    if not (directory := cache_directory()):
        raise Caution(
            "There is no private folder for compiled code, so every start compiles again.",
            "Point XDG_CACHE_HOME at a folder that only this user can write.",
        )
    return str(directory)


def syslog() -> str:
    """Check for a system log to send the audit log's heads to."""
    address = system_log.address()
    if not Path(address).is_socket():
        raise Caution(
            "There is no system log, so heads of the audit log are kept only in reports.",
            "Run journald or a syslog daemon, or name its socket in INSITU_SYSLOG.",
        )
    return f"heads of the audit log go to {address}"


def _site_files(home: Path) -> Iterator[Path]:
    yield from home.iterdir()
    for folder in ("keys", "kits", "models"):
        yield from (home / folder).glob("*")


def permissions(home: Path) -> str:
    """Check that no other user can read the site."""
    status = home.stat()
    if status.st_mode & 0o077:
        raise InsituError(
            f"{home} holds secrets, and has mode {stat.S_IMODE(status.st_mode):04o}.",
            f"Run `chmod 700 {quote(str(home))}`.",
        )
    for path in _site_files(home):
        try:
            own = path.stat()
        except FileNotFoundError:  # another process's scratch
            continue
        # The settings, and a certificate that they name, may well be root's.
        written = path.suffix in (".db", ".db-wal", ".db-shm", ".lock") or path.is_dir()
        if own.st_uid != status.st_uid and (written or not own.st_mode & stat.S_IROTH):
            raise InsituError(
                f"{path} does not belong to the site's owner, so the daemon cannot use it.",
                f"Run `chown -R --reference={quote(str(home))} {quote(str(home))}`.",
            )
        needed = 0o700 if path.is_dir() else 0o600 if written else 0o400
        if own.st_mode & needed != needed:
            raise InsituError(
                f"{path} is closed to its own owner.", f"Run `chmod {needed:o} {quote(str(path))}`."
            )
        if (path.parent.name == "keys" or path.name == "database.toml") and own.st_mode & 0o077:
            raise InsituError(f"{path} is not private.", f"Run `chmod 600 {quote(str(path))}`.")
    return f"private to user {status.st_uid}"


def disk(home: Path) -> str:
    """Check the free space of the site's disk."""
    free = shutil.disk_usage(home).free
    found = f"{free >> 20:,} MiB free"
    if free < _LOW_FREE_BYTES:
        raise (InsituError if free < _LEAST_FREE_BYTES else Caution)(
            f"The site's disk has {found}.", "Free some, or lower `retention.max_mib` in site.toml."
        )
    return found
