"""One file: a signed head, then the members that its manifest lists."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
from pydantic import ValidationError

from vendor_kit.common.errors import InsituError
from vendor_kit.common.files import atomic_writer
from vendor_kit.common.records import describe_invalid
from vendor_kit.gate.diversity import Knowledge
from vendor_kit.kit import envelope, row_streams
from vendor_kit.kit.envelope import KitRefusedError
from vendor_kit.kit.keys import VendorKey
from vendor_kit.kit.manifest import Manifest, Member
from vendor_kit.kit.migration import from_format_1
from vendor_kit.kit.probes import Probes
from vendor_kit.kit.split import PARTS
from vendor_kit.model.forests import Model
from vendor_kit.training.evasions import AttackSet, Evasions
from vendor_kit.training.kit_data import KitData

BASE, PROBES, EVASIONS, GROUPS = "base", "probes", "evasions", "groups"
_CHUNK_BYTES = 1 << 20


@dataclass(frozen=True)
class Kit:
    """A kit whose every byte has been verified."""

    manifest: Manifest
    signer: bytes
    digest: str  # of the signed head, and so of everything
    _file: Any
    _spans: dict[str, tuple[int, int]]

    def _open(self, member: str) -> Any:
        return self._file.get_stream(*self._spans[member])

    def _read(self, member: str) -> bytes:
        start, size = self._spans[member]
        return bytes(self._file.read_at(size, start))

    @cached_property
    def base(self) -> Model:
        """The vendor's model."""
        return Model.from_bytes(self._read(BASE))

    @property
    def probes(self) -> Probes:
        """Known answers, by which a host checks that it computes as the vendor's did."""
        return Probes.model_validate_json(self._read(PROBES))

    @property
    def has_rows(self) -> bool:
        """Whether sites can retrain from it."""
        return self.manifest.findings is not None

    @cached_property
    def kit_data(self) -> KitData:
        """What a retrain works from."""
        if not self.has_rows:
            raise InsituError(
                "This kit holds a model but no rows, and retraining needs rows.",
                "Ask the vendor for a kit built from a table, and install it.",
            )
        recipe = self.manifest.recipe
        sets = (row_streams.read_rows(partial(self._open, p), len(recipe.columns)) for p in PARTS)
        training, reserve, calibration, holdout = sets
        groups = None
        if GROUPS in self._spans:
            groups = row_streams.read_groups(partial(self._open, GROUPS))
        return KitData(recipe, self.base, training, reserve, calibration, holdout, groups)

    @cached_property
    def evasions(self) -> list[Evasions]:
        """Of the base and of simulated sites, with holdout rows as their origins."""
        if GROUPS not in self._spans:
            # Format 1 kept only the shallow attacks that succeeded, so the base is attacked anew.
            attack_set = AttackSet.on(self.kit_data.holdout, self.kit_data.control)
            return attack_set.against([self.base], Knowledge.BASE)
        return row_streams.read_evasions(partial(self._open, EVASIONS))

    def copy_to(self, stream: BinaryIO) -> None:
        """Write the very bytes that were verified."""
        shutil.copyfileobj(self._file.get_stream(0, self._file.size()), stream, _CHUNK_BYTES)


@contextmanager
def open_kit(path: Path, trusted: bytes | None) -> Iterator[Kit]:
    """Verify the head, then each member. One descriptor serves all: no swap can follow."""
    with path.open("rb") as stream:
        with _naming(path):
            head = _read_head(stream)
            manifest, signer = _verified_manifest(head, trusted)
            spans = _verified_spans(stream, manifest)
        with pa.OSFile(os.dup(stream.fileno())) as file:
            yield Kit(manifest, signer, hashlib.sha256(head).hexdigest(), file, spans)


def is_kit(path: Path) -> bool:
    """By its first bytes alone."""
    with path.open("rb") as stream:
        return stream.read(len(envelope.MAGIC)) == envelope.MAGIC


def read_manifest(path: Path, trusted: bytes) -> Manifest:
    """Verify and read the head alone, which is quick whatever the kit's size."""
    with path.open("rb") as stream, _naming(path):
        return _verified_manifest(_read_head(stream), trusted)[0]


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except KitRefusedError as error:
        raise KitRefusedError(f"{path}: {error.cause}", error.remedy) from error


def _read_head(stream: BinaryIO) -> bytes:
    preamble = stream.read(envelope.PREAMBLE.size)
    return preamble + stream.read(envelope.head_length(preamble) - len(preamble))


def _verified_manifest(head: bytes, trusted: bytes | None) -> tuple[Manifest, bytes]:
    content, signer = envelope.unseal(head, trusted)
    try:
        if envelope.format_of(head) == 1:
            content = from_format_1(content)
        return Manifest.model_validate_json(content), signer
    except ValidationError as error:
        raise KitRefusedError(
            f"The kit's manifest cannot be read ({describe_invalid(error)}).",
            "If a newer insitu built it, upgrade insitu.",
        ) from error


def _verified_spans(stream: BinaryIO, manifest: Manifest) -> dict[str, tuple[int, int]]:
    missing = stream.tell() + sum(m.size for m in manifest.members)
    missing -= os.fstat(stream.fileno()).st_size
    if missing:
        fault = f"is cut short by {missing}" if missing > 0 else f"is too long by {-missing}"
        raise KitRefusedError(f"The kit {fault} bytes.")
    spans = {}
    for member in manifest.members:
        spans[member.name] = stream.tell(), member.size
        digest = hashlib.sha256()
        for start in range(0, member.size, _CHUNK_BYTES):
            digest.update(stream.read(min(_CHUNK_BYTES, member.size - start)))
        if digest.hexdigest() != member.sha256:
            raise KitRefusedError(f"The kit's member {member.name} was changed after signing.")
    return spans


def describe_member(path: Path) -> Member:
    """A file's entry in the manifest."""
    with path.open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256").hexdigest()
    return Member(name=path.name, size=path.stat().st_size, sha256=digest)


def write_kit(path: Path, manifest: Manifest, folder: Path, key: VendorKey) -> None:
    """`folder` holds a file for each of the manifest's members."""
    with atomic_writer(path) as stream:
        content = manifest.model_dump_json().encode()
        stream.write(envelope.seal(content, key.signing, key.succession))
        for member in manifest.members:
            with (folder / member.name).open("rb") as source:
                shutil.copyfileobj(source, stream, _CHUNK_BYTES)
