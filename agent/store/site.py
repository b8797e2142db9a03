"""One private directory: settings, database, keys, kits and models."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, Self

from agent.store.settings import site_settings
from agent.store.sqlite import SqliteDatabase
from vendor_kit.common.errors import InsituError
from vendor_kit.common.files import atomic_writer

DATABASE = "site.db"
FOLDERS = ("keys", "kits", "models")
RESTORING = ".restoring-"  # begins the name of the folder in which a backup is proved
_SECRET_BYTES = 32


class Site:
    def __init__(self, home: Path, database: str = DATABASE) -> None:
        self.home = home
        self.database = SqliteDatabase(home / database)
        self.settings = site_settings(home)

    @classmethod
    def open(cls, home: Path) -> Self:
        if not (home / DATABASE).exists():
            raise InsituError(
                f"There is no site in {home}.",
                "Run `insitu init`, or point --home or INSITU_HOME at your site.",
            )
        site = cls(home)
        if not site.database.is_current():
            site.database.migrate()
        return site

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.database.close()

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
        with self.writer(path) as stream:
            stream.write(content)

    def kit_path(self, digest: str) -> Path:
        return self.home / "kits" / f"{digest}.kit"

    def model_path(self, digest: str) -> Path:
        return self.home / "models" / f"{digest}.model"

    @property
    def identity_path(self) -> Path:
        return self.home / "keys" / "identity.key"

    def _secret_path(self, epoch: int) -> Path:
        return self.home / "keys" / f"secret-{epoch}"

    @property
    def epoch(self) -> int:
        """The number of the newest secret; -1 before the first."""
        found = (path.name.removeprefix("secret-") for path in self.home.glob("keys/secret-*"))
        return max((int(number) for number in found if number.isdecimal()), default=-1)

    def secret(self, epoch: int) -> bytes:
        path = self._secret_path(max(epoch, 0))
        if not path.is_file() or path.stat().st_size != _SECRET_BYTES:
            raise InsituError(
                f"The site's secret {path} is missing or damaged.",
                "Restore it from a backup, or draw a new one with `insitu retrain --rekey`.",
            )
        return path.read_bytes()

    def draw_secret(self) -> int:
        epoch = self.epoch + 1
        self.write(self._secret_path(epoch), secrets.token_bytes(_SECRET_BYTES))
        return epoch
