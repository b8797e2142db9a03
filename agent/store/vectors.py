"""Stored vectors, and their reading in whichever columns a model takes."""

import json
import zlib
from collections.abc import Sequence

import numpy as np
from sqlalchemy import Connection, select

from agent.store.schema import layouts, vectors
from vendor_kit.common.arrays import Flags, Indices, Vectors
from vendor_kit.features.columns import COLUMNS, EXTRACTOR_VERSION

_IDS_PER_QUERY = 5000
_ADD = vectors.insert().returning(vectors.c.id, sort_by_parameter_order=True)


def pack(vector: Vectors) -> bytes:
    """A vector as it is stored."""
    return zlib.compress(vector.astype("<f4").tobytes(), 1)


def unpack(data: bytes) -> Vectors:
    """The reverse of `pack`."""
    return np.frombuffer(zlib.decompress(data), "<f4")


def places(wanted: Sequence[str], stored: Sequence[str] = COLUMNS) -> Indices | None:
    """Where each wanted column stands among the stored ones, unless one is absent."""
    place = {name: index for index, name in enumerate(stored)}
    return np.array([place[name] for name in wanted]) if place.keys() >= set(wanted) else None


def add_extracted(connection: Connection, rows: Sequence[Vectors]) -> list[int]:
    """Store vectors of this extractor, and give their IDs."""
    stored = [{"extractor_version": EXTRACTOR_VERSION, "data": pack(row)} for row in rows]
    return list(connection.scalars(_ADD, stored))


def add_from_table(connection: Connection, columns: Sequence[str], rows: Vectors) -> list[int]:
    """Store rows that have these columns, and give their IDs."""
    if not len(rows):
        return []
    names = json.dumps(columns)
    layout = connection.scalar(select(layouts.c.id).where(layouts.c["columns"] == names))
    if layout is None:
        layout = connection.scalar(layouts.insert().returning(layouts.c.id), {"columns": names})
    return list(connection.scalars(_ADD, [{"layout_id": layout, "data": pack(r)} for r in rows]))


def load(
    connection: Connection, ids: Sequence[int], columns: Sequence[str]
) -> tuple[Vectors, Flags]:
    """A row for each id, and which of them were stored with all these columns."""
    sources: dict[tuple[int | None, int | None], Indices | None] = {
        (layout, None): places(columns, json.loads(names))
        for layout, names in connection.execute(select(layouts))
    }
    sources[None, EXTRACTOR_VERSION] = places(columns)
    loaded = np.zeros((len(ids), len(columns)), np.float32)
    usable = np.zeros(len(ids), bool)
    for start in range(0, len(ids), _IDS_PER_QUERY):
        chunk = ids[start : start + _IDS_PER_QUERY]
        found = {
            v.id: v for v in connection.execute(select(vectors).where(vectors.c.id.in_(chunk)))
        }
        for row, stored in enumerate(map(found.__getitem__, chunk), start):
            if (source := sources.get((stored.layout_id, stored.extractor_version))) is not None:
                loaded[row], usable[row] = unpack(stored.data)[source], True
    return loaded, usable
