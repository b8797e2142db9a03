"""Finding past verdicts: the indexes give what reading every row would."""

import csv
import io
import json
import os
import random
import shutil
import threading
import time
import zipfile

import pytest
from sqlalchemy import select

from agent.labels import corrections
from agent.store import file_search, files, path_index, scans, schema
from agent.store.retention import Expiry
from agent.store.settings import RetentionSettings
from agent.triage.bulk import undo_step
from agent.triage.files import find_files, parse_search
from tests.agent.daemon.harness import correct, count, sha256
from tests.agent.sites import asked, cli
from vendor_kit.common.errors import InsituError
from vendor_kit.features.result import Extraction

WORDS = ["setup", "Update", "ÜBER", "a_b", "100%", "漢字", "x\\y", "tool", "12ab"]


def found(home, *arguments):
    return asked(home, "files", *arguments)["files"]


def scan_of(digests, path, at, verdict="benign", channel="cli"):
    new = files.NewFile(digests, 1, Extraction(None))
    opinion = 0, 1.0, verdict == "malicious", None
    return scans.ScanRecord(digests.sha256, at, os.fsencode(path), *opinion, verdict, channel, new)


def some_digests(rng):
    return files.Digests(*(rng.randbytes(size).hex() for size in (32, 20, 16)))


@pytest.mark.parametrize("seed", range(2))
def test_any_search_finds_what_reading_every_row_finds(site, monkeypatch, seed):
    monkeypatch.setattr(path_index, "BLOCK", 64)
    monkeypatch.setattr(file_search, "_FEW_FILES", 30)
    monkeypatch.setattr(file_search, "_SIGHTINGS_AT_ONCE", 16)
    monkeypatch.setattr(path_index, "_IDS_AT_ONCE", 4)
    monkeypatch.setattr(path_index, "_PATIENCE", 1 + seed)
    monkeypatch.setattr(file_search, "_MOST_ALLOWED", 250)
    rng, now = random.Random(seed), time.time()
    known = [some_digests(rng) for _ in range(150)]
    made = [
        scan_of(
            rng.choice(known),
            f"/{rng.choice(WORDS)}/{rng.choice(WORDS)}{rng.randrange(40)}.exe",
            now - (400 - n) * 3600 + 1800,
            rng.choice(["benign", "benign", "malicious", "error"]),
            rng.choice(["cli", "watch"]) if n % 20 else "api",
        )
        for n in range(400)
    ]
    with site.database.writing() as connection:
        scans.record(connection, made)
    labels = {digests.sha256: rng.randrange(2) for digests in known[:40]}
    correct(site, labels)
    for _ in range(4):  # the newest two blocks stay unindexed
        assert path_index.index_next_block(site.database)

    for _ in range(150):
        path, digests = os.fsdecode(rng.choice(made).place), rng.choice(known)
        start = rng.randrange(len(path))
        text = rng.choice(["", path, path[start : start + rng.randrange(1, 9)].upper(), "absent"])
        text = rng.choice([text, text, rng.choice(list(vars(digests).values()))[:5]])
        verdict = rng.choice([None, "benign", "malicious"])
        channel = rng.choice([None, None, "watch", "api"])
        hours, unlabelled = rng.choice([None, 20, 300]), rng.random() < 0.3
        expected = set()
        for digests in known:
            its = [scan for scan in made if scan.name == digests.sha256]
            by = [scan for scan in its if channel in (None, scan.channel)]
            named = any(text.casefold() in os.fsdecode(scan.place).casefold() for scan in by)
            hashed = len(text) > 3 and any(
                d.startswith(text.lower()) for d in vars(digests).values()
            )
            label = labels.get(digests.sha256)
            if (
                by
                and (named or hashed)
                and verdict
                in (None, ["benign", "malicious", its[-1].verdict][2 if label is None else label])
                and (not hours or its[-1].at > now - hours * 3600)
                and not (unlabelled and label is not None)
            ):
                expected.add(digests.sha256)
        since = hours and f"{hours}h"
        search = parse_search(
            text, verdict=verdict, source=channel, since=since, unlabelled=unlabelled
        )
        with site.database.reading() as connection:
            pages = [find_files(connection, search, 60, offset) for offset in (0, 60, 120)]
        assert sorted(f.sha256 for page in pages for f in page.files) == sorted(expected), search
        assert [page.more for page in pages] == [len(expected) > 60, len(expected) > 120, False]


@pytest.mark.parametrize("seed", range(3))
def test_a_files_listed_label_follows_every_change_of_its_corrections(site, seed):
    rng = random.Random(seed)
    known = [some_digests(rng) for _ in range(5)]
    for _ in range(120):
        digests, author = rng.choice(known), rng.choice(["analyst-1", "analyst-2"])
        digest, change = rng.choice(list(vars(digests).values())), rng.randrange(8)
        if change < 3:
            correct(site, {digest: rng.randrange(2)}, author)
        try:
            with site.database.writing() as connection:
                if change == 3 and rng.random() < 0.4:
                    scans.record(connection, [scan_of(digests, "/a", time.time())])
                elif change == 4:
                    corrections.withdraw(connection, [digest], author)
                elif change == 5:
                    corrections.settle(connection, [digest], rng.randrange(2), author)
                elif change == 6:
                    corrections.confirm(connection, None, author)
                elif change == 7:
                    undo_step(connection, author)
        except InsituError:
            pass
        with site.database.reading() as connection:
            for file in connection.execute(select(schema.files)).all():
                standing = corrections.corrections.standing_labels(connection, file.sha256)
                assert file.corrected == sum(label + 1 for label in standing)


def test_expiry_takes_old_sightings_and_their_index(site, monkeypatch):
    monkeypatch.setattr(path_index, "BLOCK", 64)
    rng, now = random.Random(0), time.time()
    kept = some_digests(rng)
    old = [scan_of(kept, f"/spool/{n}", now - 100 * 86400 + n) for n in range(200)]
    with site.database.writing() as connection:
        scans.record(connection, [*old, scan_of(kept, "/spool/new", now)])
    while path_index.index_next_block(site.database):
        pass
    assert count(site, schema.path_trigrams)
    Expiry(site.database, RetentionSettings(), threading.Event()).by_age(now)
    assert (count(site, schema.sightings), count(site, schema.path_trigrams)) == (1, 0)
    assert [file["sha256"] for file in found(site.home, "spool")] == [kept.sha256]


def test_an_analyst_finds_explains_and_labels_real_files_by_name(home, samples, tmp_path):
    first, second = tmp_path / "=Setup.exe", tmp_path / "other/websetup.exe"
    second.parent.mkdir()
    shutil.copy(samples.good, first)
    shutil.copy(samples.bad, second)
    with zipfile.ZipFile(tmp_path / "mail.zip", "w") as archive:
        archive.write(first, "invoice.exe")
    cli(home, "scan", first, second, tmp_path / "mail.zip", expect=(0, 1))
    cli(home, "scan", first, expect=(0, 1))
    good = sha256(first)
    first.unlink()

    (file,) = found(home, good[:8].upper())
    assert {(s["path"], s["scans"], s["channel"]) for s in file["sightings"]} == {
        (str(first), 2, "cli"),
        (f"{tmp_path}/mail.zip!invoice.exe", 1, "cli"),
    }
    assert found(home, "INVOICE") == found(home, file["md5"]) == [file]
    assert (len(found(home, "mail.zip")), len(found(home, "--since", "1h"))) == (2, 3)
    assert found(home, "--until", "2020-01-01") == found(home, "--source", "watch") == []
    assert len(found(home, "--until", file["last_seen"][:10])) == 3

    assert "more than one file" in cli(home, "label", "benign", "setup.e", expect=2).stderr
    assert "no file on record" in cli(home, "explain", "absent.exe", expect=2).stderr
    assert json.loads(cli(home, "explain", "invoice", "--json").stdout)["sha256"] == good
    cli(home, "label", "malicious", good[:10], "--note", "first thought")
    cli(home, "label", "benign", "=setup.exe")
    cli(home, "label", "undo")
    (file,) = found(home, "--source", "correction")
    assert (file["sha256"], file["verdict"]) == (good, "malicious")
    assert [(e["event"], e["verdict"]) for e in file["history"][1:]] == [
        ("labelled", "malicious"),
        ("labelled", "benign"),
        ("withdrawn", "benign"),
    ]
    assert "first thought" in cli(home, "files", "invoice").stdout
    rows = list(csv.DictReader(io.StringIO(cli(home, "files", "--unlabelled", "--csv").stdout)))
    assert {row["path"] for row in rows} == {str(second), str(tmp_path / "mail.zip")}


@pytest.mark.parametrize(
    ("option", "value", "cause"),
    [
        ("--since", "03/04/2026", "not a time"),
        ("--since", "2026-13-01", "not a time"),
        ("--until", "7", "not a time"),
        ("--verdict", "bad", "not a verdict"),
        ("--source", "mail", "not a source"),
    ],
)
def test_a_wrong_filter_is_named(home, option, value, cause):
    assert cause in cli(home, "files", option, value, expect=2).stderr
