"""The printable strings of a file: their characters, and how many match each pattern."""

import hashlib
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any

import hyperscan
import numpy as np

from vendor_kit.common.files import write_atomically
from vendor_kit.features.byte_counts import Bytes, Counts, entropy
from vendor_kit.features.cache import cache_directory
from vendor_kit.features.columns import STRING_PATTERNS
from vendor_kit.features.kernels import kernel

_SHORTEST = 5
_NEWLINE = 10
_PIECE = 1 << 16
_EXAMPLES, _EXAMPLE_LENGTH = 5, 200
_MATCHING = threading.Lock()  # the database has one scratch space


def describe_strings(data: bytes) -> dict[str, Any]:
    """The strings flow through the matcher in pieces, one a line, and are never all in memory."""
    characters = np.zeros(256, np.int64)
    matches = [0] * len(STRING_PATTERNS)

    def count(pattern: int, start: int, stop: int, flags: int, context: object) -> None:
        matches[pattern] += 1

    _match(_pieces(data, characters), count)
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


def string_examples(data: bytes) -> dict[str, list[str]]:
    """The start of the first few distinct strings that match each pattern."""
    text = b"".join(_pieces(data, np.zeros(256, np.int64)))
    examples: dict[str, list[str]] = {}

    def collect(pattern: int, start: int, stop: int, flags: int, context: object) -> None:
        found = examples.setdefault(STRING_PATTERNS[pattern].raw_key, [])
        if len(found) < _EXAMPLES:
            start = text.rfind(b"\n", 0, stop - 1) + 1
            if (
                string := text[start : min(stop - 1, start + _EXAMPLE_LENGTH)].decode()
            ) not in found:
                found.append(string)

    _match([text], collect)
    return examples


def _pieces(data: bytes, characters: Counts) -> Iterator[bytes]:
    view = np.frombuffer(data, np.uint8)
    for start in range(0, len(data) + 1, _PIECE):
        yield _lines(view, start, characters).tobytes()


def _match(pieces: Iterable[bytes], report: Callable[[int, int, int, int, object], None]) -> None:
    with _MATCHING, _database().stream(report) as stream:
        for piece in pieces:
            stream.scan(piece)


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
