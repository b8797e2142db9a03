"""Add hosts as an admin does, and use a host's database role as any client could."""

from agent.store.membership import read_membership
from tests.agent.sites import asked, cli


def join(owner, name, *options):
    """The new host's folder, beside the owner's."""
    home, invitation = owner.with_name(name), owner.with_name(f"{name}.invitation")
    cli(owner, "hosts", "add", name, "-o", invitation, *options)
    cli(home, "join", invitation)
    return home


def hosts_of(home):
    return {host["name"]: host for host in asked(home, "hosts")["hosts"]}


def as_role_of(home, statement):
    """The rows that a statement gives, or how many it changed."""
    import psycopg

    with psycopg.connect(read_membership(home).url) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else cursor.rowcount
