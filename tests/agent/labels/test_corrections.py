"""The rules of corrections, on a real database."""

import hashlib
import json
import random
from dataclasses import replace

import numpy as np
import pytest
from sqlalchemy import select

from agent.backup.ledger import verify_log
from agent.labels import audit_entries
from agent.labels.corrections import confirm, settle, submit, undo, withdraw
from agent.labels.decisions import ACCEPTED, Statement
from agent.labels.listing import listed
from agent.store import corrections, files, schema
from vendor_kit.common.errors import InsituError
from vendor_kit.features.columns import COLUMNS
from vendor_kit.features.result import Extraction

FILES = [files.Digests.of(b"%d" % n, hashlib.sha256(b"%d" % n).hexdigest()) for n in range(3)]
A, B, C = FILES


@pytest.fixture
def db(site):
    with site.database.writing() as connection:
        yield connection


def see(db, *seen):
    for digests in seen:
        files.add(
            db, [(files.NewFile(digests, 1, Extraction(np.zeros(len(COLUMNS), np.float32))), 0)]
        )


def say(db, digest, label, author="analyst-1", afresh=True):
    (outcome,) = submit(db, [Statement(digest, label, author)], author, "test", afresh=afresh)
    return outcome.result


def trained_on(db):
    return {row.sha256: row.label for row in corrections.trainable(db)}


def states(db):
    return [row.state for row in listed(db, ended=True)]


def test_an_authors_new_word_replaces_their_old(db):
    see(db, A)
    assert [say(db, A.sha256, 1), say(db, A.md5, 1), say(db, A.sha1, 0)] == [
        "applied",
        "unchanged",
        "applied",
    ]
    assert trained_on(db) == {A.sha256: 0}
    assert states(db) == ["superseded", "applied"]


def test_unseen_hashes_wait_and_a_weak_benign_one_needs_confirming(db):
    assert {say(db, A.sha256, 0), say(db, B.md5, 1), say(db, C.sha1, 0)} == {"waiting"}
    see(db, A, B, C)
    assert trained_on(db) == {A.sha256: 0, B.sha256: 1}
    assert say(db, C.sha1, 0, "analyst-2", afresh=False) == "unchanged"
    assert corrections.standing_labels(db, C.sha256) == set()
    assert [outcome.result for outcome in confirm(db, [C.sha256], "admin")] == ["applied"]
    assert trained_on(db)[C.sha256] == 0


def test_colliding_weak_hashes(db):
    say(db, A.md5, 0)
    see(db, A, replace(B, md5=A.md5))
    assert [outcome.result for outcome in confirm(db, None, "admin")] == ["passed_over"]
    assert say(db, A.md5, 0) == "passed_over"
    assert trained_on(db) == {}
    assert say(db, A.md5, 1) == "applied"
    assert trained_on(db) == {A.sha256: 1, B.sha256: 1}


def test_a_dispute_lasts_until_it_is_settled(db):
    see(db, A)
    say(db, A.sha256, 1)
    with pytest.raises(InsituError, match="Nobody disputes"):
        settle(db, [A.sha256], 0, "admin")
    assert say(db, A.md5, 0, "analyst-2") == "disputed"
    assert (trained_on(db), states(db)) == ({}, ["disputed"] * 2)
    with pytest.raises(InsituError, match="disagree"):
        withdraw(db, [A.sha256], "admin")
    assert [c.author for c in settle(db, [A.sha1], 0, "admin").ended] == ["analyst-1"]
    assert say(db, A.sha256, 1, afresh=False) == "passed_over"
    assert trained_on(db) == {A.sha256: 0}


def test_one_export_with_both_labels_is_a_dispute(db):
    see(db, A)
    both = [Statement(A.sha256, 1, "analyst-1"), Statement(A.md5, 0, "analyst-1")]
    assert [o.result for o in submit(db, both, "admin", "x", afresh=False)] == ["disputed"] * 2
    assert corrections.standing_labels(db, A.sha256) == {0, 1}


def test_withdrawal_takes_only_what_was_named(db):
    see(db, A, B)
    for digest, author in (
        (A.sha256, "analyst-1"),
        (A.sha256, "analyst-2"),
        (B.sha256, "analyst-2"),
    ):
        say(db, digest, 0, author)
    assert [c.author for c in withdraw(db, [A.md5], "analyst-1").remaining] == ["analyst-2"]
    with pytest.raises(InsituError, match="has that author"):
        withdraw(db, [A.sha256], "analyst-1", author="analyst-1")
    with pytest.raises(InsituError, match=f"No correction of {C.md5}"):
        withdraw(db, [A.sha256, C.md5], "admin")
    assert len(withdraw(db, [], "admin", author="analyst-2").ended) == 2
    assert say(db, B.sha256, 0, "analyst-3", afresh=False) == "passed_over"
    assert trained_on(db) == {}
    assert say(db, B.sha256, 0, "analyst-2") == "applied"


def test_withdrawing_a_label_brings_back_the_one_it_replaced(db):
    see(db, A)
    say(db, A.md5, 0)
    for _ in range(2):
        say(db, A.sha256, 1)
        assert [c.digest for c in withdraw(db, [A.sha256], "analyst-1").restored] == [A.md5]
        assert trained_on(db) == {A.sha256: 0}
    assert verify_log(db).intact
    assert withdraw(db, [A.sha256], "analyst-1").restored == []
    assert trained_on(db) == {}


def test_an_author_or_a_source_is_withdrawn_with_its_history(db):
    see(db, A)
    for label, source in ((0, "command"), (1, "feed.csv"), (0, "feed.csv"), (1, "feed.csv")):
        submit(db, [Statement(A.sha256, label, "analyst-1")], "admin", source)
    assert [c.source for c in withdraw(db, [], "admin", source="feed.csv").restored] == ["command"]
    say(db, A.sha256, 1)
    assert withdraw(db, [], "admin", author="analyst-1").restored == []
    assert trained_on(db) == {}


@pytest.mark.parametrize(("label", "state"), [(0, "unconfirmed"), (1, "applied")])
def test_a_restored_weak_hash_binds_as_if_it_had_waited(db, label, state):
    say(db, A.md5, label)
    say(db, A.md5, 1 - label)
    see(db, A)
    withdraw(db, [A.sha256], "analyst-1")
    assert [(row.sha256, row.state) for row in listed(db)] == [(A.sha256, state)]


def test_undoing_each_step_returns_to_the_labels_before_it(db):
    see(db, *FILES)
    names = [digest for file in FILES for digest in vars(file).values()]
    for seed in range(30):
        draw, trial, steps = random.Random(seed), db.begin_nested(), []
        for _ in range(5):
            before = corrections.matching(db)
            said = [Statement(draw.choice(names), draw.randrange(2), draw.choice("ab"))]
            submit(db, said, "admin", "command")
            steps.append((before, sorted(set(corrections.matching(db)) - set(before))))
        for before, added in reversed(steps):
            undo(db, added, "admin")
            assert corrections.matching(db) == before, seed
        trial.rollback()


def test_a_large_change_is_one_log_entry_that_binds_its_rows(db):
    many = [Statement(f"{n:064x}", n % 2, "analyst-1") for n in range(500)]
    submit(db, many, "admin", "big.csv")
    log = schema.audit_log
    (detail,) = map(
        json.loads, db.scalars(select(log.c.detail).where(log.c.action == "correction"))
    )
    assert (detail["count"], detail["malicious"], detail["ids"]) == (500, 250, [[1, 500]])
    assert detail["rows_sha256"] == audit_entries.digest_of(corrections.matching(db))


@pytest.mark.parametrize(
    "statement", [Statement("xyz", 0, "a"), Statement(A.md5, 2, "a"), Statement(A.md5, 0, " ")]
)
def test_bad_statements(db, statement):
    with pytest.raises(InsituError):
        submit(db, [Statement(B.md5, 0, "a"), statement], "admin", "test")
    assert states(db) == []


def test_importing_again_changes_nothing_whatever_came_between(db):
    for seed in range(60):
        draw, trial = random.Random(seed), db.begin_nested()

        def statements(count, draw=draw):
            names = [digest for file in FILES for digest in vars(file).values()]
            return [
                Statement(draw.choice(names), draw.randrange(2), draw.choice("ab"))
                for _ in range(count)
            ]

        see(db, *draw.sample(FILES, draw.randrange(3)))
        submit(db, statements(3), "admin", "command")
        export = statements(6)
        submit(db, export, "admin", "export", afresh=False)
        see(db, draw.choice(FILES))
        submit(db, statements(draw.randrange(3)), "admin", "command")
        if live := corrections.matching(db):
            gone = draw.choice(live)
            withdraw(db, [gone.digest], "admin", author=gone.author)
        before = listed(db, ended=True)
        outcomes = submit(db, export, "admin", "export", afresh=False)
        assert not any(outcome.result in ACCEPTED for outcome in outcomes), seed
        assert listed(db, ended=True) == before
        trial.rollback()
