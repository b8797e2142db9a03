"""What the command line may say in place of site.toml."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Options:
    clamd_socket: Path | None
    api_socket: Path | None
    watch: Sequence[Path]
    verdict_log: Path | None
