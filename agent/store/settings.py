"""site.toml. configs/site.toml describes each setting."""

import os

from pydantic import Field

from vendor_kit.learning.blend_names import Blend
from vendor_kit.records import Record


def _cores() -> int:
    return len(os.sched_getaffinity(0))


class ScanSettings(Record):
    jobs: int = Field(default_factory=lambda: min(_cores(), 8), ge=1, le=256)
    max_file_mib: int = Field(256, ge=1, le=2000)
    seconds: float = Field(30, gt=0, le=3600)
    worker_memory_mib: int = Field(1024, ge=256)


class RetrainSettings(Record):
    blend: Blend = Blend.UNBALANCED_ADDITION
    threads: int = Field(default_factory=lambda: min(_cores(), 16), ge=1, le=256)
    recent_days: float = Field(30, gt=0)


class SiteSettings(Record):
    name: str = Field("", max_length=100)
    scan: ScanSettings = ScanSettings()
    retrain: RetrainSettings = RetrainSettings()
