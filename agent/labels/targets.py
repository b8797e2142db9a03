"""What a command's arguments name: files, folders, hashes, or an export in a pipe."""

import hashlib
import io
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

from agent.labels.formats import Claim, HashClaim, Labelling, PassedOver
from agent.labels.formats.claims import NOT_PE, digest_in
from agent.labels.formats.samples import file_claims, pe_content, programs_in
from agent.labels.names import sha256_named
from agent.store import corrections
from agent.store.database import Connection
from agent.store.site import Site
from vendor_kit.common.errors import InsituError
from vendor_kit.features.samples import walk

MAX_PIPED_BYTES = 1 << 30


def target_claims(site: Site, targets: Sequence[str], label: int) -> Iterator[Claim]:
    """The claims that give `label` to each hash, and to the programs at each path."""
    with site.database.reading() as connection:
        digests = [_as_hash(connection, target) for target in targets]
    for target, digest in zip(targets, digests, strict=True):
        if digest:
            yield HashClaim(target, digest, label)
        else:
            yield from _pe_files(Path(target), Labelling(label))


def target_digests(connection: Connection, targets: Sequence[str]) -> list[str]:
    """A folder or a container stands for those of its programs that have a correction."""
    digests = []
    for target in targets:
        if digest := _as_hash(connection, target):
            digests.append(digest)
        elif (path := Path(target)).is_dir():
            digests += _corrected_in(connection, path)
        elif content := pe_content(path):
            digests.append(_sha256(content))
        else:
            own = _sha256(path)
            digests += _corrected(connection, [own, *programs_in([path])]) or [own]
    return digests


def known_file(connection: Connection, target: str) -> str:
    """The SHA-256 of the one recorded file that a path, a hash or a name stands for."""
    digest = _as_hash(connection, target)
    return sha256_named(connection, digest or _sha256(Path(target)))


def _corrected_in(connection: Connection, folder: Path) -> list[str]:
    # A link to nothing is no file. An unreadable file is an error: its correction would stay.
    present, others = [], []
    for file in filter(Path.exists, walk([folder])):
        if content := pe_content(file):
            present.append(_sha256(content))
        else:
            others.append(file)
    if not (found := _corrected(connection, [*present, *programs_in(others)])):
        raise InsituError(f"No file in {folder} has a correction.", "Check the folder.")
    return found


def _corrected(connection: Connection, names: list[str]) -> list[str]:
    return sorted({c.sha256 or "" for c in corrections.matching(connection, names=names)})


def _sha256(content: bytes | Path) -> str:
    with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def source_name(path: Path) -> str:
    """The name by which an import's corrections can be listed and withdrawn."""
    return "stdin" if str(path) == "-" else path.absolute().name


def _as_hash(connection: Connection, target: str) -> str | None:
    """Give the hash that `target` is or names, or None for a path. An existing file comes first."""
    path = Path(target)
    if (
        target
        and len(path.name.encode(errors="replace")) < 256
        and (path.is_file() or path.is_dir())
    ):
        return None
    return digest_in(target.strip()) or sha256_named(connection, target)


def _pe_files(path: Path, labelling: Labelling) -> Iterator[Claim]:
    found = False
    for claim in file_claims(path, labelling):
        found = found or not isinstance(claim, PassedOver) or claim.reason != NOT_PE
        yield claim
    if not found:
        raise InsituError(
            f"{path} {'holds no PE file' if path.is_dir() else 'is not a PE file, nor holds one'}.",
            "For an export or a list of hashes, use `insitu label import`."
            " Any other file can be corrected by its SHA-256.",
        )


@contextmanager
def seekable(path: Path) -> Iterator[Path]:
    """Give `path` itself, or a private copy of what comes through a pipe or `-`."""
    if str(path) != "-" and not path.is_fifo():
        yield path
        return
    with (
        TemporaryDirectory(prefix="insitu-") as folder,
        nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb") as pipe,
    ):
        copy = Path(folder, "input")
        with copy.open("wb") as stream:
            while chunk := pipe.read(1 << 20):
                if stream.write(chunk) and stream.tell() > MAX_PIPED_BYTES:
                    raise InsituError("The pipe holds more than 1 GiB.", "Save it to a file.")
        yield copy
