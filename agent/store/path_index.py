"""An index by which any part of a path is found without reading every path.

Sightings fall into blocks by id. A full block has a bitmap for each hashed trigram, which says
which of its paths may hold it. The newest sightings are in no block, and are simply read, so
recording a scan costs nothing here and a search is right however far indexing lags. One or two
bytes count as a trigram that begins with zeros, which no path has.
"""

import unicodedata
import zlib
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import ColumnElement, Connection, func, select

from agent.store.database import Database
from agent.store.dialects import among, insert_many
from agent.store.schema import path_blocks, path_trigrams, sightings
from vendor_kit.common.arrays import Flags

BLOCK = 16_384
_TRIGRAM_BITS = 14
_PATHS_AT_ONCE = 512
_IDS_AT_ONCE = 256
_PATIENCE = 12  # times that many ids, which cost about as much as asking what is allowed
_MOST_TRIGRAMS = 12  # of a query; more would hardly narrow it


def folded(text: str) -> str:
    """The form in which paths and queries are compared."""
    plain = text.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", plain.replace("\0", "").casefold())


def _trigrams(text: bytes, length: int) -> NDArray[np.uint32]:
    """The hash of each run of `length` bytes, from one to three."""
    joined = codes = np.frombuffer(text, np.uint8).astype(np.uint32)
    for shift in range(1, length):
        joined = joined[:-1] << np.uint32(8) | codes[shift:]
    return (joined * np.uint32(2654435761) >> 32 - _TRIGRAM_BITS).astype(np.uint32)


def _next_block(connection: Connection) -> int:
    return connection.scalar(select(func.max(path_blocks.c.block) + 1)) or 0


def _in_block(block: int | ColumnElement[int]) -> ColumnElement[bool]:
    return sightings.c.id.between(block * BLOCK, block * BLOCK + (BLOCK - 1))


def candidates(
    connection: Connection, text: str, allowed: Callable[[], Flags | None] = lambda: None
) -> Iterator[ColumnElement[bool]]:
    """Conditions that between them cover every sighting that holds `text`, the newest first.

    A caller that reads on and on is asked once which ids are `allowed`, and spared the others.
    """
    data = text.encode()
    wanted = np.unique(_trigrams(data, min(len(data), 3))).tolist()
    if not wanted:
        yield sightings.c.id >= 0
        return
    yield sightings.c.id >= _next_block(connection) * BLOCK
    if len(wanted) > _MOST_TRIGRAMS:
        wanted = _rarest(connection, wanted)
    parts = path_trigrams.c
    complete = (
        select(parts.block)
        .where(parts.block.in_(select(path_blocks.c.block)), among(parts.trigram, wanted))
        .group_by(parts.block)
        .having(func.count() == len(wanted))
    )
    bitmaps = select(parts.block, parts.bitmap).where(
        parts.block.in_(complete), among(parts.trigram, wanted)
    )
    given, marks = 0, None
    with connection.execute(bitmaps.order_by(parts.block.desc())) as rows:
        for block, its_rows in groupby(rows, lambda row: row[0]):
            ids = _common_bits(row[1] for row in its_rows)[::-1] + block * BLOCK
            while len(ids := ids if marks is None else ids[marks.take(ids, mode="clip")]):
                yield among(sightings.c.id, ids[:_IDS_AT_ONCE].tolist())
                ids, given = ids[_IDS_AT_ONCE:], given + 1
                if given == _PATIENCE:
                    marks = allowed()


def _rarest(connection: Connection, wanted: list[int]) -> list[int]:
    """Judged by the newest block, where a sparse bitmap is short and an empty one is absent."""
    parts = path_trigrams.c
    lengths = select(parts.trigram, parts.bitmap).where(
        parts.block == _next_block(connection) - 1, among(parts.trigram, wanted)
    )
    holders = {t: len(_common_bits(iter([bitmap]))) for t, bitmap in connection.execute(lengths)}
    return sorted(wanted, key=lambda trigram: holders.get(trigram, 0))[:_MOST_TRIGRAMS]


def _common_bits(bitmaps: Iterator[bytes]) -> NDArray[np.intp]:
    common = np.full(BLOCK // 8, 255, np.uint8)
    for bitmap in sorted(bitmaps, key=len):
        common &= np.frombuffer(zlib.decompress(bitmap), np.uint8)
        if not common.any():
            return np.empty(0, np.intp)
    return np.flatnonzero(np.unpackbits(common, bitorder="little"))


def index_next_block(database: Database) -> bool:
    """Index the oldest full block that is not indexed yet. False if there is none."""
    with database.reading() as connection:
        block = _next_block(connection)
        if (connection.scalar(select(func.max(sightings.c.id))) or 0) < (block + 1) * BLOCK:
            return False
    _index(database, block)
    return True


def reindex_a_thinned_block(database: Database) -> bool:
    """Give back the room of a block that has lost half its sightings. False if none has."""
    left = select(func.count()).where(_in_block(path_blocks.c.block)).scalar_subquery()
    thinned = select(path_blocks.c.block).where(2 * left < path_blocks.c.sightings).limit(1)
    with database.reading() as connection:
        block = connection.scalar(thinned)
    if block is not None:
        _index(database, block)
    return block is not None


def _index(database: Database, block: int) -> None:
    with database.reading() as connection:
        paths = select(sightings.c.id, sightings.c.folded).where(_in_block(block))
        held = [(id_ % BLOCK, text.encode()) for id_, text in connection.execute(paths)]
    rows = [(block, *row) for row in _bitmaps(held)]
    with database.writing(durable=False) as connection:
        unneeded = (path_blocks.c.block < block) & (path_blocks.c.sightings == 0)
        connection.execute(path_blocks.delete().where((path_blocks.c.block == block) | unneeded))
        connection.execute(path_blocks.insert(), {"block": block, "sightings": len(held)})
        insert_many(connection, path_trigrams, ("block", "trigram", "bitmap"), rows)


def _bitmaps(paths: Sequence[tuple[int, bytes]]) -> Iterator[tuple[int, bytes]]:
    bits = np.zeros((1 << _TRIGRAM_BITS, BLOCK // 8), np.uint8)
    for start in range(0, len(paths), _PATHS_AT_ONCE):
        places, texts = zip(*paths[start : start + _PATHS_AT_ONCE], strict=True)
        # A trigram that spans two paths only adds a candidate, which the search then drops.
        for length in (1, 2, 3):
            trigrams = _trigrams(b"".join(texts), length)
            owners = np.repeat(places, list(map(len, texts)))[: len(trigrams)]
            np.bitwise_or.at(bits, (trigrams, owners // 8), (1 << owners % 8).astype(np.uint8))
    for trigram in np.flatnonzero(bits.any(axis=1)).tolist():
        yield trigram, zlib.compress(bits[trigram].tobytes(), 1)
