"""One private directory: settings, database, keys, kits and models."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, Self

from agent.store import shared_files
from agent.store.database import Connection, Database
from agent.store.membership import MEMBERSHIP, HostRole, Membership, read_membership
from agent.store.settings import site_settings
from agent.store.sqlite import SqliteDatabase
from vendor_kit.common.errors import InsituError
from vendor_kit.common.files import atomic_writer

if TYPE_CHECKING:
    from agent.store.server_link import ServerLink

DATABASE = "site.db"
REPLICA = "replica.db"
FOLDERS = ("keys", "kits", "models")
RESTORING = ".restoring-"  # begins the name of the folder in which a backup is proved
_SECRET_BYTES = 32


def holds_site(home: Path) -> bool:
    """Whether this folder is a site's, or that of one of a site's hosts."""
    return (home / DATABASE).exists() or (home / MEMBERSHIP).exists()


class Site:
    """`database` is the site's. `local` is what verdicts are given from, and is on this host.

    At a site in SQLite the two are one, and there is no `link`.
    """

    def __init__(
        self, home: Path, database: str = DATABASE, membership: Membership | None = None
    ) -> None:
        self.home = home
        self.settings = site_settings(home)
        self.local = SqliteDatabase(
            home / (REPLICA if membership else database), is_replica=bool(membership)
        )
        self.database: Database = self.local
        self.link: ServerLink | None = None
        if membership:
            from agent.store import server_link

            self.link = server_link.ServerLink(membership, self.local, self.model_file)
            self.database = self.link.database

    @classmethod
    def open(cls, home: Path) -> Self:
        """A host whose server is down opens with what it last knew."""
        if not holds_site(home):
            raise InsituError(
                f"There is no site in {home}.",
                "Run `insitu init`, or point --home or INSITU_HOME at your site.",
            )
        site = cls(home, membership=read_membership(home))
        try:
            site.prepare()
        except BaseException:
            site.close()
            raise
        return site

    def prepare(self) -> None:
        """Bring this host's database up to this release, and a replica up to the site."""
        if self.link and not self.local.path.exists():
            self.local.path.touch(0o600)
            self.adopt(self.local.path)
        if (self.link and self.local.is_empty()) or not self.local.is_current():
            self.local.migrate()
        if self.link:
            self.link.open()

    @property
    def only_scans(self) -> bool:
        """Whether this is a host without the site's keys."""
        return self.link is not None and self.link.membership.role == HostRole.SCANNER

    def require_keys(self) -> None:
        """Refuse a host that only scans."""
        if self.only_scans:
            raise InsituError(
                "This host only scans, and holds none of the site's keys.",
                "Run this on an admin host; `insitu hosts` lists them.",
            )

    @property
    def runs_schedule(self) -> bool:
        """Whether the daemon of this host is the one that runs the site's recurring jobs."""
        return not self.link or self.link.runs_schedule

    @property
    def best_known(self) -> Database:
        """The site's database or, while that is down, what this host last knew."""
        return self.local if self.link and self.link.fault else self.database

    def close(self) -> None:
        """Let go of the databases."""
        if self.link:
            self.link.close()
        self.local.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def adopt(self, target: Path | int) -> None:
        """Give what root made to the site's owner, so that the daemon can still use it."""
        if os.geteuid() == 0:
            owner = self.home.stat()
            os.chown(target, owner.st_uid, owner.st_gid, follow_symlinks=isinstance(target, int))

    @contextmanager
    def writer(self, path: Path) -> Iterator[BinaryIO]:
        """Every file of the site is written through this: atomic, synced and private."""
        with atomic_writer(path, private=True) as stream:
            self.adopt(stream.fileno())
            yield stream

    def write(self, path: Path, content: bytes) -> None:
        """Replace one of the site's files."""
        with self.writer(path) as stream:
            stream.write(content)

    def kit_path(self, digest: str) -> Path:
        """Where the kit with this digest is kept."""
        return self.home / "kits" / f"{digest}.kit"

    def model_path(self, digest: str) -> Path:
        """Where the model with this digest is kept."""
        return self.home / "models" / f"{digest}.model"

    def kit_file(self, digest: str) -> Path:
        """A kit's path, for reading. A host that lacks the file fetches it."""
        return path if (path := self.kit_path(digest)).exists() else self.fetch(path)

    def model_file(self, digest: str) -> Path:
        """A model's path, for reading. A host that lacks the file fetches it."""
        return path if (path := self.model_path(digest)).exists() else self.fetch(path)

    def fetch(self, path: Path) -> Path:
        """Take a kit or a model from the site's server, if it has one. The reader verifies it."""
        if self.link:
            with self.link.direct.reading() as connection:
                pieces = shared_files.pieces(connection, self._name(path))
                if first := next(pieces, None):
                    with self.writer(path) as stream:
                        stream.writelines(chain([first], pieces))
        return path

    def share(self, path: Path) -> None:
        """Let the site's other hosts have a kit, a model or a secret, before any row names it."""
        if self.link and not self.only_scans:
            with self.link.direct.writing_alongside() as connection:
                self.upload(connection, path)

    def share_secrets(self) -> None:
        """Anew, since the key that encrypts them may have been replaced."""
        self.fetch_secrets()
        for path in self.home.glob("keys/secret-*"):
            self.share(path)

    def upload(self, connection: Connection, path: Path) -> None:
        """Put a file of this folder in a database."""
        if path.parent.name == "keys":
            secret = path.read_bytes()
            shared_files.upload_secret(connection, self._name(path), secret, self._identity())
        else:
            with path.open("rb") as stream:
                shared_files.upload(connection, self._name(path), stream)

    def _name(self, path: Path) -> str:
        return str(path.relative_to(self.home))

    def _identity(self) -> bytes:
        return b"".join(self.identity_path.read_bytes().split())

    def fetch_secrets(self) -> None:
        """Another admin host may have drawn one."""
        if self.link and not self.only_scans:
            with self.link.direct.reading() as connection:
                for name in shared_files.names_in(connection, "keys"):
                    path = self.home / "keys" / Path(name).name
                    if not path.exists():
                        self.write(path, shared_files.secret(connection, name, self._identity()))

    @property
    def identity_path(self) -> Path:
        """Where the key that signs reports is kept."""
        return self.home / "keys" / "identity.key"

    def _secret_path(self, epoch: int) -> Path:
        return self.home / "keys" / f"secret-{epoch}"

    @property
    def epoch(self) -> int:
        """The number of the newest secret; -1 before the first."""
        self.fetch_secrets()
        found = (path.name.removeprefix("secret-") for path in self.home.glob("keys/secret-*"))
        return max((int(number) for number in found if number.isdecimal()), default=-1)

    def secret(self, epoch: int) -> bytes:
        """The secret of this epoch, which makes the site's models unlike any other's."""
        self.require_keys()
        self.fetch_secrets()
        path = self._secret_path(max(epoch, 0))
        if not path.is_file() or path.stat().st_size != _SECRET_BYTES:
            raise InsituError(
                f"The site's secret {path} is missing or damaged.",
                "Restore it from a backup, or draw a new one with `insitu retrain --rekey`.",
            )
        return path.read_bytes()

    def draw_secret(self) -> int:
        """Make a new secret, and return its epoch."""
        epoch = self.epoch + 1
        self.write(self._secret_path(epoch), secrets.token_bytes(_SECRET_BYTES))
        self.share(self._secret_path(epoch))
        return epoch
