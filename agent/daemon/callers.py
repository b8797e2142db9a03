"""Who is calling, and in which role."""

import grp
import os
import pwd
import socket
import struct
from array import array
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum

_SO_PEERGROUPS = 59
_CREDENTIALS = struct.Struct("iII")


class Role(StrEnum):
    """What a caller may see and do."""

    SCANNER = "scanner"  # verdicts only
    ANALYST = "analyst"  # also scores and corrections


@dataclass(frozen=True)
class Caller:
    """A local user or the holder of a token. Without a role it is refused."""

    name: str
    role: Role | None
    is_owner: bool = False  # root or the daemon's user, who can read all that the daemon can


class RoleGroups:
    """Gives local users their roles by the system groups that they are in."""

    def __init__(self, analysts: str, scanners: str) -> None:
        self._roles: dict[int, Role] = {}
        for name, role in ((scanners, Role.SCANNER), (analysts, Role.ANALYST)):
            with suppress(KeyError):
                self._roles[grp.getgrnam(name).gr_gid] = role
        self.remedy = f"Ask an admin to add you to the group {scanners} or {analysts}."

    @property
    def socket_mode(self) -> int:
        """A file has one group and there are two, so `caller` is what keeps the others out."""
        return 0o666 if self._roles else 0o600

    def caller(self, connection: socket.socket) -> Caller | None:
        """As the kernel vouches for it. None over TCP."""
        if connection.family != socket.AF_UNIX:
            return None
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        _, user, group = _CREDENTIALS.unpack(credentials)
        try:
            name = pwd.getpwuid(user).pw_name
        except KeyError:
            name = f"uid-{user}"
        if user in (0, os.geteuid()):
            return Caller(name, Role.ANALYST, is_owner=True)
        try:
            groups = list(
                array("I", connection.getsockopt(socket.SOL_SOCKET, _SO_PEERGROUPS, 1024))
            )
        except OSError:  # over 256 groups, which is all that Python can ask for
            groups = os.getgrouplist(name, group)
        roles = {self._roles.get(number) for number in (group, *groups)}
        return Caller(name, next((r for r in (Role.ANALYST, Role.SCANNER) if r in roles), None))
