"""backup and restore."""

from pathlib import Path
from typing import Annotated

import typer

from agent.cli.context import HomeOption, actor, open_site, site_home
from vendor_kit.cli.terminal import JsonOption, note, print_json, progress_bar, say
from vendor_kit.common.errors import InsituError

app = typer.Typer()


@app.command()
def backup(
    file: Annotated[Path | None, typer.Argument(metavar="FILE")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="The same as FILE.")
    ] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Overwrite FILE.")] = False,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Copy the site, secrets included, to one private file. The daemon may keep running."""
    from agent.backup.backup import back_up

    if not (target := file or output) or (file and output):
        raise InsituError("A backup needs one file to go to.", "Run `insitu backup FILE`.")
    with open_site(home) as site, progress_bar() as progress:
        done = back_up(site, target, replace, progress)
    for reason in done.left_out:
        note(f"{reason} It is not in use, and was left out; `insitu doctor` has the remedy.")
    if as_json:
        print_json(done)
    else:
        say(f"Wrote {done.backup} ({done.size / 1e6:.1f} MB), with log head {done.log_head}")
        say("It holds the site's secrets, unencrypted. Guard it as you guard the site.")


@app.command()
def restore(
    file: Annotated[Path, typer.Argument(metavar="FILE")],
    replace: Annotated[
        bool, typer.Option("--replace", help="Set aside the site that is there now.")
    ] = False,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Verify a backup and make a site from it."""
    from agent.backup.restore import restore

    with progress_bar() as progress:
        done = restore(file, site_home(home), replace, actor(), progress)
    if not done.log_intact:
        note("The backup's audit log is not intact. `insitu log verify` says where.")
    if as_json:
        print_json(done)
        return
    say(f"Restored {done.home} as of {done.created:%F %R} UTC. Model {done.model} is active.")
    if done.tokens:
        say(f"These API tokens are valid: {', '.join(done.tokens)}. Revoke any that should not be.")
    if done.replaced_site:
        say(f"The site that was there is in {done.replaced_site}. Delete it when you are sure.")
