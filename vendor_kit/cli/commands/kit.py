"""keygen, build and inspect."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from vendor_kit.cli.terminal import JsonOption, note, print_json, progress_bar, say, share
from vendor_kit.common.errors import InsituError

if TYPE_CHECKING:
    from vendor_kit.evaluation.slots import Dates
    from vendor_kit.kit.split import Split
    from vendor_kit.model.rows import Rows
    from vendor_kit.training.settings import Recipe

app = typer.Typer()


@app.command()
def keygen(
    directory: Annotated[Path, typer.Argument(metavar="DIR")],
    succeeds: Annotated[
        Path | None,
        typer.Option(metavar="OLD_KEY", help="Endorse the new key with this vendor.key."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Write vendor.key, vendor.pub and report.key."""
    from vendor_kit.kit.keys import fingerprint, generate_keys, read_vendor_key

    key = generate_keys(directory, read_vendor_key(succeeds) if succeeds else None)
    if as_json:
        print_json({"directory": str(directory), "fingerprint": fingerprint(key.public)})
        return
    say(f"{directory / 'vendor.key'}  signs kits; keep it secret")
    say(f"{directory / 'report.key'}  opens site reports; give it to your auditor only")
    say(f"{directory / 'vendor.pub'}  goes to every site; fingerprint {fingerprint(key.public)}")


def _rebalance(recipe: "Recipe", split: "Split", rows: "Rows", seen: "Dates") -> "Split":
    from vendor_kit.evaluation.ratio import rebalance

    thinned, found = rebalance(recipe, split, rows, seen)
    note(f"Training on {found.best:.0%} malware; the months searched hold {found.natural:.0%}.")
    return thinned


@app.command()
def build(
    key: Annotated[Path, typer.Option(help="The vendor.key that signs the kit.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="KIT")],
    tables: Annotated[
        list[Path] | None,
        typer.Argument(metavar="TABLE...", help="Parquet, CSV or EMBER2024 files, or folders."),
    ] = None,
    fpr: Annotated[float, typer.Option(callback=share, help="Target false-positive rate.")] = 0.01,
    model: Annotated[
        Path | None, typer.Option(metavar="LIGHTGBM_TEXT", help="Use this model as the base.")
    ] = None,
    threshold: Annotated[
        float | None, typer.Option(metavar="P", callback=share, help="The threshold of --model.")
    ] = None,
    ship: Annotated[
        int | None, typer.Option(metavar="N", min=100, help="Ship only N of the training rows.")
    ] = None,
    kit_version: Annotated[
        int | None, typer.Option(min=1, max=2**62, help="Default: the time, as YYYYMMDDhhmmss.")
    ] = None,
    config: Annotated[Path | None, typer.Option(help="Settings; see configs/build.toml.")] = None,
    search_ratio: Annotated[
        bool, typer.Option("--search-ratio", help="Train on the malware share that ages best.")
    ] = False,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Train the base on this Dask cluster.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Split the rows, train and measure the base, and sign a kit."""
    from vendor_kit.cli.kit_summary import print_manifest
    from vendor_kit.cli.outputs import check_kit_output
    from vendor_kit.common.configuration import read_settings
    from vendor_kit.kit.build import Order, build_kit, wrap_model
    from vendor_kit.kit.keys import read_vendor_key
    from vendor_kit.kit.model_file import read_model
    from vendor_kit.kit.plan import BuildSettings
    from vendor_kit.kit.wrap import check_model, checked_rows
    from vendor_kit.tables.read import read_batches, shared_columns

    if threshold is not None and model is None:
        raise InsituError("--threshold belongs to --model.", "Use --fpr for a model trained here.")
    if model and (search_ratio or scheduler):
        raise InsituError(
            "--search-ratio and --scheduler are for a base trained here.", "Drop them, or --model."
        )
    check_kit_output(output, [key, model or key, *(tables or [])])
    given = read_model(model) if model else None
    order = Order(
        key=read_vendor_key(key),
        output=output,
        fpr=fpr,
        wrapped=given.booster if given else None,
        threshold=threshold,
        ship=ship,
        version=kit_version,
        settings=read_settings(config, BuildSettings) if config else BuildSettings(),
        threads=len(os.sched_getaffinity(0)),
        scheduler=scheduler,
        rebalance=_rebalance if search_ratio else None,
    )
    if tables:
        if given:
            rows = checked_rows(given, tables, note)
        else:
            rows = read_batches(tables, columns=shared_columns(tables, note).only)
        with progress_bar() as progress:
            manifest = build_kit(order, rows, progress)
    elif given and threshold is not None:
        check_model(given)
        manifest = wrap_model(order, given.booster, threshold)
    else:
        raise InsituError(
            "There are no rows to build from.", "Give a TABLE, or both --model and --threshold."
        )
    if as_json:
        print_json({"kit": str(output), **dict(manifest)})
    else:
        print_manifest(manifest)
        say(f"Wrote {output} ({output.stat().st_size / 1e6:.1f} MB).")


@app.command()
def inspect(
    kit: Annotated[Path, typer.Argument(metavar="KIT")],
    trust: Annotated[
        Path | None, typer.Option(metavar="VENDOR_PUB", help="Also check who signed it.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Verify a kit and describe it."""
    from vendor_kit.cli.kit_summary import print_manifest
    from vendor_kit.kit.keys import fingerprint, read_public_key
    from vendor_kit.kit.kit_file import open_kit

    with open_kit(kit, read_public_key(trust) if trust else None) as opened:
        signer = fingerprint(opened.signer)
        if as_json:
            about = {"digest": opened.digest, "signer": signer, "trusted": trust is not None}
            print_json({**about, **dict(opened.manifest)})
            return
        print_manifest(opened.manifest)
        doubt = "" if trust else ", but give --trust to check that this is the vendor's key"
        say(f"Whole, and signed by {signer}{doubt}.")
