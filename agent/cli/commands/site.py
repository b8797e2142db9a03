"""init and status."""

from pathlib import Path
from typing import Annotated

import typer

from agent import Site
from agent.cli.commands.hosts import print_hosts, remind_of_sandbox
from agent.cli.context import HomeOption, site_home
from agent.cli.database_url import DatabaseOption
from vendor_kit.cli.terminal import JsonOption, print_json, say, waiting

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
    with waiting("Verifying and copying the kit"):
        Site.create(site_home(home), kit, trust, name=name, database=database).close()
    status(home, as_json)
    if database and database.startswith("postgres"):
        remind_of_sandbox(home)


@app.command()
def status(home: HomeOption = None, as_json: JsonOption = False) -> None:
    """Show the kit, the active model, the corrections, drift, and what waits for you."""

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
    for problem in now.daemon_problems:
        say(f"The daemon has a problem. {problem}")
    for sentence in now.advice():
        say(sentence)
    for number in now.candidates:
        say(f"Model {number} awaits you: `insitu show {number}`, then approve or reject it.")
