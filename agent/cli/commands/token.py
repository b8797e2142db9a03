"""token create, list and revoke."""

from typing import Annotated

import typer

from agent.cli.context import HomeOption, actor, open_site
from agent.daemon.callers import Role
from vendor_kit.cli.terminal import JsonOption, note, print_json, print_table, say

app = typer.Typer()
token = typer.Typer(help="Manage the tokens of the HTTP API.", no_args_is_help=True)
app.add_typer(token, name="token")
Name = Annotated[str, typer.Argument(metavar="NAME", help="The author of its corrections.")]


@token.command()
def create(
    name: Name,
    role: Annotated[
        Role, typer.Option(help="A scanner gets verdicts; an analyst also scores and corrections.")
    ] = Role.SCANNER,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make a token and print it. It cannot be shown again."""
    from agent.daemon import tokens

    with open_site(home) as site:
        secret = tokens.create(site.database, name, role, actor())
    if as_json:
        print_json({"name": name, "role": role, "token": secret})
    else:
        say(secret)
        note(f"This is the {role} token {name}. Keep it now: only its digest is stored.")


@token.command("list")
def list_tokens(home: HomeOption = None, as_json: JsonOption = False) -> None:
    """List the tokens."""
    from agent.daemon import tokens

    with open_site(home) as site:
        found = tokens.listed(site.database)
    if as_json:
        print_json(found)
        return
    print_table(
        ("Name", "Role", "Created", "Revoked"),
        ((t.name, t.role, t.created.date(), t.revoked.date() if t.revoked else "") for t in found),
    )


@token.command()
def revoke(name: Name, home: HomeOption = None, as_json: JsonOption = False) -> None:
    """Refuse a token from its next request on. Its corrections stand."""
    from agent.daemon import tokens

    with open_site(home) as site:
        tokens.revoke(site.database, name, actor())
    print_json({"revoked": name}) if as_json else say(f"Revoked the token {name}.")
