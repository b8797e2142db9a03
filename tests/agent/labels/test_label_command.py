"""`insitu label`, as a user runs it, on real PE files."""

import hashlib
import shutil
import sqlite3
import zipfile
from contextlib import closing

import pytest

from agent.labels.formats import Labelling, read_claims
from agent.labels.importing import ImportOptions, import_claims, kit_columns
from agent.store import corrections, vectors
from tests.support import invoke, json_lines
from vendor_kit.common.errors import InsituError
from vendor_kit.features.columns import COLUMNS
from vendor_kit.features.samples import walk
from vendor_kit.tables.read import read_table
from vendor_kit.tables.write import TableWriter


@pytest.fixture
def samples(corpus, tmp_path):
    (tmp_path / "files").mkdir()
    small = [f for f in walk([corpus]) if f.suffix == ".pyd" and f.stat().st_size < 30_000]
    return [shutil.copyfile(f, tmp_path / f"files/{n}.dll") for n, f in enumerate(small[:3])]


def insitu(home, *arguments, **options):
    return invoke("insitu", "--home", home, *arguments, **options)


def label(home, *arguments, **options):
    return json_lines(insitu(home, "label", *arguments, "--json", **options))[0]


def verdicts(home, paths):
    lines = json_lines(insitu(home, "scan", *paths, "--json", expect=(0, 1)))
    return [line["verdict"] if line["source"] == "correction" else None for line in lines]


def dump(home):
    with closing(sqlite3.connect(home / "site.db")) as connection:
        return list(connection.iterdump())


def import_file(site, path, default=None, **options):
    claims = read_claims(path, Labelling(default), kit_columns(site))
    return import_claims(site, claims, ImportOptions("admin", "admin", path.name, **options))


def test_an_export_from_dry_run_to_settlement(home, samples, tmp_path):
    first, second, third = (file.read_bytes() for file in samples)
    sheet = tmp_path / "week 5.csv"
    sheet.write_text(
        "Hash;Verdict;Analyst\r\n"
        f"{hashlib.sha256(first).hexdigest().upper()};False Positive;analyst-1\r\n"
        f"{hashlib.md5(second).hexdigest()};clean;analyst-1\r\n"
        f"{hashlib.sha1(third).hexdigest()};PUA;analyst-1\r\n"
        f"{'0' * 64};\x1b[2Jsuspicious;analyst-1\r\n",
        "utf-16",
    )
    arguments, before = ("import", sheet, "--map", "pua=malicious"), dump(home)
    trial = insitu(home, "label", *arguments, "--dry-run").stdout
    assert "would accept 3 of 4" in trial
    assert "\x1b" not in trial
    assert dump(home) == before
    assert [r["result"] for r in label(home, *arguments)["rows"]] == ["waiting"] * 3 + [
        "passed_over"
    ]
    assert verdicts(home, samples) == ["benign", None, "malicious"]

    before = dump(home)
    assert label(home, *arguments)["accepted"] == 0
    assert dump(home) == before
    assert label(home, "confirm", "--all")["confirmed"] == 1
    assert label(home, "malicious", samples[0], "--author", "analyst-2")["disputed"] == 1
    assert verdicts(home, samples) == ["malicious", "benign", "malicious"]
    assert len(label(home, "list", "--state", "disputed")["corrections"]) == 2
    assert label(home, "settle", samples[0], "--as", "benign")["overruled"] == 1
    assert verdicts(home, samples[:1]) == ["benign"]
    assert len(label(home, "list", "--source", sheet.name)["corrections"]) == 3
    assert label(home, "withdraw", "--source", sheet)["withdrawn"] == 3
    assert verdicts(home, samples) == [None] * 3


def test_withdrawal_names_the_models_trained_on_it(home, samples):
    folder = samples[0].parent
    (folder / "notes.txt").write_text("ours")
    (folder / "loop").symlink_to("loop")
    assert label(home, "benign", folder)["applied"] == 3
    insitu(home, "retrain", expect=(0, 1))
    ending = label(home, "withdraw", folder)
    assert (ending["withdrawn"], ending["models"], ending["in_active_model"]) == (3, [1], False)


def test_one_bad_argument_stores_nothing(home, samples):
    before = dump(home)
    done = insitu(home, "label", "benign", samples[0], "abc123", expect=2)
    assert '"abc123" is not a file' in done.stderr
    assert dump(home) == before


def test_a_zip_is_stored_whole_or_not_at_all(site, samples, tmp_path):
    path = tmp_path / "samples.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("whole.dll", samples[0].read_bytes())
        archive.writestr("cut.dll", samples[1].read_bytes()[:5000])
    whole, before = path.read_bytes(), dump(site.home)
    assert import_file(site, path, 1, dry_run=True).counts()["applied"] == 2
    path.write_bytes(whole[:-1000] + bytes(b ^ 1 for b in whole[-1000:-900]) + whole[-900:])
    with pytest.raises(InsituError, match="damaged"):
        import_file(site, path, 1)
    assert dump(site.home) == before
    path.write_bytes(whole)
    assert [row.reason for row in import_file(site, path, 1).rows] == [
        "",
        "not trained on: it is cut short",
    ]
    with site.database.reading() as connection:
        assert corrections.count_trainable(connection) == 1


def test_a_table_brings_its_vectors_and_keeps_all_of_them(site, shared, tmp_path):
    golden = read_table([shared / "data/ember3/golden.parquet"], labelled=False, columns=COLUMNS)
    table = golden.take(slice(5))
    with TableWriter(tmp_path / "table.csv") as writer:
        writer.write(table)
    assert import_file(site, tmp_path / "table.csv", 0).counts()["applied"] == 5
    with site.database.reading() as connection:
        ids = {row.sha256: row.vector_id for row in corrections.trainable(connection)}
        stored, _ = vectors.load(connection, [ids[name] for name in table.sha256], COLUMNS)
    assert (stored == table.vectors).all()


def test_rows_without_a_hash_are_known_whatever_the_column_order(site, tmp_path):
    row = {name: str(n) for n, name in enumerate(kit_columns(site))} | {"label": "benign"}
    accepted = []
    for cells in (row, dict(reversed(row.items())) | {"ticket": "INC-1"}):
        (tmp_path / "rows.csv").write_text(f"{','.join(cells)}\n{','.join(cells.values())}\n")
        accepted.append(import_file(site, tmp_path / "rows.csv").counts()["accepted"])
    assert accepted == [1, 0]
