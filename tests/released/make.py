"""Write this version's fixtures: `python -m tests.released.make`. All in them is synthetic.

Run it once for a release, and never again for that version: later versions must open what it made.
"""

import json
import os
import tarfile
import tempfile
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from agent.demo.vendor import write_files
from tests.support import invoke, json_lines
from vendor_kit.features.columns import COLUMNS
from vendor_kit.tables.read import read_table, select_columns
from vendor_kit.tables.write import TableWriter

SETTINGS = """
lineage = "synthetic-fixture"
[learner]
trees = 20
leaves = 7
[hardening]
evasions = 60
[margins]
missed = 0.3
false_positives = 0.2
graft = 0.9
"""


def build_kit(scratch):
    """Over the header's columns alone, to keep it small."""
    columns = tuple(name for name in COLUMNS if name.startswith("header."))
    with TableWriter(scratch / "rows.parquet") as writer:
        for style, label in (("ordinary", "benign"), ("suspicious", "malicious")):
            files, wide = write_files(scratch / style, style, range(250)), scratch / "wide.parquet"
            invoke("insitu-vendor", "extract", files, "-o", wide, "--label", label)
            table = read_table([wide])
            writer.write(replace(table, columns=columns, vectors=select_columns(table, columns)))
    (config := scratch / "build.toml").write_text(SETTINGS)
    invoke("insitu-vendor", "keygen", "keys")
    options = ("--key", "keys/vendor.key", "--config", config, "--kit-version", 1, "--fpr", 0.05)
    invoke("insitu-vendor", "build", scratch / "rows.parquet", "-o", "vendor.kit", *options)


def run_site():
    def insitu(*arguments, expect=0):
        return invoke("insitu", "--home", "site", *arguments, "--json", expect=expect)

    insitu("init", "--kit", "vendor.kit", "--trust", "keys/vendor.pub", "--name", "fixture")
    tools = sorted(write_files(Path("files/tools"), "in-house", range(6)).iterdir())
    odd = sorted(write_files(Path("files/odd"), "suspicious", range(900, 903)).iterdir())
    insitu("scan", "files", expect=1)
    insitu("label", "benign", *tools[:5], "--author", "synthetic", "--note", "In-house")
    insitu("label", "malicious", odd[0], "0" * 32, "--author", "synthetic")
    insitu("label", "withdraw", tools[0])
    insitu("retrain")
    insitu("approve", 1)
    insitu("retrain", "--rekey", expect=(0, 1))
    insitu("reject", 2)
    verdicts = json_lines(insitu("scan", "files", expect=(0, 1)))
    insitu("report", "-o", "site.report", "--with-overlap")
    invoke(
        "insitu-vendor", "audit", "site.report", "--kit", "vendor.kit", "--key", "keys/report.key"
    )
    insitu("backup", "site.backup")
    commands = ("models", "show 1", "show 2", "label list --all")
    answers = {line: json.loads(insitu(*line.split()).stdout) for line in commands}
    Path("expected.json").write_text(json.dumps({"answers": answers, "verdicts": verdicts}))


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main():
    target = Path(__file__).resolve().with_name(f"{version('insitu')}.tar.xz")
    os.environ["SUDO_USER"] = "admin"
    with tempfile.TemporaryDirectory() as kept, tempfile.TemporaryDirectory() as scratch:
        os.chdir(kept)
        build_kit(Path(scratch))
        run_site()
        with tarfile.open(target, "w:xz") as archive:
            for path in sorted(Path().iterdir()):
                archive.add(path, filter=anonymous)
    print(f"Wrote {target} ({target.stat().st_size // 1000} kB).")


if __name__ == "__main__":
    main()
