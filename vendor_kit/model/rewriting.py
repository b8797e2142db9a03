"""Changed copies of a booster, which LightGBM itself can still load."""

import re
from collections.abc import Callable, Mapping

import numpy as np

from vendor_kit.common.arrays import Indices
from vendor_kit.model.trees import Booster


def scaled(booster: Booster, factor: float) -> Booster:
    """The same trees, with every output multiplied by `factor`."""
    if factor == 1:
        return booster

    def times(by: float) -> Callable[[list[str]], list[str]]:
        return lambda values: [repr(float(value) * by) for value in values]

    # A split's gain goes with the square of the step that it makes.
    text = _rewritten(booster.text, {"leaf_value": times(factor), "split_gain": times(factor**2)})
    nodes = booster.nodes
    nodes = nodes._replace(value=np.where(nodes.column < 0, nodes.value * factor, nodes.value))
    return Booster(text, booster.names, nodes, booster.gains * factor**2)


def widened(text: str, places: Indices, width: int) -> Booster:
    """A booster that was trained on some columns, reading column i from `places[i]` of `width`."""

    def spread(blank: str) -> Callable[[list[str]], list[str]]:
        def over_all(values: list[str]) -> list[str]:
            known = dict(zip(places.tolist(), values, strict=True))
            return [known.get(column, blank) for column in range(width)]

        return over_all

    changes = {
        "max_feature_idx": lambda _: [str(width - 1)],
        "feature_names": lambda _: [f"Column_{column}" for column in range(width)],
        "feature_infos": spread("none"),
        "monotone_constraints": spread("0"),
        "split_feature": lambda columns: [str(places[int(column)]) for column in columns],
    }
    # A booster that was given its gradients names no objective.
    named = re.sub(
        r"^(max_feature_idx=.*\n)(?!objective=)",
        r"\1objective=binary sigmoid:1\n",
        text,
        flags=re.MULTILINE,
    )
    return Booster.parse(_rewritten(named, changes))


def _rewritten(text: str, changes: Mapping[str, Callable[[list[str]], list[str]]]) -> str:
    text = re.sub(
        rf"^({'|'.join(changes)})=(.*)$",
        lambda line: f"{line[1]}={' '.join(changes[line[1]](line[2].split()))}",
        text,
        flags=re.MULTILINE,
    )
    # These byte offsets no longer hold, and LightGBM reads a model without them.
    return re.sub(r"^tree_sizes=.*\n", "", text, flags=re.MULTILINE)
