"""Ways to live with drift. Each is judged on a slot before it may use that slot's labels."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from vendor_kit.common.arrays import Flags, Floats, Indices
from vendor_kit.evaluation import pool
from vendor_kit.evaluation.bench import Bench, batches_at, rows_of
from vendor_kit.evaluation.online import Rules
from vendor_kit.evaluation.strategy_names import Strategy
from vendor_kit.model.forests import Model
from vendor_kit.model.rows import Rows, vector_digests
from vendor_kit.monitoring.conformal import Conformal, quartile_cutoffs
from vendor_kit.monitoring.review import review_order
from vendor_kit.training.candidate import Forests, with_site_threshold
from vendor_kit.training.kit_data import KitData, LocalRows
from vendor_kit.training.plain import train_plain
from vendor_kit.training.retrain import SiteState, retrain

_MOST_RECENT = 20_000  # of a slot's rows that a retrain sees unlabelled, as at a site

# Gives rows' margins less the threshold.
Scorer = Callable[[Indices], Floats]
# From a slot's rows, their scores and the rows labelled so far, to the places in the slot to label.
Chooser = Callable[[Indices, Floats, Indices], Indices]
# From all labelled rows and the slot just ended, to the next model; None keeps the present one.
Updater = Callable[[Indices, Indices], Scorer | None]


@dataclass(frozen=True)
class Step:
    """One slot."""

    flagged: Flags
    kept: Flags | None = None  # not quarantined; all, if None
    labelled: int = 0
    refused: bool = False  # the update before it was not deployed


def play(strategy: Strategy, bench: Bench, budget: int) -> Iterator[Step]:
    """`budget` is the labels that an analyst gives in a slot."""
    learn = partial(learning, bench.slots, _scorer(bench, bench.kit_data.base))
    match strategy:
        case Strategy.FROZEN:
            return (Step(bench.kit_data.base.verdicts(slot)) for slot in bench.base_margins)
        case Strategy.FULL:
            return learn(everything, _refit(bench))
        case Strategy.UNCERTAINTY:
            return learn(partial(most_uncertain, budget), _refit(bench))
        case Strategy.REVIEW:
            return learn(partial(_reviewed, bench, budget), _refit(bench))
        case Strategy.INSITU:
            kit = bench.kit()
            choose, update = partial(_reviewed, bench, budget), _site_retrain(bench, kit)
            return learning(bench.slots, _scorer(bench, kit.base), choose, update)
        case Strategy.REJECT | Strategy.REJECT_QUARTILE:
            return _rejecting(bench, by_quartile=strategy is Strategy.REJECT_QUARTILE)
        case Strategy.POOL:
            return _evolving(bench, pool.PUBLISHED)
        case Strategy.POOL_FIXED:
            return _evolving(bench, pool.FIXED)


def learning(
    slots: Sequence[Indices], scorer: Scorer, choose: Chooser, update: Updater
) -> Iterator[Step]:
    """Score each slot, then label some of its rows and update the model."""
    labelled, refused = np.empty(0, np.intp), False
    for number, rows in enumerate(slots, 1):
        scores = scorer(rows)
        chosen = rows[choose(rows, scores, labelled)]
        yield Step(scores >= 0, labelled=len(chosen), refused=refused)
        labelled = np.concatenate([labelled, chosen])
        if number < len(slots):
            updated = update(labelled, rows)
            scorer, refused = updated or scorer, updated is None


def everything(rows: Indices, scores: Floats, labelled: Indices) -> Indices:
    """Ask for every label."""
    return np.arange(len(rows))


def most_uncertain(budget: int, rows: Indices, scores: Floats, labelled: Indices) -> Indices:
    """Ask for the labels of the rows nearest to the threshold."""
    return np.argsort(np.abs(scores), kind="stable")[:budget]


def _reviewed(
    bench: Bench, budget: int, rows: Indices, scores: Floats, labelled: Indices
) -> Indices:
    """A retrain has been tried since each earlier label, so none is pending."""
    sketch, vectors = bench.kit_data.space.sketch, bench.table.vectors
    learnt = sketch(np.concatenate([bench.kit_data.reference.vectors(), vectors[labelled]]))
    sketches = np.concatenate(list(map(sketch, batches_at(vectors, rows))))
    picks = review_order(sketches, scores, 0, budget, learnt, learnt[:0])
    return np.array([pick.row for pick in picks], np.intp)


def _scorer(bench: Bench, model: Model) -> Scorer:
    return lambda rows: bench.margins(model, rows) - model.raw_threshold


def _refit(bench: Bench) -> Updater:
    """The kit's learner and a site's threshold rule, with no weights, hardening or gate."""
    kit_data = bench.kit_data
    parts = [kit_data.training]

    def update(labelled: Indices, slot: Indices) -> Scorer:
        parts.append(rows_of(bench.table, labelled[sum(map(len, parts[1:])) :]))
        model = train_plain(kit_data.recipe, Rows.joined(parts), kit_data.calibration, bench.seed)
        return _scorer(bench, with_site_threshold(kit_data, Forests(model.forests[0])).model)

    return update


def _site_retrain(bench: Bench, kit: KitData) -> Updater:
    site = SiteState(secret=np.random.default_rng(bench.seed).bytes(32))

    def local(rows: Indices) -> LocalRows:
        """As a site holds them: named by digest, each once, in the order of their names."""
        vectors = bench.table.vectors[rows]
        digests, first = np.unique(vector_digests(vectors), return_index=True)
        names = tuple(digest.hex() for digest in digests.tolist())
        return LocalRows(names, vectors[first], bench.table.labels[rows[first]])

    def update(labelled: Indices, slot: Indices) -> Scorer | None:
        nonlocal site
        corrections, recent = local(labelled), local(slot[-_MOST_RECENT:])
        unlabelled = recent.where(~recent.rows.among(corrections.rows.digests))
        # The true labels of the rest of the slot stay out of reach.
        unlabelled = replace(unlabelled, labels=np.full(len(unlabelled), -1, np.int8))
        done = retrain(kit, replace(site, corrections=corrections, recent=unlabelled))
        if not done.assessment.gate.passed:
            return None
        model = done.candidate.model
        site = replace(site, active=model)
        return _scorer(bench, model)

    return update


def _rejecting(bench: Bench, by_quartile: bool) -> Iterator[Step]:
    base, labels = bench.kit_data.base, bench.kit_data.calibration.labels
    margins = bench.kit_data.base_calibration_margins
    conformal = Conformal.fit(margins, labels, base.raw_threshold)
    if by_quartile:
        right = margins[base.verdicts(margins) == labels]
        cutoffs = quartile_cutoffs(conformal.assess(right).credibility, base.verdicts(right))
        conformal = replace(conformal, cutoffs=cutoffs)
    for slot in bench.base_margins:
        yield Step(base.verdicts(slot), kept=conformal.assess(slot).reliable)


def _evolving(bench: Bench, rules: Rules) -> Iterator[Step]:
    """The pool needs no calibration or holdout, so it learns from the whole training window."""
    table, rng = bench.table, np.random.default_rng(bench.seed)
    cuts = pool.binary_cuts(bench.kit_data.reference.vectors())

    def arrival(rows: Indices) -> Indices:
        # Rows of one date may be sorted by class, which no stream is.
        return np.lexsort((rng.random(len(rows)), table.seen[rows]))

    def present(rows: Indices) -> sparse.csr_array:
        return sparse.csr_array(table.vectors[rows] > cuts)

    training = bench.schedule.training[arrival(bench.schedule.training)]
    learners = pool.Pool(lambda rows: present(training[rows]), table.labels[training], rules, rng)
    for rows in bench.slots:
        order = arrival(rows)
        flagged = [learners.classify(present(part)) for part in pool.in_batches(rows[order])]
        yield Step(np.concatenate(flagged)[np.argsort(order)])
