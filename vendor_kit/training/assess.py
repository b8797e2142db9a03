"""Put a candidate before the gate, and measure how it differs from the base."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from vendor_kit.common.arrays import Flags, Floats, Indices
from vendor_kit.common.side_jobs import SideJobs
from vendor_kit.gate import checks as gate
from vendor_kit.gate.assessment import Assessment, HoldoutResult, LocalErrors, Suspect
from vendor_kit.gate.diversity import Diversity, Knowledge
from vendor_kit.gate.efficacy import Efficacy
from vendor_kit.gate.statistics import Rate
from vendor_kit.model.forests import Model
from vendor_kit.training.backdoors import BackdoorFindings, probe_backdoors
from vendor_kit.training.blame import blame_for_errors
from vendor_kit.training.candidate import Candidate
from vendor_kit.training.evasions import AttackSet, Evasions, end_to_end
from vendor_kit.training.keyed import keyed_rng
from vendor_kit.training.kit_data import KitData, LocalRows
from vendor_kit.training.local import resembles_malicious

_BLAMED_SHARE = 0.99


def on_holdout(
    kit_data: KitData,
    model: Model,
    by_forest: Floats,
    evasions: Sequence[Evasions],
    attack_set: AttackSet | None,
    kept: Flags | None = None,
) -> HoldoutResult:
    """`by_forest` are the model's margins on the holdout, of which the `kept` rows count.

    `evasions` come from the `attack_set`; without one, evasion is not measured.
    """
    labels, flags = kit_data.holdout.labels, model.verdicts(by_forest.max(axis=1))
    kept = np.ones(len(labels), bool) if kept is None else kept
    novel = kept & kit_data.groups.novel
    of_base = (found for found in evasions if found.attacker is Knowledge.BASE)
    return HoldoutResult(
        efficacy=Efficacy.of(flags[kept], labels[kept]),
        diversity=Diversity.of(
            (kit_data.base.gains, model.gains),
            (kit_data.base_holdout_flags[kept], flags[kept]),
            labels[kept],
        ),
        transfer=tuple(found.transfer(model, flags & kept) for found in of_base),
        evasion=end_to_end(model, flags, evasions, attack_set, model is kit_data.base)
        if attack_set
        else (),
        certified=Rate.of(model.certifies(by_forest)[kept & (labels == 1)]),
        novel=Efficacy.of(flags[novel], labels[novel]),
    )


@dataclass(frozen=True)
class HoldoutBaseline:
    """What the gate needs of the holdout that does not wait for the candidate."""

    kept: Flags  # the rows that are not also corrections
    active_flags: Flags
    evasions: Sequence[Evasions]  # the kit's
    attack_set: AttackSet | None
    base: HoldoutResult

    @classmethod
    def of(
        cls,
        kit_data: KitData,
        active: Model,
        corrections: LocalRows,
        evasions: Sequence[Evasions] = (),
    ) -> HoldoutBaseline:
        """Without `evasions`, evasion is not measured."""
        base, holdout = kit_data.base, kit_data.holdout
        kept = ~holdout.among(corrections.rows.digests)
        flags = kit_data.base_holdout_flags if active is base else holdout.flags(active)
        attack_set = AttackSet.behind(evasions, holdout, kit_data.control) if evasions else None
        of_base = [found for found in evasions if found.attacker is Knowledge.BASE]
        result = on_holdout(kit_data, base, kit_data.base_holdout, of_base, attack_set, kept)
        return cls(kept, flags, evasions, attack_set, result)


@dataclass(frozen=True)
class GateEvidence:
    """A candidate, and all the evidence that a site has on it."""

    kit_data: KitData
    candidate: Candidate
    active: Model
    corrections: LocalRows
    clusters: Indices  # of the corrections
    cross_validated: Callable[[], Flags | None]  # by models that never saw each correction
    recent: LocalRows
    secret: bytes

    def assess(
        self, baseline: HoldoutBaseline, attempt: int = 1, side_jobs: SideJobs | None = None
    ) -> Assessment:
        """`attempt` counts the tries on this evidence."""
        kit_data, model, margins = self.kit_data, self.candidate.model, self.kit_data.recipe.margins
        base, holdout, groups = kit_data.base, kit_data.holdout, kit_data.groups
        kept = baseline.kept
        probed = (side_jobs or SideJobs()).start(
            lambda: probe_backdoors(
                kit_data, model, self.corrections, keyed_rng(self.secret, "holes")
            )
        )
        by_forest = holdout.forest_margins(model)
        flags = model.verdicts(by_forest.max(axis=1))
        with_base = gate.Paired(kit_data.base_holdout_flags, flags, holdout.labels, groups.clusters)
        with_active = replace(with_base, before=baseline.active_flags)
        certified = replace(
            with_base,
            before=base.certifies(kit_data.base_holdout),
            after=model.certifies(by_forest),
        )
        before, after = self.active.flags(self.recent.vectors), model.flags(self.recent.vectors)
        unexplained = after & ~before
        unexplained[unexplained] = ~resembles_malicious(
            kit_data, self.corrections, self.recent.vectors[unexplained]
        )
        errors = [
            *gate.against_base(with_base.where(kept), margins, attempt),
            *gate.not_worse("novel holdout", "base", with_base.where(kept & groups.novel), margins),
            *gate.not_worse("holdout", "active model", with_active.where(kept), margins),
            gate.certified_share(certified.where(kept), margins),
        ]
        result = on_holdout(
            kit_data, model, by_forest, baseline.evasions, baseline.attack_set, kept
        )
        backdoors = probed()
        trained, unseen = self._on_corrections()
        local = [
            gate.new_alerts(unexplained[~before], margins),
            *gate.corrections_learned(trained, unseen),
        ]
        lost = self.active.flags(self.corrections.vectors) & ~trained.after & (trained.labels == 1)
        return Assessment(
            gate=gate.Gate.of([*errors, *local, *backdoors.checks]),
            attempt=attempt,
            base=Efficacy.of(with_base.before[kept], holdout.labels[kept]),
            base_on_holdout=baseline.base,
            active=Efficacy.of(with_active.before[kept], holdout.labels[kept]),
            candidate=result,
            holdout_rows_left_out=int((~kept).sum()),
            trained=_local_errors(trained),
            held_out=_local_errors(unseen),
            recent_scans=len(self.recent),
            new_alerts=self.recent.where(after & ~before).names,
            unexplained_alerts=self.recent.where(unexplained).names,
            dropped_alerts=self.recent.where(before & ~after).names,
            lost_malware=self.corrections.where(lost).names,
            suspects=self._suspects(errors, backdoors, local),
            notes=self.candidate.notes + self._still_certified(),
        )

    def _on_corrections(self) -> tuple[gate.Paired, gate.Paired]:
        """The base beside the candidate, and beside the cross-validating models."""
        vectors, labels = self.corrections.vectors, self.corrections.labels
        base, candidate = self.kit_data.base.flags(vectors), self.candidate.model.flags(vectors)
        trained = gate.Paired(base, candidate, labels, self.clusters)
        if (unseen := self.cross_validated()) is None:
            return trained, trained.where(np.zeros(len(labels), bool))
        return trained, replace(trained, after=unseen)

    @cached_property
    def _certified_benign(self) -> Flags:
        model, corrections = self.candidate.model, self.corrections
        certified = model.certifies(model.forest_margins(corrections.vectors))
        return np.asarray(certified & (corrections.labels == 0))

    def _still_certified(self) -> tuple[str, ...]:
        count = self._certified_benign.sum()
        note = (
            f"The certified forest still flags {count} of the files corrected as benign, because"
            " malware can be made to look just like them. Their corrections clear those exact"
            " files, but their look-alikes will alert."
        )
        return (note,) if count else ()

    def _suspects(
        self, errors: Sequence[gate.Check], backdoors: BackdoorFindings, local: Sequence[gate.Check]
    ) -> tuple[Suspect, ...]:
        """The fewest corrections that carry most of the blame, worst first."""
        ignored = any(check.blocks and check.name != gate.NEW_ALERTS for check in local)
        marked = backdoors.sharers | self._certified_benign & ignored
        shares = marked / max(1, int(marked.sum()))
        if any(check.outcome is gate.Outcome.FAILED for check in errors):
            shares = shares + blame_for_errors(self.kit_data, self.candidate, self.corrections)
        shares = shares / (shares.sum() or 1)
        order = np.argsort(-shares, kind="stable")
        before = np.cumsum(shares[order]) - shares[order]
        named = (before < _BLAMED_SHARE) & (shares[order] > 0) | marked[order]
        return tuple(
            Suspect(sha256=self.corrections.names[row], blame=float(shares[row]))
            for row in order[named]
        )


def _local_errors(rows: gate.Paired) -> LocalErrors:
    return LocalErrors(
        base=Efficacy.of(rows.before, rows.labels),
        candidate=Efficacy.of(rows.after, rows.labels),
        false_positives_fixed=Rate.of(~rows.after[rows.before & (rows.labels == 0)]),
        misses_fixed=Rate.of(rows.after[~rows.before & (rows.labels == 1)]),
    )
