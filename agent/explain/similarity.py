"""How alike the site's files are."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from agent.retraining.inputs import installed_kit, local_rows
from agent.store import clusters, corrections, files, kits, models
from agent.store.corrections import Corrected
from agent.store.database import Connection
from agent.store.site import Site
from vendor_kit.common.arrays import Vectors
from vendor_kit.model.rows import batch_rows
from vendor_kit.model.similarity import Space
from vendor_kit.training.kit_data import LocalRows

_REFERENCE_FILES = 2000
_COMPARED = 50_000  # the latest corrected files


@dataclass(frozen=True)
class ColumnSpace(Space):
    """A space, and the columns that it takes."""

    columns: tuple[str, ...]

    def to_bytes(self) -> bytes:
        """As a NumPy archive, without pickles."""
        stream = io.BytesIO()
        np.savez(stream, edges=self.edges, projection=self.projection, columns=self.columns)
        return stream.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Read what `to_bytes` gave."""
        with np.load(io.BytesIO(data)) as held:
            return cls(held["edges"], held["projection"], tuple(held["columns"].tolist()))


def batches(
    connection: Connection, stored: Sequence[Any], columns: Sequence[str]
) -> Iterator[LocalRows]:
    """Load stored rows a few at a time, leaving out those that lack the columns."""
    step = batch_rows(len(columns))
    for start in range(0, len(stored), step):
        yield local_rows(connection, stored[start : start + step], columns)


def space_basis(connection: Connection, model: int) -> str:
    """Names what a model's space is made from: its kit, or else files, anew as they double."""
    kit = f"kit {models.entry(connection, model).kit_id}"
    if models.detail(connection, model, "conformal"):  # so its kit has rows
        return kit
    return f"{kit}, 2^{len(files.sample(connection, _REFERENCE_FILES)).bit_length()} files"


def similarity_space(site: Site, connection: Connection, model: int) -> ColumnSpace | None:
    """The gate's measure of likeness; for a kit without rows, one from the site's own files."""
    if stored := clusters.stored_space(connection, space_basis(connection, model)):
        return ColumnSpace.from_bytes(stored)
    with installed_kit(site, kits.entry(connection, models.entry(connection, model).kit_id)) as kit:
        columns = kit.base.columns
        if kit.has_rows:
            return ColumnSpace(**vars(kit.kit_data.space), columns=columns)
    reference = local_rows(connection, files.sample(connection, _REFERENCE_FILES), columns).vectors
    return ColumnSpace(**vars(Space.of(reference)), columns=columns) if len(reference) else None


def nearest_corrections(
    site: Site, connection: Connection, model: int, vector: Vectors, most: int
) -> list[tuple[float, str]]:
    """The squared distance and the SHA-256 of the undisputed corrections nearest to a vector."""
    ids: list[int] = []
    if clusters.has_space(connection, space_basis(connection, model)):
        kinds = Corrected.BENIGN, Corrected.MALICIOUS
        ids, sketches = clusters.corrected_sketches(connection, kinds, _COMPARED)
        unsketched = clusters.unplaced_corrections(connection)
    else:
        unsketched = corrections.trainable(connection)
    if not (ids or unsketched) or not (space := similarity_space(site, connection, model)):
        return []
    own = space.sketch(vector[None])
    found: list[tuple[float, str]] = []
    if ids:
        distances = ((sketches - own) ** 2).sum(axis=1)
        nearest = np.argsort(distances)[:most]
        names = clusters.column_of(connection, "sha256", [ids[row] for row in nearest])
        found += zip(distances[nearest].tolist(), names, strict=True)
    for batch in batches(connection, unsketched, space.columns):
        distances = ((space.sketch(batch.vectors) - own) ** 2).sum(axis=1)
        found += zip(distances.tolist(), batch.names, strict=True)
    return sorted(found)[:most]
