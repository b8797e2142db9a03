"""A kit around an existing LightGBM model."""

import json

import lightgbm
import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from tests.support import invoke, json_lines


@pytest.fixture
def at_site(keys, tmp_path):
    """Runs `insitu` at a site that starts from tmp_path/out.kit."""
    home = tmp_path / "site"

    def at_site(*arguments, expect=0):
        if not home.exists():
            kit = ("--kit", tmp_path / "out.kit", "--trust", keys / "vendor.pub")
            invoke("insitu", "--home", home, "init", *kit)
        return invoke("insitu", "--home", home, *arguments, expect=expect)

    return at_site


@pytest.fixture(scope="module")
def booster(rows):
    features = rows.drop_columns("label")
    vectors = np.column_stack(features.columns)
    data = lightgbm.Dataset(vectors, rows["label"].to_numpy(), feature_name=features.column_names)
    return lightgbm.train({"objective": "binary", "verbose": -1, "num_threads": 1}, data, 10)


def test_the_published_ember2024_model_keeps_its_scores(build, at_site, shared, corpus, tmp_path):
    ember = shared / "data/ember3"
    model = ember / "EMBER2024_all.model.xz"
    assert "not retrain" in build("--model", model, "--threshold", 0.8).stdout
    golden = pa.parquet.read_table(
        ember / "golden.parquet", columns=["sha256", "ember2024_all_score"]
    )
    golden = golden.rename_columns(["sha256", "score"])
    expected = dict(zip(*golden.to_pydict().values(), strict=True))

    at_site("score", ember / "golden.parquet", "-o", tmp_path / "scored.parquet")
    scored = pa.parquet.read_table(tmp_path / "scored.parquet", columns=["sha256", "score"])
    assert scored["sha256"].to_pylist() == golden["sha256"].to_pylist()
    assert scored["score"].to_pylist() == pytest.approx(golden["score"].to_pylist(), abs=1e-6)

    verdicts = json_lines(at_site("scan", corpus, "--json", expect=1))
    scores = {verdict["sha256"]: verdict["score"] for verdict in verdicts}
    assert {name: scores[name] for name in expected} == pytest.approx(expected, abs=1e-6)

    flagged = next(verdict["path"] for verdict in verdicts if verdict["verdict"] == "malicious")
    at_site("label", "benign", flagged)
    assert json_lines(at_site("scan", flagged, "--json"))[0]["source"] == "correction"
    assert "needs rows" in at_site("retrain", expect=2).stderr
    assert "no rows" in at_site("show", 0).stdout
    assert json.loads(at_site("replay", 0, "--json").stdout)["matches"]


def test_named_columns_are_matched_by_name(build, at_site, booster, rows, tmp_path):
    booster.save_model(tmp_path / "model.txt")
    assert "for vectors only" in build("--model", tmp_path / "model.txt", "--threshold", 0.6).stdout
    pa.parquet.write_table(rows.select(rows.column_names[::-1]), tmp_path / "rows.parquet")
    at_site("score", tmp_path / "rows.parquet", "-o", tmp_path / "scored.parquet")
    scored = pa.parquet.read_table(tmp_path / "scored.parquet")
    expected = booster.predict(np.column_stack(rows.drop_columns("label").columns))
    assert scored["score"].to_numpy() == pytest.approx(expected, abs=1e-9)
    assert scored["malicious"].to_pylist() == (expected >= 0.6).tolist()


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: "", "not a usable LightGBM"),
        (lambda text: text[: len(text) // 2], "cut short"),
        (lambda text: text.replace("left_child=", "left_child=0 "), "damaged"),
        (lambda text: text.replace("binary sigmoid:1", "regression"), "binary classifiers"),
        (lambda text: text.replace("names=c0 c1 c2 c3 c4", "names=c0"), "not a usable LightGBM"),
    ],
)
def test_a_damaged_model_is_an_error(build, booster, tmp_path, damage, cause):
    (model := tmp_path / "model.txt").write_text(damage(booster.model_to_string()))
    assert cause in build("--model", model, "--threshold", 0.5, expect=2).stderr
    assert not (tmp_path / "out.kit").exists()


def test_a_table_must_have_the_models_columns(build, booster, rows, tmp_path):
    booster.save_model(model := tmp_path / "model.txt")
    pa.parquet.write_table(rows.drop_columns("c3"), table := tmp_path / "rows.parquet")
    assert "such as c3" in build(table, "--model", model, expect=2).stderr
    assert "--threshold" in build("--model", model, expect=2).stderr
