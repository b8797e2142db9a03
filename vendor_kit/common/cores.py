"""How many cores this process may use."""

import math
import os
from contextlib import suppress
from pathlib import Path

_QUOTA_V1, _QUOTA_V2 = ("cpu.cfs_quota_us", "cpu.cfs_period_us"), ("cpu.max",)


def usable_cores(
    own_groups: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")
) -> int:
    """Those that it may run on, or fewer under a CPU quota of its control group or of one above.

    Libraries that count cores read only the topmost group, and so miss systemd's `CPUQuota`.
    """
    cores = os.process_cpu_count() or 1
    with suppress(FileNotFoundError):
        for line in own_groups.read_text().splitlines():
            _, controllers, own = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                names = _QUOTA_V1 if controllers else _QUOTA_V2
                for group in (path := Path(own.lstrip("/")), *path.parents):
                    cores = min(cores, _quota(root / controllers / group, names) or cores)
    return cores


def _quota(group: Path, names: tuple[str, ...]) -> int | None:
    with suppress(OSError, ValueError):  # no such controller, or "max"
        quota, period = map(int, " ".join((group / name).read_text() for name in names).split())
        return math.ceil(quota / period) if quota > 0 else None
    return None
