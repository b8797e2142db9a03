"""Which rows resemble each other, whatever the scale of their columns."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from vendor_kit.common.arrays import Flags, Floats, Indices, Vectors
from vendor_kit.features.kernels import kernel, kernel_input
from vendor_kit.model.rows import Rows

NEAR_DUPLICATE = 0.05  # squared distance, where two reference rows lie 1 apart on average
_LEVELS = 32
_DIMENSIONS = 128
_REFERENCE_ROWS = 2000
_BLOCK_CELLS, _FEWEST_BLOCK_ROWS = 1 << 20, 256  # of distances that are held at once


@dataclass(frozen=True)
class Space:
    """Maps each value to its rank among reference rows, and wide rows to a few dimensions."""

    edges: Vectors  # for each column: its distinct quantiles, padded with infinity
    projection: Vectors

    @classmethod
    def of(cls, reference: Vectors) -> Space:
        """Take the ranks and the scale from these rows."""
        reference = reference[:: -(-len(reference) // _REFERENCE_ROWS)]
        width = reference.shape[1]
        levels = np.sort(reference, axis=0)[np.arange(_LEVELS) * len(reference) // _LEVELS].T
        # An edge at a column's top value would halve a binary column's only step.
        useless = (levels == reference.max(axis=0)[:, None]) | (levels == np.roll(levels, 1, 1))
        useless[:, 0] = False
        edges = np.ascontiguousarray(np.sort(np.where(useless, np.float32("inf"), levels), axis=1))
        projection = np.eye(width, dtype=np.float32)
        if width > _DIMENSIONS:
            projection = np.random.default_rng(0).standard_normal((width, _DIMENSIONS), np.float32)
        spread = 2 * cls(edges, projection).sketch(reference).var(axis=0).sum()
        return cls(edges, projection / np.sqrt(spread or 1, dtype=np.float32))

    def sketch(self, vectors: Vectors) -> Vectors:
        """Short vectors whose squared distances say how unlike the rows are."""
        steps = (1 / np.isfinite(self.edges).sum(axis=1)).astype(np.float32)
        return _ranks(self.edges.T.copy(), steps, kernel_input(vectors)) @ self.projection


@kernel
def _ranks(levels: Vectors, steps: Vectors, vectors: Vectors) -> Vectors:
    ranks = np.zeros(vectors.shape, np.float32)
    for row in range(len(vectors)):
        below, cells = ranks[row], vectors[row]
        for edges in levels:
            for column in range(len(cells)):
                below[column] += np.float32(edges[column] < cells[column])
        for column in range(len(cells)):
            below[column] *= steps[column]
    return ranks


@kernel
def clusters(sketches: Vectors) -> Indices:
    """For each row, the first row that leads a cluster and is its near-duplicate; else itself."""
    leader_of = np.arange(len(sketches))
    leaders, count = np.empty_like(sketches), 0
    leader_rows = np.empty_like(leader_of)
    for row in range(len(sketches)):
        for leader in range(count):
            distance = 0.0
            for axis in range(sketches.shape[1]):
                distance += (sketches[row, axis] - leaders[leader, axis]) ** 2
                if distance > NEAR_DUPLICATE:
                    break
            else:
                leader_of[row] = leader_rows[leader]
                break
        else:
            leaders[count], leader_rows[count] = sketches[row], row
            count += 1
    return leader_of


def squared_distances(rows: Vectors, among: Vectors) -> Vectors:
    """From each of `rows` to each of `among`."""
    squared: Vectors = rows @ (-2 * among.T)
    squared += (among**2).sum(axis=1)
    squared += (rows**2).sum(axis=1)[:, None]
    return squared


def closest(rows: Vectors, among: Vectors) -> tuple[Vectors, Indices]:
    """The squared distance to each row's nearest in `among`, infinite if none, and its number."""
    distances, numbers = np.full(len(rows), np.inf, np.float32), np.zeros(len(rows), np.intp)
    step = max(_FEWEST_BLOCK_ROWS, _BLOCK_CELLS // max(1, len(among)))
    for start in range(0, len(rows) if len(among) else 0, step):
        block = slice(start, start + step)
        squared = squared_distances(rows[block], among)
        numbers[block] = squared.argmin(axis=1)
        distances[block] = squared[np.arange(len(squared)), numbers[block]]
    return distances, numbers


def nearest(sketches: Vectors, among: Vectors, count: int = 1) -> tuple[Floats, Indices]:
    """Squared distances and row numbers of each sketch's nearest `count` rows in `among`."""
    from sklearn.neighbors import NearestNeighbors

    index = NearestNeighbors(algorithm="brute").fit(among)
    distances, rows = index.kneighbors(sketches, min(count, len(among)))
    return distances**2, rows


@dataclass(frozen=True)
class Groups:
    """For each row, its cluster of near-duplicates, and whether no training row is one."""

    clusters: Indices
    novel: Flags


def group_rows(rows: Rows, training: Rows, space: Space, threads: int = 1) -> Groups:
    """Compare the rows with each other, and with the training rows a batch at a time."""
    sketches = np.concatenate([space.sketch(batch) for batch in rows.batches()])
    novel = np.ones(len(rows), bool)

    def compare(batch: Vectors) -> None:
        if len(left := np.flatnonzero(novel)):
            novel[left[closest(sketches[left], space.sketch(batch))[0] <= NEAR_DUPLICATE]] = False

    with ThreadPoolExecutor(threads) as pool:
        leaders = pool.submit(clusters, sketches)
        list(pool.map(compare, training.batches(), buffersize=threads))
    return Groups(leaders.result(), novel)
