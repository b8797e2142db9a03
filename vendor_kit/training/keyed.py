"""Every random choice of a retrain, derived from the site's secret."""

import hmac

import numpy as np


def keyed_digest(secret: bytes, message: bytes) -> bytes:
    """HMAC-SHA256."""
    return hmac.digest(secret, message, "sha256")


def keyed_rng(secret: bytes, purpose: str) -> np.random.Generator:
    """An independent stream for each purpose, so that one choice never shifts another."""
    return np.random.default_rng(int.from_bytes(keyed_digest(secret, purpose.encode())))
