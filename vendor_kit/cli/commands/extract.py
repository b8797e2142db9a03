"""extract."""

import os
from contextlib import ExitStack
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from vendor_kit.cli.terminal import JsonOption, note, print_json, progress_bar, say

app = typer.Typer()


class Label(StrEnum):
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
    from vendor_kit.common.cluster import cluster_client
    from vendor_kit.features.bulk import extract_locally, extract_on_cluster
    from vendor_kit.features.pool import Limits
    from vendor_kit.tables.extraction import Extractor, extract_table
    from vendor_kit.tables.table import UNLABELLED

    with ExitStack() as stack:
        extractor: Extractor
        if scheduler:
            client = stack.enter_context(cluster_client(scheduler))
            extractor = partial(extract_on_cluster, client=client, limits=Limits())
        else:
            cores = len(os.sched_getaffinity(0))
            extractor = partial(extract_locally, jobs=jobs or cores, limits=Limits())
        number = int(label is Label.MALICIOUS) if label else UNLABELLED
        tally = extract_table(paths, output, extractor, number, stack.enter_context(progress_bar()))
    if as_json:
        print_json(
            {
                "output": str(output),
                "rows": tally.rows,
                "skipped": tally.skipped,
                "cut": list(map(str, tally.cut)),
                "failed": [{"path": str(path), "reason": why} for path, why in tally.failed],
            }
        )
        return
    for path in tally.cut:
        note(f"{path}: Cut short")
    for path, reason in tally.failed:
        note(f"{path}: {reason}")
    say(
        f"Wrote {tally.rows:,} rows to {output}. Left out: {tally.skipped:,} not PE, "
        f"{len(tally.cut):,} cut short, {len(tally.failed):,} failed."
    )
