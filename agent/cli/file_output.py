"""How `files` and `alerts` print files."""

from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING

from vendor_kit.cli.terminal import print_table, say

if TYPE_CHECKING:
    from agent.triage.files import FileRecord, FileSummary

_SHORT_HASH = 16


def when(moment: datetime) -> str:
    """To the minute, in UTC."""
    return f"{moment:%F %R}"


def _verdict(file: FileSummary) -> str:
    state = "disputed" if file.label == "disputed" else "labelled"
    return f"{file.verdict} ({state})" if file.label else file.verdict


def print_files(files: Sequence[FileSummary]) -> None:
    """One line each. Every command takes the shortened hash."""
    print_table(
        ("SHA-256", "VERDICT", "SCORE", "FIRST SEEN (UTC)", "LAST SEEN", "PATH"),
        (
            (
                file.sha256[:_SHORT_HASH],
                _verdict(file),
                "-" if file.score is None else f"{file.score:.3f}",
                when(file.first_seen),
                when(file.last_seen),
                file.path or "-",
            )
            for file in files
        ),
    )


def print_record(file: FileRecord) -> None:
    """One file, with every sighting and how its verdict changed."""
    say(f"{_verdict(file)}  {file.path or ''}".rstrip())
    size = None if file.size is None else f"{file.size:,} bytes"
    facts = {"SHA-256": file.sha256, "SHA-1": file.sha1, "MD5": file.md5, "Size": size}
    for name, value in (facts | {"Cluster": file.cluster}).items():
        if value:
            say(f"{name:<8} {value}")
    if file.sightings:
        say()
        print_table(
            ("FIRST SEEN (UTC)", "LAST SEEN", "SCANS", "SOURCE", "PATH"),
            (
                (when(s.first_seen), when(s.last_seen), f"{s.scans:,}", s.channel, s.path or "-")
                for s in file.sightings
            ),
        )
    if file.history:
        say()
        print_table(
            ("WHEN (UTC)", "EVENT", "VERDICT", "BY", "DETAIL"),
            ((when(e.at), e.event, e.verdict, e.by, e.detail) for e in file.history),
        )
