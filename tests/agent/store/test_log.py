import os
import random
import shutil
import socket
from contextlib import suppress

import pytest

from agent.store import audit
from agent.store.site import Site
from tests.agent.sites import asked, cli, logged, refusal, sha256, sql
from tests.postgres import CHOSEN

LAST = 34  # the kit, 30 corrections, the retrain, the approval and the token


def faults(home, *options):
    result = asked(home, "log", "verify", *options, expect=1)
    assert not result["intact"]
    return result["faults"]


def rewrite_chain(home):
    previous = ""
    for *entry, _ in sql(home, "SELECT * FROM audit_log ORDER BY number"):
        previous = audit.digest_of(previous, *entry)
        sql(home, "UPDATE audit_log SET digest = ? WHERE number = ?", previous, entry[0])


@pytest.fixture
def system_log(tmp_path, monkeypatch):
    """Returns the lines that have arrived at a syslog socket."""
    monkeypatch.chdir(tmp_path)  # a socket's address is short
    monkeypatch.setenv("INSITU_SYSLOG", "syslog")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as listener:
        listener.bind("syslog")

        def received():
            lines = []
            with suppress(BlockingIOError):
                while True:
                    lines.append(listener.recv(4096).decode())
            return lines

        yield received


def test_every_change_is_logged_with_who_made_it(worked, files, tmp_path, monkeypatch):
    monkeypatch.setenv("SUDO_USER", "maria")
    cli(worked, "report", "-o", tmp_path / "site.report")
    cli(worked, "label", "malicious", sha256(files[0]))
    cli(worked, "label", "settle", "--as", "benign", sha256(files[0]))
    cli(worked, "label", "withdraw", sha256(files[1]))
    cli(worked, "rollback")
    cli(worked, "reject", 1)
    cli(worked, "token", "revoke", "proxy")
    entries = logged(worked)
    assert [entry["number"] for entry in entries] == list(range(1, len(entries) + 1))
    assert [entry["action"] for entry in entries] == [
        *("kit", *["correction"] * 30, "retrain", "approve", "token"),
        *("report", "correction", "settlement", "withdrawal", "rollback", "reject", "revocation"),
    ]
    assert logged(worked, "--actor", "maria") == entries[LAST:]
    assert logged(worked, "--action", "Correction", "--last", 2) == [entries[30], entries[LAST + 1]]
    assert asked(worked, "log", "verify")["head"] == f"{len(entries)}:{entries[-1]['digest']}"


def test_a_mistyped_action_does_not_pass_for_an_empty_log(worked):
    assert "approve, correction" in cli(worked, "log", "--action", "approval").stderr


def test_a_note_cannot_forge_a_line_or_drive_the_terminal(worked):
    cli(worked, "label", "benign", "a" * 64, "--note", "x\n  99  approve\x1b[2J\u202e")
    [line] = cli(worked, "log", "--last", 1).stdout.splitlines()
    assert line.isprintable()


@pytest.mark.parametrize("seed", range(3 if os.environ.get(CHOSEN) else 30))
def test_an_edited_removed_or_reordered_entry_is_found(worked, seed):
    chance = random.Random(seed)
    first, second = sorted(chance.sample(range(1, LAST + 1), 2))
    if seed % 3 == 0:
        column = ("at", "actor", "action", "detail", "digest")[seed // 3 % 5]
        value = chance.choice([f"{column} || '1'", "x'ff'"]) if column != "at" else "at + 0.001"
        sql(worked, f"UPDATE audit_log SET {column} = {value} WHERE number = ?", first)
    elif seed % 3 == 1:
        sql(worked, "DELETE FROM audit_log WHERE number = ?", first)
    else:
        for old, new in ((first, 0), (second, first), (0, second)):
            sql(worked, "UPDATE audit_log SET number = ? WHERE number = ?", new, old)
    assert faults(worked)[0]["entry"] == first


def test_an_emptied_log_is_found(worked):
    sql(worked, "DELETE FROM audit_log")
    assert "Every entry was removed" in cli(worked, "log", "verify", expect=1).stdout


def test_a_removed_tail_shows_against_the_system_log(worked, worked_template, system_log, tmp_path):
    other = shutil.copytree(worked_template, tmp_path / "other")
    cli(other, "rollback")
    cli(worked, "label", "malicious", "a" * 64, "b" * 64)
    lines = system_log()
    assert len(lines) == 2  # one for each transaction
    assert lines[1].startswith("<85>insitu[")
    journal = tmp_path / "journal"
    journal.write_text("\n".join(lines))
    result = asked(worked, "log", "verify", "--heads", journal)
    assert (result["heads_checked"], result["vouched_up_to"]) == (1, LAST + 2)

    sql(worked, "DELETE FROM audit_log WHERE number > ?", LAST)
    sql(worked, "DELETE FROM corrections WHERE label = 1")
    assert "only against --head" in cli(worked, "log", "verify").stderr
    [fault] = faults(worked, "--heads", journal)
    assert fault["reason"] == "Entries 35 to 36 were removed from the end."


def test_a_rewritten_log_shows_against_a_report(worked, tmp_path):
    shown = tmp_path / "shown.txt"
    shown.write_text(cli(worked, "report", "-o", tmp_path / "site.report").stdout)
    assert asked(worked, "log", "verify", "--heads", shown)["vouched_up_to"] >= LAST
    sql(worked, "UPDATE audit_log SET actor = 'someone else' WHERE action = 'approve'")
    rewrite_chain(worked)
    assert "rewritten" in faults(worked, "--heads", shown)[0]["reason"]


def test_a_change_that_is_rolled_back_is_not_announced(worked, system_log):
    with Site.open(worked) as site, suppress(KeyError), site.database.writing() as connection:
        audit.append(connection, "admin", "approve")
        raise KeyError
    assert system_log() == []
    assert len(logged(worked)) == LAST


def test_a_missing_system_log_stops_no_change(worked, tmp_path, monkeypatch):
    monkeypatch.setenv("INSITU_SYSLOG", str(tmp_path / "absent"))
    cli(worked, "rollback")
    assert logged(worked)[-1]["action"] == "rollback"


@pytest.mark.parametrize(
    ("statement", "reason"),
    [
        ("UPDATE corrections SET label = 1 WHERE id = 3", "entry 4 was changed"),
        ("DELETE FROM corrections WHERE id = 3", "entry 4 was changed or removed"),
        ("UPDATE corrections SET sha256 = 'ab' WHERE id = 3", "bound to another file"),
        ("UPDATE corrections SET state = 'withdrawn' WHERE id = 3", "not in the log"),
        ("UPDATE corrections SET state = 'superseded' WHERE id = 3", "nothing replaced it"),
        (
            "INSERT INTO corrections VALUES (99, 'a', 'a', 0, 'standing', 'x', '', '', 0, 0, 0, 0)",
            "Correction 99, of a, is not in the log",
        ),
        ("UPDATE activations SET model = 0", "Model 0 is active"),
        ("UPDATE models SET digest = 'ab' WHERE number = 1", "Model 1 is not as"),
        ("UPDATE kits SET signer = x'00'", "trusted key"),
        ("UPDATE tokens SET role = 'analyst'", "token proxy"),
        ("DELETE FROM activations", "never leaves"),
        ("UPDATE corrections SET state = 'hidden' WHERE id = 3", "changed or removed"),
    ],
)
def test_a_change_behind_the_logs_back_is_found(worked, statement, reason):
    sql(worked, statement)
    assert reason in faults(worked)[0]["reason"]


def test_a_large_import_is_one_entry_that_binds_every_row(worked, tmp_path):
    hashes = tmp_path / "hashes.txt"
    hashes.write_text("".join(f"{number:032x}\n" for number in range(2**100, 2**100 + 150)))
    for label in ("benign", "malicious"):  # the second replaces the first
        cli(worked, "label", "import", hashes, "--as", label)
    assert asked(worked, "log", "verify")["entries"] == LAST + 2
    sql(worked, "UPDATE corrections SET label = 0 WHERE id = 300")
    assert faults(worked)[0]["entry"] == LAST + 2


def test_text_without_a_head_is_not_taken_as_proof(worked, tmp_path):
    (tmp_path / "journal").write_text("-- No entries --\n")
    assert "holds no head" in refusal(worked, "log", "verify", "--heads", tmp_path / "journal")
    assert "is not a head" in refusal(worked, "log", "verify", "--head", "12:abc")
