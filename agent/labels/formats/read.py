"""Tell from its content what kind of file an analyst has brought, and read it."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from agent.labels.formats.claims import (
    MAX_ROWS,
    NO_HASH,
    NO_LABEL,
    NOT_PE,
    Claim,
    ExportWarning,
    PassedOver,
    too_many_rows,
)
from agent.labels.formats.documents import json_claims, looks_like_json, looks_like_xml, xml_claims
from agent.labels.formats.labelling import Labelling
from agent.labels.formats.records import GUESS_ONLY
from agent.labels.formats.samples import CART_MAGIC, file_claims, is_archive
from agent.labels.formats.sheets import sheet_claims
from vendor_kit.common.errors import InsituError
from vendor_kit.tables.sheet import HEAD_ROWS, Sheet, open_sheets, open_text, require_regular, shown
from vendor_kit.tables.workbook import is_workbook

MAX_CHARACTERS = 256 << 20

_GIVE_AS = "Say which label with --as benign or --as malicious"


def read_claims(path: Path, labelling: Labelling, columns: Sequence[str] = ()) -> Iterator[Claim]:
    """Yield what each row says. A table that has the features in `columns` yields its vectors.

    InsituError may come after any number of rows, so store nothing until the end.
    """
    reasons: set[str] = set()
    claimed = False
    for count, claim in enumerate(_claims(path, labelling, columns)):
        if count == MAX_ROWS:
            raise too_many_rows(path)
        if not isinstance(claim, PassedOver | ExportWarning):
            claimed = True
        elif not claimed and isinstance(claim, PassedOver):
            reasons.add(NO_HASH if claim.reason.startswith(NO_HASH) else claim.reason)
        yield claim
    if not claimed:
        _explain_nothing(path, reasons, labelling)


def _check_lines(path: Path) -> None:
    """Counting takes a moment, where reading that many rows would take a minute."""
    feeds = returns = 0
    with path.open("rb") as stream:
        while block := stream.read(1 << 20):
            feeds, returns = feeds + block.count(b"\n"), returns + block.count(b"\r")
            if (feeds or returns) > MAX_ROWS + HEAD_ROWS:
                raise too_many_rows(path)


def _explain_nothing(path: Path, reasons: set[str], labelling: Labelling) -> None:
    if labelling.column and reasons & {NO_LABEL, GUESS_ONLY}:
        raise InsituError(
            f"{path} has no analyst's labels in a column named {shown(labelling.column)}.",
            "Check --label-column against the file's header.",
        )
    if GUESS_ONLY in reasons:
        raise InsituError(
            f"The verdicts in {path} come with scores: they are a model's guesses, not labels.",
            f"{_GIVE_AS}, or add a column named label.",
        )
    if NO_LABEL in reasons:
        raise InsituError(
            f"{path} gives no labels.", f"{_GIVE_AS}, or name their column with --label-column."
        )
    if not reasons:
        raise InsituError(f"{path} has nothing to import.", "Check that the export has rows.")
    if reasons == {NOT_PE}:
        raise InsituError(
            f"{path} holds no PE files.", "If it holds exports, import each of those."
        )
    if reasons == {NO_HASH}:
        raise InsituError(
            f"{path} has no MD5, SHA-1 or SHA-256, and none of the kit's features.",
            "Export it with whole files' hashes, or name their column with --hash-column.",
        )


def _claims(path: Path, labelling: Labelling, columns: Sequence[str]) -> Iterator[Claim]:
    if path.is_dir():
        return file_claims(path, labelling)
    require_regular(path)
    with path.open("rb") as stream:
        start = stream.read(len(CART_MAGIC))
    if start.startswith((b"MZ", CART_MAGIC)):
        return file_claims(path, labelling)
    if start.startswith(b"PAR1"):
        return _parquet_claims(path, labelling, columns)
    if is_workbook(path):
        return _sheet_claims(path, labelling, columns)
    if is_archive(path):
        return file_claims(path, labelling)
    with open_text(path) as text:
        is_json = looks_like_json(opening := text.read(4096))
        if not is_json and not looks_like_xml(opening):
            _check_lines(path)
            return _sheet_claims(path, labelling, columns)
        content = opening + text.read(MAX_CHARACTERS)
    if len(content) > MAX_CHARACTERS:
        raise InsituError(
            f"{path} is more than {MAX_CHARACTERS >> 20} MiB of JSON or XML.", "Export it in parts."
        )
    return (json_claims if is_json else xml_claims)(str(path), content, labelling)


def _has_vectors(header: Sequence[str], columns: Sequence[str]) -> bool:
    """A table with only some of the features is read by its hashes, if it has any."""
    names = {name.strip().lower() for name in header}
    present = sum(column.lower() in names for column in columns)
    return present > 0 and (present == len(columns) or not Labelling().layout(header).hashes)


def _parquet_claims(path: Path, labelling: Labelling, columns: Sequence[str]) -> Iterator[Claim]:
    from pyarrow.parquet import read_metadata

    from agent.labels.formats.feature_tables import hash_table_claims, table_claims
    from vendor_kit.tables.sources import open_source

    with open_source(path) as source:
        with path.open("rb") as stream:
            metadata = read_metadata(stream)
            if metadata.num_rows > MAX_ROWS:
                raise too_many_rows(path)
        if _has_vectors(source.header, columns):
            yield from table_claims(source, columns, labelling)
        elif labelling.layout(source.header).hashes:
            yield from hash_table_claims(source, metadata.schema.to_arrow_schema(), labelling)
        else:
            _explain_nothing(path, {NO_HASH}, labelling)


def _sheet_claims(path: Path, labelling: Labelling, columns: Sequence[str]) -> Iterator[Claim]:
    with open_sheets(path) as sheets:
        for sheet in sheets:
            if _is_table(sheet, columns):
                from agent.labels.formats.feature_tables import table_claims
                from vendor_kit.tables.sources import sheet_source

                yield from table_claims(sheet_source(sheet), columns, labelling)
            else:
                yield from sheet_claims(sheet, labelling)


def _is_table(sheet: Sheet, columns: Sequence[str]) -> bool:
    return any(_has_vectors(sheet.cells(row), columns) for row in sheet.head)
