"""JSON Lines, and the JSON documents of MISP, Defender and other APIs."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import count

from agent.labels.formats.claims import (
    MAX_ROWS,
    NO_HASH,
    HashClaim,
    PassedOver,
    digest_in,
    too_many_rows,
)
from agent.labels.formats.labelling import Labelling
from agent.labels.formats.layout import layout_of
from agent.labels.formats.records import judge_record
from vendor_kit.common.errors import InsituError

_MAX_DEPTH = 16
_MAX_VALUES = 32_000_000
_LEAST_CHARACTERS_PER_OBJECT = 24  # on average; a hash alone has 32
# Where APIs put their records.
_ENVELOPES = frozenset(
    [
        "response",
        "event",
        "attribute",
        "object",
        "value",
        "indicators",
        "data",
        "result",
        "results",
        "items",
        "records",
        "rows",
        "hits",
        "_source",
        "resources",
        "hashes",
        "files",
        "labels",
        "corrections",
    ]
)
_BETWEEN = re.compile(r"(?:[\s\ufeff]+|```\w*|(?://|#)[^\r\n]*)*+")

_layout_of = lru_cache(maxsize=256)(layout_of)


def looks_like_json(start: str) -> bool:
    text = start[_skip(start, 0) :]
    return re.match(r'\{\s*["}]|\[\s*[{"\]]', text) is not None


def json_claims(name: str, text: str, labelling: Labelling) -> Iterator[HashClaim | PassedOver]:
    _check_size(name, text)
    for line, document in _documents(name, text):
        items = count(1)
        for record in _records(name, document, 0):
            where = f"row {line}" if record is document else f"row {line}, item {next(items)}"
            fields = _flattened(record) if isinstance(record, dict) else {"hash": _text(record)}
            layout = _layout_of(tuple(fields), labelling.column, labelling.default is not None)
            if layout.hashes:
                yield judge_record(where, list(fields.values()), layout, labelling)
            else:
                yield PassedOver(where, NO_HASH)


def _check_size(name: str, text: str) -> None:
    """Count before parsing, which takes 80 bytes for each `{}`."""
    objects, lines = text.count("{") + text.count("["), text.count("\n{") + text.startswith("{")
    if lines > MAX_ROWS or objects > max(MAX_ROWS, len(text) // _LEAST_CHARACTERS_PER_OBJECT):
        raise too_many_rows(name)
    if text.count(",") > _MAX_VALUES:
        raise InsituError(f"{name} has more than {_MAX_VALUES:,} values.", "Export it in parts.")


def _skip(text: str, position: int) -> int:
    match = _BETWEEN.match(text, position)
    return match.end() if match else position


def _documents(name: str, text: str) -> Iterator[tuple[int, object]]:
    """Yield each top-level value with its line, whether it takes one line or many."""
    decoder = json.JSONDecoder(object_pairs_hook=_object)
    line, counted, position = 1, 0, 0
    while (position := _skip(text, position)) < len(text):
        line += text.count("\n", counted, position)
        counted = position
        try:
            document, position = decoder.raw_decode(text, position)
        except RecursionError as error:
            raise _too_deep(name) from error
        except ValueError as error:
            raise InsituError(
                f"{name}, from row {line}, is not valid JSON: {error}.",
                "Mend it there, or export it again if it is cut short.",
            ) from error
        yield line, document


def _object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        for key, value in pairs:
            if fields[key] != value:
                raise ValueError(f"the key {key[:80]!r} has two values")
    return fields


def _records(name: str, value: object, depth: int) -> Iterator[object]:
    if depth > _MAX_DEPTH:
        raise _too_deep(name)
    if isinstance(value, list | dict) and len(value) > MAX_ROWS:
        raise too_many_rows(name)
    if isinstance(value, list):
        for item in value:
            yield from _records(name, item, depth + 1)
    elif not isinstance(value, dict):
        yield value
    elif value and digest_in(next(iter(value))):
        for digest, said in value.items():
            yield {"hash": digest} | (said if isinstance(said, dict) else {"label": said})
    elif not (inner := _enclosed(value)):
        yield value
    else:
        # An object of MISP's says what its attributes describe, and whether they still stand.
        inherited = {"object_name": value["name"]} if {"Attribute", "name"} <= set(value) else {}
        if inherited and value.get("deleted"):
            inherited["deleted"] = value["deleted"]
        for part in inner:
            for record in _records(name, part, depth + 1):
                yield record | inherited if inherited and isinstance(record, dict) else record


def _enclosed(value: dict[str, object]) -> list[object]:
    """Give what an envelope holds. A record is no envelope, whatever lists it has."""
    inner = [v for k, v in value.items() if isinstance(v, list | dict) and k.lower() in _ENVELOPES]
    if inner:
        layout = _layout_of(tuple(_flattened(value, lists=False)), None, True)
        if layout.hashes or layout.labels:
            return []
    return list(inner)


def _flattened(record: dict[str, object], prefix: str = "", lists: bool = True) -> dict[str, str]:
    """Name nested fields as ECS does: file.hash.sha256."""
    fields = {}
    for key, value in record.items():
        if isinstance(value, str):
            fields[prefix + key] = value.strip()
        elif isinstance(value, dict):
            if prefix.count(".") < 3:
                fields.update(_flattened(value, f"{prefix}{key}.", lists))
        elif not isinstance(value, list):
            fields[prefix + key] = _text(value)
        elif lists:
            names = (item.get("name") if isinstance(item, dict) else item for item in value)
            fields[prefix + key] = ", ".join(filter(None, map(_text, names)))
    return fields


def _text(value: object) -> str:
    return "" if value is None or isinstance(value, list | dict) else str(value).strip()


def _too_deep(name: str) -> InsituError:
    return InsituError(f"{name} is nested too deeply for an export.", "Give one record a line.")
