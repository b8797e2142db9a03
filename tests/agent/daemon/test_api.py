"""The HTTP API and its tokens."""

import grp
import hashlib
import json
import os
import pwd
from functools import partial

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from agent.daemon import tokens
from agent.daemon.callers import Role
from agent.store.site import Site
from tests.agent.daemon.harness import as_user, connect, read_all, sha256
from tests.support import invoke, json_lines
from vendor_kit.features.synthetic import synthetic_pe

VERDICT_ONLY = {"sha256", "verdict", "model", "source", "reason"}


def over_tcp(daemon, secret=None):
    headers = {"Authorization": f"Bearer {secret}"} if secret else {}
    address = f"http://127.0.0.1:{daemon.port('api')}"
    return httpx.Client(base_url=address, headers=headers, timeout=60, trust_env=False)


def with_token(daemon, name, role):
    with Site.open(daemon.home) as site:
        return over_tcp(daemon, tokens.create(site.database, name, role, "admin"))


@pytest.fixture
def unseen(samples):
    return samples.good.read_bytes() + os.urandom(16)


def test_scan_correct_look_up_and_withdraw(daemon, unseen):
    http, md5 = daemon.http, hashlib.md5(unseen).hexdigest()
    assert http.get(f"/v1/files/{md5}").status_code == 404
    first = http.post("/v1/scan", content=unseen, params={"name": "a.exe"}).json()
    assert first["sha256"] == hashlib.sha256(unseen).hexdigest()
    assert (first["score"] >= first["threshold"]) == (first["verdict"] == "malicious")
    assert http.get(f"/v1/files/{md5.upper()}").json() == first | {
        "path": "a.exe",
        "corrections": [],
    }

    other = "benign" if first["verdict"] == "malicious" else "malicious"
    said = http.post("/v1/corrections", json={"hash": md5, "label": other, "note": "case 7"}).json()
    me = pwd.getpwuid(os.getuid()).pw_name
    assert (said["result"], said["sha256"], said["author"]) == ("applied", first["sha256"], me)
    again = http.post("/v1/scan", content=unseen).json()
    assert again == first | {"verdict": other, "source": "correction"}
    (listed,) = http.get(f"/v1/files/{first['sha256']}").json()["corrections"]
    assert (listed["author"], listed["note"], listed["label"]) == (me, "case 7", other)

    assert http.delete(f"/v1/corrections/{md5}").json()["withdrawn"] == 1
    assert http.post("/v1/scan", content=unseen).json() == first
    assert http.delete(f"/v1/corrections/{md5}").status_code == 404


def test_a_malicious_md5_applies_at_the_very_first_scan(daemon, unseen):
    said = {"hash": hashlib.md5(unseen).hexdigest(), "label": "malicious"}
    assert daemon.http.post("/v1/corrections", json=said).json()["result"] == "waiting"
    for _ in range(3):
        answer = daemon.http.post("/v1/scan", content=unseen).json()
        assert (answer["verdict"], answer["source"]) == ("malicious", "correction")


def test_a_corrected_hash_has_a_verdict_before_its_file_is_seen(daemon):
    digest = os.urandom(32).hex()
    daemon.http.post("/v1/corrections", json={"hash": digest, "label": "malicious"})
    answer = daemon.http.get(f"/v1/files/{digest}").json()
    assert (answer["verdict"], answer["score"], answer["reason"]) == ("malicious", None, None)


def test_tcp_needs_a_token_for_everything(daemon):
    paths = daemon.http.get("/openapi.json").json()["paths"]
    assert not any("approve" in path for path in paths)
    requests = [(method, path) for path, methods in paths.items() for method in methods]
    assert len(requests) == 17
    for secret in (None, "insitu_wrong"):
        with over_tcp(daemon, secret) as stranger:
            for method, path in [*requests, ("get", "/openapi.json")]:
                address = path.format(hash="0" * 64, cluster=1, step=1, number=0)
                assert stranger.request(method, address).status_code == 401


def test_a_scanner_gets_verdicts_only(daemon, samples):
    digest = sha256(samples.bad)
    with with_token(daemon, "gateway", Role.SCANNER) as scanner:
        assert (
            scanner.post("/v1/scan", content=samples.bad.read_bytes()).json().keys() == VERDICT_ONLY
        )
        assert scanner.get(f"/v1/files/{digest}").json().keys() == VERDICT_ONLY
        for refused in (
            scanner.post("/v1/corrections", json={"hash": digest, "label": "benign"}),
            scanner.delete(f"/v1/corrections/{digest}"),
            scanner.get("/v1/review"),
            scanner.get("/v1/drift"),
        ):
            assert refused.status_code == 403
        # A proxy that runs as root gives no more than the token that it passes on.
        proxied = daemon.http.get(f"/v1/files/{digest}", headers=scanner.headers)
        assert proxied.json().keys() == VERDICT_ONLY


def test_a_token_is_shown_once_names_the_author_and_can_be_revoked(daemon, samples):
    token = partial(invoke, "insitu", "--home", daemon.home, "token")
    made = token("create", "analyst-2", "--role", "analyst", "--json")
    secret = json_lines(made)[0]["token"]
    with over_tcp(daemon, secret) as analyst:
        said = {"hash": os.urandom(32).hex(), "label": "benign"}
        assert analyst.post("/v1/corrections", json=said).json()["author"] == "analyst-2"
        assert analyst.post("/v1/corrections", json=said | {"author": "x"}).status_code == 422
        assert analyst.delete(f"/v1/corrections/{sha256(samples.bad)}").status_code == 404
        assert "exists" in token("create", "analyst-2", expect=2).stderr
        token("revoke", "analyst-2")
        assert analyst.get("/v1/health").status_code == 401
    listed = json_lines(token("list", "--json"))[0]
    assert next(entry for entry in listed if entry["name"] == "analyst-2")["revoked"]
    assert not any(secret.encode() in file.read_bytes() for file in daemon.home.glob("site.db*"))


@pytest.mark.skipif(os.geteuid() != 0, reason="plays other users")
@pytest.mark.parametrize(("group", "count"), [(None, 2), ("mail", 5), ("adm", 13)])
def test_groups_give_the_role(daemon, samples, group, count):
    daemon.http.post("/v1/scan", content=samples.bad.read_bytes())
    with as_user(54321, [grp.getgrnam(group).gr_gid] if group else []):
        client = connect(daemon.api)
    with client:
        client.sendall(f"GET /v1/files/{sha256(samples.bad)} HTTP/1.0\r\n\r\n".encode())
        head, _, body = read_all(client).partition(b"\r\n\r\n")
    assert head.split()[1] == (b"200" if group else b"403")
    assert len(json.loads(body)) == count


def test_bad_requests_are_told_cause_and_remedy(daemon, samples):
    http, data = daemon.http, samples.bad.read_bytes()
    for status, response in (
        (415, http.post("/v1/scan", files={"file": data})),
        (415, http.post("/v1/scan", content=data, headers={"Content-Encoding": "gzip"})),
        (413, http.post("/v1/scan", content=bytes((8 << 20) + 1))),
        (413, http.post("/v1/scan", content=iter([b"MZ" * (1 << 19)] * 9))),
        (413, http.post("/v1/corrections", json={"note": "x" * 100_000})),
        (422, http.post("/v1/corrections", json={"hash": "0" * 64, "label": "unsure"})),
        (
            422,
            http.post("/v1/corrections", content="{", headers={"Content-Type": "application/json"}),
        ),
        (422, http.get("/v1/files/abc")),
        (404, http.get("/docs")),
    ):
        assert response.status_code == status, response.text
        assert response.json().keys() == {"error", "remedy"}
    with connect(daemon.api) as client:
        client.sendall(b"\0\1\2 nonsense\r\n\r\n")
        assert read_all(client).startswith(b"HTTP/1.1 400")


def test_what_cannot_be_judged_is_never_benign(daemon, samples):
    for path, word in ((samples.cut, "error"), (samples.text, "skipped")):
        answer = daemon.http.post("/v1/scan", content=path.read_bytes()).json()
        assert (answer["verdict"], answer["score"]) == (word, None)
        assert answer["reason"]
    assert daemon.http.get(f"/v1/files/{sha256(samples.cut)}").json()["verdict"] == "error"


def test_review_and_drift(daemon):
    for seed in range(5):
        daemon.http.post("/v1/scan", content=synthetic_pe("ordinary", seed))
    assert 1 <= len(daemon.http.get("/v1/review", params={"count": 2}).json()) <= 2
    assert daemon.http.get("/v1/drift").json()["state"] == "learning"


def test_verdicts_are_logged_with_ecs_names_and_counted(daemon, samples):
    series = 'insitu_verdicts_total{channel="api",verdict="malicious"}'
    before, name = daemon.metric(series), 'dir/a\n"b".exe'
    daemon.http.post("/v1/scan", content=samples.bad.read_bytes(), params={"name": name})
    event = daemon.events()[-1]
    assert event["@timestamp"].endswith("Z")
    assert (event["event"]["kind"], event["event"]["category"]) == ("alert", ["malware", "file"])
    assert event["file"] == {
        "path": name,
        "name": 'a\n"b".exe',
        "size": samples.bad.stat().st_size,
        "hash": {
            kind: hashlib.new(kind, samples.bad.read_bytes()).hexdigest()
            for kind in ("md5", "sha1", "sha256")
        },
    }
    assert {"reliable", "credibility", "confidence"} < event["insitu"].keys()
    assert (event["insitu"]["verdict"], event["insitu"]["source"]) == ("malicious", "correction")
    assert daemon.metric(series) == before + 1
    families = text_string_to_metric_families(daemon.http.get("/metrics").text)
    assert all(family.name.startswith("insitu_") for family in families)
    assert daemon.health()["status"] == "ok"
