"""Each host's role in PostgreSQL, and what the server lets it do.

A scanning host adds scans and files. It adds and ends corrections, and adds entries to the audit
log, only under names that end in " via HOST". It changes no model, kit, token or other host.
"""

import secrets
from typing import Any, cast

from sqlalchemy import Connection, select

from agent.store.membership import HostRole
from agent.store.schema import hosts, metadata

_SCANNER_MAY = {
    "INSERT": "audit_log, corrections, daily_counts, files, label_steps, layouts, members, scans,"
    " sightings, vectors",
    "UPDATE": "daily_counts, files, sightings",
    "DELETE": "members",
    "UPDATE (sha256, state, ended_at, ended_by, revision)": "corrections",
    "UPDATE (release, model, last_contact, problem, last_batch)": "hosts",
}
_ME = "FROM hosts WHERE database_role = current_user"
_IS_ADMIN = f"(SELECT role <> 'scanner' {_ME})"


def _is_own(column: str) -> str:
    return f"starts_with(reverse({column}), (SELECT reverse(' via ' || name) {_ME}))"


# A correction by an MD5 or SHA-1 waits for its file, and any host may be the first to see that.
_IS_BOUND = "ended_at IS NULL AND state = CASE label WHEN 1 THEN 'standing' ELSE 'unconfirmed' END"
_POLICIES = {
    "corrections": {
        "SELECT": "USING (true)",
        "INSERT": f"WITH CHECK ({_IS_ADMIN} OR {_is_own('author')})",
        "UPDATE": f"USING ({_IS_ADMIN} OR {_is_own('author')} OR state = 'waiting')"
        f" WITH CHECK ({_IS_ADMIN} OR {_is_own('author')} OR {_IS_BOUND})",
    },
    "audit_log": {
        "SELECT": "USING (true)",
        "INSERT": f"WITH CHECK ({_IS_ADMIN} OR {_is_own('actor')}"
        " AND action IN ('correction', 'withdrawal', 'reinstatement'))",
    },
    "label_steps": {
        "SELECT": "USING (true)",
        "INSERT": f"WITH CHECK ({_IS_ADMIN} OR {_is_own('actor')})",
    },
    "hosts": {
        "SELECT": "USING (true)",
        # The second is for the admin host that takes over the schedule.
        "UPDATE": "USING (database_role = current_user OR has_column_privilege("
        "'hosts', 'schedules', 'UPDATE'))",
    },
    "shared_files": {"ALL": f"USING ({_IS_ADMIN} OR NOT starts_with(name, 'keys/'))"},
}


def _quoted(connection: Connection, name: str) -> str:
    return connection.dialect.identifier_preparer.quote_identifier(name)


def enforce(connection: Connection) -> None:
    """Give the tables their policies and the hosts their rights, after every migration."""
    run = connection.exec_driver_sql
    for table, policies in _POLICIES.items():
        run(f"ALTER TABLE {table} ENABLE ROW LEVEL SECURITY")
        for command, rule in policies.items():
            run(f"DROP POLICY IF EXISTS may_{command} ON {table}")
            run(f"CREATE POLICY may_{command} ON {table} FOR {command} {rule}")
    for host in connection.execute(select(hosts).where(hosts.c.role != HostRole.OWNER)).all():
        _grant(connection, host.database_role, HostRole(host.role))


def _grant(connection: Connection, database_role: str, role: HostRole) -> None:
    run, grantee = connection.exec_driver_sql, _quoted(connection, database_role)
    database, schema = run("SELECT current_database(), current_schema()").one()
    every, schema = ", ".join(metadata.tables), _quoted(connection, schema)
    run(f"REVOKE ALL ON {every} FROM {grantee}")
    run(f"GRANT CONNECT ON DATABASE {_quoted(connection, database)} TO {grantee}")
    run(f"GRANT USAGE ON SCHEMA {schema} TO {grantee}")
    run(f"ALTER ROLE {grantee} SET search_path = {schema}")
    run(f"GRANT SELECT ON {every} TO {grantee}")
    run(f"GRANT USAGE ON ALL SEQUENCES IN SCHEMA {schema} TO {grantee}")
    may = _SCANNER_MAY if role == HostRole.SCANNER else {"INSERT, UPDATE, DELETE": every}
    for rights, tables in may.items():
        run(f"GRANT {rights} ON {tables} TO {grantee}")


def create(connection: Connection, host: str, role: HostRole) -> tuple[str, str]:
    """A new role's name and password."""
    # Roles are the whole server's, and another site may have a host of this name.
    name, password = f"insitu_{host[:40]}_{secrets.token_hex(4)}", secrets.token_hex(24)
    # Hashed here, so that the server's log never sees it.
    driver = cast(Any, connection.connection.driver_connection).pgconn
    hashed = driver.encrypt_password(password.encode(), name.encode(), b"scram-sha-256").decode()
    connection.exec_driver_sql(f"CREATE ROLE {_quoted(connection, name)} LOGIN PASSWORD '{hashed}'")
    _grant(connection, name, role)
    return name, password


def drop(connection: Connection, name: str) -> None:
    """Its open sessions end too."""
    run, role = connection.exec_driver_sql, _quoted(connection, name)
    if run("SELECT 1 FROM pg_roles WHERE rolname = %s", (name,)).first():
        run(f"GRANT {role} TO CURRENT_USER")
        run("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = %s", (name,))
        run(f"DROP OWNED BY {role}")
        run(f"DROP ROLE {role}")
