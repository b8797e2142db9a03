"""drift."""

from pathlib import Path
from typing import Annotated

import typer

from agent.cli.context import HomeOption, open_site
from vendor_kit.cli.terminal import JsonOption, note, print_json, print_table, say

app = typer.Typer()
_BAR_WIDTH = 20


@app.command()
def drift(
    model: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Default: the active model.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="HTML", help="Also write a plot.")
    ] = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Compare each week's verdicts with the model's first weeks here."""
    from agent.reports.drift import site_drift
    from vendor_kit.kit.outputs import check_output

    with open_site(home) as site:
        if output:
            check_output(output, [site.home])
        found = site_drift(site, model)
    if output:
        from agent.reports.drift_page import drift_page
        from vendor_kit.common.files import write_atomically

        write_atomically(output, drift_page(found, site.settings.name))
        note(f"Wrote {output}.")
    if as_json:
        print_json(found)
        return
    if found.weeks:
        widest = max(0.25, *(week.score_shift or 0 for week in found.weeks))
        print_table(
            ("week of", "files", "unreliable", "flagged", "shift in scores", "state"),
            (
                (
                    week.start,
                    f"{week.files:,}",
                    "n/a" if week.unreliable is None else f"{week.unreliable:.1%}",
                    f"{week.flagged:.1%}",
                    _bar(week.score_shift, widest),
                    week.standing + (": " + ", ".join(week.signals) if week.signals else ""),
                )
                for week in found.weeks
            ),
        )
        say()
    say(f"Model {found.model}: {found.state}. {found.recommendation}")


def _bar(shift: float | None, widest: float) -> str:
    return "" if shift is None else f"{shift:.2f} " + "#" * round(_BAR_WIDTH * shift / widest)
