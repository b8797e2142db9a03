"""pefile, without the costs that do nothing for us."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pefile

_list_flags = pefile.retrieve_flags
_flags: dict[tuple[int, str], Any] = {}


def _remembered_flags(table: dict[Any, Any], prefix: str) -> Any:
    if (key := (id(table), prefix)) not in _flags:
        _flags[key] = _list_flags(table, prefix)
    return _flags[key]


# pefile filters its constant tables of flags anew for every section, and watches each write to a
# section's fields, which only matters to those who edit files.
pefile.retrieve_flags = _remembered_flags
pefile.SectionStructure.__setattr__ = object.__setattr__


class _Parser(pefile.PE):  # type: ignore[misc]
    def close(self) -> None:
        """There is no file to close, and pefile would run a full garbage collection."""


@contextmanager
def parsed_headers(data: bytes) -> Iterator[pefile.PE]:
    pe: Any = _Parser.__new__(_Parser)
    try:
        pe.__init__(data=data, fast_load=True)
        yield pe
    finally:
        vars(pe).clear()  # its reference cycles would keep the file in memory
