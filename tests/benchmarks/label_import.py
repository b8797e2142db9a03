"""`insitu label import`: the whole command's time on 100,000 rows of each kind of export.

python -m tests.benchmarks.label_import [--small]

The hashes are synthetic, and half of them name files that the site knows. The table is the first
rows of the Android set.
"""

import argparse
import hashlib
import json
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import openpyxl
import pyarrow.parquet as pq

from agent.kits.install import create_site
from agent.store.schema import files
from agent.store.site import Site
from tests import support
from vendor_kit.kit.build import BuildRequest, build_kit
from vendor_kit.kit.keys import generate_keys, read_public_key, read_vendor_key
from vendor_kit.kit.plan import BuildSettings
from vendor_kit.tables.read import read_batches


def run(small):
    rows = 2000 if small else 100_000
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        digests = [hashlib.sha256(b"%d" % number).hexdigest() for number in range(rows)]
        template = make_site(folder, rows, digests[::2])
        figures = {"rows": rows}
        for kind, arguments in exports(folder, digests).items():
            home = shutil.copytree(template, folder / "copy")
            figures[kind] = timed(home, arguments)
            if kind == "csv":
                figures["csv_again"] = timed(home, arguments)
            shutil.rmtree(home)
    return figures


def make_site(folder, rows, known):
    android = pq.ParquetFile(support.SHARED / "data/android-2012-2015.parquet")
    table = android.read()
    pq.write_table(table.slice(0, rows), folder / "table.parquet")
    pq.write_table(table.slice(0, 30_000)[::10], folder / "vendor.parquet")
    generate_keys(folder / "keys")
    settings = BuildSettings(learner={"trees": 20}, hardening={"evasions": 50})
    order = BuildRequest(
        read_vendor_key(folder / "keys/vendor.key"), folder / "kit", settings=settings
    )
    build_kit(order, read_batches([folder / "vendor.parquet"]))
    trusted = read_public_key(folder / "keys/vendor.pub")
    create_site(folder / "site", folder / "kit", trusted, None, "admin")
    with Site.open(folder / "site") as site, site.database.writing() as connection:
        adding = files.insert().values(cut=False, first_seen=0, last_seen=0)
        connection.execute(adding, [{"sha256": digest, "md5": digest[:32]} for digest in known])
    return folder / "site"


def exports(folder, digests):
    header = ["sha256", "verdict", "analyst", "comment"]
    rows = [
        [digest, "false positive" if n % 3 else "malicious", f"analyst-{n % 7}", f"ticket {n}"]
        for n, digest in enumerate(digests)
    ]
    texts = {
        "csv": [",".join(row) for row in (header, *rows)],
        "jsonl": [json.dumps(dict(zip(header, row, strict=True))) for row in rows],
        "md5sum": [f"{digest[:32]}  files/{n}.exe" for n, digest in enumerate(digests)],
        "misp": ["uuid,event_id,category,type,value,comment,to_ids,date"]
        + [f'"{n}",1,"Payload delivery","sha256","{d}","",1,0' for n, d in enumerate(digests)],
    }
    for kind, lines in texts.items():
        (folder / kind).write_text("\n".join(lines))
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    for row in (header, *rows):
        sheet.append(row)
    book.save(folder / "xlsx")
    return {kind: [folder / kind] for kind in (*texts, "xlsx")} | {
        "md5sum": [folder / "md5sum", "--as", "benign"],
        "table": [folder / "table.parquet"],
    }


def timed(home, arguments):
    command = [support.BIN / "insitu", "--home", home, "label", "import", *arguments, "--json"]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, _, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    result = json.loads(output)
    return {
        "seconds": round(seconds, 2),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 2),
        "accepted": result["accepted"],
        "unchanged": result["unchanged"],
    }


def check(figures):
    for kind in ("csv", "jsonl", "md5sum", "misp", "xlsx"):
        assert figures[kind]["accepted"] == figures["rows"], kind
    assert (figures["csv_again"]["accepted"], figures["csv_again"]["unchanged"]) == (0, 2000)
    assert 0 < figures["table"]["accepted"] <= figures["rows"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true")
    print(json.dumps(run(parser.parse_args().small), indent=2))
