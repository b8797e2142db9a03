"""Exports with a header: CSV, worksheets and Zeek's logs."""

from collections.abc import Iterator
from dataclasses import replace

from agent.labels.formats.claims import HashClaim, PassedOver, digest_in
from agent.labels.formats.field_names import field_key, names_something_else, typed_length
from agent.labels.formats.labelling import Labelling
from agent.labels.formats.layout import ANY_HASH, HashField, Layout
from agent.labels.formats.lists import HOLDS_HASH, is_fields, list_claims
from agent.labels.formats.records import Context, read_record
from vendor_kit.common.errors import InsituError
from vendor_kit.tables.sheet import Row, Sheet, shown


def sheet_claims(sheet: Sheet, labelling: Labelling) -> Iterator[HashClaim | PassedOver]:
    """Yield what each row says, by the header if there is one."""
    place = f"{sheet.worksheet}, row" if sheet.worksheet else "row"
    header = _find_header(sheet, labelling)
    if header is None:
        yield from list_claims(sheet, place, labelling)
        return
    position, names, layout = header
    width = len(names)
    for number, text in sheet.head[:position]:
        if HOLDS_HASH.search(text):
            yield PassedOver(f"{place} {number}", "it is above the header")
    context = Context(hints=[sheet.worksheet])  # It may be named "Malware".
    for row in sheet.rows_from(position + 1):
        where, cells = f"{place} {row[0]}", sheet.cells(row)
        if row[1].startswith("#") and not HOLDS_HASH.search(row[1]):
            continue
        if row[1].startswith("#") and not cells[0][1:].isdigit():
            yield PassedOver(where, "it is commented out")
        elif any(cells[width:]) and layout.note != width - 1:
            yield PassedOver(where, f"{len(cells)} cells, but the header has {width}")
        else:
            if len(cells) > width:  # A note with the separator in it, typed without quotes.
                cells[width - 1] = f"{sheet.separator} ".join(filter(None, cells[width - 1 :]))
            cells += [""] * (width - len(cells))
            yield read_record(where, cells, layout, labelling, context)


def _find_header(sheet: Sheet, labelling: Labelling) -> tuple[int, list[str], Layout] | None:
    rows = sheet.head
    above = {p: _names(sheet, row) for p, row in enumerate(rows) if not HOLDS_HASH.search(row[1])}
    layouts = {p: labelling.layout(names) for p, names in above.items()}
    possible = {p for p, names in above.items() if len(names) > 1 and not is_fields(rows[p][1])}
    if headers := sorted(p for p in possible if layouts[p].hashes):
        # Export details, such as "Hash, SHA-256", are narrower than the header and come before it.
        first = next((p for p in range(headers[0], len(rows)) if p not in above), len(rows))
        position = max((p for p in headers if p < first), key=lambda p: (len(above[p]), p))
        return position, above[position], layouts[position]
    first = next((p for p in range(len(rows)) if p not in above), 0)
    if first - 1 not in possible or is_fields(rows[first][1]) or rows[first - 1][1].startswith("#"):
        return None
    # A header that names its hashes in a way of its own: go by what the cells hold.
    names, below = above[first - 1], [sheet.cells(row) for row in rows[first:]]
    if len(below[0]) < len(names) and not layouts[first - 1].labels:
        return None
    holding = {
        p for cells in below for p, cell in enumerate(cells[: len(names)]) if digest_in(cell)
    }
    files = [p for p in holding if not _is_something_else(names[p])]
    if len(files) != 1 or labelling.hash_column:
        raise InsituError(
            f"{sheet.name}, row {rows[first - 1][0]}: no column is plainly the file's hash among "
            f"{shown(', '.join(names))}.",
            "Name it with --hash-column.",
        )
    field = HashField(files[0], ANY_HASH, _column_of_algorithms(below, len(names)))
    return first - 1, names, replace(layouts[first - 1], hashes=((field,),))


def _column_of_algorithms(rows: list[list[str]], width: int) -> int | None:
    """Find a column that says of each hash what it is, whatever its name."""
    return next(
        (p for cells in rows for p, cell in enumerate(cells[:width]) if typed_length(cell)), None
    )


def _is_something_else(name: str) -> bool:
    return names_something_else(name) or field_key(name).endswith(("id", "key", "token"))


def _names(sheet: Sheet, row: Row) -> list[str]:
    names = sheet.cells((row[0], row[1].removeprefix(f"#fields{sheet.separator}").lstrip("# ")))
    while names and not names[-1]:
        names.pop()
    return names
