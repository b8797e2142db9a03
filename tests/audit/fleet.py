"""Synthetic reports: a real kit's holdout, with the base's mistakes reshuffled for each site."""

import hashlib
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from vendor_kit.audit.report import MOST_EARLIER_HEADS, Count, SiteReport
from vendor_kit.audit.sealing import seal
from vendor_kit.kit.kit_file import open_kit


def days_ago(days):
    return datetime.now(UTC) - timedelta(days=days)


class Fleet:
    def __init__(self, kit_path, folder):
        with open_kit(kit_path, None) as kit:
            self.manifest, self.digest = kit.manifest, kit.digest
            self.labels = kit.kit_data.holdout.labels
            self.base_wrong = kit.kit_data.base_holdout_flags != self.labels
        self.folder, self.rng, self.written = folder, np.random.default_rng(0), 0

    def site(self, name):
        """It keeps about 60% of the base's mistakes, and makes as many new ones as it mends."""
        draws = self.rng.random(len(self.labels))
        wrong = np.where(self.base_wrong, draws < 0.6, draws < 0.4 * self.base_wrong.mean())
        return FakeSite(self, name, wrong)


@dataclass
class FakeSite:
    fleet: Fleet
    name: str
    wrong: np.ndarray
    identity: Ed25519PrivateKey = field(default_factory=Ed25519PrivateKey.generate)
    heads: tuple = ()  # the latest first

    def contents(self):
        fleet, manifest = self.fleet, self.fleet.manifest
        head = f"{3 * len(self.heads) + 3}:{hashlib.sha256(fleet.rng.bytes(8)).hexdigest()}"
        earlier, self.heads = self.heads[:MOST_EARLIER_HEADS], (head, *self.heads)
        benign, malicious = (
            {"count": int(rows.sum()), "total": len(rows)}
            for rows in (self.wrong[fleet.labels == 0], self.wrong[fleet.labels == 1])
        )
        both = (self.wrong & fleet.base_wrong).sum()
        shared = 2 * both / (self.wrong.sum() + fleet.base_wrong.sum())
        passing = {"count": int(fleet.rng.integers(20, 70)), "total": 400}
        none = {"count": 0, "total": 0}
        usual = manifest.findings.site
        return {
            "site": self.name,
            "created": days_ago(0),
            "insitu_version": "0.1.0",
            "kit": {
                "lineage": manifest.lineage,
                "version": manifest.version,
                "digest": fleet.digest,
            },
            "audit_log": {"head": head, "intact": True, "heads_of_earlier_reports": earlier},
            "model": {
                "number": 1,
                "is_base": False,
                "kit_version": manifest.version,
                "created": days_ago(3),
            },
            "activity": {
                "files_known": 5000,
                "benign_corrections": 120,
                "malicious_corrections": 4,
                "candidates_passed": {"count": 1, "total": 1},
                "failures_in_a_row": 0,
                "awaiting_approval": 0,
            },
            "held_out_corrections": {
                "false_positives_fixed": {"count": 23, "total": 24},
                "misses_fixed": none,
            },
            "vendor_holdout": {
                "gets_in": [
                    {"attacker": each.attacker, "malware": Count.of(each.evaded)}
                    for each in usual.evasion
                ],
                "certified": Count.of(usual.certified),
                "missed": malicious,
                "false_positives": benign,
                "shared_with_base": dict.fromkeys(
                    ("mistakes", "misses", "false_positives", "features", "gain"), shared
                ),
                "evasions_of_base": [{"attack": "graft", "depth": 0, "still_pass": passing}],
                "wrong_rows": np.flatnonzero(self.wrong).tolist(),
            },
        }

    def report(self, **changes):
        """A change that is a dict updates that part of the report."""
        contents = self.contents()
        for key, value in changes.items():
            contents[key] = contents[key] | value if isinstance(value, dict) else value
        return self.write(SiteReport.model_validate(contents).model_dump_json().encode())

    def write(self, body):
        self.fleet.written += 1
        path = self.fleet.folder / f"{self.fleet.written:04}.report"
        path.write_bytes(seal(body, self.identity, bytes.fromhex(self.fleet.manifest.report_key)))
        return path
