"""Cleaning and splitting, on made-up rows whose one column names them."""

from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vendor_kit.common.errors import InsituError
from vendor_kit.kit.split import PARTS, split_rows
from vendor_kit.model.rows import Rows


def split(names, labels, days=None):
    rows = Rows.of(np.array(names, np.float32)[:, None], np.array(labels, np.int8))
    undated = np.full(len(rows), "NaT", "M8[D]")
    result = split_rows(rows, undated if days is None else np.array(days).astype("M8[D]"))
    sets = [getattr(result, part).vectors()[:, 0].astype(int).tolist() for part in PARTS]
    return sets, result.cleaning


@settings(derandomize=True, max_examples=30, deadline=None)
@given(
    extra=st.lists(st.tuples(st.integers(0, 700), st.sampled_from([-1, 0, 1])), max_size=80),
    dated=st.booleans(),
    seed=st.integers(0, 2**16),
)
def test_each_clean_vector_lands_in_one_set_whatever_the_order(extra, dated, seed):
    rng = np.random.default_rng(seed)
    rows = np.array([(name, name % 2) for name in range(600)] + extra)
    days = rng.integers(0, 12, len(rows)) if dated else None
    sets, cleaning = split(*rows.T, days)

    labelled = [(name, label) for name, label in rows.tolist() if label >= 0]
    kinds = Counter(name for name, _ in set(labelled))
    clean = sorted(name for name, count in kinds.items() if count == 1)
    assert sorted(name for members in sets for name in members) == clean
    assert cleaning.conflicting_vectors == len(kinds) - len(clean)
    assert cleaning.conflicting_rows == sum(kinds[name] == 2 for name, _ in labelled)
    assert cleaning.unlabelled == len(rows) - len(labelled)
    dropped = cleaning.unlabelled + cleaning.duplicates + cleaning.conflicting_rows
    assert cleaning.rows_read == len(rows) == len(clean) + dropped

    order = rng.permutation(len(rows))
    shuffled, _ = split(*rows[order].T, days[order] if dated else None)
    assert list(map(sorted, shuffled)) == list(map(sorted, sets))


def test_sets_have_their_shares_and_the_same_mix():
    names = np.arange(10_000)
    sets, cleaning = split(names, names % 10 == 0)
    assert list(map(len, sets)) == [4700, 300, 2000, 3000]
    assert [np.mean(np.array(s) % 10 == 0) for s in sets] == pytest.approx([0.1] * 4, abs=0.005)
    assert not cleaning.split_by_time


def test_the_later_sets_are_capped():
    names = np.arange(260_000)
    sets, _ = split(names, names % 2)
    assert list(map(len, sets)) == [152_200, 7800, 50_000, 50_000]


def test_sets_follow_each_other_in_time_and_a_repeat_counts_when_first_seen():
    names = np.arange(2000)
    sets, cleaning = split([*names, 0], [*names % 2, 0], [*names // 20, 99])
    assert cleaning.split_by_time
    assert 0 in sets[0]
    for earlier, later in pairwise(sets):
        assert max(earlier) // 20 <= min(later) // 20


def test_dates_that_part_the_classes_are_not_used():
    names = np.arange(2000)
    sets, cleaning = split(names, names % 2, names % 2)
    assert not cleaning.split_by_time
    assert all({name % 2 for name in members} == {0, 1} for members in sets)


@pytest.mark.parametrize("labels", [[0] * 500, [0] * 480 + [1] * 20, [-1] * 500])
def test_too_few_of_a_class_is_an_error(labels):
    with pytest.raises(InsituError, match="too few to split"):
        split(range(500), labels)


def test_the_fewest_rows_that_the_error_asks_for_are_enough():
    sets, _ = split(range(120), [0, 1] * 60)
    assert all(sets)
