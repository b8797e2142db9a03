"""Label many files in one step, and undo a step. Each file gets a correction of its own."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from agent.labels import corrections
from agent.labels.corrections import Ending
from agent.labels.decisions import ACCEPTED, Statement, StatementResult
from agent.store import clusters, file_search, label_steps
from agent.store.database import Connection, signed
from agent.triage.alerts import cluster_numbered, open_alerts
from vendor_kit.common.errors import InsituError
from vendor_kit.common.wording import moment

MOST_AT_ONCE = 100_000


@dataclass(frozen=True)
class Selection:
    """`files`, and the open alerts that are in `clusters` and that hold the text `matching`.

    Alerts that came after `as_of` are left alone, since whoever chose has not seen them.
    """

    files: Sequence[str] = ()  # by SHA-256, as is `without`
    clusters: Sequence[int] = ()
    matching: str = ""
    every_alert: bool = False
    without: Sequence[str] = ()
    as_of: float = math.inf


@dataclass(frozen=True)
class Labelled:
    """`step` names what was done, for `undo_step`. It is None if nothing changed."""

    labelled: int
    disputed: int  # of those: another analyst has said the opposite
    unchanged: int
    step: int | None


@dataclass(frozen=True)
class LabelStep:
    """The corrections of one command, request or click."""

    step: int
    files: int
    source: str
    note: str
    at: datetime


def selected_files(connection: Connection, selection: Selection) -> list[str]:
    """The SHA-256 of each file that a selection stands for now."""
    names, most = list(selection.files), MOST_AT_ONCE + 1
    for number in selection.clusters:
        cluster_numbered(connection, number)
    if text := selection.matching.strip():
        scopes: Sequence[int | None] = selection.clusters or [None]
        for cluster in scopes:
            search = open_alerts(text, cluster, selection.as_of)
            names += (row.sha256 for row in file_search.find(connection, search, most))
    elif selection.clusters or selection.every_alert:
        names += clusters.open_names(connection, selection.clusters, selection.as_of, most)
    if len(names) > MOST_AT_ONCE:
        raise InsituError(
            f"That is more than {MOST_AT_ONCE:,} files, the most for one step.",
            "Choose fewer clusters, or narrow the search.",
        )
    return sorted(set(names).difference(selection.without))


def label_files(
    connection: Connection, names: Sequence[str], label: int, actor: str, source: str, note: str
) -> Labelled:
    """Correct these files in the actor's name, as one step."""
    statements = [Statement(name, label, actor, note) for name in names]
    outcomes = corrections.submit(connection, statements, actor, source)
    results = Counter(outcome.result for outcome in outcomes)
    labelled = sum(results[result] for result in ACCEPTED)
    step = corrections.step_of(connection, outcomes, actor)
    return Labelled(labelled, results[StatementResult.DISPUTED], len(names) - labelled, step)


def last_steps(connection: Connection, actor: str, most: int = 1) -> list[LabelStep]:
    """The actor's steps that can be undone, the latest first."""
    return [
        LabelStep(
            s.id, s.last_correction - s.first_correction + 1, s.source, s.note, moment(s.created_at)
        )
        for s in label_steps.latest(connection, signed(connection, actor), most)
    ]


def undo_step(connection: Connection, actor: str, step: int | None = None) -> Ending:
    """Take back one of the actor's steps, by default the last, and restore what it replaced."""
    if step is None:
        step = next((last.step for last in last_steps(connection, actor)), 0)
    if not (standing := label_steps.standing(connection, signed(connection, actor), step)):
        raise InsituError(
            f"Nothing of {f'step {step}' if step else 'any step'} by {actor} is left to undo.",
            "`insitu label withdraw` takes back any correction.",
        )
    return corrections.undo(connection, standing, actor, "undo")
