"""Readers for what analysts already have. They judge rows, and touch no database."""

from agent.labels.formats.claims import (
    Caution,
    Claim,
    FileClaim,
    HashClaim,
    PassedOver,
    VectorClaims,
)
from agent.labels.formats.labelling import Labelling
from agent.labels.formats.read import read_claims

__all__ = [
    "Caution",
    "Claim",
    "FileClaim",
    "HashClaim",
    "Labelling",
    "PassedOver",
    "VectorClaims",
    "read_claims",
]
