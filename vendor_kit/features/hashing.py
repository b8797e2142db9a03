"""The hashing trick as scikit-learn's FeatureHasher does it: MurmurHash3 of each token's UTF-8."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from vendor_kit.common.arrays import Floats
from vendor_kit.features.kernels import kernel

# Tokens reach the kernel as one text. NUL is the faster separator, but a section's name can hold
# it; the other encodes as the byte 0xFF, which no UTF-8 holds.
NUL, NO_CHARACTER = "\0", "\udcff"
_MASK = 0xFFFFFFFF
_ONES = np.empty(0)


def add_hashed(
    buckets: Floats,
    tokens: Sequence[str],
    values: Sequence[float] = (),
    *,
    signed: bool = True,
    separator: str = NO_CHARACTER,
) -> None:
    """Add each token's value (1 unless given) to its bucket. Tokens may come already joined."""
    if tokens:
        # The last separator is repeated so that the kernel may always read a whole word.
        text = separator.join([*tokens, separator * 3]).encode(errors="surrogateescape")
        _add_hashed(buckets, text, np.array(values, np.float64) if values else _ONES, signed)


@kernel
def _add_hashed(buckets: Floats, joined: bytes, values: Floats, signed: bool) -> None:
    text = np.frombuffer(joined, np.uint8)
    rest, token = text, 0
    while len(rest) > 3:
        digest, size = _murmur3(rest, text[-1])
        value = values[token] if token < len(values) else 1.0
        buckets[abs(digest) % len(buckets)] += -value if signed and digest < 0 else value
        rest, token = rest[size + 1 :], token + 1


@kernel
def _murmur3(text: NDArray[np.uint8], separator: int) -> tuple[int, int]:
    """The signed hash and the size of what comes before the first separator."""
    state, size = 0, 0
    for block in range(len(text) // 4):
        word, filled = 0, 4
        for place in range(3, -1, -1):
            byte = text[4 * block + place]
            word = word * 256 + byte
            filled = place if byte == separator else filled
        size += filled
        word = (word & (1 << 8 * filled) - 1) * 0xCC9E2D51 & _MASK
        state ^= (word << 15 | word >> 17) * 0x1B873593 & _MASK
        if filled < 4:
            break
        state = ((state << 13 | state >> 19) * 5 + 0xE6546B64) & _MASK
    state ^= size
    state = (state ^ state >> 16) * 0x85EBCA6B & _MASK
    state = (state ^ state >> 13) * 0xC2B2AE35 & _MASK
    state ^= state >> 16
    return state - (state >> 31 << 32), size
