"""How the Python API takes paths."""

import os
from collections.abc import Iterable
from typing import TypeVar, cast

StrPath = str | os.PathLike[str]
_Item = TypeVar("_Item", bound=StrPath)


def listed(items: _Item | Iterable[_Item]) -> list[_Item]:
    """One path or several, as a list. A text is one path, not a series of letters."""
    return [cast(_Item, items)] if isinstance(items, str | os.PathLike) else list(items)
