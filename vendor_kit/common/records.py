"""The base of every stored or printed record."""

from pydantic import BaseModel, ConfigDict, ValidationError


class Record(BaseModel):
    """Immutable, and an unknown key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


def describe_invalid(error: ValidationError) -> str:
    """Name each offending key and what is wrong with it."""
    faults = []
    for fault in error.errors():
        key = ".".join(map(str, fault["loc"]))
        reason = "unknown key" if fault["type"] == "extra_forbidden" else fault["msg"]
        faults.append(f"{key}: {reason}" if key else reason)
    return "; ".join(faults)
