"""The process that parses files. Its standard input is a socket to the pool."""

import json
import socket
from dataclasses import replace

from vendor_kit.features.builder import PeSpec, build_pe
from vendor_kit.features.containment import Containment, run
from vendor_kit.features.messages import REQUEST, Reply, failure, send_reply

# Has every table that a kernel reads, so that no compiling is left for a timed file.
_FIRST_FILE = PeSpec(
    imports={"a.dll": ["A"]}, exports=["A"], relocations=[8], unwind_records=[b"\1\0\0\0"]
)


def _start() -> None:
    if (first := _answer(build_pe(_FIRST_FILE), wants_record=False)).failed:
        raise RuntimeError(first.body.decode())


def _serve(channel: socket.socket, containment: Containment) -> None:
    requests = channel.makefile("rb")
    batch: list[tuple[bytes, bool]] = []
    while heading := requests.read(REQUEST.size):
        wants_record, has_more, size = REQUEST.unpack(heading)
        batch.append((requests.read(size), wants_record))
        while batch and not has_more:
            reply = _answer(*batch.pop(0))
            send_reply(channel, replace(reply, last=not batch and containment.has_grown()))


def _answer(data: bytes, wants_record: bool) -> Reply:
    from vendor_kit.features.extract import describe, extract  # the first call reports a failure

    if wants_record:
        return Reply(json.dumps(describe(data)).encode())
    result = extract(data)
    if result.vector is None:
        return failure(str(result.error), last=False)
    return Reply(result.vector.tobytes(), cut=result.cut)


if __name__ == "__main__":
    run(_start, _serve)
