"""What the console refuses, from a plain client."""

import re
import signal
import ssl
import subprocess

import httpx
import pytest

from agent.daemon.console import alerts, corrections, files, models, overview
from agent.daemon.console.corrections import MOST_UPLOAD_BYTES
from tests.agent.daemon.console import console, token
from tests.agent.daemon.harness import configure, eventually
from tests.agent.sites import asked, cli, refusal

DIGEST = "ab" * 32


def csrf_of(client):
    return re.search(r'name="csrf" value="(.+?)"', client.get("/alerts").text)[1]


def test_only_an_analysts_own_pages_change_anything(home, run):
    configure(home)
    secret, other = token(home), token(home, "analyst-2")
    with (
        console(home, run) as daemon,
        httpx.Client(base_url=daemon.address, timeout=60) as client,
        httpx.Client(base_url=daemon.address, timeout=60) as colleague,
    ):
        parts = (alerts, corrections, files, models, overview)
        requests = [
            (*route.methods, route.path.format(hash=DIGEST, number=1, step=1, kind="suspects"))
            for part in parts
            for route in part.routes.routes
        ]
        scanner = token(home, "gateway", "scanner")
        assert client.post("/sign-in", data={"token": scanner}).status_code == 403
        for method, path in requests:
            answer = client.request(method, path, headers={"Authorization": f"Bearer {secret}"})
            assert (answer.status_code, answer.text) == (303, "")
            assert answer.headers["location"].startswith("/sign-in")

        foreign = {"Origin": "http://elsewhere.example"}
        assert client.post("/sign-in", data={"token": secret}, headers=foreign).status_code == 403
        for wanted in (
            "//elsewhere.example",
            "/\\elsewhere.example",
            "http://elsewhere.example",
            "/\t/a",
        ):
            answer = client.post("/sign-in", data={"token": secret, "next": wanted})
            assert answer.headers["location"] == "/"
        assert {"HttpOnly", "SameSite=strict"} <= set(answer.headers["set-cookie"].split("; "))
        assert secret not in answer.headers["set-cookie"]
        page = client.get("/")
        assert page.headers["content-security-policy"].startswith("default-src 'none'")
        assert "unsafe" not in page.headers["content-security-policy"]
        assert page.headers["cache-control"] == "no-store"
        assert client.get("/", headers={"Host": "rebound.example"}).status_code == 400
        assert client.get("/", headers={"Host": "localhost:1"}).status_code == 200
        assert client.get("/", headers={"Host": "[::1]:1"}).status_code == 200

        colleague.post("/sign-in", data={"token": other})
        own, theirs = {"csrf": csrf_of(client)}, {"csrf": csrf_of(colleague)}
        said = {"label": "benign", "file": DIGEST}
        for path in (path for method, path in requests if method == "POST"):
            for proof, headers in (
                ({}, {}),
                (theirs, {}),
                (own, foreign),
                (own, {"Origin": "null"}),
            ):
                assert client.post(path, data=said | proof, headers=headers).status_code == 403
        for wrong in ({"label": "fine"}, {"file": "xyz"}, {"cluster": "9" * 30}, {"as_of": "soon"}):
            assert client.post("/label", data=said | own | wrong).status_code == 422
        for address in ("/files?page=0", "/files?since=never", "/files/xyz", f"/alerts/{10**30}"):
            assert client.get(address).status_code == 422
        assert client.get("/files", params={"q": "\0%_\\"}).status_code == 200
        assert not asked(home, "label", "list")["corrections"]

        assert client.post("/label", data=said | own).status_code == 303
        assert colleague.post("/undo/1", data=theirs).status_code == 409
        assert len(asked(home, "label", "list")["corrections"]) == 1

        for name, content in (("../../site.toml", b"\0\1\2"), ("..", b"")):
            preview = client.post("/import", data=own, files={"export": (name, content)})
            assert (preview.status_code, 'role="alert"' in preview.text) == (200, True)
        too_large = {"export": ("a.csv", bytes(MOST_UPLOAD_BYTES))}
        assert client.post("/import", data=own, files=too_large).status_code == 413
        assert client.post("/import/confirm", data=own | {"upload": "old"}).status_code == 409

        cookies = dict(colleague.cookies)
        colleague.post("/sign-out", data=theirs)
        assert httpx.get(daemon.address, cookies=cookies).status_code == 303
        cli(home, "token", "revoke", "analyst-1")
        eventually(lambda: client.get("/").status_code == 303)


@pytest.mark.parametrize(
    ("address", "cause"), [("0.0.0.0:8320", "in the clear"), ("8320", "not an address")]
)
def test_an_unsafe_address_is_refused(home, address, cause):
    assert cause in refusal(home, "daemon", "--console", address)


def test_over_tls_it_answers_to_its_certificates_names_and_survives_a_reload(home, run):
    making = "openssl req -x509 -newkey ed25519 -nodes -keyout tls.key -out tls.pem -subj /CN=soc"
    names = "subjectAltName=DNS:soc.example,IP:127.0.0.1"
    subprocess.run([*making.split(), "-addext", names], cwd=home, check=True, capture_output=True)
    settings = {"certificate": "tls.pem", "key": "tls.key"}
    configure(home, console=settings)
    trusting = ssl.create_default_context(cafile=home / "tls.pem")
    with (
        console(home, run) as daemon,
        httpx.Client(base_url=daemon.address, verify=trusting, timeout=60) as client,
    ):
        assert (
            "; Secure" in client.post("/sign-in", data={"token": token(home)}).headers["set-cookie"]
        )

        def status(host):
            return client.get("/models", headers={"Host": host}).status_code

        assert (status("soc.example:8320"), status("proxy.example")) == (200, 400)
        configure(home, console=settings | {"hosts": ["proxy.example"]})
        daemon.process.send_signal(signal.SIGHUP)
        eventually(lambda: status("proxy.example") == 200)
