"""hosts, join and move."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agent.cli.context import SERVICE_HOME, HomeOption, actor, open_site, pass_on_home, site_home
from agent.cli.database_url import DatabaseOption
from vendor_kit.cli.terminal import JsonOption, note, print_json, print_table, progress_bar, say
from vendor_kit.common.errors import InsituError

if TYPE_CHECKING:
    from agent.store.hosts import Host

app = typer.Typer()
hosts = typer.Typer()
app.add_typer(hosts, name="hosts")
Name = Annotated[str, typer.Argument(metavar="NAME", help="What the site calls the host.")]


def print_hosts(listed: Sequence[Host]) -> None:
    """A table of the hosts, and then their problems."""
    print_table(
        ("Host", "Role", "Daemon", "Model", "Last contact (UTC)", "Version"),
        (
            (
                host.name,
                host.role,
                host.state + ", runs the schedule" * host.runs_schedule,
                "" if host.model is None else host.model,
                f"{host.last_contact:%F %T}" if host.last_contact else "never",
                host.version or "",
            )
            for host in listed
        ),
    )
    for host in listed:
        if host.problem and host.state == "up":
            say(f"{host.name}: {host.problem}")


def remind_of_sandbox(home: Path | None) -> None:
    """For a site that has just got its database on a server."""
    if site_home(home) == SERVICE_HOME:
        note(
            "The service has no network until you let it reach the database:"
            " see /usr/share/doc/insitu/docs/hosts.md."
        )


@hosts.callback(invoke_without_command=True)
def list_hosts(
    context: typer.Context, home: HomeOption = None, as_json: JsonOption = False
) -> None:
    """List the hosts that share this site, or add or remove one."""
    if context.invoked_subcommand:
        pass_on_home(home)
        return
    from agent.store.hosts import listed

    with open_site(home) as site, site.database.reading() as connection:
        found = listed(connection)
    if as_json:
        print_json({"hosts": found})
    elif found:
        print_hosts(found)
    else:
        say("This site is in SQLite, so this is its only host. `insitu move` lets others join.")


@hosts.command()
def add(
    name: Name,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Default: NAME.invitation")
    ] = None,
    admin: Annotated[
        bool, typer.Option("--admin", help="It also gets the site's keys, to retrain and approve.")
    ] = False,
    server: Annotated[
        str | None,
        typer.Option(metavar="HOST[:PORT]", help="The database's server, as that host reaches it."),
    ] = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write the invitation with which another host joins. By default that host only scans."""
    from agent.hosts.invitations import invite
    from agent.store.membership import HostRole, server_name, server_url

    name = name.lower()
    role, output = (
        HostRole.ADMIN if admin else HostRole.SCANNER,
        output or Path(f"{name}.invitation"),
    )
    with open_site(home) as site:
        database = server_name(server_url(invite(site, name, role, output, server, actor()).url))
    if as_json:
        print_json({"host": name, "role": role, "invitation": str(output), "database": database})
        return
    say(
        f"Wrote {output}. Carry it to {name}, run `insitu join {output.name}` there, and delete it."
    )
    say(f"It holds a password for {database}" + ", and the site's signing key" * admin + ".")
    if database.startswith(("/", "localhost", "127.")):
        note("Only this machine can use that address. For another, add the host with --server.")


@hosts.command()
def remove(name: Name, home: HomeOption = None, as_json: JsonOption = False) -> None:
    """Shut a host out of the database. Its scans and corrections stay."""
    from agent.hosts import invitations

    with open_site(home) as site:
        role = invitations.remove(site, name.lower(), actor())
    if as_json:
        print_json({"removed": name.lower()})
        return
    say(f"Removed {name}. Stop its daemon, which goes on with what it last knew.")
    if role == "admin":
        say("It holds the site's keys. If you no longer trust it, run `insitu retrain --rekey`.")


@app.command()
def join(
    invitation: Annotated[Path, typer.Argument(metavar="FILE", help="From `insitu hosts add`.")],
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make this host one of a site's, once it has proved the site's kit and model."""
    from agent.hosts import invitations

    joined = invitations.join(site_home(home), invitation)
    if as_json:
        print_json({"host": joined.host, "role": joined.role})
    else:
        say(f"Joined as the {joined.role} host {joined.host}.")
        say(f"Delete {invitation}, and start the daemon.")
        remind_of_sandbox(home)


@app.command()
def move(
    database: DatabaseOption = None, home: HomeOption = None, as_json: JsonOption = False
) -> None:
    """Move this site from SQLite to PostgreSQL, and verify the copy. Stop the daemon first."""
    from agent.hosts.move import move_site

    if not database:
        raise InsituError("The site needs a database to move to.", "Give --database URL.")
    with progress_bar() as progress:
        done = move_site(site_home(home), database, actor(), progress)
    if as_json:
        print_json(done)
        return
    say(f"Moved the site to {done.database}. All {done.rows:,} rows were read back, and are equal.")
    say(f"The old database is in {done.old_database}. Delete it when you are sure.")
    remind_of_sandbox(home)
