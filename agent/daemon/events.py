"""Verdicts as JSON Lines, with the names of the Elastic Common Schema."""

import os
import re
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import orjson

from agent.scanning.verdict import Verdict
from agent.store.site import Site

_TAIL_BYTES = 8 << 20
_EVENT_ID = re.compile(rb'"event":\{"id":"([0-9a-f]+)"')
_HASHES = ("md5", "sha1", "sha256")
_TRUST = ("reliable", "credibility", "confidence")
_OWN = ("verdict", "score", "threshold", "model", "source", "cause", "cut", "certified", *_TRUST)
_OF_MEMBERS = ("path", "sha256", "verdict", "cause", "score")
_MOST_MEMBERS = 20


@dataclass(frozen=True)
class Origin:
    """By which route, and from whom, a file came."""

    channel: str  # clamd, api, watch or cli
    user: str | None = None
    event_id: str | None = None


def as_text(name: str) -> str:
    """Spell out the bytes of a name that are not UTF-8."""
    return os.fsencode(name).decode(errors="backslashreplace")


def ecs_event(verdict: Verdict, origin: Origin, seconds: float, observer: object) -> dict[str, Any]:
    """One line of the verdict log."""
    path = verdict.path and as_text(verdict.path)
    event = {
        "id": origin.event_id,
        "kind": "alert" if verdict.verdict == "malicious" else "event",
        "category": ["malware", "file"] if verdict.verdict == "malicious" else ["file"],
        "type": ["info"],
        "action": "scan",
        "dataset": "insitu.verdict",
        "provider": origin.channel,
        "outcome": "failure" if verdict.verdict == "error" else "success",
        "reason": verdict.reason,
        "duration": int(seconds * 1e9),
        "risk_score": None if verdict.score is None else round(100 * verdict.score, 2),
    }
    if verdict.source != "model":
        event["risk_score"] = 100.0 if verdict.verdict == "malicious" else 0.0
    file = {
        "path": path,
        "name": path and path.rpartition("/")[2],
        "size": verdict.size,
        "hash": _present({kind: getattr(verdict, kind) for kind in _HASHES}) or None,
    }
    # Those that are not clean come first, so that a long list keeps them.
    members = sorted(verdict.members, key=lambda m: (m.verdict != "malicious", not m.cause))
    own = {key: getattr(verdict, key) for key in _OWN}
    own["members"] = [
        _present({key: getattr(member, key) for key in _OF_MEMBERS})
        for member in members[:_MOST_MEMBERS]
    ] or None
    return _present(
        {
            "@timestamp": datetime.now(UTC),
            "ecs": {"version": "8.11.0"},
            "event": _present(event),
            "file": _present(file) or None,
            "rule": {"name": f"insitu {verdict.source}", "version": str(verdict.model)},
            "user": origin.user and {"name": as_text(origin.user)},
            "observer": observer,
            "insitu": _present(own),
        }
    )


def _present(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value is not None}


class VerdictLog:
    """Holds whole lines only. Without a path it is the standard output."""

    def __init__(self, site: Site, path: Path | None) -> None:
        self._site = site
        self.path = path
        self._most_bytes = site.settings.output.verdict_log_mib << 20
        self._lock = threading.Lock()
        self._descriptor: int | None = self._open()
        self.fault: str | None = None

    def write(self, event: dict[str, Any]) -> bool:
        """Append an event, and tell whether that worked. If not, `fault` says why."""
        line = orjson.dumps(event, option=orjson.OPT_APPEND_NEWLINE | orjson.OPT_UTC_Z)
        with self._lock:
            try:
                self._append(line)
                self.fault = None
            except OSError as error:
                self.fault = (
                    f"Verdicts are not being logged to {self.path or 'the standard output'}:"
                    f" {error.strerror}. Check its permissions and the disk's free space."
                )
            return not self.fault

    def close(self) -> None:
        """The next verdict opens the file anew."""
        with self._lock:
            self._close()

    def recent_ids(self) -> set[str]:
        """The IDs of the latest events, so that a restart logs no watched file twice."""
        if not self.path:
            return set()
        with self.path.open("rb") as stream:
            stream.seek(max(stream.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
            return {found.decode() for found in _EVENT_ID.findall(stream.read(_TAIL_BYTES))}

    def _append(self, line: bytes) -> None:
        if self._descriptor is None:
            self._descriptor = self._open()
        size = os.fstat(self._descriptor).st_size
        if self.path and size + len(line) > self._most_bytes:
            self._close()
            with suppress(FileNotFoundError):
                self.path.replace(f"{self.path}.1")
            self._descriptor, size = self._open(), 0
        try:
            while line:
                line = line[os.write(self._descriptor, line) :]
        except OSError:
            if self.path:
                os.ftruncate(self._descriptor, size)
            raise

    def _open(self) -> int:
        if not self.path:
            return os.dup(sys.stdout.fileno())
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
        descriptor = os.open(self.path, flags, 0o640)
        if self.path.parent == self._site.home:
            self._site.adopt(descriptor)
        return descriptor

    def _close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
