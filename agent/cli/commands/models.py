"""retrain, and the commands that inspect and promote models."""

from pathlib import Path
from typing import Annotated

import typer

from agent import Site
from agent.cli.context import HomeOption, open_site, site_home
from vendor_kit.cli.terminal import JsonOption, print_json, print_table, progress_bar, say
from vendor_kit.training.blend_names import Blend

app = typer.Typer()
Number = Annotated[int, typer.Argument(metavar="N", min=0, help="A model's number.")]
Note = Annotated[str, typer.Option(metavar="TEXT", help="Why, for the audit log.")]
Details = Annotated[bool, typer.Option("--details", help="Also give the statistics.")]


@app.command()
def retrain(
    blend: Annotated[Blend | None, typer.Option(help="Default: as site.toml says.")] = None,
    rekey: Annotated[
        bool, typer.Option("--rekey", help="Draw a new secret first, as after a breach.")
    ] = False,
    without_suspects: Annotated[
        list[int] | None,
        typer.Option(metavar="N", help="Leave out the corrections blamed for model N."),
    ] = None,
    without_author: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Leave out this author's corrections.")
    ] = None,
    details: Details = False,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train a candidate and put it before the gate. Exits 1 if it does not pass."""
    from agent.cli.model_summary import print_model

    with Site.open(site_home(home)) as site, progress_bar() as progress:
        report = site.retrain(
            blend=blend,
            rekey=rekey,
            without_suspects=without_suspects or (),
            without_authors=without_author or (),
            progress=progress,
        )
    print_json(report.as_json()) if as_json else print_model(report, details)
    raise typer.Exit(0 if report.passed else 1)


@app.command()
def show(
    number: Number,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a page.")] = None,
    details: Details = False,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a model beside the base, and why the gate decided as it did."""
    from agent.cli.model_summary import print_model

    with Site.open(site_home(home)) as site:
        report = site.show(number)
    if html:
        from agent.reports.model_page import model_page
        from vendor_kit.common.files import write_atomically
        from vendor_kit.kit.outputs import check_output

        check_output(html, [site.home])
        write_atomically(html, model_page(report), private=True)
    print_json(report.as_json()) if as_json else print_model(report, details)


@app.command("models")
def list_models(home: HomeOption = None, as_json: JsonOption = False) -> None:
    """List the site's models."""
    with Site.open(site_home(home)) as site:
        listed = site.models()
    if as_json:
        print_json({"models": listed})
        return
    print_table(
        ("model", "kind", "state", "created (UTC)", "by", "kit version", "digest"),
        (
            (
                m.model,
                m.kind,
                m.state,
                f"{m.created:%F %R}",
                m.created_by,
                m.kit_version,
                m.digest[:12],
            )
            for m in listed
        ),
    )


def _report_activation(before: int, after: int, as_json: bool) -> None:
    if as_json:
        print_json({"model": after, "previous": before})
    else:
        say(f"Model {after} is active, in place of model {before}.")


@app.command()
def approve(
    number: Number, note: Note = "", home: HomeOption = None, as_json: JsonOption = False
) -> None:
    """Make a candidate that passed the gate the active model."""
    with Site.open(site_home(home)) as site:
        _report_activation(site.approve(number, note=note), number, as_json)


@app.command()
def reject(
    number: Number, note: Note = "", home: HomeOption = None, as_json: JsonOption = False
) -> None:
    """Rule a candidate out for good."""
    with Site.open(site_home(home)) as site:
        site.reject(number, note=note)
    print_json({"rejected": number}) if as_json else say(f"Model {number} is rejected.")


@app.command()
def rollback(note: Note = "", home: HomeOption = None, as_json: JsonOption = False) -> None:
    """Go back to the model that was active before the last approval."""
    with Site.open(site_home(home)) as site:
        _report_activation(*site.rollback(note=note), as_json)


@app.command()
def replay(number: Number, home: HomeOption = None, as_json: JsonOption = False) -> None:
    """Train a model again from its record. Exits 1 if the digest differs."""
    from agent.retraining.replay import replay

    with open_site(home) as site, progress_bar() as progress:
        result = replay(site, number, progress)
    if as_json:
        print_json(result)
    elif result.matches:
        say(f"Model {number} replays to the same digest, {result.digest}.")
        if result.repaired:
            say("Its file was missing or damaged, and has been written again.")
    else:
        say(f"Model {number} has digest {result.digest}, but replays to {result.replayed_digest}.")
        for name, (then, now) in result.changed_libraries.items():
            say(f"It was trained with {name} {then}; this host has {now}.")
    raise typer.Exit(0 if result.matches else 1)
