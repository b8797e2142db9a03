"""Which field of an export holds what, told from the fields' names."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from agent.labels.formats.exclusions import EXCLUDING_FIELDS
from agent.labels.formats.field_names import HashName, hash_name, names_something_else, path_of
from vendor_kit.tables.words import is_judgement


class Authority(IntEnum):
    """Whose word a field holds. The lowest that a record has gives its label."""

    ANALYST = 0
    CASE = 1
    ENGINE = 2
    FLAG = 3
    RULE = 4
    NONE = 5


# These names mean a label only on the record itself: `machine.label` is none.
_LABELS = {
    Authority.ANALYST: "label correction",
    Authority.CASE: "classification disposition resolution decision",
    Authority.ENGINE: "verdict verdictid determination judgement judgment assessment",
    Authority.FLAG: "ismalicious ismalware malicious",
}
# These mean one however deep they are nested.
_NESTED_LABELS = {
    Authority.ANALYST: "analystverdict analystlabel correctlabel truelabel groundtruth "
    "finalverdict manualverdict reviewverdict userverdict",
    Authority.CASE: "resolutionstatus closereason closingreason workflowreason",
}
# These say "closed" as often as "benign", so only a word of judgement in them counts.
_VAGUE_LABELS = ("status", "result", "class", "labels", "indicatortypes")
_INDICATORS = (
    "indicatorvalue",
    "iocvalue",
    "observablevalue",
    "value",
    "indicator",
    "ioc",
    "observable",
)
_HASH_TYPES = ("indicatortype", "ioctype", "hashtype", "algorithm", "datatype", "observabletype")
_AUTHORS = ("analyst", "author", "reviewer", "reviewedby", "labelledby", "labeledby", "createdby")
_NOTES = ("note", "notes", "comment", "comments", "reason", "title", "description")
_NAMES = ("path", "filepath", "filename", "file", "name")
_GUESSES = ("verdict", "malicious", "reason", "source")
# In these, "allowed" and "trusted" tell what a tool did or what a signature is.
_EVENT_FIELD = re.compile(
    "^act$|action|outcome|result|status|disposition|decision|sign|trust|verif"
)

ANY_HASH = HashName(0, (False, True, 0))


class HashField(NamedTuple):
    """`type_at` is the position of the field that names the algorithm, if there is one."""

    position: int
    name: HashName
    type_at: int | None = None


@dataclass(frozen=True)
class Layout:
    """Positions of fields."""

    # One group for each file that the record may be about, the likeliest first.
    hashes: tuple[tuple[HashField, ...], ...]
    labels: tuple[tuple[Authority, tuple[int, ...]], ...]
    vague_labels: tuple[int, ...]
    # Fields such as `is_false_positive`, each with the word that it says when it is true.
    flags: tuple[tuple[int, str], ...]
    author: int | None
    note: int | None
    # Other text, which may contradict --as. `events` is the part that tells what a tool did.
    hints: tuple[int, ...]
    events: frozenset[int]
    tags: tuple[int, ...]
    # The record's own fields, by `field_key`, and those of them that can rule it out.
    own: dict[str, int]
    excluding: dict[str, int]
    # Where a model's guess stands, as in what `insitu scan` and `insitu review` write.
    guess: int | None
    # The path and name of a file that the record is about, as ECS writes them.
    file_names: tuple[int, ...]


@lru_cache(maxsize=512)
def layout_of(
    header: tuple[str, ...], label_column: str | None = None, hash_column: str | None = None
) -> Layout:
    """Find the fields by name. Nested fields are named as in ECS: `file.hash.sha256`."""
    paths = list(map(path_of, header))
    hashes = _chosen_hash(paths, hash_column) if hash_column else _hash_fields(header, paths)
    # A field is the record's own if it stands at the top, or on the way down to a hash.
    levels = {paths[f.position][:n] for f in hashes for n in range(len(paths[f.position]))} | {()}
    own: dict[str, int] = {}
    for position in sorted(range(len(paths)), key=lambda p: -len(paths[p])):
        if paths[position][:-1] in levels:
            own.setdefault(paths[position][-1], position)
        elif len(paths[position]) == 2:
            own.setdefault("".join(paths[position]), position)

    from_scan = "verdict" in own and not own.keys().isdisjoint(("threshold", "model"))
    is_guess = from_scan or ("score" in own and not own.keys().isdisjoint(_GUESSES[:2]))
    guesses = {own[key] for key in _GUESSES if is_guess and key in own}

    def among(keys: Sequence[str]) -> tuple[int, ...]:
        return tuple(own[key] for key in keys if key in own and own[key] not in guesses)

    if label_column:
        named = tuple(p for p in _named(paths, label_column) if not (from_scan and p in guesses))
        labels = {Authority.ANALYST: named}
    else:
        labels = _label_fields(paths, levels, guesses)
    is_indicator_list = any(field.type_at is not None for field in hashes)
    rules = among(["action"]) if is_indicator_list else ()
    if "indicatortype" in own and not label_column:
        labels[Authority.RULE] = rules
    first_labels = next(filter(None, labels.values()), ())
    taken = {*first_labels, *guesses, *among(_AUTHORS), *(field.position for field in hashes)}
    hints = tuple(
        p
        for p, path in enumerate(paths)
        if p not in taken and path[-1] not in _NAMES and _is_near(header[p], path, levels)
    )
    return Layout(
        hashes=tuple(tuple(group) for _, group in groupby(hashes, lambda f: f.name.rank)),
        labels=tuple((authority, found) for authority, found in labels.items() if found),
        vague_labels=among(_VAGUE_LABELS) + rules,
        flags=tuple(
            (p, word)
            for p in hints
            if paths[p][:-1] in levels and is_judgement(word := paths[p][-1].removeprefix("is"))
        ),
        author=next(iter(among(_AUTHORS)), None),
        note=next(iter(among(_NOTES)), None),
        hints=hints,
        events=frozenset(p for p in hints if _EVENT_FIELD.search(paths[p][-1])) - set(rules),
        tags=tuple(p for p in hints if paths[p][-1].endswith(("tag", "tags"))),
        own=own,
        excluding={key: p for key, p in own.items() if key in EXCLUDING_FIELDS},
        guess=next((own[key] for key in _GUESSES[:2] if is_guess and key in own), None),
        file_names=tuple(
            p for p, x in enumerate(paths) if x in (("file", "path"), ("file", "name"))
        ),
    )


def _named(paths: Sequence[tuple[str, ...]], name: str) -> list[int]:
    """Find the field that a user named, in full or else by its end."""
    wanted = path_of(name)
    whole = [p for p, path in enumerate(paths) if "".join(path) == "".join(wanted)]
    return whole or [p for p, path in enumerate(paths) if path[-len(wanted) :] == wanted]


def _chosen_hash(paths: Sequence[tuple[str, ...]], name: str) -> list[HashField]:
    return [HashField(position, ANY_HASH) for position in _named(paths, name)]


def _hash_fields(header: Sequence[str], paths: Sequence[tuple[str, ...]]) -> list[HashField]:
    """Give the fields that may hold a whole file's hash, the likeliest first."""
    positions = {path: position for position, path in reversed(list(enumerate(paths)))}

    def sibling(position: int, keys: Sequence[str]) -> int | None:
        places = (
            (*paths[position][:-1], key, *more) for key in keys for more in ((), ("typename",))
        )
        return next((positions[place] for place in places if place in positions), None)

    found = [
        HashField(position, name, None if name.length else sibling(position, _HASH_TYPES))
        for position, name in enumerate(map(hash_name, header))
        if name
    ]
    if found:
        return sorted(found, key=lambda field: (field.name.rank, -field.name.length))
    # A list of indicators has one field for values of every type.
    for key in (*_INDICATORS, "data"):
        for position, path in enumerate(paths):
            if path[-1] != key or names_something_else(header[position]):
                continue
            type_at = sibling(position, ("datatype",) if key == "data" else (*_HASH_TYPES, "type"))
            is_flag = key == "ioc" and sibling(position, ["datatype"]) is not None
            if not is_flag and (type_at is not None or (len(path) == 1 and key != "data")):
                return [HashField(position, ANY_HASH, type_at)]
    return [HashField(p, ANY_HASH) for p, path in enumerate(paths) if path == ("pattern",)]


def _label_fields(
    paths: Sequence[tuple[str, ...]], levels: set[tuple[str, ...]], guesses: set[int]
) -> dict[Authority, tuple[int, ...]]:
    labels = {}
    for authority, names in _LABELS.items():
        own, nested = set(names.split()), set(_NESTED_LABELS.get(authority, "").split())
        # Deeper down, `malicious` counts the engines that said so.
        near = {()} if authority is Authority.FLAG else levels
        labels[authority] = tuple(
            p
            for p, path in enumerate(paths)
            if p not in guesses
            and (
                (path[-1] in own and path[:-1] in near)
                or (len(path) == 2 and path[0] in own and path[1] in ("value", "name"))
                or not nested.isdisjoint((path[-1], "".join(path[-2:])))
            )
        )
    return labels


def _is_near(name: str, path: tuple[str, ...], levels: set[tuple[str, ...]]) -> bool:
    """Further away stand the opinions of single engines and the texts of rules."""
    if path[-2:] == ("event", "category"):  # "malware" in any alert of an antivirus
        return False
    return path[:-1] in levels or (
        path[:-2] in levels and not names_something_else(name.rpartition(".")[0])
    )
