"""The words that people and their tools use for the two labels."""

import re
from collections.abc import Mapping
from functools import lru_cache

from vendor_kit.common.errors import InsituError

BENIGN = 0
MALICIOUS = 1
LABEL_NAMES = ("benign", "malicious")

_SPELLINGS = {
    BENIGN: (
        "benign, clean, good, goodware, known good, harmless, safe, legitimate, legit, trusted, "
        "non-malicious, not malicious, not malware, false positive, false alarm, fp, "
        "true negative, tn, allow, allowed, allowlist, allowlisted, whitelist, whitelisted, "
        "safelist, safelisted, permit"
    ),
    MALICIOUS: (
        "malicious, malware, bad, known bad, infected, confirmed malicious, true positive, tp, "
        "false negative, fn, block, blocked, blocklist, blocklisted, blacklist, blacklisted, "
        "denylist, block and remediate, alert and block, prevent, prevent no ui, deny, ban, "
        "banned, malicious activity"
    ),
}
_UNDECIDED = (
    "suspicious, suspect, unknown, undetermined, inconclusive, unsure, maybe, pending, assess, "
    "triage, pua, pup, potentially unwanted, unwanted software, grayware, greyware, adware, "
    "riskware, hacktool, benign positive, informational expected activity, likely benign, "
    "likely malicious, probably benign, probably malicious, undefined, indeterminate, "
    "anomalous activity"
)
_NUMBER = re.compile(r"([01])(?:[.,]0*)?(?:e[+-]?0+)?", re.IGNORECASE)
_JOINERS = re.compile(r"\s+|(?<=[^\W\d])[-_‐‑–](?=\w)")  # noqa: RUF001


@lru_cache(maxsize=4096)
def word_key(word: str) -> str:
    """One spelling for `False Positive`, `false_positive` and `FalsePositive`."""
    return _JOINERS.sub("", word).casefold()


_LABELS = {
    word_key(word): label for label, words in _SPELLINGS.items() for word in words.split(",")
}
_UNDECIDED_KEYS = frozenset(map(word_key, _UNDECIDED.split(",")))


def is_judgement(word: str) -> bool:
    """Is this a word about a file's nature, decided or not? A number is not."""
    key = word_key(word)
    return key in _LABELS or key in _UNDECIDED_KEYS


def label_of(word: str, mapping: Mapping[str, int] | None = None) -> int | None:
    """Match the whole of `word`, or give None. `mapping`, keyed by `word_key`, comes first."""
    key = word_key(word)
    if mapping and key in mapping:
        return mapping[key]
    if key in _LABELS:
        return _LABELS[key]
    number = _NUMBER.fullmatch(key)
    return int(number[1]) if number else None


def label_number(name: str) -> int:
    """0 for `benign` and 1 for `malicious`. Any other word is an error."""
    if name not in LABEL_NAMES:
        raise InsituError(f"{name!r} is not a label.", 'Give "benign" or "malicious".')
    return LABEL_NAMES.index(name)
