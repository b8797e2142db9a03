"""Tables that bring their own vectors, and Parquet files that bring only hashes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from agent.labels.formats.claims import Claim, PassedOver, VectorClaims
from agent.labels.formats.labelling import Labelling
from agent.labels.formats.layout import Authority
from agent.labels.formats.records import read_record, record_label, text_at
from vendor_kit.features.columns import COLUMNS
from vendor_kit.tables.cells import CellReader
from vendor_kit.tables.read import read_rows
from vendor_kit.tables.sources import TableSource, column_key
from vendor_kit.tables.table import UNLABELLED


def table_claims(
    source: TableSource, columns: Sequence[str], labelling: Labelling
) -> Iterator[Claim]:
    """Yield the labelled rows of a table that has the features in `columns`."""
    # With all of the extractor's columns kept, the rows outlive a change of kit.
    is_whole = set(map(column_key, source.header)) >= set(COLUMNS) >= set(columns)
    kept = COLUMNS if is_whole else columns
    features = set(map(column_key, kept))
    names = [key for key in map(column_key, source.header) if key not in features]
    layout = labelling.layout(names)
    labelled = layout.labels[0][1] if layout.labels else ()
    used = {*labelled, *layout.vague_labels, layout.author, layout.note, layout.guess}
    # Here `label` may hold true and false, and a family's name is no judgement.
    layout = replace(layout, labels=((Authority.FLAG, labelled),) if labelled else (), hints=())
    wanted = [name for position, name in enumerate(names) if position in used]
    for rows in read_rows(source, False, kept, wanted):
        labels = np.full(len(rows.table), UNLABELLED, np.int8)
        where, authors, notes = [], [], []
        cells = [""] * len(names)
        texts = [(names.index(name), values.tolist()) for name, values in rows.texts.items()]
        for row, number in enumerate(rows.numbers):
            for position, values in texts:
                cells[position] = values[row]
            label = record_label(cells, layout, labelling)
            if isinstance(label, str):
                yield PassedOver(f"row {number}", label)
                continue
            labels[row] = label
            where.append(f"row {number}")
            authors.append(text_at(cells, layout.author))
            notes.append(text_at(cells, layout.note))
        if where:
            table = replace(rows.table, labels=labels).take(labels != UNLABELLED)
            yield VectorClaims(where, table, columns, authors, notes)


def hash_table_claims(
    source: TableSource, schema: pa.Schema, labelling: Labelling
) -> Iterator[Claim]:
    """Yield the rows of a Parquet file that has hashes, and not the kit's features."""
    layout = labelling.layout(source.header)
    used = {layout.guess, *layout.excluding.values(), *(p for p, _ in layout.flags)}
    used.update(*(positions for _, positions in layout.labels))
    # Any text may contradict --as. Of the numbers, which may be thousands, few matter.
    positions = [
        position
        for position, kind in enumerate(schema.types)
        if _is_text(kind) or (position in used and pa.types.is_primitive(kind))
    ]
    reader = CellReader(source.name, source.is_sheet)
    cells = [""] * len(source.header)
    for block in source.blocks(positions, []):
        pairs = zip(block.cells.columns, positions, strict=True)
        texts = [reader.texts(column, source.header[position]) for column, position in pairs]
        for number, *values in zip(block.numbers, *texts, strict=True):
            for position, value in zip(positions, values, strict=True):
                cells[position] = value.strip()
            yield read_record(f"row {number}", cells, layout, labelling)


def _is_text(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return kind in (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.bool_())
