"""Parse JSON, JSON Lines and XML, within limits, into the trees that `nested` searches."""

import json
import re
from collections.abc import Iterator
from xml.etree import ElementTree

from agent.labels.formats.claims import MAX_ROWS, Claim, ExportWarning, too_many_rows
from agent.labels.formats.field_names import field_key
from agent.labels.formats.labelling import Labelling
from agent.labels.formats.nested import MAX_DEPTH, PAGES, too_deep, tree_claims
from vendor_kit.common.errors import InsituError

_MAX_VALUES = 32_000_000
_MAX_TAGS = 4_000_000
_LEAST_CHARACTERS_PER_OBJECT = 24  # on average; a hash alone has 32
_BETWEEN = re.compile(r"(?:[\s\ufeff]+|```\w*|(?://|#)[^\r\n]*)*+")
_NEXT_PAGE = re.compile(
    r"(?:odata|has)?next(?:link|page|url|cursor|token|pagetoken|offset)?|(?:has)?more"
)
_TOTAL = re.compile(r"total(?:count|items|results|records)?|odatacount|num(?:found|results)")
_ABOUT_THE_PAGE = ("meta", "metadata", "pagination", "paging", "pageinfo", "links", "hits")


def looks_like_json(start: str) -> bool:
    """Does a file that begins so hold JSON?"""
    return re.match(r'\{\s*["}]|\[\s*[{["\]]', start[_skip(start, 0) :]) is not None


def looks_like_xml(start: str) -> bool:
    """Does a file that begins so hold XML? A syslog line begins with a number in brackets."""
    return re.match(r"[\s\ufeff]*<[?!A-Za-z]", start) is not None


def json_claims(name: str, text: str, labelling: Labelling) -> Iterator[Claim]:
    """Read one JSON document or many, and warn if they are only some of an API's pages."""
    _check_size(name, text)
    held, total, has_next = 0, 0, False
    for line, document in _documents(name, text):
        yield from tree_claims(name, f"row {line}", document, labelling)
        if isinstance(document, dict) and (rows := _rows_on_page(document)):
            facts = dict(_page_facts(document))
            held += rows
            has_next = any(_NEXT_PAGE.fullmatch(key) and value for key, value in facts.items())
            totals = (value for key, value in facts.items() if _TOTAL.fullmatch(key))
            total = max((value for value in totals if isinstance(value, int)), default=0)
    if has_next or total > held:
        share = f", with {held:,} of {total:,} records" if total > held else ""
        yield ExportWarning(
            f"The export is one page of several{share}. Import the other pages too."
        )


def _rows_on_page(page: dict[str, object], depth: int = 0) -> int:
    for key, value in page.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            if field_key(key) in PAGES or field_key(key) in ("objects", "indicators"):
                return len(value)
        elif isinstance(value, dict) and depth < 2 and field_key(key) in PAGES:
            return _rows_on_page(value, depth + 1)
    return 0


def _page_facts(page: dict[str, object], depth: int = 0) -> Iterator[tuple[str, object]]:
    for name, value in page.items():
        key = field_key(name)
        if not isinstance(value, dict):
            yield key, value
        elif key == "total":  # Elasticsearch
            yield key, value.get("value")
        elif depth < 2 and (key in _ABOUT_THE_PAGE or key in PAGES):
            yield from _page_facts(value, depth + 1)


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
            raise too_deep(name) from error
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


def xml_claims(name: str, text: str, labelling: Labelling) -> Iterator[Claim]:
    """Read XML as if it were JSON: attributes and elements are both fields."""
    if text.count("<") + text.count("=") > _MAX_TAGS:
        raise InsituError(f"{name} has over {_MAX_TAGS:,} tags and attributes.", "Export less.")
    # Windows writes events with no root. Within one, no entity can be declared either.
    body = re.sub(r"^[\s\ufeff]*<\?xml[^>]*>", "", text)
    try:
        root = ElementTree.fromstring(f"<root>{body}</root>")
    except ElementTree.ParseError as error:
        raise InsituError(
            f"{name} is not plain XML: {error}.",
            "Export it again as CSV, JSON, or XML without a DOCTYPE.",
        ) from error
    yield from tree_claims(name, "XML", [_tree(name, child, 0) for child in root], labelling)


def _tree(name: str, element: ElementTree.Element, depth: int) -> dict[str, object]:
    if 2 * depth > MAX_DEPTH:
        raise too_deep(name)
    fields: dict[str, object] = {_local(key): value for key, value in element.attrib.items()}
    if _local(element.tag) == "IndicatorItem":  # OpenIOC
        context = element.find("{*}Context")
        return {
            "indicator_type": "" if context is None else context.get("search", ""),
            "value": element.findtext("{*}Content", ""),
            "enabled": fields.get("condition") in ("is", "contains")
            and fields.get("negate") != "true",
        }
    children: dict[str, list[object]] = {}
    for child in element:
        tag, text = _local(child.tag), (child.text or "").strip()
        if len(child) or (child.attrib and not text):
            inner = _tree(name, child, depth + 1)
            # CybOX: <Hashes><Hash>, each with a type and a value.
            hashes = inner.get("Hash") if tag == "Hashes" else None
            children.setdefault(tag, []).extend(hashes if isinstance(hashes, list) else [inner])
        elif kind := child.get("type", child.get("algorithm")) if tag.lower() == "hash" else None:
            children.setdefault(kind, []).append(text)
        else:
            children.setdefault(child.get("Name", tag), []).append(text)  # <Data Name="Hashes">
    for tag, items in children.items():
        fields[tag] = items[0] if len(items) == 1 and isinstance(items[0], str) else items
    return fields


def _local(name: str) -> str:
    return name.rpartition("}")[2]
