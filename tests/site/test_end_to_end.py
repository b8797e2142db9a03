"""One site on real files, through the installed commands, with default settings."""

import json
import random
from dataclasses import replace

import numpy as np

from tests import pe_edits
from tests.site.conftest import Admin, write_table
from tests.support import insitu, json_lines
from vendor_kit.kit.kit_file import open_kit
from vendor_kit.tables.read import read_table, select_columns

BORROWED = ("header.timestamp", "header.dll_flag.")


def test_corrections_fix_unseen_false_alarms_and_open_no_hole(
    default_kit, keys, corpus, shared, tmp_path
):
    home = tmp_path / "site"
    insitu(home, "init", "--kit", default_kit, "--trust", keys / "vendor.pub")
    (home / "keys/secret-0").write_bytes(bytes(32))
    verdicts = json_lines(insitu(home, "scan", corpus, "--json", expect=1))
    alarms = {v["sha256"]: v["path"] for v in verdicts if v["verdict"] == "malicious"}
    assert len(alarms) > 50
    names = random.Random(0).sample(sorted(alarms), len(alarms))
    corrected, unseen = names[::2], names[1::2]

    insitu(home, "label", "benign", *corrected)
    report = json.loads(insitu(home, "retrain", "--json").stdout)
    assert report["gate"]["passed"]
    assert report["trained"]["false_positives_fixed"]["rate"] >= 0.9
    insitu(home, "approve", report["model"])
    after = json_lines(insitu(home, "scan", *map(alarms.get, unseen), "--json", expect=(0, 1)))
    assert {(verdict["model"], verdict["source"]) for verdict in after} == {(1, "model")}
    assert np.mean([verdict["verdict"] == "malicious" for verdict in after]) <= 0.04

    # Malware that no model was trained on takes a corrected file's timestamp and DLL flags.
    with open_kit(default_kit, None) as kit:
        holdout, columns = kit.kit_data.holdout, kit.base.columns
        malware = holdout.where(holdout.labels == 1).vectors()
    golden = read_table([shared / "data/ember3/golden.parquet"], labelled=False)
    donors = select_columns(golden, columns)[np.isin(golden.sha256, corrected)]
    borrowed = [name.startswith(BORROWED) for name in columns]
    assert sum(borrowed) > 2
    grafted = np.where(borrowed, donors[np.arange(len(malware)) % len(donors)], malware)
    blank = golden.take(np.zeros(len(malware), np.intp))
    table = write_table(tmp_path / "g.parquet", replace(blank, columns=columns, vectors=grafted))
    score = ("score", table, "-o", tmp_path / "scored.parquet", "--model")
    by_base, by_site = (Admin(home).json(*score, n)["malicious"] / len(malware) for n in (0, 1))
    assert by_site >= by_base - 0.10
    assert by_site > 0.85


def test_a_certified_file_stays_flagged_after_every_edit(default_kit, keys, corpus, tmp_path):
    admin = Admin(tmp_path / "site")
    admin("init", "--kit", default_kit, "--trust", keys / "vendor.pub")
    (admin.home / "keys/secret-0").write_bytes(bytes(32))
    programs, donor = pe_edits.small_programs(corpus, 1_000_000)

    def scan(name, files):
        (folder := tmp_path / name).mkdir()
        for number, data in enumerate(files):
            (folder / f"{number:04}.exe").write_bytes(data)
        found = json_lines(insitu(admin.home, "scan", folder, "--json", expect=(0, 1)))
        assert len(found) == len(files)
        return sorted(found, key=lambda verdict: verdict["path"])

    admin("retrain")
    admin("approve", 1)
    verdicts = scan("originals", programs)
    certified = [data for data, v in zip(programs, verdicts, strict=True) if v["certified"]]
    assert certified
    edited = [edit(data, donor) for data in certified for edit in pe_edits.EDITS]
    after = scan("edited", list(filter(None, edited)))
    assert {(v["verdict"], v["certified"], v["model"]) for v in after} == {("malicious", True, 1)}
