"""What a field's name says: whether it holds a whole file's hash, and whose.

The last part of a name must be made of known words, since `header_md5` and `PESHA1` look like any
other hash. The parts before it are each tool's own, and count only if they name something else.
"""

import re
from functools import lru_cache
from typing import NamedTuple

_LONGEST_NAME = 200
_LENGTHS = {"md5": 32, "sha1": 40, "sha256": 64, "sha2256": 64}
_ALGORITHM = "|".join(_LENGTHS)
_HASH = "hashes|hash|checksums|checksum|digests|digest"
_FILE = (
    "file|target|sample|binary|executable|exe|module|dll|driver|artifact|attachment|payload"
    "|malware|application|app|program|document"
)
_PROCESS = "process|proc|image"
_FILLER = (
    "threat|info|details|object|content|ioc|indicator|primary|main|new|current|after|detected"
    "|flat|of|the|value|hex|string|data|sum"
)
_KNOWN = f"(?:{_HASH}|{_FILE}|{_PROCESS}|{_FILLER})"
_HASH_NAME = re.compile(f"{_KNOWN}*?(?:({_ALGORITHM})|{_HASH}){_KNOWN}*")
_OF_A_FILE = re.compile(f"{_KNOWN}+")
_OF_A_PROCESS = re.compile(_PROCESS)
_FILE_TYPE = re.compile(
    rf"(?:intel|stix)?(?:filename|fileitem|file)?(?:hashes|hash)?({_ALGORITHM})?(?:hash|sum)?"
    "|malwaresample"
)
_WORD = re.compile(r"(?i:md5|sha-?\d+|ja[34]s?|x509)|[A-Z]?[a-z]+|(?:(?!SHA\d|MD5)[A-Z](?![a-z]))+")
SECTION_NAME = re.compile(r"(?:\.(?:text|r?data|[iepx]data|rsrc|reloc|bss|tls)|UPX\d)(?!\S)")


def _word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


# Keys that wrap a record's fields and add no meaning.
_WRAPPING = _word_set("attributes columns data eventdata fields properties result source insitu")
# Digests of a part of a file, or of something that is no file.
_OTHER_DIGESTS = _word_set(
    "imp imphash impfuzzy authentihash authenticode pehash vhash telfhash symhash exphash tlsh "
    "ssdeep dhash rich richpe section sect overlay icon cert certificate x509 signer thumbprint "
    "fingerprint ja3 ja3s ja4 jarm hassh tls ssl ssh registry password ntlm blake ripemd"
)
_PARTS = _word_set(
    "import export resource header body subject signature signing issuer serial stream chunk "
    "piece block page partial memory config rule yara pcap screenshot certs chain commit"
)
# Files that a record only mentions.
_OTHER_FILES = _word_set(
    "parent grandparent ancestor initiating initiator actor acting causality caller responsible "
    "child children childproc dropped extracted unpacked dump dumped procdump procmemory payloads "
    "processes related similar reference shadow galaxy old before previous "
    "agent sensor host device"
)


class HashName(NamedTuple):
    """Of a record's hashes, those of the lowest `rank` are of the file that it is about."""

    length: int  # in hex digits, or 0 if the name gives no algorithm
    rank: tuple[bool, bool, int]

    @property
    def is_process(self) -> bool:
        """Is this the hash of a running program, which may only have touched the file?"""
        return self.rank[0]


@lru_cache(maxsize=4096)
def field_key(name: str) -> str:
    """One spelling for `File Hash`, `file_hash` and `fileHash`."""
    return re.sub(r"[\W_]+", "", name).casefold()


def path_of(name: str) -> tuple[str, ...]:
    """Split `data.File.SHA-256` into ("file", "sha256"), without the keys that only wrap."""
    *outer, last = [key for key in map(field_key, name.split(".")) if key] or [""]
    return (*(key for key in outer if key not in _WRAPPING), last)


def wraps(key: str) -> bool:
    """Does this key only wrap a record's fields, as `_source` and `attributes` do?"""
    return field_key(key) in _WRAPPING


def hash_name(name: str) -> HashName | None:
    """Tell what kind of hash a field holds, or None if it is not a whole file's."""
    *owners, last = path_of(name)
    if len(name) > _LONGEST_NAME or not (match := _HASH_NAME.fullmatch(last)):
        return None
    if names_something_else(name):
        return None
    if not match[1] and owners and not _OF_A_FILE.fullmatch(owners[-1]):
        return None
    is_process = any(map(_OF_A_PROCESS.search, (*owners, last)))
    distance = sum(not _OF_A_FILE.fullmatch(owner) for owner in owners)
    # Beside a "flat" hash, Windows means the Authenticode digest by the plain name.
    return HashName(_LENGTHS.get(match[1], 0), (is_process, "flat" not in last, distance))


@lru_cache(maxsize=1024)
def typed_length(kind: str) -> int | None:
    """Give the length of the hashes of an indicator type, 0 for any, or None if it is no hash."""
    match = _FILE_TYPE.fullmatch(key := field_key(kind))
    return _LENGTHS.get(match[1], 0) if match and key != "filename" else None


@lru_cache(maxsize=4096)
def names_something_else(name: str) -> bool:
    """Does this key or heading stand over other digests than the file's, or over other files?"""
    words = _words(name)
    return names_other_digest(name) or not (
        words.isdisjoint(_PARTS) and words.isdisjoint(_OTHER_FILES)
    )


@lru_cache(maxsize=4096)
def names_other_digest(text: str) -> bool:
    """Does this text name a kind of digest that is not a whole file's MD5, SHA-1 or SHA-256?"""
    return not _words(text).isdisjoint(_OTHER_DIGESTS) or bool(
        re.fullmatch(r"pe(?:sha1|sha256|256|hash)|sha3\d{3}|sha512256", field_key(text))
    )


def _words(text: str) -> set[str]:
    """Each word, also without a plural's ending."""
    words = {word.lower() for word in _WORD.findall(text[:_LONGEST_NAME])}
    return words | {word.removesuffix(ending) for word in words for ending in ("s", "es")}
