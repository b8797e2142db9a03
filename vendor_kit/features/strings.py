"""The printable strings of a file: their characters, and how many match each pattern."""

import hashlib
from contextlib import suppress
from functools import cache
from typing import Any

import hyperscan
import numpy as np

from vendor_kit.features.cache import cache_directory
from vendor_kit.features.columns import STRING_PATTERNS
from vendor_kit.features.contents import Bytes, Counts, entropy
from vendor_kit.features.kernels import kernel
from vendor_kit.files import write_atomically

_SHORTEST = 5
_NEWLINE = 10
_PIECE = 1 << 16


def describe_strings(data: bytes) -> dict[str, Any]:
    """The strings flow through the matcher in pieces, one a line, and are never all in memory."""
    view = np.frombuffer(data, np.uint8)
    characters = np.zeros(256, np.int64)
    matches = [0] * len(STRING_PATTERNS)

    def count(pattern: int, start: int, stop: int, flags: int, context: object) -> None:
        matches[pattern] += 1

    with _database().stream(count) as stream:
        for start in range(0, len(data) + 1, _PIECE):
            stream.scan(_lines(view, start, characters).tobytes())
    strings, printable = int(characters[_NEWLINE]), characters[0x20:0x80]
    length = int(printable.sum())
    return {
        "numstrings": strings,
        "avlength": length / max(strings, 1),
        "printabledist": printable.tolist(),
        "printables": length,
        "entropy": entropy(printable),
        "string_counts": {p.raw_key: n for p, n in zip(STRING_PATTERNS, matches, strict=True) if n},
    }


@kernel
def _lines(data: Bytes, start: int, characters: Counts) -> Bytes:
    """One piece's share of the strings, with a newline for the byte (or file end) after each."""
    size = min(_PIECE, len(data) + 1 - start)
    # The piece between margins, with a newline for whatever is not printable. Each of the first
    # three loops has no branch, so the compiler makes vector code of it.
    text = np.full(size + 2 * _SHORTEST + 8, _NEWLINE, np.uint8)
    source = data[max(start - _SHORTEST, 0) : start + size + _SHORTEST]
    target = text[max(_SHORTEST - start, 0) :]
    for index in range(len(source)):
        target[index] = source[index] if 0x20 <= source[index] < 0x80 else _NEWLINE
    begins = np.empty(size + _SHORTEST, np.bool_)
    for index in range(size + _SHORTEST):
        whole = True
        for ahead in range(_SHORTEST):
            whole &= text[index + ahead] != _NEWLINE
        begins[index] = whole
    kept = np.zeros((size + 7) // 8 * 8, np.uint8)
    for index in range(size):
        covered = False
        for behind in range(_SHORTEST + 1):
            covered |= begins[index + behind]
        kept[index] = covered
    lines, length = np.empty(size + 8, np.uint8), 0
    for group, any_kept in enumerate(kept.view(np.uint64)):
        if any_kept:
            for index in range(8 * group, 8 * group + 8):
                lines[length] = text[index + _SHORTEST]
                length += kept[index]
    for character in lines[:length]:
        characters[character] += 1
    return lines[:length]


@cache
def _database() -> hyperscan.Database:
    # Running on to the newline makes a pattern report once a string, however often it matches.
    expressions = [
        f"(?{'i' if entry.ignore_case else ''}:{entry.pattern}).*\\n".encode()
        for entry in STRING_PATTERNS
    ]
    directory = cache_directory()
    identity = repr(expressions).encode()
    path = directory and directory / f"patterns-{hashlib.sha256(identity).hexdigest()[:16]}"
    if path:
        with suppress(OSError, hyperscan.error):  # absent, damaged, or for another host
            database = hyperscan.loadb(path.read_bytes(), hyperscan.HS_MODE_STREAM)
            database.scratch = hyperscan.Scratch(database)
            return database
    database = hyperscan.Database(mode=hyperscan.HS_MODE_STREAM)
    database.compile(expressions, ids=list(range(len(expressions))))
    if path:
        with suppress(OSError):
            write_atomically(path, hyperscan.dumpb(database), private=True)
    return database
