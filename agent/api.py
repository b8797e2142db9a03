"""A site, for Python programs and for the commands.

Each method imports what it needs, so that `import agent` and `insitu --help` stay quick.
"""

from __future__ import annotations

import os
import pwd
from collections.abc import Generator, Iterable
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from agent.scanning.verdict import Verdict
from vendor_kit.common.errors import InsituError
from vendor_kit.common.paths import StrPath, listed
from vendor_kit.common.progress import Progress, silent

if TYPE_CHECKING:
    from agent.labels.importing import Imported
    from agent.reports.model_list import ModelSummary
    from agent.reports.model_report import ModelReport
    from agent.reports.site_report import Outgoing
    from agent.reports.status import Status
    from agent.store.site import Site as SiteStore


def current_user() -> str:
    """The person at the keyboard, also through sudo."""
    if name := os.environ.get("SUDO_USER"):
        return name
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return f"uid-{os.getuid()}"


class Site:
    """One site. Use it in a `with` block, or call `close`, to stop its parsers.

    The audit log names `actor` for each change. `jobs` is the number of parallel parsers.
    Threads may scan at the same time, and the daemon and the commands may run meanwhile.
    """

    def __init__(self, home: StrPath, *, actor: str | None = None, jobs: int | None = None) -> None:
        from agent.scanning.session import ScanSession

        self.home = Path(home)
        self.actor = actor or current_user()
        self._scans = ScanSession(self.home, jobs)

    @classmethod
    def open(cls, home: StrPath, *, actor: str | None = None, jobs: int | None = None) -> Self:
        """Open the site in `home`. Unlike the constructor, this fails at once if there is none."""
        site = cls(home, actor=actor, jobs=jobs)
        _ = site._store
        return site

    @classmethod
    def create(
        cls,
        home: StrPath,
        kit: StrPath,
        trust: StrPath,
        *,
        name: str | None = None,
        database: str | None = None,
        actor: str | None = None,
    ) -> Self:
        """Verify `kit` against the vendor's public key in `trust`, and start a site from it.

        `database` is the URL of an empty PostgreSQL database. By default the site is in SQLite.
        """
        from agent.kits.install import create_site
        from vendor_kit.kit.keys import read_public_key

        if name and (len(name) > 100 or not name.isprintable()):
            raise InsituError("That name is unusable.", "Give up to 100 printable characters.")
        actor = actor or current_user()
        create_site(Path(home), Path(kit), read_public_key(Path(trust)), name, actor, database)
        return cls.open(home, actor=actor)

    def close(self) -> None:
        """Stop the parsers and close the database."""
        self._scans.close()
        if "_store" in vars(self):
            vars(self).pop("_store").close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @cached_property
    def _store(self) -> SiteStore:
        from agent.store.site import Site as SiteStore

        return SiteStore.open(self.home)

    def scan(self, file: StrPath | bytes) -> Verdict:
        """Judge one file, by its path or its content. An unreadable file's verdict is `error`."""
        if isinstance(file, bytes | bytearray | memoryview):
            return self._scans.scan_bytes(bytes(file))
        if os.path.isdir(file):  # noqa: PTH112  # Path.is_dir raises for some unreadable paths
            raise InsituError(f"{file} is a folder.", "Use `scan_all` for a folder.")
        with closing(self.scan_all(file)) as verdicts:
            [verdict] = verdicts
        return verdict

    def scan_all(self, paths: StrPath | Iterable[StrPath]) -> Generator[Verdict]:
        """Judge files and folders in parallel, and yield a verdict for each file, in order."""
        return self._scans.scan_paths(map(Path, listed(paths)))

    def label(
        self,
        targets: StrPath | Iterable[StrPath],
        label: Literal["benign", "malicious"],
        *,
        author: str | None = None,
        note: str = "",
        dry_run: bool = False,
        progress: Progress = silent,
    ) -> Imported:
        """Correct files, containers, folders or hashes. It applies to the very next scan."""
        from agent.labels.importing import ImportOptions, import_claims
        from agent.labels.targets import target_claims
        from vendor_kit.tables.words import label_number

        named = [os.fspath(target) for target in listed(targets)]
        claims = target_claims(self._store, named, label_number(label))
        author = author or self.actor
        order = ImportOptions(self.actor, author, "command", note, afresh=True, dry_run=dry_run)
        return import_claims(self._store, claims, order, progress)

    def retrain(
        self,
        *,
        blend: str | None = None,
        rekey: bool = False,
        without_suspects: Iterable[int] = (),
        without_authors: Iterable[str] = (),
        progress: Progress = silent,
    ) -> ModelReport:
        """Train a candidate and put it before the gate. It serves only once it is approved."""
        from agent.retraining.exclusions import excluded
        from agent.retraining.retrain import retrain_site
        from vendor_kit.training.blend_names import Blend

        if blend is not None and blend not in [*Blend]:
            raise InsituError(f"There is no blend {blend!r}.", f"Give {' or '.join(Blend)}.")
        candidate = retrain_site(
            self._store,
            self.actor,
            blend=Blend(blend) if blend else None,
            rekey=rekey,
            without=excluded(self._store, without_suspects, listed(without_authors)),
            progress=progress,
        )
        return self.show(candidate.number)

    def show(self, number: int) -> ModelReport:
        """A model beside the base, and why the gate decided as it did."""
        from agent.reports.model_report import model_report

        return model_report(self._store, number)

    def models(self) -> list[ModelSummary]:
        """Every model and its state, oldest first."""
        from agent.reports.model_list import summaries

        with self._store.database.reading() as connection:
            return summaries(connection)

    def approve(self, number: int, *, note: str = "") -> int:
        """Make a candidate that passed the gate active. Returns the model that it replaces."""
        from agent.retraining import promotion

        return promotion.approve(self._store, number, self.actor, note)

    def reject(self, number: int, *, note: str = "") -> None:
        """Rule a candidate out for good."""
        from agent.retraining import promotion

        promotion.reject(self._store, number, self.actor, note)

    def rollback(self, *, note: str = "") -> tuple[int, int]:
        """Undo the last approval. Returns the models that are active before and after."""
        from agent.retraining import promotion

        return promotion.rollback(self._store, self.actor, note)

    def status(self) -> Status:
        """The kit, the active model, the corrections, drift, and what awaits approval."""
        from agent.reports.status import site_status

        return site_status(self._store)

    def report(self, output: StrPath | None = None, *, with_overlap: bool = False) -> Outgoing:
        """The report for the vendor. With `output` it is sealed into that file; none is sent."""
        from agent.reports.site_report import draft_report, write_report
        from vendor_kit.kit.outputs import check_output

        if output is None:
            return draft_report(self._store, with_overlap)
        check_output(Path(output), [self.home])
        draft = draft_report(self._store, with_overlap)
        return write_report(self._store, draft, Path(output), self.actor)
