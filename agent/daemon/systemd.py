"""Tell systemd how the daemon is doing. Without systemd this does nothing."""

import os
import socket
from contextlib import suppress


class Notifier:
    """Speaks the sd_notify protocol. `beat_seconds` is how often to feed the watchdog."""

    def __init__(self) -> None:
        # Removed, so that no child speaks for the daemon.
        address = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        watchdog = int(os.environ.get("WATCHDOG_USEC", 0)) / 1e6
        self.beat_seconds = min(watchdog / 2, 1) if watchdog else 1

    def tell(self, *lines: str) -> None:
        """Send lines such as `READY=1`. It neither waits nor fails."""
        if self._address:
            kind = socket.SOCK_DGRAM | socket.SOCK_NONBLOCK
            with suppress(OSError), socket.socket(socket.AF_UNIX, kind) as channel:
                channel.sendto("\n".join(lines).encode(errors="replace"), self._address)
