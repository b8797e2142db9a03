"""Why the tool that wrote a record would not act on it either, or did not hash a whole file."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress

from agent.labels.formats.field_names import SECTION_NAME, names_other_digest, names_something_else
from vendor_kit.tables.dates import unix_seconds
from vendor_kit.tables.sheet import shown

ON = re.compile(r"1(?:[.,]0*)?|true|yes|[tyx]|on|enabled", re.IGNORECASE)
OFF = re.compile(r"0(?:[.,]0*)?|false|no|[fn]|off|disabled", re.IGNORECASE)

_PARTIAL = "the hash is of a part of the file"
_ENDED = ("deleted", "disabled", "inactive", "revoked", "expired", "deprecated", "withdrawn")
_ENDED_STATES = (*_ENDED, "superseded", "overruled", "unconfirmed", "noaction")
_IF_ON = {
    **{prefix + word: f"it is marked as {word}" for word in _ENDED for prefix in ("", "is")},
    "metaremove": "it is marked for removal",
    **dict.fromkeys(("gaps", "truncated", "istruncated", "timedout", "partiallyhashed"), _PARTIAL),
}
_IF_OFF = {
    **dict.fromkeys(("enabled", "isenabled", "active", "isactive"), "it is switched off"),
    "toids": "MISP's to_ids is off, which marks context and not a verdict",
}
_STATES = ("state", "status", "action")
_EXPIRY = (
    *("expiration", "expirationtime", "expirationdate", "expirationdatetime", "validuntil"),
    *("expiry", "expirydate", "expiryts", "expires", "expiresat", "expireson"),
)
_TYPES = ("type", "kind", "entitytype", "objectname", "valuetype", "mimetype")
_NO_FILE = re.compile(r"tag|signature|reg_\w+|application/(?:x-x509|pkix|ocsp).*")
# Pairs of counts of which the first is smaller if bytes went unhashed.
_BYTES = (("seenbytes", "totalbytes"), ("hashedsize", "size"))
_NOT_DIGITS = re.compile(r"[.,]0{1,2}$|[\s.,']")  # what a spreadsheet adds to a count
_CERTIFICATE = ("subject", "issuer")
_FILE_NAMES = ("path", "filepath", "filename", "image")
_BYTES_LOST = ("missingbytes", "overflowbytes")

EXCLUDING_FIELDS = frozenset(
    (*_IF_ON, *_IF_OFF, *_STATES, *_EXPIRY, *_TYPES, *_BYTES_LOST, *sum(_BYTES, ()), "start")
) | {"name", "section", "filesource", *_CERTIFICATE, *_FILE_NAMES}


def why_excluded(fields: Mapping[str, str]) -> str | None:
    """`fields` are those of a record's own that are among `EXCLUDING_FIELDS`."""
    for key, value in fields.items():
        if value and (reason := _reason(key, value)):
            return reason
    if all(map(fields.get, _CERTIFICATE)) and not any(map(fields.get, ("name", *_FILE_NAMES))):
        return "it is the hash of a certificate, not of a file"
    return _PARTIAL if _is_partial(fields) else None


def _reason(key: str, value: str) -> str | None:
    if key in _IF_ON:
        return _IF_ON[key] if ON.fullmatch(value) else None
    if key in _IF_OFF:
        return _IF_OFF[key] if OFF.fullmatch(value) else None
    if key in _STATES:
        # An antivirus's action "deleted" ends the file, and not the record.
        ended = ("noaction",) if key == "action" else _ENDED_STATES
        return f"it is marked as {value}" if value.lower().replace("_", "") in ended else None
    if key in _EXPIRY:
        return "the indicator has expired" if _has_passed(value) else None
    if key in ("name", "section") and SECTION_NAME.fullmatch(value):
        return "it is the hash of a section, not of a file"
    if key == "filesource" and value in ("ScanPe", "ScanPkcs7"):  # Strelka scans signatures apart
        return _PARTIAL
    if key == "name" and ".hash" in value and names_something_else(value):  # OCSF's observables
        return f"{shown(value)} is not the file that the record is about"
    # A longer type is a description, such as "PE32 executable, 5 sections".
    if key in _TYPES and value.count(" ") < 3:
        is_other = _NO_FILE.fullmatch(value.lower()) or names_other_digest(value)
        return f"it is the hash of a {shown(value)}, not of a file" if is_other else None
    return None


def _is_partial(fields: Mapping[str, str]) -> bool:
    def count(key: str) -> int:
        digits = _NOT_DIGITS.sub("", fields.get(key, ""))
        return int(digits) if digits.isdecimal() and len(digits) < 20 else 0

    state = fields.get("state", "").lower()
    if "gaps" in fields and (state not in ("", "closed") or count("start")):
        return True
    is_short = any(0 < count(part) < count(whole) for part, whole in _BYTES if part in fields)
    return state == "truncated" or is_short or any(count(k) for k in _BYTES_LOST if k in fields)


def _has_passed(date: str) -> bool:
    """A spreadsheet may have left day and month in either order: the earlier reading counts."""
    for day_first in (True, False):
        with suppress(ValueError):
            # Some tools write the year 1 or 1970 for "never".
            if 86_400 < unix_seconds(date, day_first) < time.time():
                return True
    return False
