"""Heads of the audit log, as they go to the system log and come back from it."""

import json
import os
import re
import socket
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_AUTHPRIV_NOTICE = 10 * 8 + 5
_SEND_SECONDS = 0.5
_HEAD = re.compile(r"\b([1-9][0-9]{0,17}):([0-9a-f]{64})\b", re.IGNORECASE)
_SITE_MARK = "audit log of "


@dataclass(frozen=True, order=True)
class Head:
    """An entry's digest, which vouches for it and for all before it."""

    number: int
    digest: str

    def __str__(self) -> str:
        return f"{self.number}:{self.digest}"


def address() -> str:
    """Empty if heads are not to be sent."""
    return os.environ.get("INSITU_SYSLOG", "/dev/log")


def _mark(home: Path) -> str:
    return _SITE_MARK + json.dumps(str(home.resolve()))


def announce(home: Path, head: Head) -> None:
    """Never fails: the change is already made, and a host need not have a system log."""
    if not address():
        return
    line = f"<{_AUTHPRIV_NOTICE}>insitu[{os.getpid()}]: {_mark(home)} has head {head}"
    with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        sender.settimeout(_SEND_SECONDS)
        sender.sendto(line.encode(), address())


def heads_in(lines: Iterable[str], home: Path) -> Iterator[Head]:
    """Every head in any text, apart from those that another site on the host announced."""
    ours = _mark(home)
    ours_in_json = json.dumps(ours)[1:-1]
    for line in lines:
        if _SITE_MARK not in line or ours in line or ours_in_json in line:
            for number, digest in _HEAD.findall(line):
                yield Head(int(number), digest.lower())
