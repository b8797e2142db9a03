"""The daemon's end of `agent.scanning.remote`."""

import json
import socket
from functools import partial

from agent.daemon.events import Origin
from agent.daemon.listener import Client
from agent.daemon.service import Service
from agent.scanning.remote import PACKET_BYTES, VERSION, send_verdict
from vendor_kit.common.errors import InsituError

_FLUSH_SECONDS = 1


def serve_handover(service: Service, client: Client) -> None:
    """Answer one connection of `insitu scan` until it hangs up."""
    connection = client.connection
    caller = service.groups.caller(connection)
    origin = Origin("cli", caller.name if caller else None)
    greeting = {"version": VERSION, "jobs": service.jobs, "problems": service.problems()}
    connection.send(json.dumps(greeting).encode())
    while not service.stopping.is_set():
        packet, descriptors, _, _ = socket.recv_fds(connection, PACKET_BYTES, 1)
        scanner = service.scanner
        try:
            request = json.loads(packet)
            scan = (
                partial(scanner.scan_descriptor, descriptors[0], request["path"])
                if descriptors
                else partial(scanner.unjudged, request["path"], "error", request["unreadable"])
            )
            with client.working():
                verdict, seconds = service.timed(scan)
        except ValueError, KeyError, InsituError:
            break  # the command is done, or goes on alone and meets the same error
        finally:
            for descriptor in descriptors:
                service.site.local.close_foreign(descriptor)
        service.report(verdict, origin, seconds)
        send_verdict(connection, verdict)
    recorder = service.scanner.recorder
    recorder.flush(_FLUSH_SECONDS)
    if fault := recorder.fault:
        connection.send(json.dumps({"unrecorded": str(fault)}).encode())
