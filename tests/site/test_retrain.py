"""retrain, show and replay."""

from dataclasses import replace
from unittest import mock

import pytest

from agent.daemon.schedule import due as schedule
from agent.retraining.attempts import retrain_lock
from agent.store import models
from agent.store.site import Site
from tests.site.conftest import write_table
from tests.support import insitu
from vendor_kit.features.synthetic import synthetic_pe
from vendor_kit.tables.read import read_table


def model_file(admin, number):
    return admin.home / "models" / f"{admin.json('show', number)['digest']}.model"


def corrections_of(report):
    return report["trained"]["base"]["false_positives"]["total"]


def test_show_puts_base_and_candidate_side_by_side(retrained):
    report, printed = retrained.json("show", 1), retrained("show", 1, "--details").stdout
    row = next(line for line in printed.splitlines() if "holdout missed malware" in line)
    base, ours = report["base"]["missed"], report["candidate"]["efficacy"]["missed"]
    for rate in (base, ours):
        assert f"({rate['count']}/{rate['total']};" in row
    assert corrections_of(report) == 120
    assert "trained local false positives" in printed
    for title, key in (("features used", "features"), ("holdout mistakes", "mistakes")):
        overlap = report["candidate"]["diversity"][key]
        cells = printed.partition(title)[2].split()
        assert cells[:3] == [str(overlap[count]) for count in ("first", "second", "shared")]
        assert cells[3:5] == [f"{overlap['jaccard']:.2f}", f"{overlap['dice']:.2f}"]
    assert report["candidate"]["transfer"]
    assert all(attack["attack"] in printed for attack in report["candidate"]["transfer"])
    assert all(check["reason"] in printed for check in report["gate"]["checks"])
    assert f"{base['count']}/{base['total']}" in retrained("show", 0).stdout


def test_show_gives_the_answer_first_in_a_few_plain_lines(retrained):
    report, lines = retrained.json("show", 1), retrained("show", 1).stdout.splitlines()
    assert lines[0] == "Model 1 passed the gate, and is awaiting approval."
    assert len(lines) < 20
    printed, unseen = "\n".join(lines), report["held_out"]["false_positives_fixed"]
    assert f"like yours that it has not seen, it clears {unseen['rate']:.0%}" in printed
    assert len(report["candidate"]["evasion"]) == 4
    for each in report["candidate"]["evasion"]:
        assert f"has {each['attacker']} gets {each['evaded']['rate']:.0%} of malware in" in printed
    assert "`insitu approve 1`" in printed
    assert not {"Dice", "Jaccard", "z"} & set(printed.split())


def test_a_page_never_replaces_a_file_of_the_site(admin):
    admin.refused("show", 0, "--html", admin.home / "site.db")
    assert admin.states() == ["active"]


def test_the_same_corrections_give_another_model_at_another_site(retrained, admin, harmless):
    admin("label", "import", harmless, "--as", "benign")
    theirs, ours = admin.json("retrain", expect=(0, 1)), retrained.json("show", 1)
    assert corrections_of(theirs) == corrections_of(ours)
    assert theirs["digest"] != ours["digest"]


def test_replay_reaches_the_same_digest_after_the_site_has_moved_on(retrained):
    retrained("approve", 1)
    old_secret = (retrained.home / "keys/secret-1").read_bytes()
    third = retrained.json("retrain", "--rekey", "--blend", "balanced-replacement", expect=(0, 1))
    made_with = third["provenance"]
    assert (made_with["epoch"], made_with["earlier"]) == (2, [1])
    assert (made_with["blend"], third["gated_against"]) == ("balanced-replacement", 1)
    assert (retrained.home / "keys/secret-1").read_bytes() == old_secret
    assert (retrained.home / "keys/secret-2").stat().st_mode & 0o777 == 0o600
    assert len({model["digest"] for model in retrained.json("models")["models"]}) == 4

    retrained("label", "withdraw", "--author", "ana")
    retrained("rollback")
    (retrained.home / "site.toml").write_text("[retrain]\nthreads = 2\n")
    # In another process, so that nothing remembered can help.
    assert third["digest"] in insitu(retrained.home, "replay", 3).stdout


def test_replay_notices_another_secret(retrained):
    (secret := retrained.home / "keys/secret-0").write_bytes(b"\xff" * 32)
    before = model_file(retrained, 1).read_bytes()
    assert not retrained.json("replay", 1, expect=1)["matches"]
    assert model_file(retrained, 1).read_bytes() == before
    secret.write_bytes(b"short")
    assert "missing or damaged" in retrained.refused("replay", 1)


def test_a_damaged_model_is_an_error_that_replay_mends(retrained, harmless, tmp_path):
    (sample := tmp_path / "new.exe").write_bytes(synthetic_pe("ordinary", 0))
    retrained("approve", 1)
    path = model_file(retrained, 1)
    whole = path.read_bytes()
    for damaged in (b"", whole[: len(whole) // 2], whole.replace(b"left_child=1", b"left_child=0")):
        path.write_bytes(damaged)
        assert "insitu replay 1" in retrained.refused("score", harmless, "-o", tmp_path / "s.csv")
    assert "insitu replay 1" in insitu(retrained.home, "scan", sample, expect=2).stderr
    retrained("rollback")
    assert "missing or damaged" in retrained.refused("approve", 1)
    assert retrained.json("replay", 1)["repaired"]
    assert path.read_bytes() == whole
    retrained("approve", 1)


def test_a_damaged_stored_kit_stops_a_retrain(admin):
    (kit,) = admin.home.glob("kits/*")
    kit.write_bytes(kit.read_bytes()[:-1])
    assert "cut short" in admin.refused("retrain")
    assert admin.json("status")["last_retrain"]["state"] == "failed"
    assert admin.states() == ["active"]


def test_the_gate_fails_malware_called_benign(poisoned):
    gate = poisoned.json("show", 1)["gate"]
    assert not gate["passed"]
    assert "failed" in {check["outcome"] for check in gate["checks"]}
    printed = poisoned("show", 1).stdout
    assert printed.startswith("Model 1 did not pass the gate")
    assert "`insitu retrain --without-suspects 1`" in printed
    assert "FAILED" in poisoned("show", 1, "--details").stdout


def test_a_retrain_without_suspects_leaves_out_those_alone_and_withdraws_none(poisoned):
    suspects = {suspect["sha256"] for suspect in poisoned.json("show", 1)["suspects"]}
    standing = poisoned.json("status")["corrections"]
    again = poisoned.json("retrain", "--without-suspects", 1, expect=(0, 1))
    assert f"Left out {len(suspects)} corrections, as asked." in again["notes"]
    with Site.open(poisoned.home) as site, site.database.reading() as connection:
        first, second = ({row.sha256 for row in models.rows_of(connection, n)} for n in (1, 2))
    assert second == first - suspects != first
    assert poisoned.json("status")["corrections"] == standing


def test_three_failures_pause_the_schedule_until_one_passes(admin, site, shared, tmp_path):
    def paused():
        with site.database.reading() as connection:
            facts = schedule.read_facts(connection)
        assert ("is paused" in admin("status").stdout) == facts.paused
        return facts.paused

    (admin.home / "keys/secret-0").write_bytes(bytes(32))
    table = read_table([shared / "data/pe-brazil.parquet"]).take(slice(None, None, 3))
    lies = write_table(tmp_path / "lies.parquet", replace(table, labels=1 - table.labels))
    admin("label", "import", lies, "--author", "mallory")
    admin("retrain", expect=1)
    assert admin.json("retrain", expect=1)["same_as"] == 1
    assert not paused()
    admin("retrain", expect=1)
    assert paused()
    assert admin.json("retrain", "--without-author", "mallory")["holdout_uses"] == 4
    assert not paused()


def test_leaving_out_nothing_is_an_error(retrained):
    assert "No correction was blamed" in retrained.refused("retrain", "--without-suspects", 1)
    assert "is by nobody" in retrained.refused("retrain", "--without-author", "nobody")


def test_one_retrain_at_a_time(admin, site):
    with retrain_lock(site):
        assert "Another retrain" in admin.refused("retrain", "--rekey")
    assert site.epoch == 0


@pytest.mark.parametrize(
    ("fault", "code", "state"),
    [(KeyboardInterrupt, 130, "interrupted"), (MemoryError, 2, "failed")],
)
def test_a_retrain_that_stops_leaves_no_model(admin, fault, code, state):
    with mock.patch("agent.retraining.retrain.retrain", side_effect=fault):
        admin("retrain", expect=code)
    assert admin.json("status")["last_retrain"]["state"] == state
    assert admin.states() == ["active"]
