"""Make a site from a backup. Nothing is replaced until all of the backup is proved."""

import fcntl
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path

from agent.backup.archive import Backup, open_backup
from agent.backup.encryption import Keys
from agent.backup.integrity import stored_files
from agent.backup.ledger import verify_log
from agent.daemon.tokens import revoke
from agent.kits.install import SET_ASIDE, require_own_folder
from agent.store import audit, models, moving, tokens
from agent.store.database import Database, StorageError
from agent.store.membership import MEMBERSHIP, HostRole, Membership, read_membership
from agent.store.settings import SETTINGS
from agent.store.site import DATABASE, FOLDERS, REPLICA, RESTORING, Site
from agent.store.sqlite import SqliteDatabase
from vendor_kit.common.errors import InsituError
from vendor_kit.common.files import scratch_folder, sync_directory
from vendor_kit.common.progress import Progress, silent

# The database makes a folder a site, so it leaves first and arrives last.
DATABASE_FILES = (DATABASE, f"{DATABASE}-wal", f"{DATABASE}-shm")
_PARTS = (*DATABASE_FILES, SETTINGS, *FOLDERS)


@dataclass(frozen=True)
class Restored:
    """What `insitu restore` put in place."""

    home: str
    created: datetime  # the backup
    model: int
    log_head: str  # the backup's
    log_intact: bool
    replaced_site: str | None  # the folder that now holds it
    tokens: list[str]  # that are valid


def restore(
    path: Path,
    home: Path,
    replace: bool,
    actor: str,
    progress: Progress = silent,
    keys: Keys | None = None,
    database: str | None = None,
) -> Restored:
    """Into the PostgreSQL `database`, or the one that this home's site is in, or else SQLite."""
    owner = read_membership(home)
    if owner and owner.role != HostRole.OWNER:
        raise InsituError(
            f"{home} belongs to a host that has joined a site.",
            "Restore on the site's first host, or give another --home.",
        )
    owner = moving.as_owner(database) if database else owner
    if not any((home / part).exists() for part in (DATABASE, MEMBERSHIP, "keys")):
        require_own_folder(home)
    elif not replace:
        raise InsituError(
            f"{home} already holds a site, or part of one.",
            "Give another --home, or --replace to set that site aside.",
        )
    scratch = next(filter(Path.exists, (home, *home.absolute().parents)))
    with (
        open_backup(path, keys or Keys(), scratch) as backup,
        unused(home),
        _staging(home) as staged,
    ):
        _unpack(backup, home, staged, progress)
        model, log_intact = _prove(staged)
        folder = cache(partial(_aside_folder, home))
        if owner:
            _to_server(
                staged,
                owner,
                folder if replace and not (home / DATABASE).exists() else None,
                progress,
            )
        _swap(staged, home, folder)
    aside = str(folder()) if folder.cache_info().currsize else None
    manifest = backup.manifest
    head, taken = manifest.log_head, manifest.created
    with Site.open(home) as site:
        with site.database.writing() as connection:
            audit.append(connection, actor, "restore", backup_head=head, taken=taken.isoformat())
        valid = _valid_tokens(site.database)
        for name in _ended_since(valid, aside):
            revoke(site.database, name, actor)
            del valid[name]
    return Restored(str(home), taken, model, head, log_intact, aside, sorted(valid))


def _valid_tokens(database: Database) -> dict[str, str]:
    """The digest of each, by name."""
    with database.reading() as connection:
        return {name: token.digest for name, token in tokens.valid(connection).items()}


def _ended_since(valid: dict[str, str], aside: str | None) -> list[str]:
    """A restore must not bring back a token that the replaced site had revoked."""
    if valid and aside and (path := Path(aside, DATABASE)).exists():
        with suppress(StorageError), closing(SqliteDatabase(path)) as replaced:
            still = _valid_tokens(replaced)
            with replaced.reading() as connection:
                known = {token.name for token in tokens.every(connection)}
            return [name for name in valid if name in known and still.get(name) != valid[name]]
    return []


@contextmanager
def unused(home: Path) -> Iterator[None]:
    """SQLite keeps a lock on a database for as long as any process has it open."""
    is_host = (home / MEMBERSHIP).exists()
    with ExitStack() as stack:
        with suppress(FileNotFoundError):
            try:
                fcntl.lockf(
                    stack.enter_context((home / (REPLICA if is_host else DATABASE)).open("r+b")),
                    fcntl.LOCK_EX | fcntl.LOCK_NB,
                )
            except BlockingIOError as error:
                raise InsituError(
                    f"The site in {home} is in use, by its daemon or by another command.",
                    "Stop that first (`systemctl stop insitu`)."
                    " A restore can also go to another --home.",
                ) from error
        yield


@contextmanager
def _staging(home: Path) -> Iterator[Path]:
    """Inside the site, which may be a disk of its own, so that renaming is enough."""
    is_new = not home.exists()
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        with scratch_folder(home, RESTORING) as staged:
            yield staged
    except BaseException:
        if is_new:
            with suppress(OSError):
                home.rmdir()
        raise


def _give_to_owner(home: Path, folder: Path) -> None:
    if os.geteuid() == 0:
        os.chown(folder, home.stat().st_uid, home.stat().st_gid, follow_symlinks=False)


def _unpack(backup: Backup, home: Path, staged: Path, progress: Progress) -> None:
    _give_to_owner(home, staged)
    members = backup.manifest.members
    with Site(staged) as site:
        for folder in FOLDERS:
            (staged / folder).mkdir(mode=0o700)
            site.adopt(staged / folder)
        for done, member in enumerate(members):
            progress("Verifying the backup", done, len(members))
            with site.writer(staged / member.name) as target:
                backup.unpack(member, target)


def _prove(staged: Path) -> tuple[int, bool]:
    """The active model, and whether the log is intact."""
    try:
        with Site.open(staged) as site, site.database.reading() as connection:
            site.database.check(connection)
            for file in stored_files(site, connection):
                if file.fault and file.in_use:
                    raise file.fault
            return models.active_number(connection), verify_log(connection).intact
    except InsituError as error:
        raise InsituError(
            f"The backup does not hold a usable site. {error.cause.replace(f'{staged}/', '')}",
            "If a newer insitu made it, upgrade insitu; else use another. Nothing was changed.",
        ) from error


def _to_server(
    staged: Path, owner: Membership, aside: Callable[[], Path] | None, progress: Progress
) -> None:
    with Site.open(staged) as site:

        def file_for_what_is_there() -> Path:
            assert aside
            site.write(aside() / DATABASE, b"")
            return aside() / DATABASE

        moving.put_back(site, owner, aside and file_for_what_is_there, progress)
    for part in DATABASE_FILES:
        (staged / part).unlink(missing_ok=True)


def _aside_folder(home: Path) -> Path:
    prefix = f"{SET_ASIDE}{datetime.now(UTC):%Y%m%dT%H%M%SZ}-"
    aside = Path(tempfile.mkdtemp(prefix=prefix, dir=home))
    _give_to_owner(home, aside)
    return aside


def set_aside(home: Path, parts: Iterable[str], aside: Path | None = None) -> Path:
    """Move these parts of a site to a folder inside it, by default a new one."""
    aside = aside or _aside_folder(home)
    for part in parts:
        if os.path.lexists(home / part):
            (home / part).rename(aside / part)
    sync_directory(aside)
    return aside


def _swap(staged: Path, home: Path, aside: Callable[[], Path]) -> None:
    if any(os.path.lexists(home / part) for part in _PARTS):
        set_aside(home, _PARTS, aside())
    home.chmod(0o700)
    for part in (*reversed(_PARTS), MEMBERSHIP):
        if (staged / part).exists():
            sync_directory(home)
            (staged / part).rename(home / part)
    sync_directory(home)
