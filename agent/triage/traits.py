"""What the members of a cluster share."""

from dataclasses import dataclass

import numpy as np

from agent.explain.explain import contributions
from agent.explain.words import in_words, is_hashed
from agent.scanning.classifier import Classifier
from agent.store import clusters, vectors
from agent.store.database import Connection
from agent.triage.alerts import common_folder
from agent.triage.files import FileSummary

_COMPARED = 200
_REASONS = 6
_LEAST_POINTS = 0.02


@dataclass(frozen=True)
class Traits:
    """Of the `compared` latest open alerts."""

    compared: int
    folder: str
    sizes: tuple[int, int] | None  # the least and the most
    scores: tuple[float, float] | None
    same_features: float | None  # the share of the model's columns in which all agree
    reasons: list[str]  # the values that all have, and that raise the latest one's score most

    def facts(self) -> dict[str, str]:
        """All but the reasons, in words."""

        def span(ends: tuple[float, float], form: str) -> str:
            return " to ".join(dict.fromkeys(format(end, form) for end in ends))

        same = self.same_features if self.compared > 1 else None
        said = {
            "Folder": self.folder,
            "Size": self.sizes and f"{span(self.sizes, ',')} bytes",
            "Score": self.scores and span(self.scores, ".3f"),
            "Features": same is not None and f"{int(same * 100)}% are the same in all",
        }
        return {name: value for name, value in said.items() if value}


def shared_traits(connection: Connection, classifier: Classifier, cluster: int) -> Traits:
    """Compare a cluster's open alerts with each other."""
    rows, model = clusters.open_members(connection, cluster, _COMPARED), classifier.model
    files = list(map(FileSummary.of, rows))
    sizes = [file.size for file in files if file.size is not None]
    scores = [file.score for file in files if file.score is not None]
    loaded, usable = vectors.load(connection, [row.vector_id for row in rows], model.columns)
    same_features, reasons = None, []
    if usable.any():
        latest = loaded[usable][0]
        agree = (loaded[usable] == latest).all(axis=0)
        raises = np.where(agree, contributions(model, latest)[1], 0)
        strongest = (int(c) for c in np.argsort(-raises) if raises[c] >= _LEAST_POINTS)
        # A hash bucket's number tells an analyst nothing.
        named = sorted(strongest, key=lambda column: is_hashed(model.columns[column]))
        reasons = [in_words(model.columns[c], float(latest[c])) for c in named[:_REASONS]]
        same_features = float(agree.mean())
    return Traits(
        compared=len(files),
        folder=common_folder(files),
        sizes=(min(sizes), max(sizes)) if sizes else None,
        scores=(min(scores), max(scores)) if scores else None,
        same_features=same_features,
        reasons=reasons,
    )
