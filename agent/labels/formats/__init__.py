"""Readers for what analysts already have. They judge rows, and touch no database."""

from agent.labels.formats.claims import (
    Claim,
    ExportWarning,
    FileClaim,
    HashClaim,
    PassedOver,
    VectorClaims,
)
from agent.labels.formats.labelling import Labelling
from agent.labels.formats.read import read_claims

__all__ = [
    "Claim",
    "ExportWarning",
    "FileClaim",
    "HashClaim",
    "Labelling",
    "PassedOver",
    "VectorClaims",
    "read_claims",
]
