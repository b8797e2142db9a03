"""Exports with a header, and lists of hashes without one."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

from agent.labels.formats.claims import HASH_PATTERN, NO_HASH, HashClaim, PassedOver, digest_in
from agent.labels.formats.labelling import Labelling
from agent.labels.formats.layout import Layout, field_key, layout_of
from agent.labels.formats.records import GUESS_ONLY, judge_record
from vendor_kit.common.errors import InsituError
from vendor_kit.tables.sheet import Row, Sheet, shown

_HOLDS_HASH = re.compile(r"[0-9a-fA-F]{32}")
_NOT_THE_FILE = re.compile(r"imp|authenti|cert|thumb|finger|parent|initiating|ja3|id$")
# sha256sum, its --tag form, and PowerShell's Get-FileHash.
_CHECKSUM_LINE = re.compile(
    rf"\\?(?P<sum>{HASH_PATTERN}) (?:\*| +(?P<name>.*))"
    rf"|\\?(?:MD5|SHA1|SHA2?-?256) ?(?:\(.*\) ?= | +)(?P<tagged>{HASH_PATTERN})(?!\S)"
)
_PHRASE_END = re.compile(r" - |[,;:#()]")
_SCORE = re.compile(r"^[01]\.\d+$|\bscore [01]\.\d")
_AROUND_HASH = re.compile(rf"(?:^|(?<=\s))({HASH_PATTERN})(?=[\s:]|$)")


def sheet_claims(sheet: Sheet, labelling: Labelling) -> Iterator[HashClaim | PassedOver]:
    place = f"{sheet.worksheet}, row" if sheet.worksheet else "row"
    header = _find_header(sheet, labelling)
    if header is None:
        yield from _list_claims(sheet, place, labelling)
        return
    position, names, layout = header
    width = len(names)
    for number, text in sheet.head[:position]:
        if _HOLDS_HASH.search(text):
            yield PassedOver(f"{place} {number}", "it is above the header")
    layout = replace(layout, hints=(*layout.hints, width))  # A worksheet may be named "Malware".
    for row in sheet.rows_from(position + 1):
        where, cells = f"{place} {row[0]}", sheet.cells(row)
        if row[1].startswith("#") and not _HOLDS_HASH.search(row[1]):
            continue
        if row[1].startswith("#") and not cells[0][1:].isdigit():
            yield PassedOver(where, "it is commented out")
        elif any(cells[width:]) and layout.note != width - 1:
            yield PassedOver(where, f"{len(cells)} cells, but the header has {width}")
        else:
            if len(cells) > width:  # A note with the separator in it, typed without quotes.
                cells[width - 1] = f"{sheet.separator} ".join(filter(None, cells[width - 1 :]))
            cells += [""] * (width - len(cells))
            cells[width:] = [sheet.worksheet]
            yield judge_record(where, cells, layout, labelling)


def _find_header(sheet: Sheet, labelling: Labelling) -> tuple[int, list[str], Layout] | None:
    rows = sheet.head
    above = {p: _names(sheet, row) for p, row in enumerate(rows) if not _HOLDS_HASH.search(row[1])}
    has_default = labelling.default is not None
    layouts = {p: layout_of(names, labelling.column, has_default) for p, names in above.items()}
    if headers := [p for p, names in above.items() if layouts[p].hashes and len(names) > 1]:
        # Export details, such as "Hash, SHA-256", are narrower than the header and come before it.
        first = next((p for p in range(headers[0], len(rows)) if p not in above), len(rows))
        position = max((p for p in headers if p < first), key=lambda p: (len(above[p]), p))
        return position, above[position], layouts[position]
    first = next((p for p in range(len(rows)) if p not in above), 0)
    if not first or len(above[first - 1]) < 2 or rows[first - 1][1].startswith("#"):
        return None
    # A header that names its hashes in a way of its own: go by what the cells hold.
    names, below = above[first - 1], [sheet.cells(row) for row in rows[first:]]
    if len(below[0]) < len(names) and not layouts[first - 1].labels:
        return None
    holding = {
        p for cells in below for p, cell in enumerate(cells[: len(names)]) if digest_in(cell)
    }
    files = [p for p in holding if not _NOT_THE_FILE.search(field_key(names[p]))]
    if len(files) != 1:
        raise InsituError(
            f"{sheet.name}, row {rows[first - 1][0]}: no column is plainly the file's hash among "
            f"{shown(', '.join(names))}.",
            "Name that column sha256, sha1, md5 or hash.",
        )
    return first - 1, names, replace(layouts[first - 1], hashes=((files[0], 0),))


def _names(sheet: Sheet, row: Row) -> list[str]:
    names = sheet.cells((row[0], row[1].lstrip("# ")))
    while names and not names[-1]:
        names.pop()
    return names


def _list_claims(
    sheet: Sheet, place: str, labelling: Labelling
) -> Iterator[HashClaim | PassedOver]:
    heading = sheet.worksheet
    for row in sheet.rows_from(0):
        where, line = f"{place} {row[0]}", row[1].strip()
        digests, others = ([], []) if line.startswith("#") else _split(sheet, row, line)
        if not digests:
            title = line.strip(f"#:[]=-* {sheet.separator}")
            heading = next(filter(labelling.knows, (title, title.removesuffix("s"))), heading)
            if not line.startswith("#") and not layout_of([line], None, False).hashes:
                yield PassedOver(where, f"{NO_HASH}: {shown(line)}")
            continue
        digest = max(digests, key=len)
        words = [text for text in others if labelling.knows(text)]
        if not words and others in (["0"], ["1"]):
            words = others
        if words and any(map(_SCORE.search, others)):
            label = GUESS_ONLY if labelling.default is None else labelling.default
        else:
            phrases = (part.strip() for text in others for part in _PHRASE_END.split(text))
            label = labelling.decide(words, chain([heading], phrases))
        if any(len(other) == len(digest) and other != digest for other in digests):
            yield PassedOver(where, "it has two hashes of one kind")
        elif isinstance(label, str):
            yield PassedOver(where, label)
        else:
            yield HashClaim(where, digest, label)


def _split(sheet: Sheet, row: Row, line: str) -> tuple[list[str], Sequence[str]]:
    """Part a line's hashes from its other text."""
    if digest := digest_in(line):
        return [digest], []
    if match := _CHECKSUM_LINE.match(line):
        # A file may be named by another hash, but a word may stand where its name would.
        name = (match["name"] or "").lstrip("# ")
        return [(match["sum"] or match["tagged"]).lower()], [name]
    digests, others = [], []
    for cell in sheet.cells(row):
        for part in _AROUND_HASH.split(cell):
            if digest := digest_in(part):
                digests.append(digest)
            elif text := part.strip(":# ").removeprefix("- "):
                others.append(text)
    return digests, others
