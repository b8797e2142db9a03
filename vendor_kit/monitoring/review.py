"""Which files an analyst should label next.

A label teaches the model about a file's neighbours too. So each pick is the cluster of
near-duplicates that settles the most doubt not yet settled by earlier picks or corrections:
greedy facility location, with doubt as the demand.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from vendor_kit.common.arrays import Floats, Indices, Vectors
from vendor_kit.model.similarity import NEAR_DUPLICATE, closest, clusters, squared_distances

# Chosen on the Android table's 2013 and 2014.
_DOUBT_SCALE = 2.0  # raw units from the threshold over which doubt falls by a factor of e
_REACH = 1.0  # squared distance at which a label teaches nothing: that of two unrelated files
_LEARNT = 0.99  # of what a new label settles; under 1, so that doubt still orders the last picks
_FEWEST_CANDIDATES, _CANDIDATES_PER_PICK = 1200, 4
_MOST_ROUNDS = 20
_CLOSE = 1.0  # raw units


@dataclass(frozen=True)
class Pick:
    """A file to label, and why."""

    row: int
    cluster_size: int  # itself and its near-duplicates
    similar: int  # other doubtful files that resemble it more than any other pick or correction
    reason: str


def review_order(
    sketches: Vectors,
    margins: Floats,
    threshold: float,
    count: int,
    learnt: Vectors,
    pending: Vectors,
) -> list[Pick]:
    """Up to `count` picks, best first.

    `learnt` holds sketches of rows that the model was trained on, and `pending` those of
    corrections that await a retrain. Only the latter close a cluster, since doubt that outlasts a
    retrain shows that one label was not enough. A cluster with a flagged file is never closed.
    """
    if not (count and len(margins)):
        return []
    doubt = np.exp(-np.abs(margins - threshold) / _DOUBT_SCALE)
    wanted = max(_FEWEST_CANDIDATES, _CANDIDATES_PER_PICK * count)
    leaders, cluster_of = _doubtful_clusters(sketches, margins, doubt, wanted)
    members = cluster_of >= 0
    sizes = np.bincount(cluster_of[members])
    demand = np.bincount(cluster_of[members], doubt[members]).astype(np.float32)
    centres = sketches[leaders]
    teaches = _teaching(squared_distances(centres, centres))
    to_learnt, to_pending = (closest(centres, rows)[0] for rows in (learnt, pending))
    taught = np.maximum(_LEARNT * _teaching(to_learnt), _teaching(to_pending))
    alerting = np.bincount(cluster_of[members], margins[members] >= threshold) > 0
    open_ = alerting | (to_pending > NEAR_DUPLICATE)
    picks, teacher = _cover(teaches, demand, taught, open_, count)
    doubtful = np.bincount(cluster_of[members], doubt[members] > np.exp(-1))
    found = []
    for pick in picks:
        row, size = int(leaders[pick]), int(sizes[pick])
        similar = int(doubtful[teacher == pick].sum() - doubtful[pick] * (teacher[pick] == pick))
        found.append(Pick(row, size, similar, _reason(margins[row] - threshold, size, similar)))
    return found


def _doubtful_clusters(
    sketches: Vectors, margins: Floats, doubt: Floats, wanted: int
) -> tuple[Indices, Indices]:
    """About `wanted` leading rows, and each row's place among them, or -1.

    Clustering every row would take quadratic time. Rounds keep a flood of one file's variants
    from crowding the rest out.
    """
    # Files that the model cannot tell apart share a margin, and pool their doubt.
    _, first, copies = np.unique(margins, return_index=True, return_counts=True)
    priority = doubt.copy()
    priority[first] *= copies
    waiting = np.argsort(-priority, kind="stable")
    cluster_of = np.full(len(margins), -1)
    leaders = np.empty(0, np.intp)
    for _ in range(_MOST_ROUNDS):
        head = waiting[:wanted]
        new = head[np.unique(clusters(sketches[head]))]
        distances, nearest = closest(sketches[waiting], sketches[new])
        joins = distances <= NEAR_DUPLICATE
        cluster_of[waiting[joins]] = len(leaders) + nearest[joins]
        cluster_of[new] = len(leaders) + np.arange(len(new))
        leaders = np.concatenate([leaders, new])
        waiting = waiting[cluster_of[waiting] < 0]
        if 2 * len(leaders) >= wanted or not len(waiting):
            break
    return leaders, cluster_of


def _cover(
    teaches: Vectors, demand: Vectors, taught: Vectors, open_: NDArray[np.bool_], count: int
) -> tuple[list[int], Indices]:
    """The picks in order, and the pick that teaches each cluster most, or -1."""
    gains = np.maximum(teaches - taught, 0) @ demand
    teacher = np.full(len(demand), -1)
    picks = []
    for _ in range(min(count, int(open_.sum()))):
        pick = int(np.where(open_, gains, -np.inf).argmax())
        better = np.flatnonzero(teaches[pick] > taught)
        before, after = taught[better, None], teaches[pick, better, None]
        gains -= demand[better] @ (np.clip(teaches[better], before, after) - before)
        taught[better], teacher[better], open_[pick] = after[:, 0], pick, False
        picks.append(pick)
    return picks, teacher


def _teaching(distances: Vectors) -> Vectors:
    return np.clip(1 - distances / _REACH, 0, 1)


def _reason(past_threshold: float, size: int, similar: int) -> str:
    verdict = "flagged" if past_threshold >= 0 else "passed"
    if abs(past_threshold) < _CLOSE:
        parts = [f"only just {verdict}"]
    elif abs(past_threshold) < _DOUBT_SCALE:
        parts = [f"{verdict} with some doubt"]
    else:
        parts = [f"{verdict} firmly, so a spot check"]
    if size > 1:
        parts.append(f"stands for {size:,} near-duplicates")
    if similar:
        parts.append(f"resembles {similar:,} more doubtful file{'s' * (similar > 1)}")
    return "; ".join(parts)
