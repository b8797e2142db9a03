"""What edits to a PE file do to its full-width vector. No file is touched.

A real edit moves many columns at once: appended bytes change the size, both histograms, the
strings and the overlay. Each function here changes its `hosts` in place in that joint way.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import entr

from vendor_kit.common.arrays import Flags, Indices, Vectors
from vendor_kit.features.columns import COLUMNS

_AT = {name: place for place, name in enumerate(COLUMNS)}
_MOST_COPIES = 16  # of a donor's bytes that one edit adds
_PAGE, _SECTOR, _IMPORT_BYTES = 4096, 512, 32
_READ_ONLY_FLAGS = 2  # initialized data, and readable


def _places(*prefixes: str) -> Indices:
    return np.flatnonzero([name.startswith(prefixes) for name in COLUMNS])


def _span(prefix: str) -> slice:
    first, last = _places(prefix)[[0, -1]]
    return slice(first, last + 1)


# Fields that can be rewritten one by one.
HEADER_FIELDS = np.setdiff1d(
    _places("header.", "datadirectories.debug."),
    _places("header.number_of_sections", "header.sizeof_image", "header.sizeof_optional_header"),
)
_SIZE, _OVERLAY = _AT["general.size"], _AT["section.overlay_size"]
_SIGNATURE_SIZE = _AT["datadirectories.security.size"]
_HISTOGRAM, _BYTE_ENTROPY = _span("histogram."), _span("byteentropy.")
_CHARACTERS, _MATCHES = _span("strings.char."), _span("strings.match.")
_LIBRARIES, _FUNCTIONS = _span("imports.library."), _span("imports.function.")
_RICH_HEADER, _SIGNATURE = _span("richheader."), _span("authenticode.")
_BY_NAME = [_span(f"section.{part}.") for part in ("size", "vsize", "entropy", "flags", "entry")]


def _entropy(shares: Vectors) -> Vectors:
    return np.asarray(entr(shares).sum(axis=1) / np.log(2), np.float32)


def _mix(hosts: Vectors, donors: Vectors, span: slice, own: Vectors, added: Vectors) -> None:
    share = (added / np.maximum(own + added, 1))[:, None]
    hosts[:, span] += share * (donors[:, span] - hosts[:, span])


def _resize(hosts: Vectors, added: Vectors) -> None:
    """Every ratio to the file's size follows the size."""
    size = np.maximum(hosts[:, _SIZE] + added, 1)
    hosts[:, _AT["section.max_size_ratio"]] *= hosts[:, _SIZE] / size
    hosts[:, _SIZE] = size
    hosts[:, _AT["section.overlay_size_ratio"]] = hosts[:, _OVERLAY] / size


def _raise_to(hosts: Vectors, column: str, values: Vectors | float) -> None:
    hosts[:, _AT[column]] = np.maximum(hosts[:, _AT[column]], values)


def _add_bytes(hosts: Vectors, donors: Vectors, copies: Vectors) -> Vectors:
    """What does not depend on where the bytes go. Returns their number."""
    added: Vectors = np.ceil(copies * donors[:, _SIZE])
    for span in (_HISTOGRAM, _BYTE_ENTROPY):
        _mix(hosts, donors, span, hosts[:, _SIZE], added)
    count, letters = _AT["strings.count"], _AT["strings.printables"]
    _mix(hosts, donors, _CHARACTERS, hosts[:, letters], copies * donors[:, letters])
    for counts in (_MATCHES, [count, letters]):
        hosts[:, counts] += np.round(copies[:, None] * donors[:, counts])
    hosts[:, _AT["strings.mean_length"]] = hosts[:, letters] / np.maximum(hosts[:, count], 1)
    hosts[:, _AT["strings.entropy"]] = _entropy(hosts[:, _CHARACTERS])
    hosts[:, _AT["general.entropy"]] = _entropy(hosts[:, _HISTOGRAM])
    return added


def append_bytes(hosts: Vectors, donors: Vectors, copies: Vectors) -> None:
    """Put so many copies of each donor's bytes after the end of its host."""
    added, entropy = _add_bytes(hosts, donors, copies), _AT["section.overlay_entropy"]
    # Only its entropy is known of the old overlay, so this one column is an estimate.
    share = added / np.maximum(hosts[:, _OVERLAY] + added, 1)
    hosts[:, entropy] += share * (donors[:, _AT["general.entropy"]] - hosts[:, entropy])
    hosts[:, _OVERLAY] += added
    _resize(hosts, added)
    _raise_to(hosts, "section.max_entropy", hosts[:, entropy])
    _raise_to(hosts, "section.max_size_ratio", hosts[:, _AT["section.overlay_size_ratio"]])


def _new_section(hosts: Vectors, size: Vectors, entropy: Vectors, rng: np.random.Generator) -> None:
    """Its name is the attacker's choice, and so are the buckets and signs that it hashes to."""
    rows, stored = np.arange(len(hosts)), np.ceil(size / _SECTOR) * _SECTOR
    hosts[:, [_AT["header.number_of_sections"], _AT["section.count"]]] += 1
    hosts[:, _AT["header.sizeof_image"]] += np.ceil(size / _PAGE) * _PAGE
    buckets = _BY_NAME[0].stop - _BY_NAME[0].start
    bucket, sign = rng.integers(buckets, size=len(rows)), rng.choice([-1, 1], len(rows))
    for span, value in zip(_BY_NAME, (stored, size, entropy), strict=False):
        hosts[rows, span.start + bucket] += sign * value
    for flag in rng.integers(buckets, size=(_READ_ONLY_FLAGS, len(rows))):
        hosts[rows, _BY_NAME[3].start + flag] += rng.choice([-1, 1], len(rows))
    _resize(hosts, stored)
    _raise_to(hosts, "section.max_entropy", entropy)
    _raise_to(hosts, "section.max_size_ratio", stored / hosts[:, _SIZE])
    _raise_to(hosts, "section.max_vsize_ratio", 1)


def _copies(count: int, rng: np.random.Generator) -> Vectors:
    return np.asarray(_MOST_COPIES ** rng.uniform(-1, 1, count), np.float32)


def _append(hosts: Vectors, donors: Vectors, rng: np.random.Generator) -> None:
    append_bytes(hosts, donors, _copies(len(hosts), rng))


def _add_section(hosts: Vectors, donors: Vectors, rng: np.random.Generator) -> None:
    added = _add_bytes(hosts, donors, _copies(len(hosts), rng))
    _new_section(hosts, added, donors[:, _AT["general.entropy"]], rng)


def _add_imports(hosts: Vectors, donors: Vectors, rng: np.random.Generator) -> None:
    functions, libraries = _AT["imports.function_count"], _AT["imports.library_count"]
    for span, total in ((_FUNCTIONS, functions), (_LIBRARIES, libraries)):
        hosts[:, span] = np.maximum(hosts[:, span], donors[:, span])
        hosts[:, total] = hosts[:, span].sum(axis=1)
    # The longer import table needs a section of its own.
    hosts[:, _AT["datadirectories.import.address"]] = hosts[:, _AT["header.sizeof_image"]]
    hosts[:, _AT["datadirectories.import.size"]] = 20 * (hosts[:, libraries] + 1)
    size = _IMPORT_BYTES * (hosts[:, functions] + 1)
    _new_section(hosts, size, _entropy(donors[:, _CHARACTERS]), rng)


def _rename_section(hosts: Vectors, donors: Vectors, rng: np.random.Generator) -> None:
    """One name's size, virtual size and entropy move together to another name's bucket."""
    rows, sizes = np.arange(len(hosts)), _BY_NAME[1]
    old, new = (
        ((vectors[:, sizes] != 0) + rng.random(vectors[:, sizes].shape)).argmax(axis=1)
        for vectors in (hosts, donors)
    )
    sign = np.where(hosts[rows, sizes.start + old] * donors[rows, sizes.start + new] < 0, -1, 1)
    for span in _BY_NAME[:3]:
        value = hosts[rows, span.start + old]
        hosts[rows, span.start + old] = 0
        hosts[rows, span.start + new] += sign * value


def _swap_signature(hosts: Vectors, donors: Vectors, rng: np.random.Generator) -> None:
    """The donor's signature, or none if it has none. Too few bytes to move the histograms."""
    added = np.maximum(donors[:, _SIGNATURE_SIZE] - hosts[:, _SIGNATURE_SIZE], -hosts[:, _OVERLAY])
    hosts[:, _OVERLAY] += added
    _resize(hosts, added)
    signed, size = donors[:, _SIGNATURE_SIZE] > 0, donors[:, _SIGNATURE_SIZE]
    hosts[:, _SIGNATURE], hosts[:, _SIGNATURE_SIZE] = donors[:, _SIGNATURE], size
    hosts[:, _AT["datadirectories.security.address"]] = signed * (hosts[:, _SIZE] - size).clip(0)
    entropy = _AT["section.overlay_entropy"]
    only_signature = hosts[:, _OVERLAY] <= size
    hosts[only_signature, entropy] = (signed * donors[:, entropy])[only_signature]


def _swap_rich_header(hosts: Vectors, donors: Vectors, rng: np.random.Generator) -> None:
    hosts[:, _RICH_HEADER] = donors[:, _RICH_HEADER]


def _swap_header_fields(hosts: Vectors, donors: Vectors, rng: np.random.Generator) -> None:
    hosts[:, HEADER_FIELDS] = donors[:, HEADER_FIELDS]


EDITS: tuple[Callable[[Vectors, Vectors, np.random.Generator], None], ...] = (
    _swap_header_fields,
    _swap_rich_header,
    _rename_section,
    _add_imports,
    _add_section,
    _append,
    _swap_signature,
)


def edited(hosts: Vectors, donors: Vectors, chosen: Flags, rng: np.random.Generator) -> Vectors:
    """Copies of the hosts after the `EDITS` that each one's row of `chosen` marks."""
    variants = hosts.copy()
    for edit, rows in zip(EDITS, chosen.T, strict=True):
        part = variants[rows]
        edit(part, donors[rows], rng)
        variants[rows] = part
    return variants
