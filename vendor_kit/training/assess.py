"""Put a candidate before the gate, and measure how it differs from the base."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vendor_kit.common.arrays import Flags
from vendor_kit.gate import checks as gate
from vendor_kit.gate.assessment import Assessment, LocalErrors, Standing, Suspect
from vendor_kit.gate.diversity import Diversity
from vendor_kit.gate.efficacy import Efficacy
from vendor_kit.gate.statistics import Rate
from vendor_kit.model.forests import Model
from vendor_kit.model.similarity import nearest
from vendor_kit.training.blame import blame_for_errors
from vendor_kit.training.candidate import Candidate
from vendor_kit.training.evasions import Evasions
from vendor_kit.training.holes import Holes, probe_holes
from vendor_kit.training.keyed import keyed_rng
from vendor_kit.training.material import LocalRows, Material

_BLAMED_SHARE = 0.99


def standing(
    material: Material, model: Model, flags: Flags, kept: Flags, evasions: Sequence[Evasions]
) -> Standing:
    """`flags` are the model's verdicts on the holdout, of which the `kept` rows count."""
    labels = material.holdout.labels
    return Standing(
        efficacy=Efficacy.of(flags[kept], labels[kept]),
        diversity=Diversity.of(
            (material.base.gains, model.gains),
            (material.base_holdout_flags[kept], flags[kept]),
            labels[kept],
        ),
        transfer=tuple(found.transfer(model, flags & kept) for found in evasions),
    )


@dataclass(frozen=True)
class Trial:
    material: Material
    candidate: Candidate
    active: Model
    trained: LocalRows
    held_out: LocalRows
    recent: LocalRows
    secret: bytes

    def assess(self, evasions: Sequence[Evasions]) -> Assessment:
        """`evasions` are of the base, with holdout rows as their origins."""
        material, model, margins = self.material, self.candidate.model, self.material.recipe.margins
        kept = ~material.holdout.among(self.trained.rows.digests)
        labels = material.holdout.labels[kept]
        flags = material.holdout.flags(model)
        base = material.base_holdout_flags[kept]
        active = base if self.active is material.base else material.holdout.flags(self.active)[kept]
        before, after = self._verdicts(self.recent)
        held = self.held_out
        errors = [
            *gate.against_base(base, flags[kept], labels, margins),
            *gate.against_active("holdout", active, flags[kept], labels, margins),
            *gate.against_active("local", *self._verdicts(held), held.labels, margins),
            gate.alert_rate(before, after, self._expected(after & ~before), margins),
        ]
        holes = probe_holes(material, model, self.trained, keyed_rng(self.secret, "graft check"))
        return Assessment(
            gate=gate.Gate.of([*errors, *holes.checks]),
            base=Efficacy.of(base, labels),
            candidate=standing(material, model, flags, kept, evasions),
            holdout_rows_left_out=int((~kept).sum()),
            trained=self._local_errors(self.trained),
            held_out=self._local_errors(held),
            recent_scans=len(self.recent),
            new_alerts=self.recent.where(after & ~before).names,
            dropped_alerts=self.recent.where(before & ~after).names,
            lost_malware=self._lost(self.trained) + self._lost(held),
            suspects=self._suspects(errors, holes),
            notes=self.candidate.notes,
        )

    def _verdicts(self, rows: LocalRows) -> tuple[Flags, Flags]:
        return self.active.flags(rows.vectors), self.candidate.model.flags(rows.vectors)

    def _lost(self, rows: LocalRows) -> tuple[str, ...]:
        before, after = self._verdicts(rows)
        return rows.where((rows.labels == 1) & before & ~after).names

    def _local_errors(self, rows: LocalRows) -> LocalErrors:
        base = self.material.base.flags(rows.vectors)
        candidate = self.candidate.model.flags(rows.vectors)
        return LocalErrors(
            base=Efficacy.of(base, rows.labels),
            candidate=Efficacy.of(candidate, rows.labels),
            false_positives_fixed=Rate.of(~candidate[base & (rows.labels == 0)]),
            misses_fixed=Rate.of(candidate[~base & (rows.labels == 1)]),
        )

    def _expected(self, new_alerts: Flags) -> Flags:
        """New alerts that lie nearer to a malicious correction than to any known benign row."""
        expected = np.zeros(len(new_alerts), bool)
        malicious = np.concatenate([self.trained.of_class(1), self.held_out.of_class(1)])
        if len(malicious) and new_alerts.any():
            known = np.concatenate([malicious, self.trained.of_class(0), self.material.benign])
            sketch = self.material.space.sketch
            _, rows = nearest(sketch(self.recent.vectors[new_alerts]), sketch(known))
            expected[new_alerts] = rows[:, 0] < len(malicious)
        return expected

    def _suspects(self, errors: Sequence[gate.Check], holes: Holes) -> tuple[Suspect, ...]:
        """The fewest corrections that carry most of the blame, worst first."""
        shares = holes.sharers / max(1, holes.sharers.sum())
        if any(check.outcome is gate.Outcome.FAILED for check in errors):
            shares = shares + blame_for_errors(self.material, self.candidate, self.trained)
        shares = shares / (shares.sum() or 1)
        order = np.argsort(-shares, kind="stable")
        before = np.cumsum(shares[order]) - shares[order]
        named = (before < _BLAMED_SHARE) & (shares[order] > 0) | holes.sharers[order]
        return tuple(
            Suspect(sha256=self.trained.names[row], blame=float(shares[row]))
            for row in order[named]
        )
