"""Rows as compressed Arrow streams, read a batch at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from vendor_kit.attacks.attacker import Attack
from vendor_kit.common.arrays import Vectors
from vendor_kit.model.rows import DIGEST, Rows
from vendor_kit.training.evasions import Evasions

Opener = Callable[[], Any]  # gives a fresh Arrow input stream
_WRITING = pa.ipc.IpcWriteOptions(compression="zstd")


def _vector_array(vectors: Vectors) -> Any:
    return pa.FixedSizeListArray.from_arrays(vectors.reshape(-1), vectors.shape[1])


def _vectors(array: Any) -> Vectors:
    vectors: Vectors = array.values.to_numpy().reshape(-1, array.type.list_size)
    return vectors


def write_rows(path: Path, width: int, parts: Iterable[Rows]) -> Rows:
    """Returns the same rows, now read from `path`."""
    vector = pa.list_(pa.float32(), width)
    schema = pa.schema({"label": pa.int8(), "digest": pa.binary(32), "vector": vector})
    with pa.ipc.new_stream(str(path), schema, options=_WRITING) as writer:
        for part in parts:
            start = 0
            for batch in part.batches():
                span = slice(start, start := start + len(batch))
                columns = [part.labels[span], part.digests[span].tolist(), _vector_array(batch)]
                writer.write_batch(pa.record_batch(columns, schema))
    return read_rows(lambda: pa.OSFile(str(path)), width)


def read_rows(opener: Opener, width: int) -> Rows:
    def fields(wanted: list[int]) -> Any:
        return pa.ipc.open_stream(opener(), options=pa.ipc.IpcReadOptions(included_fields=wanted))

    def batches() -> Iterator[Vectors]:
        return (_vectors(batch.column(0)) for batch in fields([2]))

    labels: list[int] = []
    digests: list[bytes] = []
    for batch in fields([0, 1]):
        labels += batch.column(0).to_pylist()
        digests += batch.column(1).to_pylist()
    return Rows(width, np.array(labels, np.int8), np.array(digests, DIGEST), batches)


def write_evasions(path: Path, width: int, evasions: Sequence[Evasions]) -> None:
    schema = pa.schema({"origin": pa.int64(), "vector": pa.list_(pa.float32(), width)})
    with pa.ipc.new_stream(str(path), schema, options=_WRITING) as writer:
        for found in evasions:
            batch = pa.record_batch([found.origins, _vector_array(found.variants)], schema)
            about = {"attack": found.attack, "depth": found.depth, "attempts": found.attempts}
            writer.write_batch(batch, {key: str(value) for key, value in about.items()})


def read_evasions(opener: Opener) -> list[Evasions]:
    return [
        Evasions(
            Attack(about[b"attack"].decode()),
            float(about[b"depth"]),
            int(about[b"attempts"]),
            batch.column(0).to_numpy(),
            _vectors(batch.column(1)),
        )
        for batch, about in pa.ipc.open_stream(opener()).iter_batches_with_custom_metadata()
    ]
