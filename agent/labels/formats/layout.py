"""Which field of an export holds what, told from the fields' names."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from agent.labels.formats.claims import HASH_KINDS

_NAMED_HASH = re.compile(
    r"(?:target|sample)?(?:file|threatinfo)?(?:hash|hashes)?(md5|sha1|sha256)"
    r"(?:hash|sum|checksum|digest|hashdata|string)?"
)
_ANY_HASH = ("hash", "hashes", "filehash", "hashvalue", "digest", "checksum")
_INDICATOR = ("indicatorvalue", "value", "indicator", "ioc", "iocvalue", "observable")
_HASH_TYPE = ("indicatortype", "ioctype", "hashtype", "algorithm")

# The first group that has a field wins: an analyst's word outranks an engine's.
_LABELS = (
    (
        "label",
        "analystverdict",
        "analystlabel",
        "threatinfoanalystverdict",
        "correction",
        "correctlabel",
        "truelabel",
        "groundtruth",
        "finalverdict",
    ),
    ("classification", "disposition", "resolution", "decision"),
    ("verdict", "determination", "judgement", "judgment", "assessment"),
    ("ismalicious", "ismalware", "malicious"),
)
# These say "closed" as often as "benign", so they give the label only when --as does not.
_LAST_RESORT = ("status", "result", "class")
_AUTHORS = ("analyst", "author", "reviewer", "reviewedby", "labelledby", "labeledby", "createdby")
_NOTES = ("note", "notes", "comment", "comments", "reason", "title", "description")
_NAMES = ("path", "filepath", "filename", "file", "name")
_GUESSES = ("verdict", "malicious", "reason", "source")
_TOOL_FIELDS = ("toids", "deleted", "objectname", "attributetag", "tag", "expirationtime", "state")


@dataclass(frozen=True)
class Layout:
    """Positions of fields. A hash comes with its length in hex digits, or 0 for any."""

    hashes: tuple[tuple[int, int], ...]
    hash_type: int | None
    labels: tuple[int, ...]
    labels_are_flags: bool
    labels_are_vague: bool
    author: int | None
    note: int | None
    hints: tuple[int, ...]
    # The fields by which MISP, Defender and `insitu label list` say that a row no longer holds.
    tool: dict[str, int]
    # Where a model's guess stands, as in what `insitu scan` and `insitu review` write.
    guess: int | None


def field_key(name: str) -> str:
    """The daemon's events have their own fields under `insitu.`."""
    return re.sub(r"^insitu\.|[\W_]+", "", name).casefold()


def layout_of(header: Sequence[str], label_column: str | None, has_default: bool) -> Layout:
    keys = [field_key(name) for name in header]
    from_scan = "verdict" in keys and not {"threshold", "model"}.isdisjoint(keys)
    guessed = from_scan or ("score" in keys and not {"verdict", "malicious"}.isdisjoint(keys))

    def first(names: Sequence[str]) -> int | None:
        return next((keys.index(name) for name in names if name in keys), None)

    guess = first(_GUESSES[:2]) if guessed else None
    human = ["" if guessed and key in _GUESSES else key for key in keys]
    if label_column is None:
        action = ("action",) if "indicatortype" in keys else ()
        groups: Sequence[Sequence[str]] = (*_LABELS, action, () if has_default else _LAST_RESORT)
        candidates = human
    else:
        groups, candidates = [[field_key(label_column)]], human if from_scan else keys
    found = ([p for p, key in enumerate(candidates) if key in group] for group in groups)
    labels = tuple(next(filter(None, found), ()))

    lengths = {kind: length for length, kind in HASH_KINDS.items()}
    named = [(p, lengths[m[1]]) for p, m in enumerate(map(_NAMED_HASH.fullmatch, keys)) if m]
    hashes = named + [(p, 0) for p, key in enumerate(keys) if key in _ANY_HASH]
    hash_type = None if named else first(_HASH_TYPE)
    if not hashes and (indicator := first(_INDICATOR)) is not None:
        hashes, hash_type = [(indicator, 0)], first((*_HASH_TYPE, "type"))

    author = first(_AUTHORS)
    tool = {key: p for p, key in enumerate(keys) if key in _TOOL_FIELDS}
    taken = {author, *labels, *(p for p, _ in hashes)}
    taken.update(p for p, key in enumerate(keys) if key in _NAMES or key != human[p])
    return Layout(
        hashes=tuple(sorted(hashes, key=lambda pair: -pair[1])),
        hash_type=hash_type,
        labels=labels,
        labels_are_flags=any(keys[p] in _LABELS[-1] for p in labels),
        labels_are_vague=not label_column and any(keys[p] in _LAST_RESORT for p in labels),
        author=author,
        note=first([name for name in _NOTES if name in human]),
        hints=tuple(p for p in range(len(keys)) if p not in taken),
        tool=tool,
        guess=guess,
    )
