"""All that `show` and `retrain` say about one model."""

from dataclasses import dataclass

from agent.insight.model_list import ModelSummary, holdout_uses, summaries
from agent.retraining.provenance import Provenance
from agent.store import kits, models
from agent.store.site import Site
from vendor_kit.kit.kit_file import read_manifest
from vendor_kit.kit.manifest import Manifest
from vendor_kit.measures.assessment import Assessment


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

    def as_json(self) -> dict[str, object]:
        findings = self.manifest.findings
        return {
            **vars(self.summary),
            "gated_against": self.gated_against,
            "holdout_uses": self.holdout_uses,
            "same_as": self.same_as,
            "provenance": self.provenance,
            "base": findings and findings.holdout,
            "seed_only": findings and findings.seed_only,
            **dict(self.assessment or {}),
        }


def model_report(site: Site, number: int) -> ModelReport:
    with site.database.reading() as connection:
        entry = models.entry(connection, number)
        kit = kits.entry(connection, entry.kit_id)
        *earlier, summary = (s for s in summaries(connection) if s.model <= number)
        uses = sum(model.number <= number for model in holdout_uses(connection, kit.id))
        assessment = models.detail(connection, number, "assessment")
        provenance = models.detail(connection, number, "provenance")
    return ModelReport(
        summary=summary,
        manifest=read_manifest(site.kit_path(kit.digest), kit.signer),
        gated_against=entry.gated_against,
        holdout_uses=uses,
        same_as=next((s.model for s in earlier if s.digest == entry.digest), None),
        assessment=assessment and Assessment.model_validate_json(assessment),
        provenance=provenance and Provenance.model_validate_json(provenance),
    )
