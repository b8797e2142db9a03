import numpy as np
import pytest
from scipy import sparse

from vendor_kit.evaluation import online
from vendor_kit.evaluation.pool import FIXED, PUBLISHED, Pool, binary_cuts, sparse_rows


@pytest.fixture(scope="module")
def answers(known):
    return known("droidevolver")


def test_learners_match_the_reference_at_every_step(answers):
    assert tuple(case["name"] for case in answers["learners"]) == online.NAMES
    rows, units = (sparse_rows(sparse.csr_array(np.array(x))) for x in (answers["X"], np.eye(5)))
    for which, case in enumerate(answers["learners"]):
        learners = online.untrained()
        for row, expected in enumerate(case["w_after_step"]):
            # Features are added only as they appear.
            learners = online.widened(learners, rows.features[: rows.starts[row + 1]].max() + 1)
            online.learn(learners, which, rows, row, answers["y"][row])
            whole = online.widened(learners, 5)
            weights = [online.score(whole, which, units, column) for column in range(5)]
            assert weights == pytest.approx(expected, abs=answers["tolerance"])


def test_indicator_and_vote_match_the_reference(answers):
    buffered = np.array(answers["ji_buffer_scores"], float)
    for case in answers["ji"]:
        assert online.juvenilization(buffered, float(case["score"])) == pytest.approx(case["ji"])
    for case in answers["vote"]:
        low, high = case["tau"]
        young = np.array([low <= indicator <= high for indicator in case["ji"]])
        expected = "quirk" in case or case["label"] > 0
        assert online.vote(np.array(case["scores"], float), young, False) == expected


def test_a_hard_vote_is_not_ruled_by_the_loudest():
    scores, young = np.array([1.0, 1, 1, -9, 1]), np.ones(5, bool)
    assert online.vote(scores, young, True)
    assert not online.vote(scores, young, False)


def synthetic(random, count, width=40):
    labels = (random.random(count) < 0.3).astype(np.int8)
    chance = np.where((np.arange(width) % 2) == labels[:, None], 0.4, 0.05)
    return sparse.csr_array(random.random((count, width)) < chance), labels


def labelled(random):
    present, labels = synthetic(random, 500)
    return present.__getitem__, labels


@pytest.mark.parametrize("rules", [PUBLISHED, FIXED])
def test_batches_of_any_size_give_one_result(rules):
    random = np.random.default_rng(0)
    training, (stream, labels) = labelled(random), synthetic(random, 900)
    whole, parts = (Pool(*training, rules, np.random.default_rng(1)) for _ in range(2))
    flagged = whole.classify(stream)
    pieces = [parts.classify(stream[start : start + 250]) for start in range(0, 900, 250)]
    assert np.array_equal(flagged, np.concatenate(pieces))
    assert np.array_equal(whole.learners.weights, parts.learners.weights)
    assert (flagged == labels).mean() > 0.95
    assert whole.updates.min() > 0
    assert (np.ptp(whole.updates) <= 1) == rules.fixed


def test_new_features_are_learnt_from_pseudo_labels():
    random = np.random.default_rng(0)
    pool = Pool(*labelled(random), PUBLISHED, random)
    drifted = synthetic(random, 2000, width=60)[0].toarray()
    drifted[:, 8:40] = False
    pool.classify(sparse.csr_array(drifted))
    new = pool.learners.weights[online.ADA_FOBOS, 40:]
    assert new[1::2].mean() > 0 > new[::2].mean()


def test_binary_columns_stay_and_others_split_at_the_median():
    vectors = np.array([[0, 1, 10], [0, 1, 2e9], [1, 0, 30]], np.float32)
    assert (vectors > binary_cuts(vectors)).tolist() == [[0, 1, 0], [0, 1, 1], [1, 0, 0]]
