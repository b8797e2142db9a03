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
    console: str | None = None


@dataclass(frozen=True)
class ConsoleAddress:
    """Where the console listens, and the names that it answers to."""

    tcp: str
    tls: ssl.SSLContext | None
    hosts: tuple[str, ...]


@dataclass(frozen=True)
class DaemonPaths:
    """The sockets, folders, log and certificate that the daemon uses."""

    clamd_socket: Path
    api_socket: Path
    roots: tuple[Path, ...]
    watch: tuple[Path, ...]
    verdict_log: Path | None  # None for the standard output
    tls: ssl.SSLContext | None
    console: ConsoleAddress | None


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
        _tls(home, "api", settings.api.tcp, settings.api.certificate, settings.api.key),
        _console(site, options.console or settings.console.tcp),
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


def _tls(home: Path, section: str, tcp: str, certificate: str, key: str) -> ssl.SSLContext | None:
    """Without `key`, the certificate's file holds it."""
    if tcp and not is_loopback(tcp) and not certificate:
        raise InsituError(
            f"The {section} is to listen on {tcp}, which would send tokens over the network in the"
            " clear.",
            f"Set {section}.certificate and {section}.key, or listen on 127.0.0.1.",
        )
    if not (tcp and certificate):
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(home / certificate, home / key if key else None, password=b"")
    except OSError as error:
        raise InsituError(
            f"Cannot use the certificate {home / certificate} with its key: {error.strerror}.",
            f"Set {section}.certificate and {section}.key to matching PEM files without a"
            " passphrase.",
        ) from error
    return context


def _console(site: Site, tcp: str) -> ConsoleAddress | None:
    settings = site.settings.console
    if not tcp:
        return None
    if site.only_scans:
        raise InsituError(
            "This host only scans, so it cannot serve the console.", "Serve it from an admin host."
        )
    tls = _tls(site.home, "console", tcp, settings.certificate, settings.key)
    addresses = ["127.0.0.1", "::1", tcp_address(tcp)[0]]
    names = _names_in(site.home / settings.certificate) if tls else []
    hosts = [f"[{name}]" if ":" in name else name for name in ("localhost", *addresses, *names)]
    return ConsoleAddress(tcp, tls, (*hosts, *settings.hosts))


def _names_in(certificate: Path) -> list[str]:
    """Its alternative names, which are all that a browser accepts it for."""
    from cryptography import x509

    extensions = x509.load_pem_x509_certificate(certificate.read_bytes()).extensions
    return [
        str(name.value)
        for extension in extensions
        if isinstance(extension.value, x509.SubjectAlternativeName)
        for name in extension.value
        if isinstance(name, x509.DNSName | x509.IPAddress)
        and "*" not in str(name.value).removeprefix("*.")
    ]
