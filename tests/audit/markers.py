"""Local data that would be recognised if it ever left the site."""

import os
import struct
from unittest import mock

from tests.support import invoke

FOLDER = "<img src=x onerror=alert(1)>marker-folder"
AUTHOR, NOTE, ADMIN = "marker-analyst", "marker-note", "<b>marker-admin</b>"
STAMP = 0x6AED_F000  # exact as float32
_FILES = 60


def plant(folder, kit, keys, corpus):
    """Make `folder`/site, and train its model on real, harmless files with a marked timestamp."""
    small = (p for p in sorted(corpus.rglob("*")) if p.is_file() and p.stat().st_size < 100_000)
    contents = [data for data in dict.fromkeys(p.read_bytes() for p in small) if data[:2] == b"MZ"]
    (folder / FOLDER).mkdir()
    paths = [folder / FOLDER / f"marker-file-{number}.exe" for number in range(_FILES)]
    for path, content in zip(paths, map(bytearray, contents), strict=False):
        struct.pack_into("<I", content, struct.unpack_from("<I", content, 0x3C)[0] + 8, STAMP)
        path.write_bytes(content)
    home = folder / "site"
    with mock.patch.dict(os.environ, SUDO_USER=ADMIN, INSITU_HOME=str(home)):
        invoke("insitu", "init", "--kit", kit, "--trust", keys / "vendor.pub")
        (home / "site.toml").write_text('name = "Lisbon"\n[retrain]\nthreads = 1\n')
        (home / "keys/secret-0").write_bytes(bytes(range(32)))
        invoke("insitu", "scan", folder / FOLDER, "--jobs", 1, expect=(0, 1))
        invoke("insitu", "label", "benign", *paths[:40], "--author", AUTHOR, "--note", NOTE)
        invoke("insitu", "retrain")
        invoke("insitu", "approve", 1)
