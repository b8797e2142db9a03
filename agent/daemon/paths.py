"""Where the daemon listens, watches and logs: the command line, then site.toml, then defaults."""

import os
import pwd
import shlex
import ssl
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from agent.daemon.sockets import is_loopback, tcp_address
from agent.store.site import Site
from vendor_kit.common.errors import InsituError


@dataclass(frozen=True)
class PathOptions:
    """What the command line may say in place of site.toml."""

    clamd_socket: Path | None
    api_socket: Path | None
    watch: Sequence[Path]
    verdict_log: Path | None


@dataclass(frozen=True)
class DaemonPaths:
    """The sockets, folders, log and certificate that the daemon uses."""

    clamd_socket: Path
    api_socket: Path
    roots: tuple[Path, ...]
    watch: tuple[Path, ...]
    verdict_log: Path | None  # None for the standard output
    tls: ssl.SSLContext | None


def daemon_paths(site: Site, options: PathOptions) -> DaemonPaths:
    """Resolve them, and refuse settings that the daemon could not or should not follow."""
    home, settings = site.home, site.settings

    def chosen(option: Path | None, setting: str, variable: str, name: str) -> Path:
        default = Path(os.environ.get(variable, "").partition(":")[0], name)
        return option.absolute() if option else home / (setting or default)

    if settings.clamd.tcp:
        tcp_address(settings.clamd.tcp)
    log = settings.output.verdict_log
    return DaemonPaths(
        chosen(options.clamd_socket, settings.clamd.socket, "RUNTIME_DIRECTORY", "clamd.sock"),
        chosen(options.api_socket, settings.api.socket, "RUNTIME_DIRECTORY", "api.sock"),
        tuple((home / root).resolve() for root in settings.clamd.roots),
        _watchable([*options.watch, *(home / folder for folder in settings.watch.folders)]),
        None
        if str(options.verdict_log or log) == "-"
        else chosen(options.verdict_log, log, "LOGS_DIRECTORY", "verdicts.jsonl"),
        _tls(site),
    )


def how_to_grant(folder: Path) -> str:
    """The remedy for a folder that the daemon cannot read, such as Suricata's file store."""
    user: object = os.geteuid()
    with suppress(KeyError):
        user = pwd.getpwuid(os.geteuid()).pw_name
    command = f"sudo setfacl -R -m u:{user}:rX,d:u:{user}:rX {shlex.quote(str(folder))}"
    return f"`{command}` lets the daemon read it, if it may enter the folders above."


def _watchable(folders: Iterable[Path]) -> tuple[Path, ...]:
    resolved = []
    for folder in folders:
        if not (os.access(folder, os.R_OK | os.X_OK) and folder.is_dir()):
            raise InsituError(
                f"Cannot watch {folder}: it is not a folder that this user can read.",
                f"Create it if it is missing. {how_to_grant(folder)}",
            )
        resolved.append(folder.resolve())
    return tuple(dict.fromkeys(resolved))


def tls_context(certificate: Path, key: Path | None) -> ssl.SSLContext:
    """A server's context from PEM files. Without `key`, the certificate's file holds it."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key, password=b"")
    except OSError as error:
        raise InsituError(
            f"Cannot use the certificate {certificate} with its key: {error.strerror}.",
            "Set api.certificate and api.key to matching PEM files without a passphrase.",
        ) from error
    return context


def _tls(site: Site) -> ssl.SSLContext | None:
    api = site.settings.api
    if api.tcp and not is_loopback(api.tcp) and not api.certificate:
        raise InsituError(
            f"api.tcp is {api.tcp}, which would send tokens over the network in the clear.",
            "Set api.certificate and api.key, or listen on 127.0.0.1.",
        )
    if not (api.tcp and api.certificate):
        return None
    return tls_context(site.home / api.certificate, site.home / api.key if api.key else None)
