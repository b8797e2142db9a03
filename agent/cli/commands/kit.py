"""kit install."""

from pathlib import Path
from typing import Annotated

import typer

from agent.cli.context import HomeOption, actor, open_site
from vendor_kit.cli.terminal import JsonOption, print_json, say

app = typer.Typer()
kit = typer.Typer(help="Upgrade or repair the site's kit.", no_args_is_help=True)
app.add_typer(kit, name="kit")


@kit.command()
def install(
    path: Annotated[Path, typer.Argument(metavar="KIT")],
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Verify and install a newer kit. The active model stays until you approve another."""
    from agent.kits.upgrade import install_kit

    with open_site(home) as site:
        done = install_kit(site, path, actor())
    if as_json:
        print_json(done)
        return
    if done.outcome == "repaired":
        say(f"The stored copy of kit version {done.version} was damaged, and is whole again.")
        return
    say(f"Installed kit version {done.version}. Its base is model {done.base}.")
    if done.new_signer:
        say(f"The vendor's key is now {done.signer}. The earlier key is refused from here on.")
    say(f"Model {done.active} stays active until you approve another.")
    if done.unusable_corrections:
        say(
            f"{done.unusable_corrections} of {done.corrections} corrections lack this kit's"
            " columns. They still set their files' verdicts, but cannot be trained on."
        )
    if done.has_rows:
        say(f"Next: `insitu retrain` for this site's own model, or `insitu approve {done.base}`.")
    else:
        say(f"The kit has no rows to retrain from. Next: `insitu approve {done.base}`.")
