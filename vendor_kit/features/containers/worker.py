"""The process that opens containers. Its standard input is a socket to the pool."""

import json
import os
import socket
from importlib import import_module

from vendor_kit.features.containers.findings import ContainerLimits, Finding
from vendor_kit.features.containment import Containment, run
from vendor_kit.features.content import Content
from vendor_kit.features.messages import Reply, send_reply


def _start() -> None:
    import_module("vendor_kit.features.containers.unpack")


def _serve(channel: socket.socket, containment: Containment) -> None:
    """A request comes with a descriptor. Each finding is a reply, and an empty one ends them."""
    from vendor_kit.features.containers.unpack import unpack

    def report(finding: Finding, data: bytes) -> None:
        send_reply(channel, Reply(json.dumps([bool(data), *finding]).encode()))
        if data:
            send_reply(channel, Reply(data))

    while True:
        request, descriptors, _, _ = socket.recv_fds(channel, 4096, 1)
        if not descriptors:
            return
        limits, max_file_bytes, password = json.loads(request)
        unpack(
            Content.of(descriptors[0]), ContainerLimits(**limits), max_file_bytes, password, report
        )
        os.close(descriptors[0])
        send_reply(channel, Reply(b"", last=containment.has_grown()))


if __name__ == "__main__":
    run(_start, _serve)
