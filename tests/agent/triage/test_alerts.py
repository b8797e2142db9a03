"""Alerts in clusters, from the terminal and through the API, on real files."""

import shutil
import threading
import time
from pathlib import Path

from agent.store import clusters, schema
from agent.store.retention import Expiry
from agent.store.settings import RetentionSettings
from agent.store.site import Site
from agent.triage.alerts import update_clusters
from tests.agent.daemon.harness import Daemon, correct, count, sha256
from tests.agent.sites import asked, cli
from tests.agent.weekend import ALERTS


def variant_of(file, folder):
    copy = Path(shutil.copy(file["path"], folder / "variant.dll"))
    copy.write_bytes(copy.read_bytes() + b"twelve bytes")
    return copy


def test_a_weekends_false_alarms_are_cleared_in_a_few_commands(weekend, corpus):
    queue = asked(weekend, "alerts")
    flagged = asked(weekend, "files", "--verdict", "malicious")["files"]
    assert queue["alerts"] == len(flagged) >= ALERTS
    assert sum(cluster["alerts"] for cluster in queue["clusters"]) == len(flagged)
    largest, *others = queue["clusters"]
    shown = asked(weekend, "alerts", "show", largest["cluster"])
    assert len(shown["files"]) == largest["alerts"] > 20
    assert shown["shared"]["folder"].startswith(str(corpus))
    assert "What they share" in cli(weekend, "alerts", "show", largest["cluster"]).stdout

    cli(weekend, "alerts", "label", "malicious", largest["cluster"], "--dry-run")
    assert asked(weekend, "alerts") == queue
    cli(weekend, "alerts", "label", "malicious", largest["cluster"])
    assert asked(weekend, "alerts")["clusters"] == others
    assert asked(weekend, "label", "undo")["withdrawn"] == largest["alerts"]
    assert asked(weekend, "alerts") == queue
    assert "left to undo" in cli(weekend, "label", "undo", expect=2).stderr

    numbers = [cluster["cluster"] for cluster in queue["clusters"]]
    done = asked(weekend, "alerts", "label", "benign", *numbers, "--note", "Known wheels")
    assert done["labelled"] == len(flagged)
    assert "No alert is open" in cli(weekend, "alerts").stdout
    assert {c["note"] for c in asked(weekend, "label", "list")["corrections"]} == {"Known wheels"}
    cli(weekend, "scan", corpus, expect=0)


def test_some_members_are_labelled_and_the_rest_stay_open(weekend):
    largest = asked(weekend, "alerts")["clusters"][0]
    members = asked(weekend, "alerts", "show", largest["cluster"])["files"]
    text = Path(members[0]["path"]).suffix
    chosen = [file["sha256"] for file in members if text in file["path"]]
    narrowed = "--matching", text, "--except", chosen[0][:12]
    done = asked(weekend, "alerts", "label", "benign", largest["cluster"], *narrowed)
    assert done["labelled"] == len(chosen) - 1
    left = asked(weekend, "alerts", "show", largest["cluster"])["files"]
    assert {f["sha256"] for f in left} == {f["sha256"] for f in members} - set(chosen[1:])
    assert "no cluster 999" in cli(weekend, "alerts", "label", "benign", 999, expect=2).stderr
    assert "--all" in cli(weekend, "alerts", "label", "benign", expect=2).stderr


def test_a_neighbours_label_hides_no_alert(weekend):
    queue = asked(weekend, "alerts")
    second = queue["clusters"][1]
    labelled = second["examples"][0]["sha256"]
    for word, remark in (("malicious", False), ("benign", True)):
        cli(weekend, "label", word, labelled)
        now = asked(weekend, "alerts")
        (same,) = (c for c in now["clusters"] if c["cluster"] == second["cluster"])
        assert (now["alerts"], same["alerts"]) == (queue["alerts"] - 1, second["alerts"] - 1)
        assert same["resembles_benign"] == (now["clusters"][0] == same) == remark
        review = asked(weekend, "review", "-n", 400)["files"]
        assert second["cluster"] in {item["cluster"] for item in review}
    assert review[0]["cluster"] == second["cluster"]


def test_a_variant_of_a_corrected_program_comes_first_and_stays_an_alert(weekend, tmp_path):
    smallest = asked(weekend, "alerts")["clusters"][-1]
    cli(weekend, "alerts", "label", "benign", smallest["cluster"])
    variant = variant_of(smallest["examples"][0], tmp_path)
    cli(weekend, "scan", variant, expect=1)
    first = asked(weekend, "alerts")["clusters"][0]
    assert [file["sha256"] for file in first["examples"]] == [sha256(variant)]
    assert "variant.dll  [resembles a benign correction]" in cli(weekend, "alerts").stdout
    item = asked(weekend, "review")["files"][0]
    assert (item["sha256"], item["verdict"]) == (sha256(variant), "malicious")
    assert "resembles a benign correction" in item["reason"]
    nearest = asked(weekend, "explain", "variant.dll")["similar"][0]
    assert (nearest["label"], nearest["near_duplicate"]) == ("benign", True)
    cli(weekend, "label", "undo")
    assert not any(c["resembles_benign"] for c in asked(weekend, "alerts")["clusters"])


def test_expired_alerts_leave_the_queue(weekend):
    kept = asked(weekend, "alerts")["clusters"][0]["examples"][0]["sha256"]
    with Site.open(weekend) as site:
        correct(site, {kept: 0})
        assert update_clusters(site)
        Expiry(site.database, RetentionSettings(), threading.Event()).by_age(time.time() + 1e8)
        with site.database.reading() as connection:
            assert clusters.totals(connection) == (0, 0)
        assert (count(site, schema.clusters), count(site, schema.sketches)) == (1, 1)


def test_the_api_lists_explains_labels_and_undoes(weekend, run, tmp_path):
    scanner = {"Authorization": f"Bearer {asked(weekend, 'token', 'create', 'gate')['token']}"}
    with Daemon(weekend, run) as daemon:
        get, post = daemon.http.get, daemon.http.post
        queue = get("/v1/alerts").json()
        assert queue == asked(weekend, "alerts")
        largest = queue["clusters"][0]
        file = largest["examples"][0]
        variant = variant_of(file, tmp_path)
        post("/v1/scan", params={"name": "late.dll"}, content=variant.read_bytes())
        (late,) = get("/v1/files", params={"query": "LATE.d", "source": "api"}).json()["files"]
        assert late["sha256"] == sha256(variant)
        history = get(f"/v1/files/{late['md5']}/history").json()
        assert [(s["path"], s["channel"]) for s in history["sightings"]] == [("late.dll", "api")]
        why = get(f"/v1/files/{late['sha256']}/explain").json()
        assert why == asked(weekend, "explain", late["sha256"])

        members = get(f"/v1/alerts/{largest['cluster']}", params={"limit": 1000}).json()
        assert len(members["files"]) == largest["alerts"] + 1
        bulk = {"label": "benign", "clusters": [largest["cluster"]], "as_of": queue["as_of"]}
        done = post("/v1/steps", json=bulk).json()
        assert done["labelled"] == largest["alerts"]  # and not the one that came since
        assert get("/v1/alerts").json()["clusters"][0]["examples"][0]["path"] == "late.dll"
        undoing = f"/v1/steps/{done['step']}"
        assert daemon.http.delete(undoing).json()["withdrawn"] == largest["alerts"]
        assert daemon.http.delete(undoing).status_code == 404

        assert get("/v1/models").json() == asked(weekend, "models")
        assert get("/v1/models/0").json() == asked(weekend, "show", 0)
        for address, status in (
            ("/v1/models/9", 404),
            ("/v1/alerts/999", 404),
            (f"/v1/files/{'0' * 64}/explain", 404),
            ("/v1/files?since=never", 422),
        ):
            assert get(address).status_code == status
        about = [f"/v1/files/{file['sha256']}/{part}" for part in ("explain", "history")]
        for address in (
            "/v1/files",
            "/v1/alerts",
            "/v1/alerts/1",
            "/v1/models",
            "/v1/models/0",
            *about,
        ):
            assert get(address, headers=scanner).status_code == 403
        assert post("/v1/steps", json=bulk, headers=scanner).status_code == 403
        assert "/v1/steps" in get("/openapi.json").json()["paths"]
