"""Read one record's hash and label, whether it came from a sheet, JSON, XML, text or Parquet."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from agent.labels.formats import stix
from agent.labels.formats.claims import (
    HASH_KINDS,
    NO_HASH,
    NO_LABEL,
    HashClaim,
    PassedOver,
    digest_in,
)
from agent.labels.formats.exclusions import OFF, ON, why_excluded
from agent.labels.formats.field_names import names_other_digest, typed_length
from agent.labels.formats.labelling import Labelling, is_event_word
from agent.labels.formats.layout import Authority, HashField, Layout
from vendor_kit.tables.sheet import from_text, shown
from vendor_kit.tables.words import BENIGN, MALICIOUS

GUESS_ONLY = "its verdict is a model's guess, not a label"
PROCESS_ONLY = "it has the hash of a process, and none of the file that it names"
SEVERAL_FILES = "it has two hashes of one kind; --hash-column can say which"

_EMPTY_FILE = {hashlib.new(kind, usedforsecurity=False).hexdigest() for kind in HASH_KINDS.values()}
# "SHA1=...,IMPHASH=...", as Sysmon writes, or the hashes of one file with no names.
_LISTED = re.compile(r"[,;]\s*|\s+(?=\w+=)")
_PHRASES = re.compile(r" - |[,;|()]")
_MARKING = re.compile(
    r"(?:(?:tlp|pap)[:_ -].*|u|cui|unclassified|unrestricted|restricted|confidential|official"
    r"|(?:top )?secret|protected(?: [abc])?|internal|public)(?://.*)?",
    re.IGNORECASE,
)
# MISP's taxonomy also has false-positive:risk="low" and false-positive:confirmed="false".
_FALSE_ALARM = re.compile(
    r"(?<!no )(?<!not )(?<!not a )false[-_ ]?(?:positive|alarm)\b"
    r"(?!:risk=\W*low|:confirmed=\W*false)",
    re.IGNORECASE,
)
_FLAGS = {"true": "1", "yes": "1", "false": "0", "no": "0"}
_OCSF_VERDICTS = {"1": "false positive", "2": "true positive", "4": "suspicious", "5": "benign"}


class Context(NamedTuple):
    """What a case, an event or a heading says of the records that it holds."""

    authority: Authority = Authority.NONE
    words: Sequence[str] = ()
    hints: Sequence[str] = ()
    excluded: str | None = None
    author: str = ""


class FileHash(NamedTuple):
    """A record's strongest hash, and the field that held it."""

    digest: str
    field: HashField


NO_CONTEXT = Context()


def read_record(
    where: str,
    cells: Sequence[str],
    layout: Layout,
    labelling: Labelling,
    context: Context = NO_CONTEXT,
) -> HashClaim | PassedOver:
    """Give what one record claims, or the reason why it is passed over."""
    found = record_hash(cells, layout)
    if isinstance(found, str):
        return PassedOver(where, found)
    if reason := context.excluded or exclusion(cells, layout):
        return PassedOver(where, reason)
    label = record_label(cells, layout, labelling, context)
    if isinstance(label, str):
        return PassedOver(where, label)
    author = text_at(cells, layout.author) or context.author
    return hash_claim(where, found.digest, label, author, text_at(cells, layout.note))


def hash_claim(
    where: str, digest: str, label: int, author: str = "", note: str = ""
) -> HashClaim | PassedOver:
    """Logs give the hash of nothing for a file that they could not read."""
    if digest in _EMPTY_FILE:
        return PassedOver(where, "it is the hash of an empty file")
    return HashClaim(where, digest, label, author, note)


def exclusion(cells: Sequence[str], layout: Layout) -> str | None:
    """Say why the record's own fields rule it out, if they do."""
    if not layout.excluding:
        return None
    return why_excluded({key: cells[position] for key, position in layout.excluding.items()})


def text_at(cells: Sequence[str], position: int | None) -> str:
    """Give a cell's text as its author typed it, or nothing if there is no such field."""
    return "" if position is None else from_text(cells[position])


def record_hash(cells: Sequence[str], layout: Layout) -> FileHash | str:
    """Give the hash of the file that the record is about, or the reason why it has none."""
    reason = NO_HASH
    for group in layout.hashes:
        if group[0].name.is_process and any(cells[position] for position in layout.file_names):
            return PROCESS_ONLY
        found: dict[int, FileHash] = {}
        for field in group:
            digests = _digests(cells, field, layout)
            if isinstance(digests, str):
                reason = digests if reason == NO_HASH else reason
                continue
            for digest in digests:
                first = found.setdefault(len(digest), FileHash(digest, field))
                # A field that names its algorithm outranks one that does not.
                if first.digest != digest and first.field.name.length == field.name.length:
                    return SEVERAL_FILES
        if found:
            # Some sensors write zeros for a hash that they did not compute.
            return max(
                found.values(), key=lambda one: (any(one.digest.strip("0")), len(one.digest))
            )
    return reason


def _digests(cells: Sequence[str], field: HashField, layout: Layout) -> list[str] | str:
    if not (cell := cells[field.position]):
        return NO_HASH
    length: int | None = field.name.length
    if field.type_at is not None:
        if (length := typed_length(cells[field.type_at])) is None:
            return f"{shown(cells[field.type_at])} is not a file's hash"
        cell = cell.rpartition("|")[2]  # MISP's filename|sha256 and malware-sample
        tags = (tag for position in layout.tags for tag in cells[position].split(","))
        if not length and (other := next(filter(names_other_digest, tags), None)):
            return f"it is tagged {shown(other.strip())}, which is not a file's hash"
    if cell.startswith("[") and (files := stix.pattern_hashes(cell)):
        cell = ",".join(digest for hashes in files for digest in hashes.values())
    digest = digest_in(cell)
    digests = [digest] if digest else list(filter(None, map(digest_in, _LISTED.split(cell))))
    if length and digests and len(digests[0]) != length and field.type_at is not None:
        return f"the hash is not as long as a {HASH_KINDS[length]}"
    return [d for d in digests if length in (0, len(d))] or f"{NO_HASH}: {shown(cell)}"


def stated_words(
    cells: Sequence[str], layout: Layout, labelling: Labelling
) -> tuple[Authority, list[str]]:
    """Give what the record's best field for labels holds, which may be empty."""
    for authority, positions in layout.labels:
        words = [cells[p] for p in positions if not cells[p].upper().startswith("TLP:")]
        if authority is Authority.FLAG:
            words = [_FLAGS.get(word.lower(), word) for word in words]
        elif authority is Authority.CASE:
            # `classification` may say how secret a record is, and `disposition` what a tool did.
            words = [
                word
                for word in words
                if labelling.is_telling(word)
                or not (_MARKING.fullmatch(word) or is_event_word(word))
            ]
        elif (number := layout.own.get("verdictid")) in positions:
            words = [cells[p] for p in positions if p != number]
            words = words or [_OCSF_VERDICTS.get(cells[number], "unknown")]
        if words:
            return authority, words
    return Authority.NONE, []


def vague_words(cells: Sequence[str], layout: Layout, labelling: Labelling) -> list[str]:
    """Give the judgements in fields such as `status`, and the names of the flags that are set."""
    flags = ((word, cells[position]) for position, word in layout.flags)
    # A number under `malicious` counts engines.
    flagged = [w for w, value in flags if ON.fullmatch(value) and (w, value) != ("malicious", "1")]
    return [
        *_judgements(cells, layout.vague_labels, layout, labelling),
        *filter(labelling.is_telling, flagged),
    ]


def record_label(
    cells: Sequence[str], layout: Layout, labelling: Labelling, context: Context = NO_CONTEXT
) -> int | str:
    """Give the record's label, or the reason why it has none."""
    authority, words = stated_words(cells, layout, labelling)
    if context.words and (context.authority < authority or not any(words)):
        authority, words = context.authority, list(context.words)
    elif labelling.column and not layout.labels:
        return NO_LABEL
    if any(words):
        label = labelling.decide(words)
        if authority is Authority.ANALYST:
            return label
    else:
        label = _unstated_label(cells, layout, labelling, context, has_field=bool(words))
    if label != MALICIOUS:
        return label
    if (position := layout.own.get("ioc")) is not None and OFF.fullmatch(cells[position]):
        return "it is not marked as an indicator of compromise"
    remarks = [cells[position] for position in layout.hints]
    remarks += (word for position, word in layout.flags if ON.fullmatch(cells[position]))
    remark = _FALSE_ALARM.search("\n".join((*remarks, *context.hints)))
    if remark and labelling.label_of(remark[0]) != MALICIOUS:
        return "it is also marked as a false positive"
    return label


def _unstated_label(
    cells: Sequence[str], layout: Layout, labelling: Labelling, context: Context, has_field: bool
) -> int | str:
    if layout.guess is not None:
        if has_field:
            return "its label is not filled in"
        if cells[layout.guess] == "skipped":
            return "the scan skipped it"
        if labelling.default is None:
            return GUESS_ONLY
    if (position := layout.own.get("toids")) is not None and not ON.fullmatch(cells[position]):
        return "MISP's to_ids is not on"
    marks = [key for key in ("toids", "ioc") if key in layout.own]
    if any(ON.fullmatch(cells[layout.own[key]]) for key in marks):
        if labelling.default == BENIGN:
            return "it is marked as an indicator of compromise, which contradicts --as benign"
        return MALICIOUS
    words = vague_words(cells, layout, labelling)
    if labelling.default is None:
        return NO_LABEL if has_field else labelling.decide(words)
    hints = _judgements(cells, layout.hints, layout, labelling)
    return labelling.decide([*words, *hints], context.hints)


def _judgements(
    cells: Sequence[str], positions: Sequence[int], layout: Layout, labelling: Labelling
) -> Iterator[str]:
    for position in positions:
        is_event = position in layout.events
        for phrase in _PHRASES.split(cells[position][:500]):
            if labelling.is_telling(phrase := phrase.strip(), is_event):
                yield phrase
