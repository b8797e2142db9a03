"""No allowed change clears a certified row, and no forest is called certified that could be."""

import json
from dataclasses import replace

import numpy as np
import pytest

from vendor_kit.common.errors import InsituError
from vendor_kit.model.forests import Model
from vendor_kit.model.guarantee import ControlRules, breaking_columns
from vendor_kit.model.rewriting import scaled
from vendor_kit.model.threshold import shared_cuts
from vendor_kit.model.trees import Nodes
from vendor_kit.training.retrain import first_day_model


@pytest.mark.parametrize("seed", range(6))
def test_no_allowed_change_clears_a_certified_row(synthetic, seed):
    rng, control = np.random.default_rng(seed), synthetic.control
    model = first_day_model(synthetic, bytes([seed])) if seed else synthetic.base
    model = Model.from_bytes(model.to_bytes())
    rows = synthetic.holdout.vectors()
    rows = rows[model.certifies(model.forest_margins(rows))]
    assert len(rows) > 300
    for scale in (0.01, 1, 1e30):
        change = rng.normal(0, scale, rows.shape) * (rng.random(rows.shape) < rng.random())
        changed = rows + change * control.free + abs(change) * control.grow
        assert model.certifies(model.forest_margins(changed)).all()
        assert model.flags(changed).all()


def test_a_forest_that_breaks_its_rules_is_refused(synthetic):
    main, certified = synthetic.base.forests
    stricter = ControlRules(free=("free.*", "fixed.0"), grow=("grow.*",))
    falling = tuple(scaled(booster, -1) for booster in certified.boosters)
    for broken in (
        replace(main, certified=certified.certified),
        replace(certified, certified=stricter),
        replace(certified, boosters=falling),
    ):
        with pytest.raises(InsituError, match="breaks its guarantee"):
            Model(synthetic.base.columns, (main, broken))


@pytest.mark.parametrize(("above", "broken"), [(2, [0]), (3, [])])
def test_one_leaf_that_growth_could_leave_for_a_lower_one_is_found(above, broken):
    """Under the growing column's split, a fixed column leads to 0 or 3. Over it lies one leaf."""
    nodes = Nodes(
        roots=np.zeros(1, np.int32),
        forest=np.zeros(1, np.int32),
        offsets=np.zeros(1),
        column=np.int32([0, 1, -1, -1, -1]),
        value=np.float64([0.5, 0.5, 0, 3, above]),
        children=np.int32([[1, 4], [2, 3], [2, 2], [3, 3], [4, 4]]),
        category_words=np.zeros(5, np.int32),
        categories=np.zeros(0, np.uint32),
    )
    assert breaking_columns(nodes, ControlRules(grow=("a",)).over("ab")) == broken


def test_the_guarantee_is_checked_when_a_model_is_loaded(synthetic):
    stored = json.loads(synthetic.base.to_bytes())
    stored["forests"][1]["boosters"] = stored["forests"][0]["boosters"]
    with pytest.raises(InsituError, match="breaks its guarantee"):
        Model.from_bytes(json.dumps(stored).encode())


@pytest.mark.parametrize("seed", range(10))
def test_the_two_forests_share_one_budget_of_false_positives(seed):
    rng = np.random.default_rng(seed)
    margins, share = rng.normal(size=(5000, 2)) + rng.normal(size=(5000, 1)), rng.random()
    flagged = margins >= shared_cuts(margins, 0.02, share)
    assert (flagged.any(axis=1).sum(), flagged[:, 1].sum()) == (100, int(100 * share))
