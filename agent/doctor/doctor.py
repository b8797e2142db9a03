"""Check all that a site depends on. A check that fails stops only those that rest on it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Literal

from agent.doctor import host_checks
from agent.doctor.host_checks import Caution
from vendor_kit.common.errors import InsituError

_DATABASE, _MEMBERSHIP = "site.db", "database.toml"
_READABLE = ("settings", "database")
# The functions of site_checks, each with those that it rests on.
_NEEDS = {
    "settings": (),
    "database": ("settings",),
    "kit": _READABLE,
    "probes": (*_READABLE, "kit"),
    "models": _READABLE,
    "keys": _READABLE,
    "log": _READABLE,
    "service": ("settings",),
    "daemon": (),
}


@dataclass(frozen=True)
class DoctorCheck:
    """One line of `insitu doctor`."""

    name: str
    status: Literal["ok", "warning", "failed", "skipped"]
    finding: str
    remedy: str | None = None


def _run(name: str, check: Callable[[], str]) -> DoctorCheck:
    try:
        return DoctorCheck(name, "ok", check())
    except InsituError as error:
        status: Literal["warning", "failed"] = "warning" if isinstance(error, Caution) else "failed"
        return DoctorCheck(name, status, error.cause, error.remedy)
    except ImportError as error:
        return DoctorCheck(
            name, "failed", f"A library does not load: {error}.", "Install insitu again."
        )
    except OSError as error:
        return DoctorCheck(name, "failed", f"{error}.", "Check that file's owner, mode and disk.")
    except Exception as error:  # damage takes any shape, and the other checks are still wanted
        finding = f"{type(error).__name__}: {error}."
        return DoctorCheck(
            name, "failed", finding, "Mend the other failures first, or restore a backup."
        )


def _site_check(name: str, home: Path) -> DoctorCheck:
    # Loaded here, so that a library that will not load is a finding.
    return _run(name, lambda: getattr(import_module("agent.doctor.site_checks"), name)(home))


def _site(home: Path) -> str:
    try:
        if not (home / _MEMBERSHIP).exists():
            (home / _DATABASE).stat()
    except FileNotFoundError, NotADirectoryError:
        raise InsituError(
            f"There is no site in {home}.",
            "Run `insitu init` or `insitu restore`, or point --home or INSITU_HOME at your site.",
        ) from None
    except PermissionError:
        raise InsituError(
            f"This user may not enter {home}.", "Run insitu as the site's owner, or through sudo."
        ) from None
    return str(home)


def examine(home: Path) -> Iterator[DoctorCheck]:
    """Check the host and then the site, and yield each result as it comes."""
    yield _run("host", host_checks.host)
    yield _run("openmp", host_checks.openmp)
    yield _run("archives", host_checks.archives)
    yield _run("cache", host_checks.cache)
    yield _run("syslog", host_checks.syslog)
    yield (site := _run("site", partial(_site, home)))
    if site.status == "failed":
        return
    yield _run("permissions", partial(host_checks.permissions, home))
    yield _run("disk", partial(host_checks.disk, home))
    failed: set[str] = set()
    of_hosts = {"hosts": _READABLE} if (home / _MEMBERSHIP).exists() else {}
    for name, needs in (_NEEDS | of_hosts).items():
        if blocking := [need for need in needs if need in failed]:
            yield DoctorCheck(name, "skipped", f"Mend the {blocking[0]} first.")
            continue
        yield (check := _site_check(name, home))
        if check.status == "failed":
            failed.add(name)
