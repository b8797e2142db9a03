"""doctor."""

import typer

from agent.cli.context import HomeOption, site_home
from vendor_kit.cli.terminal import JsonOption, print_json, say

app = typer.Typer()


@app.command()
def doctor(home: HomeOption = None, as_json: JsonOption = False) -> None:
    """Check the host and the site, and name each remedy. Exits 1 if a check fails."""
    from agent.doctor.doctor import examine

    checks = []
    for check in examine(site_home(home)):
        checks.append(check)
        if not as_json:
            say(f"{check.status:<7}  {check.name:<11}  {check.finding}")
            if check.remedy:
                say(f"{'':<22}{check.remedy}")
    healthy = all(check.status != "failed" for check in checks)
    if as_json:
        print_json({"healthy": healthy, "checks": checks})
    raise typer.Exit(0 if healthy else 1)
