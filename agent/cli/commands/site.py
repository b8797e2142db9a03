"""init and status."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agent import Site
from agent.cli.commands.hosts import print_hosts
from agent.cli.context import HomeOption, site_home
from agent.cli.database_url import DatabaseOption
from vendor_kit.cli.terminal import JsonOption, print_json, say

if TYPE_CHECKING:
    from agent.reports.status import Status

app = typer.Typer()


@app.command()
def init(
    kit: Annotated[Path, typer.Option("--kit", metavar="KIT", help="The vendor's kit.")],
    trust: Annotated[Path, typer.Option(metavar="VENDOR_PUB", help="The vendor's public key.")],
    name: Annotated[str | None, typer.Option(help="What reports call this site.")] = None,
    database: DatabaseOption = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Verify a kit and start a site from it."""
    Site.create(site_home(home), kit, trust, name=name, database=database).close()
    status(home, as_json)


@app.command()
def status(home: HomeOption = None, as_json: JsonOption = False) -> None:
    """Show the kit, the active model, the corrections, drift, and what waits for you."""
    from agent.reports.model_list import SHARED_BASE

    with Site.open(site_home(home)) as site:
        now = site.status()
    if as_json:
        print_json(now)
        return
    say(f"Site         {now.home}" + (f" ({now.name})" if now.name else ""))
    use = "" if now.scans_files else ", for vectors only"
    say(f"Kit          {now.kit_lineage}, version {now.kit_version}{use}")
    say(f"Model        {now.model} is active, with threshold {now.threshold:.6f}")
    say(f"Daemon       {'running' if now.daemon_running else 'not running'}")
    say(f"Files        {now.files:,}")
    states = ", ".join(f"{count} {state}" for state, count in now.corrections.items()) or "none"
    usable = f"; {now.trainable_corrections} can be trained on, {now.new_corrections} of them new"
    say(f"Corrections  {states}{usable if now.can_retrain else ''}")
    say(f"Drift        {'ALARM' if now.drift_alarm else now.drift}")
    if last := now.last_retrain:
        result = last.error or (f"model {last.model}" if last.model else "")
        say(f"Last retrain {last.started:%Y-%m-%d %H:%M} UTC, {last.state}: {result}".rstrip(": "))
        say(f"Holdout uses {now.holdout_uses}")
    if now.hosts:
        say(f"Database     {now.database}")
        print_hosts(now.hosts)
    if now.runs_base:
        make = "" if now.awaiting_approval else " The daemon or `insitu retrain` prepares its own."
        say(SHARED_BASE + make)
    if now.drift_alarm:
        say("Traffic has drifted. `insitu drift` says how; `insitu review` lists files to label.")
    if now.retracted_corrections:
        say(
            f"Model {now.model} was trained on {now.retracted_corrections} corrections that no"
            " longer stand. `insitu retrain` makes one without them."
        )
    if now.schedule_paused:
        say(
            f"Scheduled retraining is paused: {now.failures_in_a_row} candidates in a row did not"
            " pass. It resumes when an `insitu retrain` passes."
        )
    for problem in now.daemon_problems:
        say(f"The daemon has a problem. {problem}")
    _say_next_model(now)


def _say_next_model(now: Status) -> None:
    candidates = [number for number in now.awaiting_approval if number != now.base]
    for number in candidates:
        say(f"Model {number} awaits you: `insitu show {number}`, then approve or reject it.")
    if not now.can_retrain:
        say(
            "This site cannot retrain, because its kit has no rows. Corrections set their own"
            " files' verdicts, and no model learns from them."
        )
        if now.base in now.awaiting_approval:
            say(f"The new kit's base has learnt none of them either: `insitu approve {now.base}`.")
    elif now.model_kit_version != now.kit_version and not candidates:
        say(
            f"Model {now.model} is from the earlier kit. `insitu retrain` makes a candidate from"
            " the new one, with your corrections."
        )
