"""How far a verdict can be trusted: Transcendent's inductive conformal evaluator.

Every scan uses this module, so it imports numpy alone.
"""

import struct
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from vendor_kit.common.arrays import Flags, Floats, Labels
from vendor_kit.common.errors import InsituError

# The least share of calibration rows, benign and malicious, that the search leaves reliable.
# Benign files are most of any traffic, so their figure sets how many verdicts are marked.
LEAST_KEPT = (0.93, 0.85)

_MAGIC = b"insitu-conformal"
_VERSION = 1
_HEADER = struct.Struct("<16sQdddQQ")


class Cutoffs(NamedTuple):
    """The least credibility of a reliable verdict, by what the verdict says."""

    benign: float
    malicious: float


@dataclass(frozen=True)
class Reliability:
    """One entry a verdict."""

    credibility: Floats  # the p-value of the class given
    confidence: Floats  # one less the p-value of the other class
    reliable: Flags


@dataclass(frozen=True, eq=False)
class Conformal:
    """One model's sorted calibration margins, by true class. Malicious is margin >= threshold."""

    benign: Floats
    malicious: Floats
    threshold: float
    cutoffs: Cutoffs

    @classmethod
    def fit(cls, margins: Floats, labels: Labels, threshold: float) -> Self:
        """Build from raw margins of rows that the model was not trained on."""
        margins = np.asarray(margins, dtype=np.float64)
        benign, malicious = np.sort(margins[labels == 0]), np.sort(margins[labels == 1])
        if not (len(benign) and len(malicious)):
            raise InsituError(
                f"The calibration rows hold {len(benign)} benign and {len(malicious)} "
                "malicious files.",
                "Use a table with more rows of both classes.",
            )
        uncut = cls(benign, malicious, float(threshold), Cutoffs(0.0, 0.0))
        # Credibility is for the predicted class, as at a site: the true one would leak the label.
        credibility = uncut.assess(margins).credibility
        return replace(uncut, cutoffs=search_cutoffs(credibility, margins >= threshold, labels))

    def assess(self, margins: Floats) -> Reliability:
        """How far the verdict of each raw margin can be trusted."""
        benign_below = np.searchsorted(self.benign, margins, "left")
        p_benign = (len(self.benign) - benign_below) / len(self.benign)
        p_malicious = np.searchsorted(self.malicious, margins, "right") / len(self.malicious)
        flagged = margins >= self.threshold
        credibility = np.where(flagged, p_malicious, p_benign)
        return Reliability(
            credibility,
            1 - np.where(flagged, p_benign, p_malicious),
            credibility >= np.where(flagged, self.cutoffs.malicious, self.cutoffs.benign),
        )

    def to_bytes(self) -> bytes:
        """The form that is stored with a model."""
        sizes = len(self.benign), len(self.malicious)
        header = _HEADER.pack(_MAGIC, _VERSION, self.threshold, *self.cutoffs, *sizes)
        return header + np.concatenate([self.benign, self.malicious]).astype("<f8").tobytes()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        """The reverse of `to_bytes`. Damage and unknown versions are errors."""
        if len(content) < _HEADER.size or not content.startswith(_MAGIC):
            raise _damaged()
        _, version, threshold, low, high, benign, malicious = _HEADER.unpack_from(content)
        if version != _VERSION:
            raise InsituError(
                f"The model's calibration has format {version}; this insitu reads {_VERSION}.",
                "Use the version of insitu that made the model.",
            )
        if not (benign and malicious) or len(content) != _HEADER.size + 8 * (benign + malicious):
            raise _damaged()
        margins = np.frombuffer(content, "<f8", offset=_HEADER.size)
        return cls(margins[:benign], margins[benign:], threshold, Cutoffs(low, high))


def _damaged() -> InsituError:
    return InsituError(
        "The model's calibration is damaged.", "Restore the site from a backup, or roll back."
    )


def quartile_cutoffs(credibility: Floats, flagged: Flags, quartile: int = 1) -> Cutoffs:
    """Transcend's rule. Pass the calibration rows that the model got right."""
    sides = credibility[~flagged], credibility[flagged]
    return Cutoffs(*(float(np.quantile(s, quartile / 4)) if len(s) else 0.0 for s in sides))


def search_cutoffs(
    credibility: Floats,
    flagged: Flags,
    labels: Labels,
    least_kept: tuple[float, float] = LEAST_KEPT,
) -> Cutoffs:
    """The pair with the best F1 of kept rows that keeps enough of each class; then most kept."""
    low, true_negatives, misses = _choices(credibility[~flagged], labels[~flagged] == 0)
    high, hits, false_alarms = _choices(credibility[flagged], labels[flagged] == 1)
    need_benign, need_malicious = (
        share * np.count_nonzero(labels == label) - 1e-9 for label, share in enumerate(least_kept)
    )
    best, chosen = (-1.0, 0), Cutoffs(0.0, 0.0)
    for cutoff, hit, false_alarm in zip(high, hits, false_alarms, strict=True):
        # Counts only fall as a cutoff rises, so the feasible choices come first.
        feasible = np.count_nonzero(
            (true_negatives + false_alarm >= need_benign) & (misses + hit >= need_malicious)
        )
        if not feasible:
            break
        f1 = 2 * hit / np.maximum(2 * hit + false_alarm + misses[:feasible], 1)
        at = int(f1.argmax())
        merit = (f1[at], hit + false_alarm + true_negatives[at] + misses[at])
        if merit > best:
            best, chosen = merit, Cutoffs(float(low[at]), float(cutoff))
    return chosen


def _choices(credibility: Floats, right: Flags) -> tuple[Floats, Floats, Floats]:
    """Each cutoff worth trying, rising, with the right and wrong verdicts that it keeps.

    Dropping only right verdicts never raises F1, so apart from the one that keeps everything,
    a cutoff is worth trying only just above a wrong verdict.
    """
    levels = np.append(np.unique(credibility), np.inf)
    above_wrong = np.searchsorted(levels, np.unique(credibility[~right]), "right")
    cutoffs = levels[np.append(0, above_wrong)] if len(credibility) else np.zeros(1)
    kept_right, kept_wrong = (
        (len(side) - np.searchsorted(np.sort(side), cutoffs, "left")).astype(np.float64)
        for side in (credibility[right], credibility[~right])
    )
    return cutoffs, kept_right, kept_wrong
