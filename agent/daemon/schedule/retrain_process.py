"""One scheduled retrain. It yields the CPU and memory to scanning, and prints how it ended."""

import os
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path

from vendor_kit.common.errors import InsituError

BUSY = os.EX_TEMPFAIL
_NICENESS = 10  # a tenth of a busy core; at 19 it would hardly end on a host that is never idle


def main(home: Path, actor: str) -> int:
    """Retrain, and return the exit code. `BUSY` means that another retrain is running."""
    os.nice(_NICENESS)  # before any thread starts, since each has a priority of its own
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    threading.Thread(target=_exit_with_daemon, daemon=True).start()
    from agent.retraining.attempts import RetrainRunningError
    from agent.retraining.retrain import retrain_site
    from agent.store.site import Site

    try:
        with Site.open(home) as site:
            model = retrain_site(site, actor)
    except RetrainRunningError:
        return BUSY
    except (InsituError, OSError, MemoryError) as error:
        print(ascii(str(error) or "Out of memory.")[1:-1][:1000])
        return 2
    outcome = "passed the gate and awaits approval" if model.passed else "did not pass the gate"
    print(f"Model {model.number} {outcome}: see `insitu show {model.number}`.")
    return 0


def _exit_with_daemon() -> None:
    os.read(0, 1)  # the daemon writes nothing
    os._exit(1)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2]))
