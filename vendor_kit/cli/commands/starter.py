"""starter."""

import os
from pathlib import Path
from typing import Annotated

import typer

from vendor_kit.cli.invocation import command_line
from vendor_kit.cli.terminal import JsonOption, note, print_json, progress_bar, say, share
from vendor_kit.common.cores import usable_cores
from vendor_kit.common.progress import Progress, silent

app = typer.Typer()


@app.command()
def starter(
    key: Annotated[Path, typer.Option(metavar="FILE", help="The vendor.key that signs the kit.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="KIT", help="The new kit.")],
    source: Annotated[
        Path | None,
        typer.Option("--from", metavar="DIR", help="Read the files here, and use no network."),
    ] = None,
    folder: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="For downloads and samples. Default: ember2024 by KIT."),
    ] = None,
    rows: Annotated[
        int, typer.Option(metavar="N", min=200, max=200_000, help="Files to sample.")
    ] = 40_000,
    fpr: Annotated[float, typer.Option(callback=share, help="Target false-positive rate.")] = 0.01,
    config: Annotated[
        Path | None, typer.Option(metavar="TOML", help="The settings that `build` takes.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Download the public EMBER2024 model and test weeks (4 GB), and make a kit of them."""
    from vendor_kit.cli.kit_summary import print_manifest
    from vendor_kit.common.configuration import read_settings
    from vendor_kit.kit.build import BuildRequest
    from vendor_kit.kit.keys import read_vendor_key
    from vendor_kit.kit.outputs import check_kit_output
    from vendor_kit.kit.plan import BuildSettings
    from vendor_kit.starter.make import make_starter

    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    check_kit_output(output, [key])
    order = BuildRequest(
        key=read_vendor_key(key),
        output=output,
        fpr=fpr,
        settings=read_settings(config, BuildSettings) if config else BuildSettings(),
        threads=usable_cores(),
    )
    with progress_bar() as bar:
        progress = _in_lines() if bar is silent else bar
        folder = folder or output.parent / "ember2024"
        manifest = make_starter(order, rows, folder, source, note, progress)
    if as_json:
        print_json({"kit": str(output), **dict(manifest)})
        return
    print_manifest(manifest)
    say(f"Wrote {output} ({output.stat().st_size / 1e6:.1f} MB). To make a site of it:")
    site = "--home", "site", "init", "--kit", output, "--trust", key.with_name("vendor.pub")
    say(f"  {command_line('insitu', *site)}")


def _in_lines() -> Progress:
    """For a log, where no bar can be drawn: one line for each quarter of each step."""
    told: set[tuple[str, int]] = set()

    def report(step: str, done: int, total: int | None) -> None:
        if (place := (step, 4 * done // total if total else 0)) not in told:
            told.add(place)
            note(f"{step}: {done:,} of {total:,}" if total else step)

    return report
