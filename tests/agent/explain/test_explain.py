import hashlib
import math
import shutil

import numpy as np
import pytest
from sklearn.feature_extraction import FeatureHasher

from agent.explain.trace import trace
from agent.explain.words import group_of, in_words, is_hashed
from agent.scanning.workers import extractor_pool
from agent.store.settings import ScanSettings
from tests.agent.sites import asked, cli, refusal, sha256, sql, verdicts
from tests.support import invoke, json_lines
from vendor_kit.features.builder import CODE, PeSpec, Section, build_pe
from vendor_kit.features.columns import COLUMNS


def assert_adds_up(found):
    total = found["start"] + sum(r["contribution"] for r in found["reasons"]) + found["rest"]
    assert total == pytest.approx(found["margin"], abs=1e-4)
    assert found["start"] + sum(found["groups"].values()) == pytest.approx(total)
    assert 1 / (1 + math.exp(-found["margin"])) == pytest.approx(found["score"])


def test_the_reasons_add_up_to_the_score_that_a_scan_gives(worked, files):
    found = asked(worked, "explain", files[35], "--top", 5)
    assert sql(worked, "SELECT * FROM files WHERE sha256 = ?", found["sha256"]) == []
    [scanned] = verdicts(worked, files[35:36])
    for key in ("sha256", "verdict", "score", "threshold", "model", "source"):
        assert found[key] == scanned[key]
    assert_adds_up(found)
    sizes = [abs(reason["contribution"]) for reason in found["reasons"]]
    assert len(sizes) == 5
    assert sizes == sorted(sizes, reverse=True)


def test_the_words_give_the_distance_from_the_threshold(worked, files):
    found, printed = asked(worked, "explain", files[35]), cli(worked, "explain", files[35]).stdout
    side = "above" if found["model_verdict"] == "malicious" else "below"
    assert f"{abs(found['margin'] - found['threshold_margin']):.2f} points {side}" in printed
    assert "average" not in printed


def test_the_base_is_compared_column_by_column(worked, files):
    name = sha256(files[0])
    own, base = (asked(worked, "explain", name, "--model", n, "--top", 99) for n in (1, 0))
    assert base["base"] is None
    assert (own["base"]["score"], own["base"]["verdict"]) == (base["score"], base["model_verdict"])
    ours, theirs = ({r["column"]: r["contribution"] for r in f["reasons"]} for f in (own, base))
    assert own["base"]["differences"]
    for difference in own["base"]["differences"]:
        assert difference["in_model"] == ours.get(difference["column"], 0)
        assert difference["in_base"] == theirs.get(difference["column"], 0)


def test_a_corrected_file_by_any_hash(worked, files):
    md5 = hashlib.md5(files[0].read_bytes()).hexdigest()
    text = cli(worked, "explain", md5.upper()).stdout
    assert text.startswith(f"benign  {files[0]}\n")
    assert "Corrected as benign by ana (our build)." in text
    assert "The base, model 0, calls it" in text
    assert text.count(sha256(files[0])) == 1  # it is not among its own neighbours


def test_a_rebuilt_file_finds_the_corrected_one(worked, files, tmp_path):
    rebuilt = tmp_path / "rebuilt\x1b[2J.pyd"
    rebuilt.write_bytes(files[3].read_bytes() + b"\0")
    similar = asked(worked, "explain", rebuilt)["similar"]
    assert [other["distance"] for other in similar] == sorted(o["distance"] for o in similar)
    assert (similar[0]["sha256"], similar[0]["near_duplicate"]) == (sha256(files[3]), True)
    assert similar[0]["corrections"] == [{"label": "benign", "author": "ana", "note": "our build"}]
    assert "\x1b" not in cli(worked, "explain", rebuilt).stdout


def test_names_are_given_only_while_the_file_is_at_hand(ember_home, files, tmp_path):
    home = shutil.copytree(ember_home, tmp_path / "site")
    sample = shutil.copy(files[5], tmp_path / "sample.pyd")
    cli(home, "label", "benign", sample, files[6])
    found = asked(home, "explain", sha256(sample), "--top", 2568)
    assert_adds_up(found)
    assert [other["sha256"] for other in found["similar"]] == [sha256(files[6])]
    named = {r["column"].split(".")[0]: r["behind"] for r in found["reasons"] if r["behind"]}
    assert named.keys() >= {"imports", "section", "strings"}
    assert all(text.encode() in sample.read_bytes() for text in named["strings"])
    sample.write_bytes(files[6].read_bytes())
    text = cli(home, "explain", found["sha256"], "--top", 200).stdout
    assert "Give the file itself" in text
    assert "!" not in text.replace("'!'", "").replace('"!', "")


def test_every_hashed_column_in_use_is_traced(files):
    spec = PeSpec(
        sections=[Section(b"UPX1", b"\xc3\x90", CODE)],
        imports={"KERNEL32.dll": ["WriteProcessMemory"]},
    )
    with extractor_pool(ScanSettings(), 1) as pool:
        for data in (*(path.read_bytes() for path in files[::4]), build_pe(spec)):
            behind, vector = trace(pool.describe(data)), pool.extract(data).vector
            used = {COLUMNS[place] for place in np.flatnonzero(vector)}
            assert set(filter(is_hashed, used)) <= behind.keys()
    hasher = FeatureHasher(1024, input_type="string", alternate_sign=False)
    [bucket] = hasher.transform([["kernel32.dll:WriteProcessMemory"]]).indices
    column = [name for name in COLUMNS if name.startswith("imports.function.")][bucket]
    assert behind[column] == ["KERNEL32.dll!WriteProcessMemory"]


@pytest.mark.parametrize("value", [0.0, 1.0, 0.25, -7.0, 1.7e9, 3e38, -3e38])
def test_every_column_has_words_of_its_own(value):
    assert len({in_words(column, value) for column in COLUMNS}) == len(COLUMNS)
    assert all(map(group_of, COLUMNS))


def test_a_row_of_a_table_in_a_kit_for_vectors(keys, tmp_path, files):
    rows = np.random.default_rng(0).integers(2, size=(3000, 14))
    rows[:, 0] = rows[:, 1] & rows[:, 2]
    header = ",".join(["label", "api_send", "api_read", *(f"other_{n}" for n in range(11))])
    table, kit, home = tmp_path / "synthetic.csv", tmp_path / "a.kit", tmp_path / "site"
    np.savetxt(table, rows, "%d", ",", header=header, comments="")
    (tmp_path / "build.toml").write_text("[learner]\ntrees = 10\n")
    invoke(
        *("insitu-vendor", "build", table, "--key", keys / "vendor.key", "-o", kit),
        *("--config", tmp_path / "build.toml"),
    )
    cli(home, "init", "--kit", kit, "--trust", keys / "vendor.pub")
    row = 1 + int(rows[:, 0].argmax())
    [found] = json_lines(cli(home, "explain", table, "--row", row, "--json"))
    assert found["verdict"] == "malicious"
    assert {reason["words"] for reason in found["reasons"][:2]} == {"api_send: 1", "api_read: 1"}
    assert "only 3000 rows" in refusal(home, "explain", table, "--row", 3001)
    assert "vectors only" in refusal(home, "explain", files[0])


def test_what_has_no_score_is_refused_with_the_cause(worked, tmp_path):
    (tmp_path / "text").write_text("Not a program.")
    (tmp_path / "broken").write_bytes(b"MZ" + bytes(100))
    for target, cause in (
        (tmp_path / "text", "does not begin with MZ"),
        (tmp_path / "broken", "no score to explain"),
        (tmp_path, "one readable PE file"),
        (tmp_path / "absent", "is not a file"),
        ("a" * 64, "is on record"),
    ):
        assert cause in refusal(worked, "explain", target)
    assert "no model 7" in refusal(worked, "explain", "a" * 64, "--model", 7)
