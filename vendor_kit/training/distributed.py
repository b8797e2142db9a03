"""Train the base on a Dask cluster."""

import sys
import warnings
from contextlib import redirect_stdout
from typing import Any

import numpy as np

from vendor_kit.common.cluster import cluster_client
from vendor_kit.common.progress import Progress, silent
from vendor_kit.model.forests import Forest, Model
from vendor_kit.model.rows import Rows
from vendor_kit.model.trees import Booster
from vendor_kit.training.fit import parameters
from vendor_kit.training.settings import Recipe

_FEWEST_PARTS = 8  # for each worker


def train_on_cluster(
    address: str, recipe: Recipe, training: Rows, progress: Progress = silent
) -> Model:
    """Deal the rows to the workers a batch at a time, so that this machine never holds them all."""
    with cluster_client(address) as client:
        import dask.array
        from lightgbm.dask import DaskLGBMClassifier

        arrays: Any = dask.array
        workers = sorted(client.nthreads())
        step = -(-len(training) // (_FEWEST_PARTS * len(workers)))
        vectors: list[Any] = []
        labels: list[Any] = []
        sent = 0
        for batch in training.batches():
            for part in np.split(batch, np.arange(step, len(batch), step)):
                worker = workers[len(vectors) % len(workers)]
                own_labels = training.labels[sent : (sent := sent + len(part))]
                for chunks, cells in ((vectors, part), (labels, own_labels)):
                    future = client.scatter(cells, workers=[worker], hash=False)
                    chunks.append(arrays.from_delayed(future, cells.shape, cells.dtype))
                progress("Sending rows", sent, len(training))
        progress("Training on the cluster", 0, None)
        settings: dict[str, Any] = parameters(recipe.learner, 0) | {"force_col_wise": True}
        classifier = DaskLGBMClassifier(
            client=client, n_estimators=recipe.learner.trees, **settings
        )
        # LightGBM prints the ports that it finds, and warns of its own default for n_jobs.
        with redirect_stdout(sys.stderr), warnings.catch_warnings(action="ignore"):
            classifier.fit(
                arrays.concatenate(vectors),
                arrays.concatenate(labels),
                categorical_feature=recipe.categorical_places,
            )
        booster = Booster.parse(classifier.booster_.model_to_string())
    return Model(recipe.columns, (Forest((booster,)),))
