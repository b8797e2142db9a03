"""extract."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from vendor_kit import extract_table
from vendor_kit.cli.terminal import JsonOption, note, print_json, progress_bar, say

app = typer.Typer()


class Label(StrEnum):
    """The values of `--label`."""

    BENIGN = "benign"
    MALICIOUS = "malicious"


@app.command()
def extract(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="PATH...", readable=False, help="PE files, folders, or the EMBER2024 data set."
        ),
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="TABLE", help="Parquet or CSV, by its name.")
    ],
    label: Annotated[
        Label | None, typer.Option(case_sensitive=False, help="For every row that has no label.")
    ] = None,
    jobs: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=1024, help="Default: one a core.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Parse PE files on this Dask cluster.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Write a table of features. Files that are cut short or fail to parse stay out."""
    with progress_bar() as progress:
        table = extract_table(
            paths,
            output,
            label=label.value if label else None,
            jobs=jobs,
            scheduler=scheduler,
            progress=progress,
        )
    if as_json:
        print_json(
            {
                "output": str(output),
                "rows": table.rows,
                "skipped": table.skipped,
                "cut": list(map(str, table.cut)),
                "failed": [{"path": str(path), "reason": why} for path, why in table.failed],
            }
        )
        return
    for path in table.cut:
        note(f"{path}: Cut short")
    for path, reason in table.failed:
        note(f"{path}: {reason}")
    say(
        f"Wrote {table.rows:,} rows to {output}. Left out: {table.skipped:,} not PE, "
        f"{len(table.cut):,} cut short, {len(table.failed):,} failed."
    )
