"""All that a retrain found out about its candidate. A site stores this with the model."""

from typing import Literal

from vendor_kit.common.records import Record
from vendor_kit.gate.checks import Gate
from vendor_kit.gate.diversity import Diversity, Evasion, Transfer
from vendor_kit.gate.efficacy import Efficacy
from vendor_kit.gate.statistics import Rate


class HoldoutResult(Record):
    """A model on the vendor's holdout, beside the base. It holds nothing local."""

    efficacy: Efficacy
    diversity: Diversity
    transfer: tuple[Transfer, ...]
    # Release 0.1.0 measured none of these.
    evasion: tuple[Evasion, ...] = ()
    certified: Rate | None = None  # of the malware
    novel: Efficacy | None = None  # on rows with no near-duplicate among the training rows


class LocalErrors(Record):
    """Errors on corrected files, by the model's own verdict."""

    base: Efficacy
    candidate: Efficacy
    false_positives_fixed: Rate  # of the base's
    misses_fixed: Rate


class Suspect(Record):
    """A correction that may be why a candidate was refused."""

    sha256: str
    blame: float  # its share of the harm to calibration rows


class Assessment(Record):
    """The gate's decision on a candidate, and every figure behind it."""

    format: Literal[1, 2] = 2
    gate: Gate
    base: Efficacy
    candidate: HoldoutResult
    holdout_rows_left_out: int  # equal to a trained correction
    trained: LocalErrors
    held_out: LocalErrors  # each judged by a model that never saw it or its look-alikes
    recent_scans: int
    new_alerts: tuple[str, ...]  # SHA-256 of recent files whose verdict would flip
    dropped_alerts: tuple[str, ...]
    lost_malware: tuple[str, ...]  # confirmed, and detected only by the active model
    suspects: tuple[Suspect, ...]
    notes: tuple[str, ...]
    # Release 0.1.0 measured none of these.
    attempt: int = 1  # counts the tries on the same evidence
    base_on_holdout: HoldoutResult | None = None
    active: Efficacy | None = None  # on the holdout
    unexplained_alerts: tuple[str, ...] = ()  # the new alerts that resemble no malicious correction
