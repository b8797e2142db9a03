"""The hashing trick, as scikit-learn's FeatureHasher does it: MurmurHash3 of each token's UTF-8."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from vendor_kit.arrays import Floats
from vendor_kit.features.kernels import kernel

# Encodes as the byte 0xFF, which no UTF-8 text holds. Tokens may be passed already joined by it.
SEPARATOR = "\udcff"
_MASK = 0xFFFFFFFF
_ONES = np.empty(0)


def add_hashed(
    buckets: Floats, tokens: Sequence[str], values: Sequence[float] = (), *, signed: bool = True
) -> None:
    """Add each token's value (1 unless given) to its bucket."""
    if tokens:
        text = SEPARATOR.join(tokens).encode(errors="surrogateescape")
        weights = np.array(values, np.float64) if values else _ONES
        _add_hashed(buckets, np.frombuffer(text, np.uint8), weights, signed)


@kernel
def _add_hashed(buckets: Floats, text: NDArray[np.uint8], values: Floats, signed: bool) -> None:
    start, token = 0, 0
    for stop in range(len(text) + 1):
        if stop == len(text) or text[stop] == 0xFF:
            digest = _murmur3(text, start, stop)
            value = values[token] if token < len(values) else 1.0
            buckets[abs(digest) % len(buckets)] += -value if signed and digest < 0 else value
            start, token = stop + 1, token + 1


@kernel
def _murmur3(text: NDArray[np.uint8], start: int, stop: int) -> int:
    state = 0
    for block in range(start, stop, 4):
        word = 0
        for place in range(min(4, stop - block)):
            word += int(text[block + place]) * (1 << 8 * place)
        word = word * 0xCC9E2D51 & _MASK
        state ^= (word << 15 | word >> 17) * 0x1B873593 & _MASK
        if block + 4 <= stop:
            state = ((state << 13 | state >> 19) * 5 + 0xE6546B64) & _MASK
    state ^= stop - start
    state = (state ^ state >> 16) * 0x85EBCA6B & _MASK
    state = (state ^ state >> 13) * 0xC2B2AE35 & _MASK
    state ^= state >> 16
    return state - (state >> 31 << 32)
