"""The rules that turn a score, corrections and a container's members into one verdict."""

import hashlib
from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest

from agent.scanning.container_verdict import Evidence, container_verdict
from agent.scanning.verdict import Verdict, final
from tests.agent.daemon.harness import correct
from vendor_kit.features.causes import Cause
from vendor_kit.features.containers.findings import Finding, Kind
from vendor_kit.features.synthetic import synthetic_pe

BENIGN = Verdict(None, "b", "benign", 0.1, 0.5, 0)
MALICIOUS = replace(BENIGN, sha256="m", verdict="malicious", score=0.9)
BROKEN = replace(BENIGN, sha256="x", score=None).as_error(Cause.BROKEN_PROGRAM, "Broken")
RETRY = replace(BENIGN, sha256="r", score=None).as_error(None, "The worker was killed")


@pytest.mark.parametrize("verdict", [BENIGN, MALICIOUS, BROKEN, replace(BENIGN, cut=True)])
@pytest.mark.parametrize(
    ("labels", "word"), [({0}, "benign"), ({1}, "malicious"), ({0, 1}, "malicious")]
)
def test_corrections_decide_and_a_dispute_is_malicious(verdict, labels, word):
    decided = final(verdict, labels, ["Broken"])
    assert (decided.verdict, decided.source, decided.cause) == (word, "correction", None)
    assert decided.score == verdict.score


def test_an_allowed_cause_passes_neither_malware_nor_a_failure_of_ours():
    cases = (BROKEN, RETRY, replace(MALICIOUS, cut=True))
    assert [final(v, set(), ["Broken"]).verdict for v in cases] == ["skipped", "error", "malicious"]


@pytest.mark.parametrize(
    ("members", "word", "cause"),
    [
        ((BENIGN, BROKEN), "error", Cause.BROKEN_PROGRAM),
        ((BENIGN, BROKEN, RETRY), "error", None),  # another try may find malware
        ((BENIGN, BROKEN, RETRY, MALICIOUS), "malicious", None),
    ],
)
def test_a_container_gets_the_worst_verdict_in_any_order(members, word, cause):
    own = Verdict("a.zip", "z", "skipped", None, 0.5, 0)
    for order in permutations(members):
        findings = [Finding("", m.sha256, Kind.PROGRAM, sha256=m.sha256) for m in order]
        verdict = container_verdict(own, Evidence(findings, {m.sha256: m for m in order}, {}, ()))
        assert (verdict.verdict, verdict.cause, verdict.sha256) == (word, cause, "z")


def test_a_nested_container_is_not_clean_if_a_limit_stopped_the_one_around_it():
    own = Verdict(None, "inner", "skipped", None, 0.5, 0)
    findings = [
        Finding("", "inner.zip", Kind.CONTAINER, sha256="inner"),
        Finding("inner", "a.exe", Kind.PROGRAM, sha256=BENIGN.sha256),
    ]
    for faults, word in (([], "benign"), ([Finding.fault(Cause.MEMBERS, "Too many")], "error")):
        evidence = Evidence([*findings, *faults], {BENIGN.sha256: BENIGN}, {}, ())
        assert container_verdict(own, evidence, "inner").verdict == word


@pytest.mark.parametrize("kind", ["md5", "sha1"])
def test_a_weak_hash_of_an_unseen_file_can_flag_it_but_never_clear_it(site, scan, kind):
    """Anyone who can make a collision could otherwise have malware cleared in advance."""
    files = [synthetic_pe("suspicious", seed) for seed in (0, 1)]
    correct(site, {hashlib.new(kind, data).hexdigest(): label for label, data in enumerate(files)})
    assert [scan(data).source for data in files] == ["model", "correction"]


def test_a_score_equal_to_the_threshold_is_malicious(make_scanner):
    classifier = make_scanner().classifier()
    row = np.zeros(len(classifier.model.columns), np.float32)
    score = classifier.verdict("", row)[0].score
    for threshold, word in ((score, "malicious"), (np.nextafter(score, 1), "benign")):
        moved = replace(classifier, model=replace(classifier.model, threshold=threshold))
        assert moved.verdict("", row)[0].verdict == word
