"""The blends, apart from their code so that `--help` can list them quickly."""

from enum import StrEnum


class Blend(StrEnum):
    """A way to put corrections into the vendor's rows."""

    UNBALANCED_ADDITION = "unbalanced-addition"
    UNBALANCED_REPLACEMENT = "unbalanced-replacement"
    BALANCED_ADDITION = "balanced-addition"
    BALANCED_REPLACEMENT = "balanced-replacement"
