"""The review order on synthetic clusters."""

import numpy as np
import pytest

from vendor_kit.model.similarity import Space
from vendor_kit.monitoring.review import review_order


def families(kind, sizes, seed=0):
    """Sketches of a few near-duplicates of each of some unrelated rows, and each one's family."""
    random = np.random.default_rng(seed)
    family = np.repeat(np.arange(len(sizes)), sizes)
    if kind == "binary":
        reference = random.random((2000 + len(sizes), 400)) < 0.3
        vectors = reference[2000 + family]
        vectors[np.arange(len(family)), random.integers(400, size=len(family))] ^= True
    else:
        reference = random.lognormal(size=(2000 + len(sizes), 60)) * 10.0 ** (np.arange(60) % 10)
        vectors = reference[2000 + family] * random.normal(1, 0.01, (len(family), 60))
    return Space.of(reference[:2000].astype(np.float32)).sketch(vectors), family


@pytest.mark.parametrize("kind", ["binary", "scales from 1 to 1e9"])
def test_one_pick_a_cluster_with_the_most_doubt_first(kind):
    sketches, family = families(kind, [3, 40, 1, 10, 40])
    margins = np.array([1.1, 1.5, 1.0, 0.7, -14])[family] + np.linspace(0, 0.01, len(family))
    picks = review_order(sketches, margins, 1.0, 20, sketches[:0], sketches[:0])
    assert [(family[pick.row], pick.cluster_size) for pick in picks] == [
        (1, 40),
        (3, 10),
        (0, 3),
        (2, 1),
        (4, 40),
    ]
    assert picks[0].reason.startswith("only just flagged; stands for 40 near-duplicates")
    assert picks[-1].reason.startswith("passed firmly")


def test_a_labelled_cluster_is_closed_until_the_retrain_unless_it_alerts():
    sketches, family = families("binary", [10, 3])
    label, none = sketches[:1], sketches[:0]
    for learnt, pending, threshold, expected in (
        (none, label, 0.1, [1]),
        (label, none, 0.1, [1, 0]),
        (none, label, 0.0, [1, 0]),
    ):
        picks = review_order(sketches[1:], np.zeros(12), threshold, 5, learnt, pending)
        assert [family[1:][pick.row] for pick in picks] == expected


def test_a_flood_of_variants_does_not_hide_the_rest():
    sketches, family = families("scales", [6000, 1, 1, 1])
    margins = np.where(family == 0, np.linspace(0, 0.1, len(family)), 3.0 + family)
    picks = review_order(sketches, margins, 0.0, 4, sketches[:0], sketches[:0])
    assert [family[pick.row] for pick in picks] == [0, 1, 2, 3]


@pytest.mark.parametrize("seed", range(5))
def test_picks_are_those_of_plain_greedy_cover(seed):
    random = np.random.default_rng(seed)
    points = random.normal(0, 0.2, (83, 16)).astype(np.float32)
    sketches, labelled, margins = points[:80], points[80:], random.normal(0, 3, 80)
    teaches = np.maximum(1 - ((points[:, None] - sketches) ** 2).sum(axis=2), 0)
    doubt, chosen = np.exp(-np.abs(margins) / 2), [80, 81, 82]
    for _ in range(10):
        chosen.append(int((np.maximum(teaches, teaches[chosen].max(axis=0)) @ doubt).argmax()))
    picks = review_order(sketches, margins, 0.0, 10, labelled[:0], labelled)
    assert [pick.row for pick in picks] == chosen[3:]


def test_no_files_no_picks():
    none = np.empty((0, 4), np.float32)
    assert review_order(none, np.empty(0), 0.0, 5, none, none) == []
