"""`insitu-vendor build` from tables."""

import json

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest

from tests.support import ROOT, invoke
from vendor_kit.common.configuration import read_settings
from vendor_kit.gate.efficacy import Efficacy
from vendor_kit.kit.kit_file import open_kit
from vendor_kit.kit.plan import BuildSettings
from vendor_kit.kit.split import PARTS

SMALL = "[learner]\ntrees = 15\n[hardening]\nevasions = 50\n"


@pytest.fixture
def table(rows, tmp_path):
    pa.parquet.write_table(rows, tmp_path / "rows.parquet")
    return tmp_path / "rows.parquet"


def test_what_a_kit_says_of_its_base_is_true(quick_kit):
    with open_kit(quick_kit, None) as kit:
        kit_data, findings = kit.kit_data, kit.manifest.findings
        holdout, calibration = kit_data.holdout, kit_data.calibration
        assert findings.holdout == Efficacy.of(kit.base.flags(holdout.vectors()), holdout.labels)
        alarms = kit.base.flags(calibration.vectors())[calibration.labels == 0]
        assert 0.015 < alarms.mean() <= 0.02
        vectors = [row.tobytes() for p in PARTS for row in getattr(kit_data, p).vectors()]
    assert len(set(vectors)) == len(vectors)
    assert findings.cleaning.rows_read == 10_037
    assert findings.cleaning.duplicates > 0
    printed = invoke("insitu-vendor", "inspect", quick_kit).stdout
    assert "scans PE files" in printed
    assert str(findings.holdout.missed) in printed


def test_csv_parts_with_repeats_give_the_kit_of_the_clean_table(build, rows, table, tmp_path):
    (config := tmp_path / "build.toml").write_text(SMALL)
    disputed = pa.table({"label": [0, 1], **{n: [9.0, 9.0] for n in rows.column_names[1:]}})
    parts = rows[700:], rows[:750].select(rows.column_names[::-1]), disputed
    for number, part in enumerate(parts):
        pa.csv.write_csv(part, tmp_path / f"{number}.csv")

    def built(*tables):
        manifest = json.loads(build(*tables, "--config", config, "--json").stdout)
        assert manifest["extractor_version"] is None
        return manifest["findings"]

    clean, messy = built(table), built(*sorted(tmp_path.glob("*.csv")))
    assert messy["sets"] == clean["sets"]
    assert messy["holdout"] == clean["holdout"]
    counted = {"rows_read": 1252, "duplicates": 50, "conflicting_vectors": 1, "conflicting_rows": 2}
    assert messy["cleaning"] == clean["cleaning"] | counted


@pytest.mark.parametrize(
    ("arguments", "settings", "cause"),
    [
        (["--fpr", "2"], "", "between 0 and 1"),
        (["--fpr", "nan"], "", "between 0 and 1"),
        (["--threshold", "0.5"], "", "belongs to --model"),
        (["absent.csv"], "", "absent.csv"),
        (["-o", "absent/out.kit"], "", "folder that exists"),
        ([], "[learner]\ntress = 5", "learner.tress: unknown key"),
        ([], "[learner]\ntrees = 0", "learner.trees"),
        ([], "[learner", "not valid TOML"),
        ([], 'categorical = ["c9"]', "c9 is not in the table"),
        ([], '[control]\nfree = ["d*"]', "matches no column"),
    ],
)
def test_a_bad_order_is_explained_and_spares_the_last_kit(
    build, table, tmp_path, arguments, settings, cause
):
    (config := tmp_path / "build.toml").write_text(settings)
    (tmp_path / "out.kit").write_bytes(last := b"INSITUKIT\0 of yesterday")
    assert cause in build(table, "--config", config, *arguments, expect=2).stderr
    assert (tmp_path / "out.kit").read_bytes() == last
    assert {path.name for path in tmp_path.iterdir()} == {"build.toml", "out.kit", table.name}


def test_a_kit_never_replaces_its_input(build, table):
    before = table.read_bytes()
    build(table, "-o", table, expect=2)
    assert table.read_bytes() == before


def test_rows_or_a_model_are_needed(build):
    assert "Give a TABLE" in build(expect=2).stderr


def test_the_example_settings_are_valid():
    assert isinstance(read_settings(ROOT / "configs/build.toml", BuildSettings), BuildSettings)
