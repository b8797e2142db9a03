"""How many cores this process may use."""

import math
import os
from contextlib import suppress
from pathlib import Path


def usable_cores(
    own_groups: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")
) -> int:
    """Those that it may run on, or fewer under a CPU quota of its control group or of one above.

    Libraries that count cores read only the topmost group, and so miss systemd's `CPUQuota`.
    """
    cores = os.process_cpu_count() or 1
    with suppress(FileNotFoundError):
        own = Path(own_groups.read_text().rpartition("::/")[2].strip())
        for group in (own, *own.parents):
            with suppress(OSError, ValueError):  # no such controller, or "max"
                quota, period = map(int, (root / group / "cpu.max").read_text().split())
                cores = min(cores, math.ceil(quota / period))
    return cores
