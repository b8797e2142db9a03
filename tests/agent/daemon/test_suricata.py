"""The real Suricata, set up by the steps of docs/sensors.md, fills a store that is judged."""

import os
import re
import shutil
import subprocess

import pytest

from tests.agent.daemon.capture import write_capture
from tests.agent.daemon.harness import UNPRIVILEGED, Daemon, configure, correct, eventually, sha256
from tests.support import BIN, ROOT

# The daemon is root without its privileges, so that to it the store is another user's.
SENSOR = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]


def documented(language):
    page = (ROOT / "docs/sensors.md").read_text()
    block = re.search(rf"^   ```{language}\n(.*?)^   ```", page, re.MULTILINE | re.DOTALL)[1]
    return re.sub(r"(?m)^   ", "", block)


@pytest.fixture
def sensor(run):
    if not (shutil.which("suricata") and shutil.which("setfacl") and os.geteuid() == 0):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs root, suricata and setfacl")
    (folder := run / "suricata").mkdir()
    os.chown(folder, 65534, 65534)
    (folder / "store.rules").write_text(documented("text"))
    (folder / "suricata.yaml").write_text(f"%YAML 1.1\n---\n{documented('yaml')}")
    return folder


def replay(sensor, files):
    write_capture(sensor / "downloads.pcap", [path.read_bytes() for path in files])
    options = ["-c", "suricata.yaml", "-S", "store.rules", "-r", "downloads.pcap", "-l", "."]
    subprocess.run([*SENSOR, "suricata", *options], cwd=sensor, check=True, capture_output=True)


def test_downloads_are_stored_whole_and_judged(site, run, sensor, samples, corpus):
    large = next(p for p in sorted(corpus.rglob("*.pyd")) if 2 << 20 < p.stat().st_size < 6 << 20)
    correct(site, {sha256(samples.bad): 1, sha256(samples.good): 0, sha256(large): 0})
    store = sensor / "filestore"
    configure(site.home, watch={"folders": [store], "settle_seconds": 0.1})
    replay(sensor, [samples.good])

    line = [*UNPRIVILEGED, BIN / "insitu", "--home", site.home, "daemon"]
    refused = subprocess.run(line, capture_output=True, text=True, timeout=120)
    assert f"setfacl -R -m u:root:rX,d:u:root:rX {store}" in refused.stderr
    steps = documented("sh").replace("sudo ", "").replace("u:insitu", "u:root")
    subprocess.run(["sh", "-ec", steps.replace("/var/log/suricata", str(sensor))], check=True)

    with Daemon(site.home, run, prefix=UNPRIVILEGED) as daemon:
        eventually(daemon.events)
        replay(sensor, [samples.good, samples.bad, large])
        eventually(lambda: len(daemon.events()) >= 3)
        assert daemon.health()["status"] == "ok"
    found = [(e["file"]["hash"]["sha256"], e["insitu"]["verdict"]) for e in daemon.events()]
    expected = {samples.good: "benign", samples.bad: "malicious", large: "benign"}
    assert sorted(found) == sorted((sha256(path), word) for path, word in expected.items())
