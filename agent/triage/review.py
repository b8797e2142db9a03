"""The recent files most worth an analyst's label."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Literal

import numpy as np

from agent.explain.similarity import batches
from agent.retraining.inputs import installed_kit, local_rows
from agent.scanning.classifier import Classifier
from agent.store import corrections, files, kits, models
from agent.store.database import Connection
from agent.store.site import Site
from agent.triage.alerts import alert_queue, catch_up
from agent.triage.files import path_text
from vendor_kit.common.arrays import Vectors
from vendor_kit.common.records import Record
from vendor_kit.common.wording import moment
from vendor_kit.model.scoring import sigmoid
from vendor_kit.model.similarity import Space
from vendor_kit.monitoring.review import Pick, review_order

MOST_FILES = 50_000
_REFERENCE_FILES = 2000


class ReviewItem(Record):
    """One file that is worth an analyst's label, and why."""

    sha256: str
    verdict: Literal["benign", "malicious"]
    score: float
    threshold: float
    model: int
    reliable: bool | None
    cluster_size: int
    reason: str
    last_seen: datetime
    path: str | None
    cluster: int | None  # in `insitu alerts`, if it has alerted


def review_list(site: Site, count: int = 20, days: float = 30) -> list[ReviewItem]:
    """Best first. Files are scored anew, since another model may have scanned them."""
    catch_up(site)
    with site.database.reading() as connection:
        classifier = Classifier.load(site, connection)
        model, columns = classifier.model, classifier.model.columns
        recent = files.recent(connection, days, MOST_FILES)
        reference = _reference(site, connection, classifier, recent) if recent else None
        if reference is None:
            return []
        space, vendor_rows = reference
        names: list[str] = []
        sketches, margins = [], []
        for batch in batches(connection, recent, columns):
            names += batch.names
            sketches.append(space.sketch(batch.vectors))
            margins.append(model.margins(batch.vectors))
        learnt, pending = _corrected(connection, classifier, space)
        scored = np.concatenate(margins)
        picks = review_order(
            np.concatenate(sketches),
            scored,
            model.raw_threshold,
            count,
            np.concatenate([space.sketch(vendor_rows), learnt]),
            pending,
        )
        alerting = {names[row]: int(row) for row in np.flatnonzero(model.verdicts(scored))}
        marked, others = (
            [
                _item(connection, classifier, pick, names[pick.row], scored[pick.row])
                for pick in part
            ]
            for part in (_like_benign(connection, alerting, count), picks)
        )
    shown = {item.cluster for item in marked}
    return [*marked, *(item for item in others if item.cluster not in shown)][:count]


def _like_benign(connection: Connection, alerting: Mapping[str, int], most: int) -> list[Pick]:
    """The latest alert of each cluster that has a benign correction. `alerting` gives its row."""
    picks = []
    for cluster in alert_queue(connection, most).clusters:
        rows = [alerting[file.sha256] for file in cluster.examples if file.sha256 in alerting]
        if cluster.resembles_benign and rows:
            reason = f"flagged, but {cluster.remark}"
            if cluster.alerts > 1:
                reason += f"; one of {cluster.alerts:,} open alerts in its cluster"
            picks.append(Pick(rows[0], cluster.alerts, 0, reason))
    return picks


def _reference(
    site: Site, connection: Connection, classifier: Classifier, recent: Sequence[Any]
) -> tuple[Space, Vectors] | None:
    """The gate's measure of likeness, and a sample of the vendor's rows.

    For a kit without rows, the measure comes from the site's own files.
    """
    entry = kits.entry(connection, models.entry(connection, classifier.number).kit_id)
    with installed_kit(site, entry) as kit:
        if kit.has_rows:
            return kit.kit_data.space, kit.kit_data.reference.vectors()
    sample = recent[:: -(-len(recent) // _REFERENCE_FILES)]
    own = local_rows(connection, sample, classifier.model.columns).vectors
    return (Space.of(own), own[:0]) if len(own) else None


def _corrected(
    connection: Connection, classifier: Classifier, space: Space
) -> tuple[Vectors, Vectors]:
    """Sketches of the corrections that the model was trained on, and of the rest."""
    columns = classifier.model.columns
    met = models.rows_of(connection, classifier.number)
    trained = {(row.sha256, row.label) for row in met if not row.held_out}
    standing = corrections.trainable(connection)

    def sketches(learnt: bool) -> Vectors:
        rows = [row for row in standing if ((row.sha256, row.label) in trained) == learnt]
        parts = (batch.vectors for batch in batches(connection, rows, columns))
        none = np.empty((0, len(columns)), np.float32)
        return np.concatenate([space.sketch(none), *map(space.sketch, parts)])

    return sketches(learnt=True), sketches(learnt=False)


def _item(
    connection: Connection, classifier: Classifier, pick: Pick, sha256: str, margin: float
) -> ReviewItem:
    (file,) = files.with_hash(connection, sha256)
    margins = np.array([margin])
    return ReviewItem(
        sha256=sha256,
        verdict="malicious" if classifier.model.verdicts(margins)[0] else "benign",
        score=sigmoid(margins)[0],
        threshold=classifier.model.threshold,
        model=classifier.number,
        reliable=bool(classifier.conformal.assess(margins).reliable[0])
        if classifier.conformal
        else None,
        cluster_size=pick.cluster_size,
        reason=pick.reason,
        last_seen=moment(file.last_seen),
        path=path_text(file.path),
        cluster=file.cluster_id,
    )
