"""site.toml. configs/site.toml describes each setting."""

from pathlib import Path
from typing import Annotated

from pydantic import Field, field_validator

from vendor_kit.common.configuration import read_settings
from vendor_kit.common.cores import usable_cores
from vendor_kit.common.errors import InsituError
from vendor_kit.common.records import Record
from vendor_kit.features.causes import Cause
from vendor_kit.features.containers.findings import ContainerLimits
from vendor_kit.training.blend_names import Blend

SETTINGS = "site.toml"


class ScanSettings(Record):
    """`[scan]`: the parsers, their limits, and the causes that are allowed."""

    jobs: int = Field(default_factory=lambda: min(usable_cores(), 8), ge=1, le=256)
    max_file_mib: int = Field(256, ge=1, le=2000)
    seconds: float = Field(30, gt=0, le=3600)
    worker_memory_mib: int = Field(1024, ge=256)
    allow: tuple[str, ...] = ()

    @field_validator("allow")
    @classmethod
    def _known_causes(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names:
            if not any(cause.is_among([name]) for cause in Cause):
                raise ValueError(f"{name!r} is not one of {', '.join(Cause)}, or its first words")
        return names


class ContainerSettings(Record):
    """`[containers]`: how far mail and archives are unpacked."""

    max_depth: int = Field(ContainerLimits.max_depth, ge=1, le=100)
    max_members: int = Field(ContainerLimits.max_members, ge=1)
    max_unpacked_mib: int = Field(ContainerLimits.max_unpacked_mib, ge=1)
    max_ratio: int = Field(ContainerLimits.max_ratio, ge=1)
    seconds: float = Field(ContainerLimits.seconds, gt=0, le=86_400)


class RetrainSettings(Record):
    """`[retrain]`: how this site trains."""

    blend: Blend = Blend.UNBALANCED_ADDITION
    threads: int = Field(default_factory=lambda: min(usable_cores(), 16), ge=1, le=256)
    recent_days: float = Field(30, gt=0)


class ClientSettings(Record):
    """`[clients]`: who may call the daemon, and how slowly."""

    analyst_group: str = "insitu-analyst"
    scanner_group: str = "insitu-scanner"
    max_connections: int = Field(256, ge=1, le=10_000)
    seconds: float = Field(120, gt=0, le=3600)
    command_seconds: float = Field(30, gt=0, le=3600)


class ClamdSettings(Record):
    """`[clamd]`: its sockets, and the folders that path commands may reach."""

    socket: str = ""
    tcp: str = ""
    roots: tuple[Path, ...] = ()


class ApiSettings(Record):
    """`[api]`: its sockets and certificate."""

    socket: str = ""
    tcp: str = ""
    certificate: str = ""
    key: str = ""


class ConsoleSettings(Record):
    """The section [console]."""

    tcp: str = ""
    certificate: str = ""
    key: str = ""
    hosts: tuple[Annotated[str, Field(pattern=r"^[\w.:\[\]-]+$")], ...] = ()


class WatchSettings(Record):
    """`[watch]`: the folders whose new files are scanned."""

    folders: tuple[Path, ...] = ()
    settle_seconds: float = Field(2, gt=0, le=3600)


class OutputSettings(Record):
    """`[output]`: the verdict log and the metrics file."""

    verdict_log: str = ""
    verdict_log_mib: int = Field(256, ge=1)
    metrics_file: str = ""


class ScheduleSettings(Record):
    """`[schedule]`: when the daemon retrains."""

    cron: str = "0 3 * * 0"
    after_corrections: int = Field(50, ge=0)
    max_age_days: float = Field(30, ge=0)
    on_drift: bool = True
    first_day: bool = True  # prepare a candidate as soon as a kit has none
    delay_minutes: float = Field(10, ge=0)
    rest_hours: float = Field(24, ge=0)


class RetentionSettings(Record):
    """`[retention]`: how long, and how much, the database keeps."""

    days: float = Field(90, gt=0)
    max_mib: int = Field(4096, ge=1)


class SiteSettings(Record):
    """All of site.toml."""

    name: str = Field("", max_length=100)
    scan: ScanSettings = Field(default_factory=ScanSettings)
    containers: ContainerSettings = Field(default_factory=ContainerSettings)
    retrain: RetrainSettings = Field(default_factory=RetrainSettings)
    clients: ClientSettings = Field(default_factory=ClientSettings)
    clamd: ClamdSettings = Field(default_factory=ClamdSettings)
    api: ApiSettings = Field(default_factory=ApiSettings)
    console: ConsoleSettings = Field(default_factory=ConsoleSettings)
    watch: WatchSettings = Field(default_factory=WatchSettings)
    output: OutputSettings = Field(default_factory=OutputSettings)
    schedule: ScheduleSettings = Field(default_factory=ScheduleSettings)
    retention: RetentionSettings = Field(default_factory=RetentionSettings)


def site_settings(home: Path) -> SiteSettings:
    """The settings in a site's folder, or the defaults if it has no site.toml."""
    path = home / SETTINGS
    if path.exists() and not path.is_file():
        raise InsituError(f"{path} is a folder, a pipe or a device.", "Make it a plain file.")
    return read_settings(path, SiteSettings) if path.exists() else SiteSettings()
