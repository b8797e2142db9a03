"""Make PostgreSQL's columns hold what SQLite's do, so that one schema serves both.

Integers have 64 bits, texts sort by their bytes, and a text may hold NUL.
"""

from typing import Any

import psycopg
from psycopg.abc import Buffer
from psycopg.types.string import StrBinaryDumper, StrDumperUnknown, TextLoader
from sqlalchemy import Column
from sqlalchemy.dialects import registry
from sqlalchemy.dialects.postgresql.base import PGDDLCompiler, PGTypeCompiler
from sqlalchemy.dialects.postgresql.psycopg import PGDialect_psycopg

DRIVER = "postgresql+insitu"
_ESCAPE = "\ufdd0"  # Unicode keeps this one for a program's inner use


class _TypeCompiler(PGTypeCompiler):
    def visit_integer(self, type_: Any, **options: Any) -> str:
        return "BIGINT"


class _DDLCompiler(PGDDLCompiler):
    def get_column_specification(self, column: Column[Any], **options: Any) -> str:
        text: str = super().get_column_specification(column, **options)  # type: ignore[no-untyped-call]
        return text.replace(" SERIAL", " BIGSERIAL").replace(" TEXT", ' TEXT COLLATE "C"')


class Dialect(PGDialect_psycopg):
    """SQLAlchemy finds it under the name `DRIVER`."""

    supports_statement_cache = True
    type_compiler_cls = _TypeCompiler
    ddl_compiler = _DDLCompiler


registry.register(DRIVER.replace("+", "."), __name__, Dialect.__name__)


def _escaped(text: str) -> bytes:
    return text.replace(_ESCAPE, f"{_ESCAPE}1").replace("\0", f"{_ESCAPE}0").encode()


class _TextDumper(StrDumperUnknown):
    def dump(self, obj: str) -> bytes:
        return _escaped(obj)


class _BinaryDumper(StrBinaryDumper):
    def dump(self, obj: str) -> bytes:
        return _escaped(obj)


class _TextLoader(TextLoader):
    def load(self, data: Buffer) -> str:
        return str(data, "utf-8").replace(f"{_ESCAPE}0", "\0").replace(f"{_ESCAPE}1", _ESCAPE)


def adapt_texts(connection: psycopg.Connection[Any], _: object) -> None:
    """For each new connection."""
    connection.adapters.register_dumper(str, _BinaryDumper)
    connection.adapters.register_dumper(str, _TextDumper)
    connection.adapters.register_loader("text", _TextLoader)
