"""What a certified forest promises, and the proof of it from its trees.

The promise: no change to a free column, and no rise in a growing one, lowers the forest's score.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import translate

import numpy as np

from vendor_kit.common.arrays import Flags, Floats, Vectors
from vendor_kit.common.records import Record
from vendor_kit.features.kernels import light_kernel
from vendor_kit.model.trees import Nodes


@dataclass(frozen=True)
class Control:
    """For each column, whether an attacker sets it freely or can only raise it."""

    free: Flags
    grow: Flags

    @property
    def controlled(self) -> Flags:
        """The columns that are not fixed."""
        return self.free | self.grow

    def graft(self, hosts: Vectors, donors: Vectors, chosen: Flags | None = None) -> Vectors:
        """The hosts, with the donors' values in the chosen cells, or all, as far as is allowed."""
        down, up = (np.where(may, np.float32("inf"), 0) for may in (self.free, self.controlled))
        reached = np.minimum(np.maximum(donors, hosts - down), hosts + up)
        return np.asarray(reached) if chosen is None else np.where(chosen, reached, hosts)


class ControlRules(Record):
    """Shell patterns over column names. `free` wins; a column that matches neither is fixed."""

    free: tuple[str, ...] = ()
    grow: tuple[str, ...] = ()

    def over(self, columns: Sequence[str]) -> Control:
        """Apply the rules to these columns."""

        def matching(patterns: tuple[str, ...]) -> Flags:
            matches = re.compile("|".join(map(translate, patterns)) or "(?!)").match
            return np.array([matches(column) is not None for column in columns], bool)

        free = matching(self.free)
        return Control(free, matching(self.grow) & ~free)


def breaking_columns(nodes: Nodes, control: Control) -> list[int]:
    """The columns through which an attacker might lower these trees' sum. None, if certified."""
    is_split = nodes.column >= 0
    lowest, highest = _output_ranges(nodes)
    left, right = nodes.children.T
    # A larger value goes right, so every leaf there must be at least every leaf on the left.
    may_fall = (highest[left] > lowest[right]) | (nodes.category_words > 0)
    broken = is_split & (control.free[nodes.column] | control.grow[nodes.column] & may_fall)
    return sorted(set(nodes.column[broken].tolist()))


@light_kernel(lambda nodes: len(nodes.column))
def _output_ranges(nodes: Nodes) -> tuple[Floats, Floats]:
    """The lowest and highest leaf below each node. Children stand after their parents."""
    lowest, highest = nodes.value.copy(), nodes.value.copy()
    for node in range(len(lowest) - 1, -1, -1):
        left, right = nodes.children[node, 0], nodes.children[node, 1]
        lowest[node] = min(lowest[left], lowest[right])
        highest[node] = max(highest[left], highest[right])
    return lowest, highest
