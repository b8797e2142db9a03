"""Judge one record of an export, whether it came from a sheet, from JSON or from Parquet."""

import re
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

from agent.labels.formats.claims import (
    HASH_KINDS,
    NO_HASH,
    NO_LABEL,
    HashClaim,
    PassedOver,
    digest_in,
)
from agent.labels.formats.labelling import Labelling
from agent.labels.formats.layout import Layout, field_key
from vendor_kit.tables.dates import unix_seconds
from vendor_kit.tables.sheet import from_text, shown

GUESS_ONLY = "its verdict is a model's guess, not a label"

_FILE_TYPE = re.compile(r"(?:filename|file)?(?:hash)?(md5|sha1|sha256)?|malwaresample")
_FALSE_ALARM_TAG = re.compile(r"false[-_ ]?positive(?!:risk=\"?low)", re.IGNORECASE)
_FLAGS = {"true": "1", "yes": "1", "false": "0", "no": "0"}
_ON = re.compile(r"1(?:[.,]0*)?|true|yes")


def judge_record(
    where: str, cells: Sequence[str], layout: Layout, labelling: Labelling
) -> HashClaim | PassedOver:
    kind = None
    if layout.hash_type is not None:
        is_file, kind = _file_type(cells[layout.hash_type])
        if not is_file:
            return PassedOver(where, f"{shown(cells[layout.hash_type])} is not a file's hash")
    digest = _strongest(cells, layout)
    if digest is None:
        written = next(filter(None, (cells[position] for position, _ in layout.hashes)), "")
        return PassedOver(where, f"{NO_HASH}: {shown(written)}" if written else NO_HASH)
    if kind not in (None, HASH_KINDS[len(digest)]):
        return PassedOver(where, f"the hash is not as long as a {kind}")
    label = (layout.tool and _withheld(cells, layout)) or record_label(cells, layout, labelling)
    if isinstance(label, str):
        return PassedOver(where, label)
    return HashClaim(
        where, digest, label, text_at(cells, layout.author), text_at(cells, layout.note)
    )


def record_label(cells: Sequence[str], layout: Layout, labelling: Labelling) -> int | str:
    """Give the record's label, or the reason why it has none."""
    words = [cells[position] for position in layout.labels]
    if layout.labels_are_flags:
        words = [_FLAGS.get(word.lower(), word) for word in words]
    if labelling.column and not layout.labels:
        return NO_LABEL
    if layout.labels_are_vague and not all(map(labelling.is_telling, words)):
        return NO_LABEL
    if layout.guess is not None and not any(words):
        if layout.labels:
            return "its label is not filled in"
        if cells[layout.guess] == "skipped":
            return "the scan skipped it"
        if labelling.default is None:
            return GUESS_ONLY
    if "toids" in layout.tool and not any(words):
        return "MISP's to_ids contradicts --as benign" if labelling.default == 0 else 1
    return labelling.decide(words, (cells[position] for position in layout.hints))


def text_at(cells: Sequence[str], position: int | None) -> str:
    return "" if position is None else from_text(cells[position])


@lru_cache(maxsize=1024)
def _file_type(name: str) -> tuple[bool, str | None]:
    match = _FILE_TYPE.fullmatch(field_key(name))
    return (True, match[1]) if match and name != "filename" else (False, None)


def _strongest(cells: Sequence[str], layout: Layout) -> str | None:
    best = ""
    for position, length in layout.hashes:
        cell = cells[position]
        if layout.hash_type is not None:
            cell = cell.rpartition("|")[2]  # MISP's filename|sha256 and malware-sample.
        digest = digest_in(cell) or ""
        if len(digest) > len(best) and length in (0, len(digest)):
            best = digest
            if len(best) == 64:
                break
    return best or None


def _withheld(cells: Sequence[str], layout: Layout) -> str | None:
    """Say why the tool that wrote this record would not act on it either."""
    field = {key: cells[position].lower() for key, position in layout.tool.items()}
    if _ON.fullmatch(field.get("deleted", "")):
        return "it is marked as deleted"
    if field.get("state") in ("withdrawn", "superseded", "overruled", "unconfirmed"):
        return f"it is marked as {field['state']}"
    if "toids" in field:
        if not _ON.fullmatch(field["toids"]):
            return "MISP's to_ids is off, which marks context and not a verdict"
        if field.get("objectname", "").endswith("-section"):
            return "it is the hash of a section, not of a file"
        if _FALSE_ALARM_TAG.search(field.get("attributetag") or field.get("tag", "")):
            return "MISP's to_ids is on, but it is tagged as a false positive"
    if field.get("expirationtime") and _has_passed(cells[layout.tool["expirationtime"]]):
        return "the indicator has expired"
    return None


def _has_passed(date: str) -> bool:
    """A spreadsheet may have left day and month in either order: the earlier reading counts."""
    for day_first in (True, False):
        with suppress(ValueError):
            if unix_seconds(date, day_first) < time.time():
                return True
    return False
