"""Read from the site what a retrain works on."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from agent.store import models, vectors
from agent.store.database import Connection
from agent.store.kits import KitEntry
from agent.store.site import Site
from vendor_kit.common.errors import InsituError
from vendor_kit.kit.kit_file import Kit, open_kit
from vendor_kit.model.forests import Model
from vendor_kit.tables.table import UNLABELLED
from vendor_kit.training.kit_data import LocalRows

MOST_RECENT_SCANS = 20_000
_SAME_EVIDENCE = 0.1


@contextmanager
def installed_kit(site: Site, entry: KitEntry) -> Iterator[Kit]:
    """Verified again at every use."""
    path = site.kit_file(entry.digest)
    with open_kit(path, entry.signer) as kit:
        if kit.digest != entry.digest:
            raise InsituError(f"{path} is not the kit that was installed.", "Restore a backup.")
        yield kit


def local_rows(connection: Connection, stored: Sequence[Any], columns: Sequence[str]) -> LocalRows:
    """Of rows with `sha256`, `vector_id` and perhaps `label`: those that have these columns."""
    loaded, usable = vectors.load(connection, [row.vector_id for row in stored], columns)
    labels = np.array([getattr(row, "label", UNLABELLED) for row in stored], np.int8)
    rows = LocalRows(tuple(row.sha256 for row in stored), loaded, labels)
    return rows if usable.all() else rows.where(usable)


def models_over(
    site: Site, connection: Connection, numbers: Sequence[int], columns: tuple[str, ...]
) -> dict[int, Model]:
    """Those of the models that can score rows with these columns."""
    loaded = {n: models.load(site, models.entry(connection, n)).over(columns) for n in numbers}
    return {number: model for number, model in loaded.items() if model}


def refused_on_same_evidence(connection: Connection, kit: KitEntry, names: set[str]) -> set[str]:
    """The digests of this kit's candidates that the gate has refused since it last passed one,
    and whose corrections differ from these `names` by under a tenth."""
    digests = set()
    for entry in models.refused_since_last_pass(connection, kit.id):
        rows = models.rows_of(connection, entry.number)
        theirs = {row.sha256 for row in rows if row.label != UNLABELLED}
        if len(theirs ^ names) <= _SAME_EVIDENCE * len(theirs | names):
            digests.add(entry.digest)
    return digests
