"""status and score."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from agent.retraining.attempts import retrain_lock
from agent.store import schema
from tests.site.conftest import write_table
from vendor_kit.tables.read import read_table


def test_status_says_what_waits_for_the_admin(retrained):
    status = retrained.json("status")
    assert (status["awaiting_approval"], status["holdout_uses"]) == ([1, 2], 2)
    assert (status["trainable_corrections"], status["new_corrections"]) == (120, 0)
    assert "Model 2 awaits you" in retrained("status").stdout
    retrained("approve", 2)
    retrained("label", "withdraw", "--author", "ana")
    printed = retrained("status").stdout
    assert "no longer stand" in printed
    assert "awaits" not in printed


def test_a_killed_retrain_is_not_shown_as_running(admin, site):
    with site.database.writing() as connection:
        connection.execute(
            schema.retrains.insert().values(actor="a", started_at=0, state="running")
        )
    with retrain_lock(site):
        assert admin.json("status")["last_retrain"]["state"] == "running"
    assert admin.json("status")["last_retrain"]["state"] == "interrupted"


def test_status_shows_the_drift_alarm(admin, shared, tmp_path):
    assert "ALARM" not in admin("status").stdout
    table = read_table([shared / "data/pe-brazil.parquet"])
    # Four weeks of benign traffic, and then two of malware.
    rows = np.r_[np.flatnonzero(table.labels == 0)[:1200], np.flatnonzero(table.labels)[:600]]
    traffic = replace(
        table.take(rows),
        sha256=np.array([f"{row:064x}" for row in rows], object),
        seen=np.datetime64("today") - 7 * (6 - np.arange(1800) // 300),
    )
    source = write_table(tmp_path / "traffic.parquet", traffic)
    admin("score", source, "-o", tmp_path / "scored.parquet", "--record")
    assert admin.json("status")["drift_alarm"]
    printed = admin("status").stdout
    assert "ALARM" in printed
    assert "insitu review" in printed


def test_score_keeps_the_order_and_records_nothing(retrained, harmless, tmp_path):
    before, output = retrained.json("status"), tmp_path / "scored.parquet"
    scores = []
    for number in (0, 1):
        done = retrained.json("score", harmless, "-o", output, "--model", number)
        scored = pa.parquet.read_table(output, columns=["sha256", "score", "malicious"])
        assert scored["sha256"] == pa.parquet.read_table(harmless, columns=["sha256"])[0]
        flagged = scored["malicious"].to_numpy()
        assert (flagged == (scored["score"].to_numpy() >= done["threshold"])).all()
        assert flagged.sum() == done["malicious"]
        scores.append(scored["score"].to_numpy())
    assert (scores[0] != scores[1]).all()
    assert retrained.json("status") == before


def test_score_names_a_missing_column_and_writes_nothing(admin, tmp_path):
    (tmp_path / "rows.csv").write_text("a,b\n1,2\n")
    assert "lacks 43" in admin.refused("score", tmp_path / "rows.csv", "-o", tmp_path / "out.csv")
    assert not (tmp_path / "out.csv").exists()
