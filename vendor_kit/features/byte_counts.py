"""Byte counts and entropies, from one pass over the file."""

import math

import numpy as np
from numpy.typing import NDArray

from vendor_kit.features.kernels import kernel

Bytes = NDArray[np.uint8]
Counts = NDArray[np.int64]

_STEP = 1024
_WINDOW = 2 * _STEP
_CHECKPOINT = 32 * _STEP
# -p * log2(p) for each count in a window, in float32 as the format has it.
_SHARES = np.arange(_WINDOW + 1) / _WINDOW
_TERMS = -_SHARES.astype(np.float32) * np.log2(np.where(_SHARES, _SHARES, 1)).astype(np.float32)


class ByteCounts:
    """Keeps running counts, so that a thousand overlapping sections cost no more than one."""

    def __init__(self, data: bytes) -> None:
        self._bytes = np.frombuffer(data, np.uint8)
        self._checkpoints = np.zeros((len(data) // _CHECKPOINT + 1, 256), np.int64)
        self.histogram = np.zeros(256, np.int64)
        self.byte_entropy = np.zeros((16, 16), np.int64)
        _count_bytes(self._bytes, _TERMS, self.histogram, self._checkpoints, self.byte_entropy)

    def entropy_between(self, start: int, stop: int) -> float:
        """The entropy of a stretch of the file, as far as the file reaches."""
        stop = min(stop, len(self._bytes))
        if stop <= start:
            return 0.0
        return entropy(_counts_between(self._bytes, self._checkpoints, start, stop))


@kernel
def entropy(counts: Counts) -> float:
    """Shannon's, in bits."""
    total, bits = 0, 0.0
    for count in counts:  # `sum` would make every start load SciPy
        total += count
    for count in counts:
        if count:
            bits -= count / total * math.log2(count / total)
    return bits


@kernel
def _counts_between(data: Bytes, checkpoints: Counts, start: int, stop: int) -> Counts:
    first, last = start // _CHECKPOINT, stop // _CHECKPOINT
    counts = np.empty(256, np.int64)
    for value in range(256):
        counts[value] = checkpoints[last, value] - checkpoints[first, value]
    if first == last:
        for value in data[start:stop]:
            counts[value] += 1
        return counts
    for value in data[last * _CHECKPOINT : stop]:
        counts[value] += 1
    for value in data[first * _CHECKPOINT : start]:
        counts[value] -= 1
    return counts


@kernel
def _count_bytes(
    data: Bytes, terms: NDArray[np.float32], totals: Counts, checkpoints: Counts, table: Counts
) -> None:
    # Four tallies, because a run of one value would otherwise wait on a single counter.
    tallies = np.zeros((4, 256), np.uint32)
    halves = np.zeros((2, 16), np.int64)
    window = np.zeros(16, np.int64)
    present = np.zeros(16, np.float32)
    for step in range(len(data) // _STEP):
        block = data[step * _STEP : (step + 1) * _STEP]
        for index in range(_STEP // 4):
            for lane in range(4):
                tallies[lane, block[4 * index + lane]] += 1
        for nibble in range(16):
            count = 0
            for value in range(16 * nibble, 16 * nibble + 16):
                total = (
                    tallies[0, value] + tallies[1, value] + tallies[2, value] + tallies[3, value]
                )
                count += total - totals[value]
                totals[value] = total
            halves[step % 2, nibble] = count
            window[nibble] = halves[0, nibble] + halves[1, nibble]
        if step:
            _add_window(window, terms, present, table)
        if (step + 1) * _STEP % _CHECKPOINT == 0:
            for value in range(256):
                checkpoints[(step + 1) * _STEP // _CHECKPOINT, value] = totals[value]
    for value in data[len(data) // _STEP * _STEP :]:
        totals[value] += 1
        window[value >> 4] += 1
    if len(data) < _WINDOW:
        _add_window(window, terms, present, table)


@kernel
def _add_window(
    window: Counts, terms: NDArray[np.float32], present: NDArray[np.float32], table: Counts
) -> None:
    size = 0
    for count in window:
        present[size] = terms[count]
        size += count > 0
    # Sum in NumPy's order: rounding decides the row of a window that lies on a boundary.
    bits, summed = np.float32(0), size // 8 * 8
    if summed == 16:
        for index in range(8):
            present[index] += present[index + 8]
    if summed:
        low = (present[0] + present[1]) + (present[2] + present[3])
        bits = low + ((present[4] + present[5]) + (present[6] + present[7]))
    for index in range(summed, size):
        bits += present[index]
    row = min(int(4 * bits), 15)
    for nibble in range(16):
        table[row, nibble] += window[nibble]
