"""The verdict for a hash, from what the site remembers."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from agent.scanning.classifier import Classifier
from agent.scanning.container_verdict import Evidence, container_verdict
from agent.scanning.verdict import NOT_A_PROGRAM, Verdict, final
from agent.store import corrections, files, members, vectors
from agent.store.database import Connection
from vendor_kit.common.arrays import Vectors
from vendor_kit.common.errors import InsituError
from vendor_kit.features.containers.findings import Kind

_NO_VECTOR = "The site holds no usable vector of this file"


def look_up(
    connection: Connection, classifier: Classifier, digest: str, allowed: Sequence[str] = ()
) -> Verdict | None:
    """None if the file was neither seen nor corrected. `digest` is an MD5, SHA-1 or SHA-256."""
    file, *others = files.with_hash(connection, digest) or [None]
    if others:
        raise InsituError(f"Several files have the hash {digest}.", "Give the SHA-256.")
    sha256 = file.sha256 if file else digest
    labels = corrections.standing_labels(connection, sha256)
    own = _recorded(connection, classifier, sha256, file)
    evidence, start = recorded_evidence(connection, classifier, sha256, allowed), ""
    if not evidence.findings and (outer := members.last_opened_in(connection, sha256)):
        evidence, start = recorded_evidence(connection, classifier, outer, allowed), sha256
    if not evidence.findings:
        return final(own, labels, allowed) if file or labels else None
    if not file or (file.vector_id is None and file.reason is None):
        own = replace(own, verdict="skipped", reason=NOT_A_PROGRAM)
    return container_verdict(final(own, labels, allowed), evidence, start)


def recorded_evidence(
    connection: Connection, classifier: Classifier, sha256: str, allowed: Sequence[str]
) -> Evidence:
    """What a container held when it was last opened, with today's model and corrections."""
    findings = members.findings_in(connection, sha256)
    programs = {
        name: _recorded(connection, classifier, name, *files.with_hash(connection, name))
        for name in {str(f.sha256) for f in findings if f.kind == Kind.PROGRAM}
    }
    names = {finding.sha256 for finding in findings if finding.sha256}
    return Evidence(findings, programs, members.labels_of(connection, names), allowed)


def _recorded(
    connection: Connection, classifier: Classifier, sha256: str, file: Any = None
) -> Verdict:
    """The verdict before corrections."""
    row = _row(connection, classifier, sha256, file.vector_id) if file else None
    verdict = classifier.verdict(sha256, row)[0]
    if row is None:
        verdict = verdict.as_error(file and file.cause, (file and file.reason) or _NO_VECTOR)
    if not file:
        return verdict
    path = file.path and os.fsdecode(file.path)
    return replace(verdict, path=path, size=file.size, cut=file.cut, md5=file.md5, sha1=file.sha1)


def _row(
    connection: Connection, classifier: Classifier, sha256: str, vector_id: int | None
) -> Vectors | None:
    if vector_id is None:
        return None
    scanned = classifier.column_indices is not None and files.extracted(connection, sha256)
    if scanned and scanned.vector is not None:
        return scanned.vector[classifier.column_indices]
    rows, usable = vectors.load(connection, [vector_id], classifier.model.columns)  # a table's row
    return rows[0] if usable[0] else None
