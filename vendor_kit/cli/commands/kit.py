"""keygen, build and inspect."""

from pathlib import Path
from typing import Annotated

import typer

from vendor_kit import api
from vendor_kit.cli.terminal import JsonOption, note, print_json, progress_bar, say, share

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
    fingerprint = api.keygen(directory, succeeds=succeeds)
    if as_json:
        print_json({"directory": str(directory), "fingerprint": fingerprint})
        return
    say(f"{directory / 'vendor.key'}  signs kits; keep it secret")
    say(f"{directory / 'report.key'}  opens site reports; give it to your auditor only")
    say(f"{directory / 'vendor.pub'}  goes to every site; fingerprint {fingerprint}")


@app.command()
def build(
    key: Annotated[Path, typer.Option(metavar="FILE", help="The vendor.key that signs the kit.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="KIT", help="The new kit.")],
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
    config: Annotated[
        Path | None, typer.Option(metavar="TOML", help="Settings; see configs/build.toml.")
    ] = None,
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

    with progress_bar() as progress:
        manifest = api.build(
            tables or (),
            key,
            output,
            fpr=fpr,
            model=model,
            threshold=threshold,
            ship=ship,
            version=kit_version,
            config=config,
            search_ratio=search_ratio,
            scheduler=scheduler,
            note=note,
            progress=progress,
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
    from vendor_kit.kit.keys import fingerprint

    with api.open_kit(kit, trust) as opened:
        signer = fingerprint(opened.signer)
        if as_json:
            about = {"digest": opened.digest, "signer": signer, "trusted": trust is not None}
            print_json({**about, **dict(opened.manifest)})
            return
        print_manifest(opened.manifest)
        doubt = "" if trust else ", but give --trust to check that this is the vendor's key"
        say(f"Whole, and signed by {signer}{doubt}.")
