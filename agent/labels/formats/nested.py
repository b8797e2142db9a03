"""Find the records in a tree of objects and lists, as JSON, XML and reports in text give them.

An object with a file's hash is a record, and the files in its lists are only mentioned. Any other
object is a wrapper, such as a page, a case or an event, and what it says holds for its records.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count, islice
from typing import NamedTuple

from agent.labels.formats import stix
from agent.labels.formats.claims import MAX_ROWS, HashClaim, PassedOver, digest_in, too_many_rows
from agent.labels.formats.field_names import field_key, hash_name, names_something_else, wraps
from agent.labels.formats.labelling import Labelling
from agent.labels.formats.layout import Authority, Layout
from agent.labels.formats.records import (
    NO_CONTEXT,
    PROCESS_ONLY,
    SEVERAL_FILES,
    Context,
    FileHash,
    exclusion,
    read_record,
    record_hash,
    stated_words,
    text_at,
    vague_words,
)
from vendor_kit.common.errors import InsituError
from vendor_kit.tables.words import MALICIOUS

MAX_DEPTH = 24

# Where APIs put their records. Under any other key, a hash must name its algorithm.
PAGES = frozenset(
    "response value data result results items records rows hits resources events alerts".split()  # noqa: SIM905
)
_FILES = frozenset("hashes files samples indicators iocs labels corrections".split())  # noqa: SIM905
_EXHIBITS = frozenset(
    "event attribute object objects observables artifacts evidence evidences entities".split()  # noqa: SIM905
)
_ALGORITHMS = ("algorithm", "hashtype", "alg", "type")
_DIGESTS = ("value", "hashvalue", "simplehashvalue", "content", "hash")
_OCSF_ALGORITHMS = {"1": "md5", "2": "sha1", "3": "sha256"}
_HASHES_IN_MESSAGE = re.compile(r"\nHash(?:es)?: (\w+=\S+)")


class _Record(NamedTuple):
    cells: list[str]
    layout: Layout
    found: FileHash | str
    context: Context

    @property
    def is_process(self) -> bool:
        types = (self.cells[p] for key, p in self.layout.own.items() if key.endswith("type"))
        is_process = isinstance(self.found, FileHash) and self.found.field.name.is_process
        return is_process or any("process" in kind.lower() for kind in types)


def tree_claims(
    name: str, where: str, tree: object, labelling: Labelling, context: Context = NO_CONTEXT
) -> Iterator[HashClaim | PassedOver]:
    """Yield what each record in `tree` says. `name` is the file's, and `where` the tree's place."""
    records = _Search(name, labelling).records(tree, context, 0, expected=True)
    first = list(islice(records, 2))
    items = count(1)
    for batch in (first, records):
        for cells, layout, _, outer in batch:
            place = where if len(first) == 1 else f"{where}, item {next(items)}"
            yield read_record(place, cells, layout, labelling, outer)


def too_deep(name: str) -> InsituError:
    """The refusal of a tree that is deeper than `MAX_DEPTH`."""
    return InsituError(f"{name} is nested too deeply for an export.", "Give one record a line.")


class _Search:
    def __init__(self, name: str, labelling: Labelling) -> None:
        self.name, self.labelling = name, labelling

    def records(
        self, value: object, context: Context, depth: int, expected: bool
    ) -> Iterator[_Record]:
        """Where records are `expected`, one without a hash is given too, to be reported."""
        if depth > MAX_DEPTH:
            raise too_deep(self.name)
        if isinstance(value, list | dict) and len(value) > MAX_ROWS:
            raise too_many_rows(self.name)
        if isinstance(value, dict) and (items := _as_list(value)) is not None:
            value = items
        if isinstance(value, list):
            for item in stix.with_references(value):
                yield from self.records(_as_row(item), context, depth + 1, expected)
        elif isinstance(value, dict):
            yield from self._in_object(value, context, depth, expected)
        elif expected:
            yield self._record({"hash": _text(value)}, context)

    def _record(self, fields: Mapping[str, str], context: Context) -> _Record:
        cells, layout = list(fields.values()), self.labelling.layout(fields)
        return _Record(cells, layout, record_hash(cells, layout), context)

    def _in_object(
        self, value: dict[str, object], context: Context, depth: int, expected: bool
    ) -> Iterator[_Record]:
        fields = _flattened(value)
        if "Attribute" in value and "name" in fields:  # MISP: "file", or else "pe-section"
            fields["object_name"] = fields["name"]
        if hashes := stix.pattern_hashes(fields.get("pattern", "")):
            yield from (self._record(fields | one, context) for one in hashes)
            return
        record = self._record(fields, context)
        if isinstance(record.found, FileHash):
            field = record.found.field
            is_explicit = field.name.length or field.type_at is not None
            if (expected or is_explicit) and not self._has_rows(value, record.found):
                yield record
                return
        elif record.found in (PROCESS_ONLY, SEVERAL_FILES):
            yield record
            return
        is_empty = True
        for inner in self._in_wrapper(value, record, depth):
            is_empty = False
            yield inner
        if is_empty and expected and not any(v == [] and _is_page(k) for k, v in value.items()):
            yield record

    def _has_rows(self, value: dict[str, object], found: FileHash) -> bool:
        """A page's own checksum, or the query that it answers, is not one of its records."""
        if found.field.name.length and not found.field.name.rank[2]:
            return False
        lists = (v for key, v in value.items() if isinstance(v, list) and _is_page(key))
        items = (item for items in lists for item in items[:10] if isinstance(item, dict))
        return any(
            isinstance(self._record(_flattened(item), NO_CONTEXT).found, FileHash) for item in items
        )

    def _in_wrapper(
        self, value: dict[str, object], wrapper: _Record, depth: int
    ) -> Iterator[_Record]:
        parts = [(key, part) for key, part in value.items() if isinstance(part, list | dict)]
        if not parts:
            return
        context = self._context(wrapper)
        exhibits: list[_Record] = []
        for key, part in parts:
            name = field_key(key)
            # CrowdStrike's pages have `resources`, and so have PE files.
            if names_something_else(key) and not (name == "resources" and depth == 0):
                continue
            is_heading, named = self.labelling.is_telling(key), hash_name(key)
            inner = context._replace(hints=(*context.hints, key)) if is_heading else context
            is_list = name in PAGES or name in _FILES or is_heading or bool(named)
            if isinstance(part, list) and name in ("resources", "labels"):  # strings are ids, tags
                part = [item for item in part if isinstance(item, dict)]
            expected = (is_list or name in _EXHIBITS or wraps(key)) and bool(part)
            found = self.records(part, inner, depth + 1, expected)
            if is_list:
                yield from found
            else:
                exhibits += found
        yield from self._apportioned(exhibits)

    def _context(self, wrapper: _Record) -> Context:
        cells, layout, _, outer = wrapper
        authority, words = stated_words(cells, layout, self.labelling)
        if not self.labelling.column:
            words = list(filter(self.labelling.knows, words))
            if not words and (words := vague_words(cells, layout, self.labelling)):
                authority = Authority.CASE
        if not any(words):
            authority, words = outer.authority, list(outer.words)
        tags = (tag.strip() for position in layout.tags for tag in cells[position].split(","))
        return Context(
            authority,
            words,
            (*outer.hints, *tags),
            outer.excluded or exclusion(cells, layout),
            text_at(cells, layout.author) or outer.author,
        )

    def _apportioned(self, exhibits: Sequence[_Record]) -> Iterator[_Record]:
        """A false alarm clears all of a case's files, but a true one needs only one to be bad."""
        files = {
            r.found.digest for r in exhibits if isinstance(r.found, FileHash) and not r.is_process
        }
        for record in exhibits:
            context = record.context
            is_true = MALICIOUS in map(self.labelling.label_of, context.words)
            if record.is_process and (is_true or (files and self.labelling.default == MALICIOUS)):
                reason = "it is a process in an alert, which need not be malware itself"
                context = context._replace(excluded=reason)
            elif is_true and len(files) > 1:
                context = context._replace(words=(), hints=(*context.hints, *context.words))
            yield record._replace(context=context)


def _is_page(key: str) -> bool:
    return field_key(key) in PAGES


def _as_list(value: dict[str, object]) -> list[object] | None:
    """Give the records of an object that is keyed by hash or by name, or that is a table."""
    if not value:
        return None
    if digest_in(next(iter(value))):
        return [
            {"hash": digest} | (said if isinstance(said, dict) else {"label": said})
            for digest, said in value.items()
        ]
    columns, rows = (
        value.get("columns", value.get("fields")),
        value.get("rows", value.get("values")),
    )
    if isinstance(columns, list) and isinstance(rows, list):
        names = list(_names(columns))
        return [dict(zip(names, r, strict=False)) if isinstance(r, list) else r for r in rows]
    first = next(iter(value.values()))
    if (
        isinstance(first, dict)
        and len(value) > 1
        and all(isinstance(v, dict) and v.keys() == first.keys() for v in value.values())
        and not any(hash_name(f"{key}.sha256") is None for key in value if "." not in key)
        and not {"file", "process"} & value.keys()
    ):
        return list(value.values())
    return None


def _as_row(item: object) -> object:
    """A list of one hash and some words is a row without a header."""
    if not isinstance(item, list) or any(isinstance(cell, list | dict) for cell in item):
        return item
    cells = list(map(_text, item))
    if not (words := [cell for cell in cells if not digest_in(cell)]):
        return item
    return {"hash": ", ".join(filter(digest_in, cells)), "status": ", ".join(words)}


def _flattened(record: Mapping[str, object], prefix: str = "") -> dict[str, str]:
    """Name nested fields as ECS does: file.hash.sha256. Lists of records are left out."""
    fields = {}
    for key, value in record.items():
        name = prefix + key
        if isinstance(value, str):
            fields[name] = value.strip()
            if "\nHash" in value and (match := _HASHES_IN_MESSAGE.search(value)):
                fields.setdefault("hashes", match[1])
        elif isinstance(value, dict):
            if prefix.count(".") < 8:
                fields.update(_flattened(value, f"{name}."))
        elif not isinstance(value, list):
            fields[name] = _text(value)
        elif hash_name(key):
            fields.update(_hashes_of_one_file(name, value))
        elif field_key(key) not in PAGES:
            fields[name] = ", ".join(filter(None, _names(value[:100])))
    return fields


def _hashes_of_one_file(name: str, items: list[object]) -> dict[str, str]:
    """Read `[{"algorithm": "MD5", "value": ...}]`, or a bare hash of each length."""
    if len(items) > 10:
        return {}
    pairs = list(filter(None, map(_algorithm_and_digest, items)))
    if pairs:
        is_one = len(dict(pairs)) == len(pairs)
        return {f"{name}.{algorithm}": digest for algorithm, digest in pairs if is_one}
    digests = list(filter(None, map(digest_in, map(_text, items))))
    is_one = len(set(map(len, digests))) == len(digests) and name != "hashes"
    return {name: ", ".join(digests)} if is_one else {}


def _algorithm_and_digest(item: object) -> tuple[str, str] | None:
    if not isinstance(item, dict):
        return None
    fields = {field_key(key): _text(value) for key, value in item.items()}
    named = (fields[key] for key in _ALGORITHMS if key in fields)
    algorithm = next(named, _OCSF_ALGORITHMS.get(fields.get("algorithmid", "")))
    digest = next((fields[key] for key in _DIGESTS if key in fields), None)
    return (algorithm, digest) if algorithm and digest else None


def _names(items: Iterable[object]) -> Iterator[str]:
    return (_text(item.get("name") if isinstance(item, dict) else item) for item in items)


def _text(value: object) -> str:
    return "" if value is None or isinstance(value, list | dict) else str(value).strip()
