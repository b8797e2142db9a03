"""Drive a site as its admin does, or change it as an intruder would."""

import hashlib
import json
import os
import re
import sqlite3
from contextlib import closing

import pytest

from agent.store.membership import read_membership
from tests.support import invoke, json_lines

OTHER_USER = 65534
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to play another user")


def small_files(corpus):
    small = [path for path in sorted(corpus.rglob("*.pyd")) if path.stat().st_size < 150_000]
    return list({sha256(path): path for path in small}.values())[:40]


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def cli(home, *arguments, expect=0):
    return invoke("insitu", "--home", home, *arguments, expect=expect)


def asked(home, *arguments, expect=0):
    return json.loads(cli(home, *arguments, "--json", expect=expect).stdout)


def refusal(home, *arguments):
    return cli(home, *arguments, expect=2).stderr


def logged(home, *arguments):
    return json_lines(cli(home, "log", *arguments, "--json"))


def verdicts(home, paths):
    return json_lines(cli(home, "scan", *paths, "--json", expect=(0, 1)))


def sql(home, statement, *values):
    """In SQLite's dialect. For a site in PostgreSQL, its parameters and bytes are translated."""
    if membership := read_membership(home):
        import psycopg

        statement = re.sub(r"x'(\w*)'", r"'\\x\1'", statement).replace("?", "%s")
        with psycopg.connect(membership.url) as connection:
            cursor = connection.execute(statement, values or None)
            return cursor.fetchall() if cursor.description else []
    with closing(sqlite3.connect(home / "site.db")) as connection, connection:
        return connection.execute(statement, values).fetchall()


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def model_file(home, number):
    [(digest,)] = sql(home, "SELECT digest FROM models WHERE number = ?", number)
    return home / f"models/{digest}.model"


def flip_byte(path, place=-10):
    content = bytearray(path.read_bytes())
    content[place] ^= 1
    path.write_bytes(content)


def give_away(home):
    for path in (home, *home.rglob("*")):
        os.chown(path, OTHER_USER, OTHER_USER)
