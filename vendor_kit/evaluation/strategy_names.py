"""The timeline's strategies, apart from their code so that `--help` stays quick."""

from enum import StrEnum


class Strategy(StrEnum):
    """A way to keep a model current."""

    FROZEN = "frozen"
    FULL = "full"
    UNCERTAINTY = "uncertainty"
    REVIEW = "review"
    INSITU = "insitu"
    REJECT = "reject"
    REJECT_QUARTILE = "reject-quartile"
    POOL = "pool"
    POOL_FIXED = "pool-fixed"


DESCRIPTIONS = {
    Strategy.FROZEN: "The first model, never updated.",
    Strategy.FULL: "Label every file, and refit.",
    Strategy.UNCERTAINTY: "Label the files nearest the threshold, and refit.",
    Strategy.REVIEW: "Label what insitu review lists, and refit without hardening or gate.",
    Strategy.INSITU: "Label what insitu review lists, and retrain as a site does. "
    "A candidate that fails the gate is not deployed.",
    Strategy.REJECT: "Frozen; unreliable verdicts are quarantined, not scored.",
    Strategy.REJECT_QUARTILE: "The same, with cutoffs at the first quartile of credibility.",
    Strategy.POOL: "DroidEvolver's self-labelling pool, as published.",
    Strategy.POOL_FIXED: "The pool with DroidEvolver++'s fixes.",
}
