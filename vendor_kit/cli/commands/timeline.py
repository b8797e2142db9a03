"""timeline."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from vendor_kit.cli.terminal import (
    JsonOption,
    note,
    print_json,
    print_table,
    progress_bar,
    say,
    share,
)
from vendor_kit.common.cores import usable_cores
from vendor_kit.evaluation.strategy_names import Strategy

if TYPE_CHECKING:
    from vendor_kit.evaluation.timeline import Timeline

app = typer.Typer()
_MONTH = ["%Y-%m"]
_BREACHES_SHOWN = 12


@app.command()
def timeline(
    tables: Annotated[
        list[Path], typer.Argument(metavar="TABLE...", help="Labelled rows with `seen` dates.")
    ],
    train_months: Annotated[
        int, typer.Option(min=1, max=1200, help="Train on this many calendar months.")
    ],
    everything: Annotated[
        bool, typer.Option("--all", help="Play every strategy, and cross-validate.")
    ] = False,
    strategy: Annotated[
        list[Strategy] | None, typer.Option(help="Play this beside the frozen model; repeatable.")
    ] = None,
    labels: Annotated[
        int, typer.Option(min=1, max=2000, help="Labels an analyst gives in a slot.")
    ] = 100,
    seeds: Annotated[int, typer.Option(min=1, max=100, help="Runs to average.")] = 1,
    slot_months: Annotated[int, typer.Option(min=1, max=120, help="Length of a test slot.")] = 1,
    start: Annotated[
        datetime | None, typer.Option(formats=_MONTH, help="First month. Default: the table's.")
    ] = None,
    until: Annotated[
        datetime | None, typer.Option(formats=_MONTH, help="Last month. Default: the table's.")
    ] = None,
    malware_share: Annotated[
        float | None,
        typer.Option(callback=share, help="Of real traffic. Default: the median slot's."),
    ] = None,
    fpr: Annotated[float, typer.Option(callback=share, help="Target false-positive rate.")] = 0.01,
    search_ratio: Annotated[
        bool, typer.Option("--search-ratio", help="Search for the malware share to train on.")
    ] = False,
    config: Annotated[
        Path | None, typer.Option(metavar="TOML", help="The settings that `build` takes.")
    ] = None,
    jobs: Annotated[
        int | None, typer.Option(min=1, max=256, help="Runs at a time. Default: every core.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="HTML", help="Also write a report.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Train on the first months, and measure the decay in F1 over the rest."""
    import numpy as np

    from vendor_kit.common.configuration import read_settings
    from vendor_kit.common.files import write_atomically
    from vendor_kit.evaluation.slots import schedule
    from vendor_kit.evaluation.timeline import TimelineExperiment, run_timeline
    from vendor_kit.kit.outputs import check_output
    from vendor_kit.kit.plan import BuildSettings
    from vendor_kit.tables.read import shared_columns
    from vendor_kit.tables.stored import stored_table

    if output:
        check_output(output, [*tables, config] if config else tables)
    experiment = TimelineExperiment(
        strategies=list(Strategy) if everything else strategy or (),
        budget=labels,
        seeds=seeds,
        fpr=fpr,
        settings=read_settings(config, BuildSettings) if config else BuildSettings(),
        search_ratio=search_ratio,
        cross_validate=everything or output is not None,
    )
    first, last = (np.datetime64(month, "M") if month else None for month in (start, until))
    columns = shared_columns(tables, note).only
    with progress_bar() as progress, stored_table(tables, columns, progress) as table:
        if table.copies or table.unlabelled:
            note(f"Left out {table.copies:,} copies and {table.unlabelled:,} unlabelled rows.")
        planned = schedule(table, train_months, slot_months, first, last, malware_share)
        jobs = jobs or usable_cores()
        result = run_timeline(table, planned, experiment, jobs, progress)
    if as_json:
        print_json(result)
    else:
        _print(result)
    if output:
        from vendor_kit.evaluation.timeline_page import timeline_page

        write_atomically(output, timeline_page(result, [path.name for path in tables]))
        note(f"Wrote {output}.")


def _figure(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.3f}"


def _print(result: Timeline) -> None:
    slots = result.slots
    say(
        f"Trained on {result.training_rows:,} rows; tested on {sum(s.rows for s in slots):,} in "
        f"{len(slots)} slots, {slots[0].start} to {slots[-1].start}, at "
        f"{result.malware_share:.1%} malware."
    )
    if result.ends_early:
        say("The rows end partway through the last slot; --until leaves it out.")
    for breach in result.breaches[:_BREACHES_SHOWN]:
        say(f"Breach of {breach}")
    if len(result.breaches) > _BREACHES_SHOWN:
        say(f"... and {len(result.breaches) - _BREACHES_SHOWN} more, which --json lists.")
    if result.ratio:
        say(f"Best share of malware to train on: {result.ratio.best:.2f}.")
    say()
    print_table(
        ["strategy", "AUT(F1)", *result.strategies[0].aut_by_year, "labels", "quarantined"],
        (
            [
                played.strategy,
                *map(_figure, (played.aut, *played.aut_by_year.values())),
                f"{played.labels:,}",
                f"{played.quarantined:,}",
            ]
            for played in result.strategies
        ),
    )
    say()
    for played in result.strategies:
        if gain := played.over_uncertainty:
            say(
                f"{played.strategy} less uncertainty, paired over {result.seeds} seeds: "
                f"{gain.mean:+.3f} (95% interval {gain.low:+.3f} to {gain.high:+.3f})."
            )
        if played.refused_updates:
            say(f"The gate refused {played.refused_updates:g} of {len(slots) - 1} candidates.")
    if result.cross_validated_f1 is not None:
        say(
            f"Cross-validation, which ignores time, would claim F1 {result.cross_validated_f1:.3f}."
        )
