"""Rows as compressed Arrow streams, read a batch at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from vendor_kit.attacks.attacker import Attack
from vendor_kit.common.arrays import Vectors
from vendor_kit.gate.diversity import Knowledge
from vendor_kit.model.rows import DIGEST, Rows
from vendor_kit.model.similarity import Groups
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
    """Labels and digests are read now, and vectors at each use."""

    def fields(wanted: list[int]) -> Any:
        return pa.ipc.open_stream(opener(), options=pa.ipc.IpcReadOptions(included_fields=wanted))

    def batches() -> Iterator[Vectors]:
        return (_vectors(batch.column(0)) for batch in fields([2]))

    labels, digests = fields([0, 1]).read_all().combine_chunks().columns
    return Rows(width, labels.to_numpy(), np.array(digests.to_pylist(), DIGEST), batches)


def write_evasions(path: Path, width: int, evasions: Sequence[Evasions]) -> None:
    """A batch for each attack, which its metadata names."""
    flag, vector = pa.bool_(), pa.list_(pa.float32(), width)
    schema = pa.schema(
        {"origin": pa.int64(), "vector": vector, "detected": flag, "succeeded": flag}
    )
    with pa.ipc.new_stream(str(path), schema, options=_WRITING) as writer:
        for found in evasions:
            cells = [found.origins, _vector_array(found.variants), found.detected, found.succeeded]
            about = {"attacker": found.attacker, "attack": found.attack, "depth": found.depth}
            writer.write_batch(
                pa.record_batch(cells, schema), {k: str(v) for k, v in about.items()}
            )


def read_evasions(opener: Opener) -> list[Evasions]:
    """What `write_evasions` wrote."""
    return [
        Evasions(
            Knowledge(about[b"attacker"].decode()),
            Attack(about[b"attack"].decode()),
            float(about[b"depth"]),
            batch["origin"].to_numpy(),
            _vectors(batch["vector"]),
            batch["detected"].to_numpy(zero_copy_only=False),
            batch["succeeded"].to_numpy(zero_copy_only=False),
        )
        for batch, about in pa.ipc.open_stream(opener()).iter_batches_with_custom_metadata()
    ]


def write_groups(path: Path, groups: Groups) -> None:
    """A row for each row of the holdout."""
    table = pa.table({"cluster": groups.clusters, "novel": groups.novel})
    with pa.ipc.new_stream(str(path), table.schema, options=_WRITING) as writer:
        writer.write_table(table)


def read_groups(opener: Opener) -> Groups:
    """What `write_groups` wrote."""
    table = pa.ipc.open_stream(opener()).read_all()
    return Groups(table["cluster"].to_numpy(), table["novel"].to_numpy())
