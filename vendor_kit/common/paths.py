"""How the Python API takes paths."""

import os
from collections.abc import Iterable
from typing import cast

StrPath = str | os.PathLike[str]


def listed[Item: StrPath](items: Item | Iterable[Item]) -> list[Item]:
    """One path or several, as a list. A text is one path, not a series of letters."""
    return [cast(Item, items)] if isinstance(items, str | os.PathLike) else list(items)
