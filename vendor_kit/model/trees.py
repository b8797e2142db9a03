"""LightGBM's text format as flat arrays.

LightGBM's own loader kills the process on a damaged model, takes over a second to import, and
cannot rescore only the trees that one changed column touches. So it trains, and this scores.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vendor_kit.common.arrays import Floats
from vendor_kit.common.errors import InsituError

END_OF_TREES = "end of trees"
_CATEGORICAL, _MISSING_KIND, _ZERO_IS_MISSING = 1, 12, 4


class Nodes(NamedTuple):
    """Splits and leaves of many trees. A row's margin is the highest of its forests' sums."""

    roots: NDArray[np.int32]
    forest: NDArray[np.int32]  # of each tree
    offsets: Floats  # of each forest
    column: NDArray[np.int32]  # -1 at a leaf
    value: Floats  # a split's threshold, a leaf's output, or where a category set starts
    children: NDArray[np.int32]  # left, right; a leaf's are itself
    category_words: NDArray[np.int32]  # 0 unless the split is categorical
    categories: NDArray[np.uint32]  # bit sets of the categories that go left


@dataclass(frozen=True)
class Booster:
    """One LightGBM model."""

    text: str
    names: tuple[str, ...]
    nodes: Nodes
    gains: Floats

    @classmethod
    def parse(cls, text: str) -> Booster:
        """Read LightGBM's text format, refusing what is damaged or cannot be scored."""
        try:
            return _parse(text)
        except (ValueError, KeyError, IndexError, OverflowError) as fault:
            reason = f"it lacks {fault}" if isinstance(fault, KeyError) else fault
            raise InsituError(
                f"This is not a usable LightGBM text model: {reason}.",
                "Save a binary classifier with Booster.save_model(), and copy the whole file.",
            ) from fault

    def moved(self, places: NDArray[np.int32], names: tuple[str, ...]) -> Booster:
        """The same trees, reading column i from `places[i]`. It has no text to store."""
        column = np.where(self.nodes.column < 0, self.nodes.column, places[self.nodes.column])
        gains = np.zeros(len(names))
        gains[places] = self.gains
        return Booster("", names, self.nodes._replace(column=column), gains)


def fields(block: str) -> dict[str, str]:
    """The `key=value` lines of a header or a tree."""
    return {key: value for key, _, value in (line.partition("=") for line in block.splitlines())}


def _parse(text: str) -> Booster:
    body, finished, _ = text.partition(END_OF_TREES)
    if not finished:
        raise ValueError("it is cut short, or is another kind of file")
    head, *blocks = body.split("\nTree=")
    header = fields(head)
    objective = header["objective"]
    if objective not in ("binary sigmoid:1", "cross_entropy") or "average_output" in header:
        raise ValueError(f"only boosted binary classifiers are supported, not {objective!r}")
    if not blocks:
        raise ValueError("it has no trees")
    names = tuple(header["feature_names"].split(" "))
    return Booster(body + finished + "\n", names, *_parse_trees(list(map(fields, blocks)), names))


def _parse_trees(trees: list[dict[str, str]], names: Sequence[str]) -> tuple[Nodes, Floats]:
    """All at once, since a scan of one file would otherwise spend most of its time here."""
    leaves = np.array([int(tree["num_leaves"]) for tree in trees], np.int32)
    splits = leaves - 1

    def numbers(key: str, counts: NDArray[np.int32]) -> Floats:
        wanted = counts.tolist()
        texts = [tree[key].split() if n else [] for tree, n in zip(trees, wanted, strict=True)]
        values = np.fromiter(map(float, chain.from_iterable(texts)), float)
        if list(map(len, texts)) != wanted or np.isnan(values).any():
            raise ValueError(f"a tree's {key} is damaged")
        return values

    output = numbers("leaf_value", leaves)
    tested = numbers("split_feature", splits).astype(np.int32)
    kind = numbers("decision_type", splits).astype(np.int32)
    links = np.column_stack([numbers("left_child", splits), numbers("right_child", splits)])
    is_linear = any(tree.get("is_linear", "0") != "0" for tree in trees)
    if is_linear or (kind & _MISSING_KIND == _ZERO_IS_MISSING).any():
        raise InsituError(
            "The model was trained with linear_tree or zero_as_missing, which a kit cannot score.",
            "Train it without them, or build without --model.",
        )
    # Each tree's splits come first, and then its leaves.
    is_split = np.repeat(np.tile([True, False], len(trees)), np.ravel([splits, leaves], "F"))
    ends = np.cumsum(splits + leaves)
    roots, at = ends - splits - leaves, np.flatnonzero(is_split)
    owner = np.repeat(np.arange(len(trees)), splits)[:, None]
    links = roots[owner] + np.where(links < 0, splits[owner] - links - 1, links)
    # Links only point forward, so every walk ends at a leaf.
    forward = (links >= at[:, None] + 1) & (links < ends[owner])
    if not forward.all() or (tested < 0).any() or not np.isfinite(output).all():
        raise ValueError("a tree's nodes are damaged")
    gains = np.zeros(len(names))
    np.add.at(gains, tested, numbers("split_gain", splits))

    column, value = np.full(len(is_split), -1, np.int32), np.empty(len(is_split))
    children = np.arange(len(is_split), dtype=np.int32).repeat(2).reshape(-1, 2)
    column[at], children[at] = tested, links
    value[at], value[~is_split] = numbers("threshold", splits), output
    words, categorical = np.zeros(len(is_split), np.int32), kind & _CATEGORICAL > 0
    categories: list[str] = []
    for number in np.unique(owner[categorical]):
        first, last = np.searchsorted(at, (roots[number], ends[number]))
        own = at[first:last][categorical[first:last]]
        bounds, sets = _category_sets(trees[number])
        chosen = value[own].astype(np.intp)
        words[own], value[own] = np.diff(bounds)[chosen], bounds[:-1][chosen] + len(categories)
        categories += sets
    nodes = Nodes(
        roots=roots.astype(np.int32),
        forest=np.zeros(len(trees), np.int32),
        offsets=np.zeros(1),
        column=column,
        value=value,
        children=children,
        category_words=words,
        categories=np.array(categories, np.uint32),
    )
    return nodes, gains


def _category_sets(tree: dict[str, str]) -> tuple[NDArray[np.int32], list[str]]:
    """Where each of a tree's sets begins and ends, and their words."""
    words = tree.get("cat_threshold", "").split()
    bounds = np.array(tree["cat_boundaries"].split(), np.int32)
    if bounds[0] != 0 or bounds[-1] != len(words) or (np.diff(bounds) <= 0).any():
        raise ValueError("a tree's categories are damaged")
    return bounds, words


def side_by_side(parts: Sequence[Nodes]) -> Nodes:
    """All the parts' forests, each still its own."""
    shifted = []
    nodes = forests = words = 0
    for part in parts:
        shifted.append(
            part._replace(
                roots=part.roots + nodes,
                forest=part.forest + forests,
                children=part.children + nodes,
                value=part.value + words * (part.category_words > 0),
            )
        )
        nodes += len(part.column)
        forests += len(part.offsets)
        words += len(part.categories)
    return Nodes(*map(np.concatenate, zip(*shifted, strict=True)))


def summed(parts: Sequence[Nodes], offset: float = 0.0) -> Nodes:
    """One forest of all the parts' trees."""
    nodes = side_by_side(parts)
    return nodes._replace(forest=np.zeros_like(nodes.forest), offsets=np.array([offset], float))
