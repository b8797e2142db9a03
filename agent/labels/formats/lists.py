"""Text without a header: lists of hashes, reports of `Name: value` lines, and `key=value` logs."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain

from agent.labels.formats.claims import HASH_PATTERN, NO_HASH, HashClaim, PassedOver, digest_in
from agent.labels.formats.field_names import (
    SECTION_NAME,
    hash_name,
    names_other_digest,
    names_something_else,
)
from agent.labels.formats.labelling import Labelling
from agent.labels.formats.nested import tree_claims
from agent.labels.formats.records import GUESS_ONLY, Context, hash_claim
from vendor_kit.tables.sheet import Row, Sheet, shown

HOLDS_HASH = re.compile(r"[0-9a-fA-F]{32}")

# sha256sum, its --tag form, and PowerShell's Get-FileHash.
_CHECKSUM_LINE = re.compile(
    rf"\\?(?P<sum>{HASH_PATTERN}) (?:\*| +(?P<name>.*))"
    rf"|\\?(?:MD5|SHA1|SHA2?-?256) ?(?:\(.*\) ?= | +)(?P<tagged>{HASH_PATTERN})(?!\S)"
)
_FIELD = re.compile(
    rf"\s*(?:[-*] )?(?!{HASH_PATTERN})([A-Za-z][\w .()/-]{{1,40}}?)[ \t]*"
    rf"[:=](?:\s+|$|(?=(?:{HASH_PATTERN})\s*$))(.*)",
    re.DOTALL,
)
_KEY = re.compile(r"(?:^|[\s,;|])([A-Za-z][\w.-]{0,60})=")
_PHRASE_END = re.compile(r" - |[,;:#()]")
_SCORE = re.compile(r"^[01]\.\d+$|\bscore [01]\.\d")
_AROUND_HASH = re.compile(rf"(?:^|(?<=\s))({HASH_PATTERN})(?=[\s:]|$)")
_MOST_FIELDS = 10_000


def is_fields(line: str) -> bool:
    """Is this a line of a report or of a log, which names its own values?"""
    return bool(_FIELD.match(line)) or len(_KEY.findall(line)) > 1


def list_claims(sheet: Sheet, place: str, labelling: Labelling) -> Iterator[HashClaim | PassedOver]:
    """Yield what each line says, or each block of lines that describes one file."""
    heading, other_kind, end = sheet.worksheet, "", 0
    for rows in _blocks(sheet):
        if end and rows[0][0] > end + 1:  # An empty line ends a list of other digests.
            other_kind, end = "", 0
        reason = f"it is listed under {shown(other_kind)}" if other_kind else None
        context = Context(hints=[heading], excluded=reason)
        if fields := _report(rows):
            yield from tree_claims(sheet.name, f"{place} {rows[0][0]}", fields, labelling, context)
            end = rows[-1][0]
            continue
        for row in rows:
            where, line = f"{place} {row[0]}", row[1].strip()
            if HOLDS_HASH.search(line) and not line.startswith("#"):
                yield from _line_claims(sheet, row, where, labelling, context)
                end = row[0]
                continue
            title = line.strip(f"#:[]=-* {sheet.separator}")
            if named := next(filter(labelling.knows, (title, title.removesuffix("s"))), None):
                heading, other_kind = named, ""
            elif title and len(title.split()) <= 3 and not _is_field_with_value(line):
                other_kind, end = title if names_other_digest(title) else "", 0
            if not line.startswith("#") and not hash_name(line):
                yield PassedOver(where, f"{NO_HASH}: {shown(line)}")


def _is_field_with_value(line: str) -> bool:
    return bool((match := _FIELD.match(line)) and match[2].strip())


def _blocks(sheet: Sheet) -> Iterator[list[Row]]:
    """Join adjacent `Name: value` lines, until the first name comes again."""
    block: list[Row] = []
    first = None
    for row in sheet.rows_from(0):
        match = _FIELD.match(row[1])
        key = match[1] if match and not _is_heading(match) else None
        if block and (
            key in (None, first) or row[0] > block[-1][0] + 1 or len(block) > _MOST_FIELDS
        ):
            yield block
            block = []
        if key is None:
            yield [row]
        else:
            first = first if block else key
            block.append(row)
    if block:
        yield block


def _is_heading(field: re.Match[str]) -> bool:
    """A name with no value is an empty field if it is indented, or padded as PowerShell pads."""
    return not field[2].strip() and not re.search(r"^\s|\s:", field[0].rstrip())


def _report(rows: Sequence[Row]) -> dict[str, object] | None:
    """Give the fields of a block that describes one file. Hashes alone are a list of several."""
    if len(rows) < 2:
        return None
    values: dict[str, list[str]] = {}
    for match in filter(None, (_FIELD.match(text) for _, text in rows)):
        values.setdefault(match[1], []).append(match[2].strip().strip("\"'"))
    hashes = [text for key, texts in values.items() if hash_name(key) for text in texts]
    has_words = any(HOLDS_HASH.search(text) and " " in text for text in hashes)
    if not hashes or len(hashes) == len(rows) or has_words:
        return None
    return {key: texts[0] if len(texts) == 1 else texts for key, texts in values.items()}


def _line_claims(
    sheet: Sheet, row: Row, where: str, labelling: Labelling, context: Context
) -> Iterator[HashClaim | PassedOver]:
    line = row[1].strip()
    if "=" in line and not digest_in(line) and (fields := _logged_fields(line)):
        yield from tree_claims(sheet.name, where, fields, labelling, context)
        return
    digests, others, kind = _split(sheet, row, line)
    if not digests:
        yield PassedOver(where, f"{shown(kind)} is not a file's hash" if kind else _no_hash(line))
        return
    digest = max(digests, key=len)
    words = [text for text in others if labelling.knows(text)]
    if not words and others in (["0"], ["1"]):
        words = list(others)
    if words and any(map(_SCORE.search, others)):
        label = GUESS_ONLY if labelling.default is None else labelling.default
    else:
        phrases = (part.strip() for text in others for part in _PHRASE_END.split(text))
        label = labelling.decide(words, chain(context.hints, phrases))
    if any(len(other) == len(digest) and other != digest for other in digests):
        label = "it has two hashes of one kind"
    label = context.excluded or label
    yield PassedOver(where, label) if isinstance(label, str) else hash_claim(where, digest, label)


def _no_hash(line: str) -> str:
    return f"{NO_HASH}: {shown(line)}"


def _logged_fields(line: str) -> dict[str, str]:
    """Read `key=value` pairs, as in CEF, LEEF and the logs of firewalls, if one holds a hash."""
    _, *parts = _KEY.split(line)
    fields = {k: v.strip(' ",') for k, v in zip(parts[::2], parts[1::2], strict=True)}
    if not any(map(digest_in, fields.values())):
        return {}
    # CEF names its custom fields in others: cs1Label=SHA256 cs1=...
    return {fields.get(f"{key}Label", key): value for key, value in fields.items()}


def _split(sheet: Sheet, row: Row, line: str) -> tuple[list[str], Sequence[str], str]:
    """Part a line into its files' hashes, its other text, and the name of any other digest."""
    if digest := digest_in(line):
        return [digest], [], ""
    if match := _CHECKSUM_LINE.match(line):
        # A file may be named by another hash, but a word may stand where its name would.
        name = (match["name"] or "").lstrip("# ")
        if _is_other_kind(name):
            return [], [], name
        return [(match["sum"] or match["tagged"]).lower()], [name], ""
    others: list[str] = []
    digests, kind, before = [], "", ""
    for part in (part for cell in sheet.cells(row) for part in _AROUND_HASH.split(cell)):
        if digest := digest_in(part):
            if _names_other_hash(before):
                kind = others.pop()
            else:
                digests.append(digest)
            before = ""
        elif text := part.strip(":# ").removeprefix("- "):
            others.append(before := text)
    if len(digests) == 1 and not kind and (kind := next(filter(_is_other_kind, others), "")):
        digests = []
    return digests, others, kind


def _is_other_kind(text: str) -> bool:
    """Is this the name of a kind of digest, and not a file's name or a remark?"""
    is_name = re.fullmatch(r"\(?[\w-]+(?: [\w-]+)?\)?", text) is not None
    return bool(SECTION_NAME.match(text)) or (is_name and names_other_digest(text))


def _names_other_hash(text: str) -> bool:
    """Does the text before a hash give it to something else, as "Parent SHA256" does?"""
    if re.search(r"\w\.\w{2,4}$", text):  # a file's name
        return False
    words = text.split() or [""]
    if not re.search("(?i)md5|sha|hash", words[-1]):
        return _is_other_kind(text)
    return names_something_else(" ".join(words if len(words) <= 4 else words[-2:]))
