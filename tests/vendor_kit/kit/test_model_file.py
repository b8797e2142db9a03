"""Models as vendors have them give LightGBM's own scores, or a refusal with cause and remedy."""

import bz2
import gzip
import json
import lzma
import pickle
from dataclasses import replace

import joblib
import lightgbm
import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from vendor_kit.common.errors import InsituError
from vendor_kit.kit.kit_file import open_kit
from vendor_kit.kit.model_file import read_model
from vendor_kit.kit.wrap import check_model, checked_rows

MACHINES = [34404, 332, 448, 7, 43620]  # in the order of their codes


@pytest.fixture
def frame():
    """Synthetic rows with two category columns."""
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "entropy": rng.normal(size=1500),
            "machine": pd.Categorical(rng.choice(MACHINES, 1500), MACHINES),
            "size": rng.integers(10**6, size=1500),
            "subsystem": pd.Categorical(rng.choice([2, 3, 10, 16], 1500)),
        }
    )


def labels_of(frame):
    odd = frame["machine"].isin([332, 43620]) ^ (frame["subsystem"] == 10)
    return (odd ^ (frame["entropy"] > 1)).astype(int)


def trained(frame, labels=None, trees=12, **settings):
    data = lightgbm.Dataset(frame, labels_of(frame) if labels is None else labels)
    usual = {"objective": "binary", "verbose": -1, "num_threads": 1}
    return lightgbm.train(usual | settings, data, trees)


@pytest.fixture
def wrap(build, tmp_path):
    """Builds a kit without rows. Gives its scores for a frame, or else the refusal."""

    def wrap(model, frame=None):
        content = model if isinstance(model, bytes) else model.model_to_string().encode()
        (path := tmp_path / "model").write_bytes(content)
        done = build("--model", path, "--threshold", 0.5, expect=2 if frame is None else 0)
        if frame is None:
            assert not (tmp_path / "out.kit").exists()
            return done.stderr
        with open_kit(tmp_path / "out.kit", None) as kit:
            vectors = frame.astype(float).to_numpy(np.float32)
            margins = kit.base.margins(vectors)
            # `explain` hands the stored text to LightGBM.
            stored = lightgbm.Booster(model_str=kit.base.forests[0].boosters[0].text)
            assert stored.predict(vectors, pred_contrib=True).sum(axis=1) == pytest.approx(margins)
            return 1 / (1 + np.exp(-margins))

    return wrap


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"boosting": "rf", "bagging_fraction": 0.6, "bagging_freq": 1},
        {"boosting": "dart", "drop_rate": 0.5, "skip_drop": 0},
        {"sigmoid": 0.7},
        {"objective": "cross_entropy"},
        {"data_sample_strategy": "goss", "is_unbalance": True},
    ],
)
def test_each_kind_of_training_keeps_its_scores(wrap, frame, settings):
    model = trained(frame, **settings)
    # Values that the model never met, one of which is a code.
    later = frame.assign(machine=frame["machine"].cat.rename_categories({448: 1, 7: 99999}))
    both = pd.concat([frame, later]).astype({"machine": int}).astype({"machine": "category"})
    assert wrap(model, both) == pytest.approx(model.predict(both), abs=1e-9)


def test_early_stopping_keeps_the_best_trees(wrap, frame):
    noisy = labels_of(frame) ^ (np.random.default_rng(1).random(len(frame)) < 0.3)
    settings = {"objective": "binary", "verbose": -1, "num_threads": 1, "early_stopping_round": 5}
    fitted = lightgbm.Dataset(frame[:1000], noisy[:1000])
    model = lightgbm.train(
        settings,
        fitted,
        200,
        [fitted.create_valid(frame[1000:], noisy[1000:])],
        keep_training_booster=True,
    )
    assert model.best_iteration < model.num_trees()
    assert wrap(model, frame) == pytest.approx(model.predict(frame))


@pytest.mark.parametrize(
    "saved",
    [
        lzma.compress,
        gzip.compress,
        bz2.compress,
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: b"\xef\xbb\xbf" + text,
    ],
)
def test_compression_and_line_ends_change_nothing(wrap, frame, saved):
    model = trained(frame)
    content = saved(model.model_to_string().encode())
    assert wrap(content, frame) == pytest.approx(model.predict(frame))


def test_a_file_that_lacks_its_end_is_refused(wrap, frame):
    text = trained(frame).model_to_string().encode()
    assert "cannot be unpacked" in wrap(lzma.compress(text)[:-99])
    for end in (b"feature_importances", b"[seed", b"448, 7"):
        assert "whole file" in wrap(text[: text.index(end)])


def test_a_custom_objective_is_refused_with_a_remedy_that_works(wrap, frame):
    def logistic(margins, data):
        scores = 1 / (1 + np.exp(-margins))
        return scores - data.get_label(), scores * (1 - scores)

    model = trained(frame, objective=logistic)
    assert "`objective=binary sigmoid:1`" in wrap(model)
    text = model.model_to_string().replace("feature_n", "objective=binary sigmoid:1\nfeature_n")
    assert wrap(text.encode(), frame) == pytest.approx(1 / (1 + np.exp(-model.predict(frame))))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"objective": "multiclass", "num_class": 2}, '"multiclass num_class:2"'),
        ({"linear_tree": True}, "linear_tree"),
        ({"zero_as_missing": True}, "zero_as_missing"),
    ],
)
def test_other_kinds_are_named(wrap, frame, settings, cause):
    assert cause in wrap(trained(frame, **settings))


def test_json_is_named(wrap, frame):
    assert "it is JSON" in wrap(json.dumps(trained(frame).dump_model()).encode())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda column: column.rename_categories(str), '"machine" is a pandas category'),
        (lambda column: column.rename_categories({7: -7}), 'the value "-7"'),
        (lambda column: column.rename_categories({7: 2**40}), "whole numbers"),
        (lambda column: column.as_ordered(), "some are ordered"),
    ],
)
def test_categories_that_a_kit_cannot_hold(wrap, frame, change, cause):
    refusal = wrap(trained(frame.assign(machine=change(frame["machine"].cat)), labels_of(frame)))
    assert cause in refusal
    assert ".cat.codes" in refusal


def test_categories_are_never_given_to_another_column(wrap, frame):
    mixed = frame.astype({"subsystem": int})
    data = lightgbm.Dataset(mixed, labels_of(frame), categorical_feature=["subsystem"])
    model = lightgbm.train({"objective": "binary", "verbose": -1, "num_threads": 1}, data, 3)
    assert "categorical_feature named others" in wrap(model)


def test_pickles_are_never_taken_for_the_model(wrap, frame, tmp_path):
    classifier = lightgbm.LGBMClassifier(n_estimators=3, verbose=-1, n_jobs=1)
    pipeline = make_pipeline(StandardScaler(), classifier).fit(frame, labels_of(frame))
    files = [pickle.dumps(pipeline, protocol) for protocol in range(6)]
    for compress in (0, 3, "gzip", "bz2", "xz", "lzma"):
        joblib.dump(pipeline, tmp_path / "dumped", compress=compress)
        files.append((tmp_path / "dumped").read_bytes())
    for content in files:
        assert "pickle or joblib" in (refusal := wrap(content))
        assert "save_model" in refusal


def checked(tmp_path, model, frame, labels, change=lambda read: read):
    model.save_model(tmp_path / "model")
    frame.assign(label=labels).to_parquet(tmp_path / "rows.parquet")
    read = change(read_model(tmp_path / "model"))
    return sum(map(len, checked_rows(read, [tmp_path / "rows.parquet"], print)))


def test_a_model_that_we_misread_cannot_be_silent(tmp_path, frame):
    model, labels = trained(frame), labels_of(frame)
    assert checked(tmp_path, model, frame, labels) == len(frame)
    assert checked(tmp_path, model, frame.assign(machine=512), labels) == len(frame)

    def misread(read):
        return replace(read, booster=read.booster.parse(read.text))

    with pytest.raises(InsituError, match="unlike LightGBM"):
        checked(tmp_path, model, frame, labels, misread)
    with pytest.raises(InsituError, match="unlike LightGBM"):
        check_model(misread(read_model(tmp_path / "model")))


def test_a_table_of_codes_is_refused(tmp_path, frame):
    codes = frame.assign(machine=frame["machine"].cat.codes)
    with pytest.raises(InsituError, match=r'"machine".* not their codes'):
        checked(tmp_path, trained(frame), codes, labels_of(frame))


def test_values_that_float32_cannot_tell_apart_are_refused(tmp_path, frame):
    frame["size"] = 2**40 + frame["size"] % 100
    labels = frame["size"] % 100 > 50
    with pytest.raises(InsituError, match=r'float32.*through "size"'):
        checked(tmp_path, trained(frame, labels), frame, labels)
