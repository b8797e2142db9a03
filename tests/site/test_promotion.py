"""approve, reject and rollback."""

import pytest

from tests.support import json_lines
from vendor_kit.features.synthetic import synthetic_pe


def test_only_approval_changes_the_active_model(retrained, harmless, tmp_path):
    score = ("score", harmless, "-o", tmp_path / "scored.parquet")
    assert retrained.states() == ["active", "awaiting approval", "awaiting approval"]
    assert retrained.json(*score)["model"] == 0
    assert retrained.json("approve", 1) == {"model": 1, "previous": 0}
    assert retrained.json(*score)["model"] == 1
    (sample := tmp_path / "new.exe").write_bytes(synthetic_pe("ordinary", 0))
    (verdict,) = json_lines(retrained("scan", sample, "--json", expect=(0, 1)))
    assert (verdict["model"], verdict["threshold"]) == (1, retrained.json("show", 1)["threshold"])
    assert "already active" in retrained.refused("approve", 1)


def test_a_candidate_that_did_not_pass_is_refused(poisoned):
    assert "did not pass the gate" in poisoned.refused("approve", 1)
    assert poisoned.states() == ["active", "not passed"]


def test_a_candidate_gated_against_another_model_is_refused(retrained):
    retrained("approve", 1)
    assert "gated against model 0, but 1 is active" in retrained.refused("approve", 2)
    assert retrained.states() == ["retired", "active", "outdated"]
    assert retrained.json("rollback") == {"model": 0, "previous": 1}
    retrained("approve", 2)


def test_a_candidate_trained_on_withdrawn_corrections_is_refused(retrained):
    retrained("label", "withdraw", "--author", "ana")
    assert "no longer stand" in retrained.refused("approve", 1)
    assert retrained.json("status")["awaiting_approval"] == []


def test_rejection_is_for_good(retrained):
    retrained("reject", 2)
    assert "was rejected" in retrained.refused("approve", 2)
    retrained("approve", 1)
    assert "rollback" in retrained.refused("reject", 1)
    assert "base" in retrained.refused("reject", 0)
    assert retrained.states() == ["retired", "active", "rejected"]


def test_rollback_walks_back_past_rejected_models_and_then_stops(retrained):
    assert "nothing to undo" in retrained.refused("rollback")
    for number in (1, 0, 2):
        retrained("approve", number)
    unrejected = retrained.copied(retrained.home.with_name("copy"))
    assert [unrejected.json("rollback")["model"] for _ in range(3)] == [0, 1, 0]
    retrained("reject", 1)
    assert retrained.json("rollback") == {"model": 0, "previous": 2}
    assert "nothing to undo" in retrained.refused("rollback")


@pytest.mark.parametrize("command", ["show", "approve", "reject", "replay"])
def test_an_unknown_model_is_named(admin, command):
    for number in (7, 10**30):
        assert f"no model {number}" in admin.refused(command, number)
