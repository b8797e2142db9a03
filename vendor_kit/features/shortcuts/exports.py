"""The export table."""

import struct

import numpy as np
import pefile

from vendor_kit.features.shortcuts.layout import Image, Irregular

_CHARACTERS = pefile.allowed_function_name + b"!\"#$%&'()*+,-./:<>?[\\]^_`{|}~@"
# The limits at which pefile gives up on a table.
_MOST_SYMBOLS = pefile.MAX_SYMBOL_EXPORT_COUNT
_MOST_REPEATED_NAMES = 10
_MOST_REPEATED_ORDINALS = 120


def read_exports(image: Image, address: int, size: int) -> tuple[list[str], list[str]]:
    """The exported names, and pefile's warnings."""
    fields = struct.unpack("<16x6I", image.view(address, 40))
    base, count, named, function_table, name_table, index_table = fields
    if not count or (not named and (name_table or index_table)):
        raise Irregular
    functions = np.frombuffer(image.view(function_table, 4 * count), "<u4")
    forwarders = functions[(functions >= address) & (functions < min(address + size, 0xFFFFFFFF))]
    if len(forwarders):
        image.view(address, int(forwarders.max()) - address + 1)  # pefile skips unreadable ones
    names, is_unnamed = [], functions != 0
    if named:
        # pefile reads one name past its limit, and then takes the rest for unnamed functions.
        read = min(named, _MOST_SYMBOLS + 1)
        indices = np.frombuffer(image.view(index_table, 2 * named), "<u2", read)
        if indices.max() >= count or not functions[indices].all():
            raise Irregular
        addresses = np.frombuffer(image.view(name_table, 4 * named), "<u4", read)
        names = image.names(addresses.tolist(), _CHARACTERS)
        if len(set(names)) < read:
            # Names that pefile cuts to the same text are told apart by their functions.
            repeats = read - len(set(zip(names, functions[indices].tolist(), strict=True)))
            if repeats >= (1 if read > _MOST_SYMBOLS else _MOST_REPEATED_NAMES):
                raise Irregular
        is_unnamed[indices[:_MOST_SYMBOLS]] = False
    unnamed = np.flatnonzero(is_unnamed)[: _MOST_SYMBOLS * _MOST_REPEATED_ORDINALS + 1]
    kept = _ordinals_kept(functions[unnamed].tolist())
    ordinals = [f"ordinal{base + index}" for index in unnamed[:kept].tolist()]
    gave_up = named > _MOST_SYMBOLS or kept < len(unnamed)
    return names[:_MOST_SYMBOLS] + ordinals, ["Assuming corrupt."] * gave_up


def _ordinals_kept(functions: list[int]) -> int:
    repeats: dict[int, int] = {}
    for kept, function in enumerate(functions):
        repeats[function] = repeats.get(function, 0) + 1
        if repeats[function] > _MOST_REPEATED_ORDINALS or len(repeats) > _MOST_SYMBOLS:
            return kept
    return len(functions)
