import os
import socket
import subprocess
import sys

import pytest

from tests.support import ROOT

_WITHOUT_NETWORK = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]


def test_the_whole_loop_runs_without_a_network(quick_kit, keys, corpus, tmp_path):
    if subprocess.run([*_WITHOUT_NETWORK, "true"]).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs network namespaces")
    with socket.create_server(("127.0.0.1", 0)) as ours:
        given = tmp_path, quick_kit, keys, corpus, str(ours.getsockname()[1])
        loop = sys.executable, "-m", "tests.audit.offline_loop"
        subprocess.run([*_WITHOUT_NETWORK, *loop, *given], cwd=ROOT, check=True)
    assert "Lisbon" in (tmp_path / "audit.html").read_text()
    assert "is active" in (tmp_path / "model.html").read_text()
