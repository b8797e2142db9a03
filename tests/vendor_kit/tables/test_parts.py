"""Folders of parts, and tables that share only some columns."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from tests.support import invoke
from vendor_kit.common.errors import InsituError
from vendor_kit.kit.kit_file import open_kit
from vendor_kit.tables.read import read_table, shared_columns

FRAME = pd.DataFrame(
    {
        "size": np.arange(24),
        "entropy": np.arange(24) / 4,
        "label": np.arange(24) % 2,
        "family": ["a/b c", None, "Zé"] * 8,
        "seen": ["2024-01-31"] * 12 + ["2024-02-01"] * 12,
    }
)


def assert_whole(folder):
    table = read_table([folder])
    table = table.take(table.vectors[:, 0].argsort())
    assert table.columns == ("size", "entropy")
    assert table.vectors.tolist() == FRAME[["size", "entropy"]].to_numpy().tolist()
    assert table.labels.tolist() == FRAME["label"].tolist()
    assert table.family.tolist() == ["a/b c", "", "Zé"] * 8
    assert table.seen.astype("M8[D]").astype(str).tolist() == FRAME["seen"].tolist()


@pytest.mark.parametrize("keys", [["label"], ["seen", "label", "family"]])
def test_partitions_hold_columns(tmp_path, keys):
    FRAME.to_parquet(tmp_path / "rows", partition_cols=keys)
    assert_whole(tmp_path / "rows")


def test_dasks_parts_keep_their_order(tmp_path):
    dd.from_pandas(FRAME, npartitions=12).to_parquet(tmp_path, write_metadata_file=True)
    assert_whole(tmp_path)
    assert read_table([tmp_path]).vectors[:, 0].tolist() == list(range(24))


def test_sparks_markers_and_empty_parts_are_passed_over(tmp_path):
    FRAME[:0].to_parquet(tmp_path / "part-00000-c000.snappy.parquet")
    FRAME[:9].to_parquet(tmp_path / "part-00001-c000.snappy.parquet")
    FRAME[9:][FRAME.columns[::-1]].astype({"size": float}).to_parquet(tmp_path / "part-00002")
    for name in ("_SUCCESS", "._SUCCESS.crc", ".part-00001-c000.snappy.parquet.crc", "README.md"):
        (tmp_path / name).write_bytes(b"")
    assert_whole(tmp_path)


def test_a_partitions_column_may_be_in_its_files_too(tmp_path):
    for label, rows in FRAME.groupby("label"):
        (tmp_path / f"label={label}").mkdir()
        rows.to_parquet(tmp_path / f"label={label}" / "00000000.parquet")
    assert_whole(tmp_path)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda at: (at / "2.parquet").write_bytes(b""), "2.parquet is empty"),
        (lambda at: (at / "2.parquet").write_bytes(b"PAR1 cut"), "2.parquet is damaged"),
        (lambda at: FRAME.drop(columns="size").to_parquet(at / "2.parquet"), '2.parquet lacks: "s'),
        (lambda at: FRAME[:0].to_parquet(at / "1.parquet"), "no rows"),
        (lambda at: (at / "1.parquet").unlink(), "folder with no Parquet"),
        (lambda at: (at / "_delta_log").mkdir(), "Delta Lake"),
        (lambda at: (at / "_temporary").mkdir(), "parts may be missing"),
    ],
)
def test_a_folder_that_may_not_be_whole_is_refused(tmp_path, spoil, cause):
    FRAME.to_parquet(tmp_path / "1.parquet")
    spoil(tmp_path)
    with pytest.raises(InsituError, match=cause):
        read_table([tmp_path])


def test_build_uses_the_columns_that_all_tables_share(tmp_path, keys):
    values = np.random.default_rng(0).normal(size=(400, 4)) + np.arange(400)[:, None] % 2
    rows = pd.DataFrame(values, columns=list("abcd")).assign(label=np.arange(400) % 2)
    rows[:100].to_csv(wide := tmp_path / "wide.csv")
    rows[100:][["c", "a", "label"]].to_parquet(
        narrow := tmp_path / "narrow", partition_cols="label"
    )
    (config := tmp_path / "build.toml").write_text("[learner]\ntrees = 5\n[hardening]\n")
    options = "--key", keys / "vendor.key", "-o", tmp_path / "kit", "--config", config
    done = invoke("insitu-vendor", "build", wide, narrow, *options)
    assert "Using the 2 columns" in done.stderr
    assert f'Leaving out 2 of {wide}: "b", "d".' in done.stderr
    with open_kit(tmp_path / "kit", None) as kit:
        assert kit.manifest.recipe.columns == ("c", "a")
        assert kit.manifest.findings.cleaning.rows_read == 400
        given = set(map(tuple, values[:, [2, 0]].astype(np.float32).tolist()))
        assert set(map(tuple, kit.kit_data.holdout.vectors().tolist())) <= given

    rows[["b", "label"]].to_csv(wide)
    with pytest.raises(InsituError, match="no feature in common"):
        shared_columns([wide, narrow], print)
