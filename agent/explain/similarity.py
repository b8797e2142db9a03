"""How alike the site's files are."""

from collections.abc import Iterator, Sequence
from typing import Any

from agent.retraining.inputs import installed_kit, local_rows
from agent.scanning.classifier import Classifier
from agent.store import files, kits, models
from agent.store.database import Connection
from agent.store.site import Site
from vendor_kit.model.rows import batch_rows
from vendor_kit.model.similarity import Space
from vendor_kit.training.material import LocalRows

_REFERENCE_FILES = 2000


def batches(
    connection: Connection, stored: Sequence[Any], columns: Sequence[str]
) -> Iterator[LocalRows]:
    step = batch_rows(len(columns))
    for start in range(0, len(stored), step):
        yield local_rows(connection, stored[start : start + step], columns)


def likeness_space(site: Site, connection: Connection, classifier: Classifier) -> Space | None:
    """The gate's measure of likeness; for a kit without rows, one from the site's own files."""
    entry = kits.entry(connection, models.entry(connection, classifier.number).kit_id)
    with installed_kit(site, entry) as kit:
        if kit.has_rows:
            return kit.material.space
    stored = files.sample(connection, _REFERENCE_FILES)
    reference = local_rows(connection, stored, classifier.model.columns).vectors
    return Space.of(reference) if len(reference) else None
