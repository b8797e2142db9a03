"""What the `label` commands print."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from vendor_kit.cli.terminal import note, print_json, print_table, say
from vendor_kit.tables.words import LABEL_NAMES

if TYPE_CHECKING:
    from agent.labels.corrections import Ending
    from agent.labels.decisions import StatementOutcome
    from agent.labels.importing import Imported
    from agent.labels.listing import Listed
    from agent.store.corrections import Correction

_ADVICE = {
    "waiting": "Waiting hashes apply when their files are scanned.",
    "disputed": "Disputed files alert and stay out of training until `insitu label settle`.",
}


def show_import(done: Imported, dry_run: bool, as_json: bool) -> None:
    """Print what became of each row."""
    if as_json:
        rows = [row._asdict() for row in done.rows]
        print_json({**done.counts(), "dry_run": dry_run, "warnings": done.warnings, "rows": rows})
    else:
        _show_rows(done, dry_run)
    for warning in done.warnings:
        note(f"Warning: {warning}")


def _show_rows(done: Imported, dry_run: bool) -> None:
    counts = done.counts()
    print_table(
        ("RESULT", "LABEL", "HASH", "WHERE"),
        (
            (
                row.result.replace("_", " "),
                row.label or "-",
                row.hash or "-",
                f"{row.where}: {row.reason}" if row.reason else row.where,
            )
            for row in done.rows
        ),
    )
    accepted = counts.pop("accepted")
    parts = ", ".join(f"{n:,} {name.replace('_', ' ')}" for name, n in counts.items() if n)
    verb = "Dry run: would accept" if dry_run else "Accepted"
    say(f"{verb} {accepted:,} of {len(done.rows):,} ({parts}).")
    for result, advice in _ADVICE.items():
        if counts[result]:
            say(advice)


def show_list(found: Sequence[Listed], as_json: bool) -> None:
    """Print corrections."""
    if as_json:
        print_json({"corrections": [row._asdict() for row in found]})
    elif not found:
        say("No corrections.")
    else:
        print_table(
            ("HASH", "LABEL", "STATE", "WHEN", "AUTHOR", "SOURCE", "PATH", "NOTE"),
            (
                (
                    c.sha256 or c.hash,
                    c.label,
                    c.state,
                    c.created,
                    c.author,
                    c.source,
                    c.path or "-",
                    c.note,
                )
                for c in found
            ),
        )


def show_confirmed(outcomes: Sequence[StatementOutcome], as_json: bool) -> None:
    """Print what `label confirm` did."""
    confirmed = sum(outcome.result != "passed_over" for outcome in outcomes)
    if as_json:
        print_json({"confirmed": confirmed, "rows": [row._asdict() for row in outcomes]})
        return
    for result, sha256, reason in outcomes:
        say(f"{result.replace('_', ' '):<11}  {sha256}  {reason}".rstrip())
    say(f"Confirmed {confirmed:,} of {len(outcomes):,}.")


def show_ending(ending: Ending, verb: str, as_json: bool) -> None:
    """Print which corrections have ended, and which models had learned from them."""
    if as_json:
        print_json(
            {
                verb: len(ending.ended),
                "models": ending.models,
                "in_active_model": ending.in_active_model,
                "corrections": list(map(_facts, ending.ended)),
                "restored": list(map(_facts, ending.restored)),
                "remaining": list(map(_facts, ending.remaining)),
            }
        )
        return
    kept = sorted(set(ending.remaining) - set(ending.restored))
    groups = ((verb, ending.ended), ("restored", ending.restored), ("still stands", kept))
    for heading, group in groups:
        for correction in group:
            say("{0:<12}  {hash}  {label}, by {author}".format(heading, **_facts(correction)))
    if not ending.models:
        say(f"No model was trained on what was {verb}.")
        return
    say(f"Trained on what was {verb}: model {', '.join(map(str, ending.models))}.")
    if ending.in_active_model:
        say("That includes the active model: run `insitu retrain`, or `insitu rollback`.")


def _facts(correction: Correction) -> dict[str, str]:
    name = correction.sha256 or correction.digest
    return {"hash": name, "label": LABEL_NAMES[correction.label], "author": correction.author}
