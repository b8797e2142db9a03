"""From a new site to the vendor's audit. test_offline.py runs this where there is no network."""

import socket
import sys
from pathlib import Path

import pytest

from tests.audit.markers import plant
from tests.support import invoke

_INTERNET = socket.AF_INET, socket.AF_INET6


def main(folder, kit, keys, corpus, port):
    # The test listens on this port, outside the namespace.
    with pytest.raises(OSError, match="unreachable"):
        socket.create_connection(("127.0.0.1", port), timeout=60)
    attempts = []

    # An attempt whose failure was swallowed would count as well.
    def watch(event, arguments):
        lookup = event.startswith(("socket.getaddr", "socket.gethostby"))
        if lookup or (event == "socket.__new__" and arguments[1] in _INTERNET):
            attempts.append((event, arguments))

    sys.addaudithook(watch)
    plant(folder, kit, keys, corpus)
    site, report = ("insitu", "--home", folder / "site"), folder / "out.report"
    invoke(*site, "show", 1, "--html", folder / "model.html")
    invoke(*site, "report", "-o", report, "--with-overlap")
    kept = "--roster", folder / "roster", "-o", folder / "audit.html"
    invoke("insitu-vendor", "audit", report, "--kit", kit, "--key", keys / "report.key", *kept)
    assert not attempts, attempts


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:-1]), int(sys.argv[-1]))
