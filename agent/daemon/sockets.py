"""Listening sockets."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

from agent.scanning.remote import short_address
from agent.store.site import Site
from vendor_kit.common.errors import InsituError

_BACKLOG = 1024


@contextmanager
def unix_socket(
    site: Site, path: Path, mode: int, kind: socket.SocketKind = socket.SOCK_STREAM
) -> Iterator[socket.socket]:
    """Listen on `path` for the block, in place of a dead daemon's socket if there is one."""
    with socket.socket(socket.AF_UNIX, kind) as listener:
        try:
            with short_address(path) as address:
                _clear(path, address, kind)
                listener.bind(address)
        except OSError as error:
            raise InsituError(
                f"Cannot make the socket {path}: {error.strerror or error}.",
                "Give a short name in a folder that exists and that this user may write.",
            ) from error
        try:
            path.chmod(mode)
            site.adopt(path)
            listener.listen(_BACKLOG)
            yield listener
        finally:
            path.unlink(missing_ok=True)


def _clear(path: Path, address: str, kind: socket.SocketKind) -> None:
    """Remove the socket of a daemon that was killed, and nothing else."""
    if not path.exists():
        return
    if not path.is_socket():
        raise InsituError(f"{path} exists and is not a socket.", "Give another path.")
    with socket.socket(socket.AF_UNIX, kind | socket.SOCK_NONBLOCK) as probe:
        try:
            probe.connect(address)
        except ConnectionRefusedError:
            path.unlink()
            return
    raise InsituError(f"Another program listens on {path}.", "Stop it, or give another path.")


def tcp_address(text: str) -> tuple[str, int]:
    """The IP address and port in `HOST:PORT`. No name is looked up."""
    try:
        parts = urlsplit(f"//{text}")
        host = "127.0.0.1" if parts.hostname == "localhost" else parts.hostname or ""
        if parts.port is None:
            raise ValueError
        return str(ip_address(host)), parts.port
    except ValueError as error:
        raise InsituError(
            f"{text!r} is not an address to listen on.",
            'Give an IP address and a port, such as "127.0.0.1:3310" or "[::1]:3310".',
        ) from error


def is_loopback(text: str) -> bool:
    """Whether only this host can reach `HOST:PORT`."""
    return ip_address(tcp_address(text)[0]).is_loopback


def tcp_socket(text: str) -> socket.socket:
    """A socket that listens on `HOST:PORT`."""
    host, port = tcp_address(text)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        raise InsituError(
            f"Cannot listen on {text}: {error.strerror}.",
            "Give a free port of this host. Under systemd, the unit must allow the network.",
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    return listener
