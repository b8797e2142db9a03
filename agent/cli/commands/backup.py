"""backup and restore."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from agent.cli.context import HomeOption, actor, open_site, site_home
from agent.cli.database_url import DatabaseOption
from vendor_kit.cli.terminal import JsonOption, note, print_json, progress_bar, say
from vendor_kit.common.errors import InsituError

app = typer.Typer()
PassphraseFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Take the passphrase from its first line.")
]


def _passphrase(file: Path | None, is_new: bool) -> str:
    from agent.backup.encryption import read_passphrase

    if file:
        return read_passphrase(file)
    if not sys.stdin.isatty():
        raise InsituError("A passphrase is needed, and no terminal.", "Give --passphrase-file.")
    return str(typer.prompt("Passphrase", hide_input=True, confirmation_prompt=is_new, err=True))


@app.command()
def backup(
    file: Annotated[Path | None, typer.Argument(metavar="FILE")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="The same as FILE.")
    ] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Overwrite FILE.")] = False,
    recipients: Annotated[
        list[str] | None,
        typer.Option(
            "--recipient",
            metavar="KEY",
            help="Encrypt to this age or SSH public key, or to a file of them. May be repeated.",
        ),
    ] = None,
    passphrase: Annotated[
        bool, typer.Option("--passphrase", help="Ask for a passphrase, and encrypt with it.")
    ] = False,
    passphrase_file: PassphraseFile = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Copy the site, secrets included, to one private file. The daemon may keep running."""
    from agent.backup.backup import back_up
    from agent.backup.encryption import to_passphrase, to_recipients

    if not (target := file or output) or (file and output):
        raise InsituError("A backup needs one file to go to.", "Run `insitu backup FILE`.")
    encrypt = to_recipients(recipients) if recipients else None
    if passphrase or passphrase_file:
        if encrypt:
            raise InsituError("A backup has either keys or a passphrase.", "Give only one kind.")
        encrypt = to_passphrase(_passphrase(passphrase_file, is_new=True))
    with open_site(home) as site, progress_bar() as progress:
        done = back_up(site, target, replace, progress, encrypt)
    for reason in done.left_out:
        note(f"{reason} It is not in use, and was left out; `insitu doctor` has the remedy.")
    if as_json:
        print_json(done)
    else:
        say(f"Wrote {done.backup} ({done.size / 1e6:.1f} MB), with log head {done.log_head}")
        if done.encrypted:
            say("It is encrypted, and cannot be restored without the key or the passphrase.")
        else:
            say("It holds the site's secrets, unencrypted. --recipient or --passphrase encrypts.")


@app.command()
def restore(
    file: Annotated[Path, typer.Argument(metavar="FILE")],
    replace: Annotated[
        bool, typer.Option("--replace", help="Set aside the site that is there now.")
    ] = False,
    identity: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The private key of an encrypted backup.")
    ] = None,
    database: DatabaseOption = None,
    passphrase_file: PassphraseFile = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Verify a backup and make a site from it."""
    from agent.backup.encryption import Keys
    from agent.backup.restore import restore

    keys = Keys(identity, lambda: _passphrase(passphrase_file, is_new=False))
    with progress_bar() as progress:
        done = restore(file, site_home(home), replace, actor(), progress, keys, database)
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
