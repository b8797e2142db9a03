"""Corrections and disputes, and importing an export after a preview of what it will do."""

import shutil
import threading
from dataclasses import replace
from heapq import nsmallest
from pathlib import Path
from tempfile import TemporaryDirectory

from fastapi import APIRouter, Request, Response
from starlette.datastructures import FormData, UploadFile

from agent.daemon.api.guard import RefusedError, service_of
from agent.daemon.console.pages import PAGE_SIZE, PageNumber, go_to, render
from agent.daemon.console.sessions import Notice, OwnForm, Session, SignedIn, Upload
from agent.labels.decisions import StatementResult
from agent.labels.formats import Labelling, read_claims
from agent.labels.formats.labelling import parse_mapping
from agent.labels.importing import Imported, ImportOptions, import_claims, kit_columns
from agent.labels.listing import described, listed
from agent.store import corrections
from agent.store.corrections import Corrected
from agent.store.file_search import Search
from agent.store.site import Site
from agent.triage.bulk import last_steps
from agent.triage.files import find_files, summaries
from vendor_kit.common.errors import InsituError
from vendor_kit.common.wording import counted
from vendor_kit.tables.words import label_number

MOST_UPLOAD_BYTES = 32 << 20  # it is parsed in the daemon, beside the scans
routes = APIRouter()
_OPTIONS = ("default", "label_column", "hash_column", "mapping", "note", "again")
_STEPS, _DISPUTES, _PREVIEWED = 5, 20, 200
_WORST_FIRST = (
    StatementResult.DISPUTED,
    StatementResult.PASSED_OVER,
    StatementResult.APPLIED,
    StatementResult.WAITING,
    StatementResult.UNCHANGED,
)
_one_import = threading.Lock()


@routes.get("/corrections")
def overview(request: Request, session: SignedIn, page: PageNumber = 1) -> Response:
    """Disputes, the analyst's last steps, and every correction, the newest first."""
    with service_of(request).reading() as connection:
        latest = corrections.latest(connection, PAGE_SIZE + 1, (page - 1) * PAGE_SIZE)
        disputes = find_files(connection, Search(corrected=(Corrected.DISPUTED,)), _DISPUTES)
        return render(
            request,
            "corrections.html",
            latest=described(connection, latest[:PAGE_SIZE]),
            more=len(latest) > PAGE_SIZE,
            page=page,
            disputes=disputes,
            sides=listed(connection, [file.sha256 for file in disputes.files]),
            steps=last_steps(connection, session.name, _STEPS),
            most_mib=MOST_UPLOAD_BYTES >> 20,
        )


@routes.post("/import")
def preview(request: Request, session: SignedIn, form: OwnForm) -> Response:
    """Keep a new export, and show what importing it would do. Nothing is recorded."""
    sent = form.get("export")
    upload = session.upload = _kept(sent) if isinstance(sent, UploadFile) else _held(session, form)
    site, done, fault = service_of(request).site, Imported([]), None
    try:
        done = _import(site, session, upload, form, dry_run=True)
    except InsituError as error:
        fault = error
    rows = nsmallest(_PREVIEWED, done.rows, key=lambda row: _WORST_FIRST.index(row.result))
    with site.database.reading() as connection:
        known = {f.sha256: f for f in summaries(connection, (row.hash or "" for row in rows))}
    options = {name: str(form.get(name, "")) for name in _OPTIONS}
    return render(
        request,
        "import.html",
        upload=upload,
        done=done,
        rows=rows,
        known=known,
        fault=fault,
        options=options,
    )


@routes.post("/import/confirm")
def confirm(request: Request, session: SignedIn, form: OwnForm) -> Response:
    """Import the export that was previewed, with the options of that preview."""
    upload = _held(session, form)
    done = _import(service_of(request).site, session, upload, form, dry_run=False)
    session.upload, counts = None, done.counts()
    text = f"Imported {counted(counts['accepted'], 'correction')} from {upload.name}."
    return go_to("/corrections", session, Notice(text, done.step))


def _kept(sent: UploadFile) -> Upload:
    name = "".join(c for c in sent.filename or "" if c.isprintable() and c not in "/\\")[-60:]
    upload = Upload(TemporaryDirectory(prefix="insitu-"), name.strip(". ") or "export")
    try:
        with Path(upload.folder.name, upload.name).open("wb") as stream:
            shutil.copyfileobj(sent.file, stream)
    except OSError as error:
        cause = f"The export could not be held ({error.strerror})."
        raise RefusedError(503, cause, "Free space in the daemon's TMPDIR.") from error
    return upload


def _held(session: Session, form: FormData) -> Upload:
    if not session.upload or session.upload.key != form.get("upload"):
        raise RefusedError(
            409,
            "That export has been imported, or another has taken its place.",
            "Choose it again on the page of corrections.",
        )
    return session.upload


def _import(
    site: Site, session: Session, upload: Upload, form: FormData, *, dry_run: bool
) -> Imported:
    default, column, hash_column, mapping, note, again = (
        str(form.get(name, "")).strip() for name in _OPTIONS
    )
    words = parse_mapping([pair.strip() for pair in mapping.split(",") if pair.strip()])
    label = label_number(default) if default else None
    labelling = Labelling(label, words, column or None, hash_column or None)
    order = ImportOptions(session.name, session.name, upload.name, note, bool(again), dry_run)
    order = replace(order, one_author=True)
    folder = f"{upload.folder.name}/"
    if not _one_import.acquire(blocking=False):
        raise InsituError("Another import is running.", "Try again shortly.")
    try:
        claims = read_claims(Path(folder, upload.name), labelling, kit_columns(site))
        done = import_claims(site, claims, order)
    except InsituError as error:
        raise InsituError(error.cause.replace(folder, ""), error.remedy) from error
    finally:
        _one_import.release()
    rows = [row._replace(where=row.where.replace(folder, "")) for row in done.rows]
    return replace(done, rows=rows, warnings=[text.replace(folder, "") for text in done.warnings])
