"""audit."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from vendor_kit.cli.terminal import JsonOption, note, print_json, say, waiting
from vendor_kit.common.errors import InsituError

app = typer.Typer()


@app.command()
def audit(
    reports: Annotated[
        list[Path], typer.Argument(metavar="REPORT...", help="Sites' reports, or folders of them.")
    ],
    kit: Annotated[Path, typer.Option("--kit", metavar="KIT", help="The kit that the sites run.")],
    key: Annotated[Path, typer.Option(metavar="REPORT_KEY", help="The report.key from keygen.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="HTML", help="Also write a page.")
    ] = None,
    roster: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Known sites. Default: roster.json beside the key."),
    ] = None,
    forget: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="First drop this site from the roster."),
    ] = None,
    alike: Annotated[
        float,
        typer.Option(metavar="SHARE", min=0, max=1, help="Shared mistakes that are too many."),
    ] = 0.95,
    stale_days: Annotated[
        int, typer.Option(metavar="N", min=1, help="The age past which a model or report is stale.")
    ] = 90,
    as_json: JsonOption = False,
) -> None:
    """Verify and open sites' reports, and name the sites that are weak, too alike or stale."""
    from vendor_kit.audit.fleet import roster as rosters
    from vendor_kit.audit.fleet.admission import admit
    from vendor_kit.audit.fleet.assessment import assess_fleet, limits_of
    from vendor_kit.audit.fleet.intake import receive, report_files
    from vendor_kit.cli.audit_summary import print_audit
    from vendor_kit.common.files import write_atomically
    from vendor_kit.kit.keys import read_report_key
    from vendor_kit.kit.kit_file import open_kit
    from vendor_kit.kit.outputs import check_output

    private, roster = read_report_key(key), roster or key.with_name("roster.json")
    paths = report_files(reports)
    if output:
        check_output(output, [kit, key, roster, *paths])
    with open_kit(kit, None) as opened:
        manifest = opened.manifest
        if private.public_key().public_bytes_raw().hex() != manifest.report_key:
            raise InsituError(
                f"{key} is not the report key of {kit}.",
                "Give the report.key that keygen wrote beside the key that signed this kit.",
            )
        if not roster.exists():
            note(f"Starting a roster in {roster}. Keep it: later audits check sites against it.")
        with rosters.open_roster(roster, manifest.lineage) as known, waiting("Checking reports"):
            for name in forget or ():
                rosters.forget(known, name)
            admission = admit(receive(paths, private, opened), known)
            limits = limits_of(manifest, alike, stale_days)
            result = assess_fleet(admission, known, opened, limits, datetime.now(UTC))
    if output:
        from vendor_kit.audit.fleet.page import audit_page

        write_atomically(output, audit_page(result), private=True)
    print_json(result) if as_json else print_audit(result)
    if output and not as_json:
        say(f"Wrote {output}.")
    if not result.sites:
        first = result.left_out[0]
        raise InsituError("No report could be used.", f"{first.path}: {first.reason}")
