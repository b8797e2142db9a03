"""Open reports, and set aside each that is not a whole, sound report for this kit or an earlier."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from vendor_kit.audit.report import OnHoldout
from vendor_kit.audit.sealing import (
    MOST_BYTES,
    Opened,
    OtherRecipientError,
    ReportRefusedError,
    unseal,
)
from vendor_kit.common.arrays import Flags, Labels
from vendor_kit.common.errors import InsituError
from vendor_kit.common.records import Record
from vendor_kit.kit.kit_file import Kit

_WRITTEN = (".html", ".json")


class Refusal(StrEnum):
    """Why a report is left out."""

    DAMAGED = "damaged"
    OTHER_KIT = "other kit"
    OTHER_KEY = "other key"
    REPEATED = "repeated"
    SUPERSEDED = "superseded"


class LeftOut(Record):
    """A report that counts in no figure."""

    path: str
    site: str | None  # None if the report did not open
    why: Refusal
    reason: str


@dataclass(frozen=True)
class Received(Opened):
    """An opened report, and the file that it came in."""

    path: str

    @property
    def name(self) -> str:
        """The site's name without control characters, or one made from its key."""
        shown = "".join(c for c in self.report.site if c.isprintable()).strip()
        return shown or f"site-{self.key[:8]}"

    def left_out(self, why: Refusal, reason: str) -> LeftOut:
        """This report, set aside."""
        return LeftOut(path=self.path, site=self.name, why=why, reason=reason)


def report_files(given: Sequence[Path]) -> list[Path]:
    """A folder stands for the visible files in it, apart from what an audit writes."""
    found: list[Path] = []
    for path in given:
        inside = (p for p in path.glob("[!.]*") if p.is_file() and p.suffix not in _WRITTEN)
        found += sorted(inside) if path.is_dir() else [path]
    if not found:
        raise InsituError(f"{given[0]} holds no file.", "Give reports, or a folder of them.")
    return found


def receive(paths: Sequence[Path], key: X25519PrivateKey, kit: Kit) -> Iterator[Received | LeftOut]:
    """Open each file. A bad one is set aside, and holds up no other."""
    for path in paths:
        try:
            with path.open("rb") as stream:
                opened = unseal(stream.read(MOST_BYTES + 1), key)
        except ReportRefusedError as error:
            why = Refusal.OTHER_KIT if isinstance(error, OtherRecipientError) else Refusal.DAMAGED
            yield LeftOut(path=str(path), site=None, why=why, reason=str(error))
        else:
            yield _for_kit(Received(**vars(opened), path=str(path)), kit)


def wrong_flags(rows: Sequence[int], holdout_rows: int) -> Flags:
    """For each holdout row, whether it is among `rows`."""
    wrong = np.zeros(holdout_rows, bool)
    wrong[np.array(rows, np.intp)] = True
    return wrong


def _for_kit(received: Received, kit: Kit) -> Received | LeftOut:
    theirs, figures = received.report.kit, received.report.vendor_holdout
    if theirs.lineage == kit.manifest.lineage and theirs.version < kit.manifest.version:
        # During a rollout. Its figures are from another holdout, and compare with nothing here.
        return replace(received, report=received.report.model_copy(update={"vendor_holdout": None}))
    if theirs.digest != kit.digest:
        return received.left_out(
            Refusal.OTHER_KIT,
            f"It is for another kit: version {theirs.version} of {theirs.lineage[:100]}."
            " Audit it with that kit, or have the site install this one.",
        )
    if figures and not (kit.has_rows and _adds_up(figures, kit.kit_data.holdout.labels)):
        return received.left_out(
            Refusal.DAMAGED, "Its figures do not fit this kit's holdout. Ask the site why."
        )
    return received


def _adds_up(figures: OnHoldout, labels: Labels) -> bool:
    benign, malicious = figures.false_positives, figures.missed
    if np.bincount(labels, minlength=2).tolist() != [benign.total, malicious.total]:
        return False
    if figures.wrong_rows is None:
        return True
    if max(figures.wrong_rows, default=0) >= len(labels):
        return False
    errors = np.bincount(labels[wrong_flags(figures.wrong_rows, len(labels))], minlength=2)
    return bool(errors.tolist() == [benign.count, malicious.count])
