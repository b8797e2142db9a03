"""Why a model scores a file as it does."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from agent.explain.similarity import nearest_corrections
from agent.explain.subject import Subject
from agent.explain.words import group_of, in_words
from agent.scanning.classifier import Classifier
from agent.scanning.verdict import Verdict, final
from agent.store import corrections, files, models
from agent.store.corrections import State
from agent.store.database import Connection
from agent.store.site import Site
from vendor_kit.common.arrays import Floats, Vectors
from vendor_kit.model.forests import Forest, Model
from vendor_kit.model.similarity import NEAR_DUPLICATE
from vendor_kit.tables.words import LABEL_NAMES

_SIMILAR = 5
_MOST_NAMED = 20
_LONGEST_NAME = 200


@dataclass(frozen=True)
class Reason:
    """One column's part in a file's score."""

    column: str
    value: float
    words: str
    contribution: float  # in log-odds; above 0 is towards malicious
    behind: list[str]  # the imports, sections, exports or strings that feed the column


@dataclass(frozen=True)
class Ground:
    """A feature on which a certified verdict rests. An attacker cannot lower or change it."""

    column: str
    words: str
    can_grow: bool  # otherwise it is fixed
    contribution: float


@dataclass(frozen=True)
class Difference:
    """A column that the base and the site's model weigh differently for this file."""

    column: str
    words: str
    behind: list[str]
    in_base: float
    in_model: float


@dataclass(frozen=True)
class BaseView:
    """What the kit's base makes of the same file."""

    model: int
    verdict: str
    score: float
    threshold: float
    differences: list[Difference]


@dataclass(frozen=True)
class Said:
    """One analyst's correction of a file."""

    label: str
    author: str
    note: str


@dataclass(frozen=True)
class Similar:
    """A corrected file that resembles this one."""

    sha256: str
    label: str
    distance: float  # two unrelated files lie about 1 apart
    near_duplicate: bool
    path: str | None
    corrections: list[Said]


@dataclass(frozen=True)
class Explanation:
    """`margin` is `start`, plus the reasons' contributions, plus `rest`."""

    verdict: Verdict
    model_verdict: str
    corrections: list[Said]
    traced: bool  # the file was at hand
    start: float
    margin: float
    threshold_margin: float
    reasons: list[Reason]
    rest: float
    groups: dict[str, float]
    base: BaseView | None  # None if the model is a base
    similar: list[Similar]
    certified_by: list[Ground]  # empty unless the verdict is certified

    def as_json(self) -> dict[str, Any]:
        """The verdict's keys and these, side by side."""
        details = dict(vars(self))
        return {**vars(details.pop("verdict")), **details}


def contributions(
    model: Model, vector: Vectors, forest: Forest | None = None
) -> tuple[float, Floats]:
    """The margin of an average row, and LightGBM's share for each column of what this one adds.

    They are those of the deciding forest, unless another is given.
    """
    import lightgbm

    deciding = forest or model.forests[int(model.forest_margins(vector[None]).argmax())]
    shares = np.sum(
        [
            lightgbm.Booster(model_str=booster.text).predict(
                vector[None], pred_contrib=True, num_threads=1
            )[0]
            for booster in deciding.boosters
        ],
        axis=0,
    )
    return float(shares[-1] + deciding.offset), shares[:-1]


def explain(
    site: Site, connection: Connection, classifier: Classifier, subject: Subject, top: int
) -> Explanation:
    """Why the model scores a file as it does, with its `top` reasons."""
    model = classifier.model
    own, _ = classifier.verdict(subject.sha256, subject.vector)
    own = replace(own, path=subject.path, cut=subject.cut)
    start, shares = contributions(model, subject.vector)
    reasons = [_reason(model, subject, shares, place) for place in _largest(shares, top)]
    groups: dict[str, float] = defaultdict(float)
    for place in np.flatnonzero(shares):
        groups[group_of(model.columns[place])] += float(shares[place])
    return Explanation(
        verdict=final(own, corrections.standing_labels(connection, subject.sha256)),
        model_verdict=own.verdict,
        corrections=_said(connection, subject.sha256),
        traced=subject.behind is not None,
        start=start,
        margin=float(model.margins(subject.vector[None])[0]),
        threshold_margin=model.raw_threshold,
        reasons=reasons,
        rest=float(shares.sum()) - sum(reason.contribution for reason in reasons),
        groups=dict(sorted(groups.items(), key=lambda group: -abs(group[1]))),
        base=_base_view(site, connection, classifier, subject, shares, top),
        similar=_similar(site, connection, classifier, subject),
        certified_by=_grounds(model, subject, top) if own.certified else [],
    )


def _grounds(model: Model, subject: Subject, top: int) -> list[Ground]:
    forest = model.certified_forest
    assert forest
    assert forest.certified
    grow, (_, shares) = (
        forest.certified.over(model.columns).grow,
        contributions(model, subject.vector, forest),
    )
    reasons = ((p, _reason(model, subject, shares, p)) for p in _largest(shares.clip(0), top))
    return [Ground(r.column, r.words, bool(grow[place]), r.contribution) for place, r in reasons]


def _largest(values: Floats, count: int) -> list[int]:
    order = np.argsort(-np.abs(values), kind="stable")[:count]
    return [int(place) for place in order if values[place]]


def _reason(model: Model, subject: Subject, shares: Floats, place: int) -> Reason:
    column, value = model.columns[place], float(subject.vector[place])
    named = (subject.behind or {}).get(column, [])[:_MOST_NAMED]
    behind = [name[:_LONGEST_NAME] for name in named]
    return Reason(column, value, in_words(column, value), float(shares[place]), behind)


def _base_view(
    site: Site,
    connection: Connection,
    classifier: Classifier,
    subject: Subject,
    shares: Floats,
    top: int,
) -> BaseView | None:
    kit_id = models.entry(connection, classifier.number).kit_id
    number = next(m.number for m in models.entries(connection) if m.is_base and m.kit_id == kit_id)
    if number == classifier.number:
        return None
    base = Classifier.load(site, connection, number)
    scored = base.score(subject.vector[None])
    _, theirs = contributions(base.model, subject.vector)
    differences = []
    for place in _largest(shares - theirs, top):
        ours = _reason(classifier.model, subject, shares, place)
        in_base = float(theirs[place])
        differences.append(
            Difference(ours.column, ours.words, ours.behind, in_base, ours.contribution)
        )
    verdict = LABEL_NAMES[int(scored.malicious[0])]
    return BaseView(number, verdict, float(scored.scores[0]), base.model.threshold, differences)


def _said(connection: Connection, sha256: str) -> list[Said]:
    standing = corrections.matching(connection, [State.STANDING], names=[sha256])
    return [Said(LABEL_NAMES[said.label], said.author, said.note) for said in standing]


def _similar(
    site: Site, connection: Connection, classifier: Classifier, subject: Subject
) -> list[Similar]:
    found = nearest_corrections(site, connection, classifier.number, subject.vector, _SIMILAR + 1)
    nearest = [pair for pair in found if pair[1] != subject.sha256][:_SIMILAR]
    paths = files.last_paths(connection, [name for _, name in nearest])
    return [
        Similar(
            sha256=name,
            label=LABEL_NAMES[max(corrections.standing_labels(connection, name))],
            distance=distance,
            near_duplicate=distance <= NEAR_DUPLICATE,
            path=path.decode(errors="backslashreplace") if (path := paths[name]) else None,
            corrections=_said(connection, name),
        )
        for distance, name in nearest
    ]
