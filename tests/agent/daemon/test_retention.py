"""Expiry by age and by size, on synthetic records: a file a day, each scanned twice."""

import os
import threading
import time

import pytest
from sqlalchemy import select

from agent.labels.corrections import withdraw
from agent.reports.drift import site_drift
from agent.retraining import promotion
from agent.store import retention
from agent.store.schema import files, scans, vectors
from agent.store.settings import RetentionSettings
from tests.agent.daemon.harness import add_candidate, correct, count
from vendor_kit.features.columns import EXTRACTOR_VERSION

DAY, NOW = 86400, time.time()


def name(age):
    return f"{age:064x}"


@pytest.fixture(autouse=True)
def records(site, monkeypatch):
    monkeypatch.setattr(retention, "_BATCH", 7)
    monkeypatch.setattr(retention, "_PAUSE_SECONDS", 0)
    with site.database.writing() as connection:
        for age in range(100, 0, -1):
            at = NOW - (age - 0.5) * DAY
            vector = {"id": age, "extractor_version": EXTRACTOR_VERSION, "data": os.urandom(30_000)}
            connection.execute(vectors.insert(), vector)
            file = {"sha256": name(age), "vector_id": age, "first_seen": at, "last_seen": at}
            added = connection.scalar(files.insert().returning(files.c.id), file | {"cut": False})
            scan = {"at": at, "file_id": added, "model": 0, "margin": -age, "malicious": False}
            connection.execute(scans.insert(), [scan, scan])


def expiry(site, **settings):
    return retention.Expiry(site.database, RetentionSettings(**settings), threading.Event())


def ages(site):
    with site.database.reading() as connection:
        kept = sorted(int(name, 16) for name in connection.scalars(select(files.c.sha256)))
    assert count(site, vectors) == len(kept)
    return kept


def test_old_files_go_and_corrected_ones_stay(site):
    correct(site, {name(50): 0, name(100): 1})
    expiry(site, days=10).by_age(NOW)
    assert ages(site) == [*range(1, 11), 50, 100]


def test_drift_keeps_its_baseline_without_the_files_until_the_model_changes(site):
    correct(site, {name(50): 0})
    first_weeks = site_drift(site).weeks[:4]
    expiry(site, days=10).by_age(NOW)
    assert site_drift(site).weeks[:4] == first_weeks
    promotion.approve(site, add_candidate(site), "admin")
    expiry(site, days=10).by_age(NOW)
    assert count(site, scans) == 2 * 10 + 1


def test_what_a_model_learned_from_stays_for_replay(site):
    correct(site, {name(50): 0})
    add_candidate(site)
    with site.database.writing() as connection:
        withdraw(connection, [name(50)], "admin")
    expiry(site, days=1e-9).by_age(NOW)
    assert ages(site) == [50]


def test_a_file_seen_again_stays(site):
    with site.database.writing() as connection:
        connection.execute(files.update().where(files.c.sha256 == name(60)).values(last_seen=NOW))
    expiry(site, days=2).by_age(NOW)
    assert ages(site) == [1, 2, 60]


def test_the_oldest_go_until_the_database_fits_and_the_disk_gets_the_room(site):
    correct(site, {name(100): 1})
    assert expiry(site, max_mib=2).by_size()
    *latest, corrected = ages(site)
    assert corrected == 100
    assert latest == list(range(1, len(latest) + 1))
    assert len(latest) > 50
    if not site.link:  # a server keeps the room, and uses it again
        site.database.close()
        assert site.database.path.stat().st_size <= 2 << 20


def test_corrections_stay_even_over_the_cap(site):
    correct(site, {name(age): 0 for age in range(30, 90)})
    assert not expiry(site, max_mib=1).by_size()
    assert ages(site) == list(range(30, 90))
