"""The database's layout and sharing, and site.toml."""

import re
import threading
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from sqlalchemy import create_engine

from agent.daemon.schedule.housekeeping import housekeeping
from agent.daemon.schedule.retrainer import Retrainer
from agent.store import files, scans, schema, sightings
from agent.store.retention import Expiry
from agent.store.settings import SiteSettings, site_settings
from agent.store.site import Site
from agent.store.sqlite import SqliteDatabase
from tests.agent.daemon.harness import correct, count, eventually
from tests.postgres import sqlite_only
from tests.support import ROOT
from vendor_kit.common.errors import InsituError
from vendor_kit.features.result import Extraction


def layout(connection):
    """Each table's and index's definition, whatever the order of its constraints."""
    query = "SELECT name, sql FROM sqlite_master WHERE sql NOT NULL AND name != 'alembic_version'"
    return {
        name: sorted(filter(None, map(str.strip, re.split("[,\n]", sql))))
        for name, sql in connection.exec_driver_sql(query)
    }


def test_the_migration_makes_the_schema(tmp_path):
    migrated = SqliteDatabase(tmp_path / "site.db")
    migrated.migrate()
    assert migrated.is_current()
    with migrated.reading() as made, create_engine("sqlite://").begin() as declared:
        schema.metadata.create_all(declared)
        assert layout(made) == layout(declared)
    migrated.close()


@sqlite_only
def test_a_database_of_a_later_release_is_refused(site):
    with site.database.writing() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(InsituError, match="newer insitu"):
        Site.open(site.home)


def test_readers_and_a_writer_do_not_block_each_other(site):
    with Site.open(site.home) as other:
        with other.database.writing():
            assert count(site, schema.corrections) == 0
        with other.database.reading() as held:
            assert not held.execute(schema.corrections.select()).all()
            correct(site, {"a" * 64: 1})
            assert not held.execute(schema.corrections.select()).all()
        assert count(other, schema.corrections) == 1


def test_a_scan_that_is_recorded_late_does_not_replace_a_later_one(site):
    new = files.NewFile(files.Digests("a" * 64, "b" * 40, "c" * 32), 1, Extraction(None))

    def scan(at, path):
        return scans.ScanRecord("a" * 64, at, path, 0, -at, False, None, "benign", "api", new)

    for batch in ([scan(20.0, b"x"), scan(30.0, b"y")], [scan(10.0, b"x")]):
        with site.database.writing() as connection:
            scans.record(connection, batch)
    with site.database.reading() as connection:
        file = connection.execute(schema.files.select()).one()
        seen = {(s.path, s.last_seen, s.scans) for s in sightings.of_file(connection, file.id, 9)}
    assert (file.last_seen, file.path, file.margin) == (30, b"y", -30)
    assert seen == {(b"x", 20, 2), (b"y", 30, 1)}
    assert count(site, schema.scans) == 3


@sqlite_only
def test_expiry_waits_for_a_long_reader_and_the_log_stays_small(site, monkeypatch):
    monkeypatch.setattr("agent.store.sqlite._MOST_LOG_BYTES", 1 << 20)
    monkeypatch.setattr("agent.store.retention._BATCH", 50)
    with site.database.writing() as connection:
        connection.execute(schema.vectors.insert(), [{"data": bytes(3000)}] * 8000)
    assert site.database.trim_log()
    expiry = Expiry(site.database, site.settings.retention, threading.Event())
    with ThreadPoolExecutor() as threads:
        with Site.open(site.home) as other, other.database.reading() as held:
            held.execute(schema.corrections.select()).all()
            expiring = threads.submit(expiry.by_age, time.time())
            eventually(lambda: site.database.log_bytes() > 1 << 20)
            assert not wait([expiring], 1).done
            assert site.database.log_bytes() < 10 << 20
            correct(site, {"a" * 64: 1})
        expiring.result()
    assert count(site, schema.vectors) == 0


@sqlite_only
def test_a_log_that_cannot_be_emptied_is_a_problem(make_service, monkeypatch):
    monkeypatch.setattr("agent.store.sqlite._MOST_LOG_BYTES", 1000)
    monkeypatch.setattr("agent.daemon.schedule.housekeeping._ALARMING_LOG_BYTES", 1000)
    service = make_service()
    with housekeeping(service, Retrainer(service)):
        with Site.open(service.site.home) as other, other.database.reading() as held:
            held.execute(schema.corrections.select()).all()
            correct(service.site, {"a" * 64: 1})
            eventually(lambda: "-wal keeps growing" in " ".join(service.problems()))
        eventually(lambda: not service.problems())


def test_the_sample_settings_are_all_the_defaults():
    assert site_settings(ROOT / "configs") == SiteSettings()
    sample = tomllib.loads((ROOT / "configs/site.toml").read_text())
    absent = {
        f"{section}.{key}"
        for section, values in SiteSettings().model_dump().items()
        if isinstance(values, dict)
        for key in values.keys() - sample[section].keys()
    }
    assert absent == {"scan.jobs", "retrain.threads"}  # these follow the host, so are comments
