"""Our scorer against LightGBM's."""

import lightgbm
import numpy as np
import pytest

from tests.ember_mock import model_text, real_vectors
from vendor_kit.common.errors import InsituError
from vendor_kit.features.kernels import kernel_input, stop_interpreting
from vendor_kit.model import scoring
from vendor_kit.model.forests import Forest, Model
from vendor_kit.model.trees import Booster

COLUMNS = tuple("abcdef")


def rows(rng, count=600):
    vectors = rng.normal(size=(count, len(COLUMNS))).astype(np.float32)
    vectors[:, 0] = rng.integers(-1, 70, count)
    vectors[:, 1] *= rng.random(count) < 0.3
    return vectors


def trained(rng):
    vectors = rows(rng)
    labels = (vectors[:, 0] % 3 == 0) ^ (vectors[:, 1] + vectors[:, 2] > 0)
    settings = {"objective": "binary", "verbosity": -1, "min_data_per_group": 5, "num_threads": 1}
    dataset = lightgbm.Dataset(vectors, labels, categorical_feature=[0])
    return lightgbm.train(settings | {"cat_smooth": 1}, dataset, 15)


@pytest.mark.parametrize("seed", range(5))
def test_margins_equal_lightgbms(seed):
    rng = np.random.default_rng(seed)
    first, second, third = (trained(rng) for _ in range(3))
    parts = [Booster.parse(booster.model_to_string()) for booster in (first, second, third)]
    assert parts[0].nodes.category_words.any()
    model = Model(COLUMNS, (Forest(tuple(parts[:2])), Forest((parts[2],), 0.5)))
    vectors = rows(rng, 333)
    a, b, c = (booster.predict(vectors, raw_score=True) for booster in (first, second, third))
    stored = Model.from_bytes(model.to_bytes())
    np.testing.assert_allclose(stored.margins(vectors), np.maximum(a + b, c + 0.5), atol=1e-12)


def test_a_damaged_model_is_refused_or_still_scores():
    rng = np.random.default_rng(0)
    text, vectors, refused = trained(rng).model_to_string(), rows(rng, 20), 0
    for at in rng.integers(text.index("end of trees"), size=300):
        damaged = text[:at] + rng.choice(["", "9", "-", " ", "\n", "99999999999"]) + text[at + 1 :]
        try:
            with np.errstate(all="ignore"):
                model = Model(COLUMNS, (Forest((Booster.parse(damaged),)),))
        except InsituError:
            refused += 1
        else:
            assert np.isfinite(model.margins(vectors)).all()
    assert refused > 30


@pytest.mark.usefixtures("shared")
def test_python_and_compiled_code_score_alike_to_the_last_bit():
    nodes = Booster.parse(model_text().decode()).nodes
    rows = kernel_input(real_vectors()[:11])
    stop_interpreting()
    margins = scoring.forest_margins(nodes, rows)
    assert np.array_equal(scoring.forest_margins.function(nodes, rows), margins)
    assert np.array_equal(scoring.sigmoid.function(margins[:, 0]), scoring.sigmoid(margins[:, 0]))
