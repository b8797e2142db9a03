"""All that `show` and `retrain` say about one model."""

from dataclasses import dataclass

from agent.reports.model_list import ModelSummary, holdout_uses, summaries
from agent.retraining.provenance import Provenance
from agent.store import files, kits, models
from agent.store.site import Site
from vendor_kit.gate.assessment import Assessment
from vendor_kit.kit.kit_file import read_manifest
from vendor_kit.kit.manifest import Manifest


@dataclass(frozen=True)
class ModelReport:
    """A base has no assessment and no provenance."""

    summary: ModelSummary
    manifest: Manifest
    gated_against: int | None
    holdout_uses: int  # by this kit's candidates, up to this one
    same_as: int | None  # an earlier model with the same digest
    assessment: Assessment | None
    provenance: Provenance | None
    paths: dict[str, str]  # where the files that the assessment names were last seen

    @property
    def number(self) -> int:
        """The model's number at this site."""
        return self.summary.model

    @property
    def passed(self) -> bool:
        """Whether it passed the gate. A base never meets the gate."""
        return self.assessment is not None and self.assessment.gate.passed

    def as_json(self) -> dict[str, object]:
        """What `insitu show --json` prints."""
        findings = self.manifest.findings
        return {
            **vars(self.summary),
            "gated_against": self.gated_against,
            "holdout_uses": self.holdout_uses,
            "same_as": self.same_as,
            "provenance": self.provenance,
            "paths": self.paths,
            "base": findings and findings.holdout,
            "seed_only": findings and findings.seed_only,
            **dict(self.assessment or {}),
        }


def model_report(site: Site, number: int) -> ModelReport:
    """Gather what the site has stored about one model."""
    with site.database.reading() as connection:
        entry = models.entry(connection, number)
        kit = kits.entry(connection, entry.kit_id)
        *earlier, summary = (s for s in summaries(connection) if s.model <= number)
        uses = sum(model.number <= number for model in holdout_uses(connection, kit.id))
        stored = models.detail(connection, number, "assessment")
        assessment = Assessment.model_validate_json(stored) if stored else None
        paths = files.last_paths(connection, _named(assessment) if assessment else ())
        provenance = models.detail(connection, number, "provenance")
    return ModelReport(
        summary=summary,
        manifest=read_manifest(site.kit_path(kit.digest), kit.signer),
        gated_against=entry.gated_against,
        holdout_uses=uses,
        same_as=next((s.model for s in earlier if s.digest == entry.digest), None),
        assessment=assessment,
        provenance=provenance and Provenance.model_validate_json(provenance),
        paths={
            name: path.decode(errors="backslashreplace") for name, path in paths.items() if path
        },
    )


def _named(found: Assessment) -> list[str]:
    suspects = (suspect.sha256 for suspect in found.suspects)
    return [*found.new_alerts, *found.dropped_alerts, *found.lost_malware, *suspects]
