"""kit install."""

import sys
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agent.cli.context import HomeOption, actor, open_site
from vendor_kit.cli.terminal import JsonOption, note, print_json, say, waiting
from vendor_kit.common.errors import InsituError

if TYPE_CHECKING:
    from agent.kits.upgrade import Upgrade

app = typer.Typer()
kit = typer.Typer(help="Upgrade or repair the site's kit.", no_args_is_help=True)
app.add_typer(kit, name="kit")


@kit.command()
def install(
    path: Annotated[Path, typer.Argument(metavar="KIT", help="The vendor's newer kit.")],
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would change, and change nothing.")
    ] = False,
    yes: Annotated[
        bool, typer.Option("--yes", help="Install even a kit that ends retraining.")
    ] = False,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Verify and install a newer kit. The active model stays until you approve another."""
    from agent.kits.upgrade import install_kit, keep_retraining, preview

    def confirm(upgrade: Upgrade) -> None:
        verifying.close()
        for line in _changes(upgrade):
            note(line) if as_json else say(line)
        if yes or not upgrade.ends_retraining:
            return
        if not sys.stdin.isatty():
            keep_retraining(upgrade)
        if not typer.confirm("Install it, and end retraining?", err=True):
            raise InsituError("The kit was not installed.", "Ask the vendor for a kit with rows.")

    with open_site(home) as site, ExitStack() as verifying:
        verifying.enter_context(waiting("Verifying the kit"))
        if dry_run:
            upgrade = preview(site, path)
            verifying.close()
            print_json(upgrade) if as_json else print(*_changes(upgrade), sep="\n")
            return
        done = install_kit(site, path, actor(), confirm)
    if as_json:
        print_json(done)
    elif done.outcome == "repaired":
        say(f"The stored copy of kit version {done.version} was damaged, and is whole again.")
    else:
        say(
            f"Installed. The kit's base is model {done.base}, and model {done.active} stays active."
        )
        if done.has_rows:
            say("Next: `insitu retrain`, for a model of this kit that knows your corrections.")
        else:
            say(f"Next: `insitu approve {done.base}`.")


def _changes(upgrade: Upgrade) -> list[str]:
    lines = [f"Kit version {upgrade.version} replaces {upgrade.current_version}, for good."]
    if upgrade.new_signer:
        lines.append(f"The vendor's key becomes {upgrade.signer}, and the earlier one is refused.")
    if upgrade.ends_retraining:
        lines.append(
            "This kit has no rows: RETRAINING ENDS until the vendor sends a kit with rows."
        )
        lines.append("Corrections still set their files' verdicts, but no model learns from them.")
    elif not upgrade.has_rows:
        lines.append("This kit has no rows either, so the site still cannot retrain.")
    elif upgrade.unusable_corrections:
        lines.append(
            f"{upgrade.unusable_corrections} of {upgrade.corrections} corrections lack this kit's"
            " columns. They still set their files' verdicts, but cannot be trained on."
        )
    return lines
