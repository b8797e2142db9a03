"""The search for past verdicts, and the page of one file."""

from fastapi import APIRouter, Request, Response

from agent.daemon.api.guard import refused_with, service_of
from agent.daemon.api.shapes import Hash, SearchText
from agent.daemon.console.pages import PAGE_SIZE, PageNumber, go_to, render
from agent.daemon.console.sessions import Notice, OwnForm, SignedIn
from agent.explain.explain import explain
from agent.explain.subject import recorded_subject
from agent.labels import corrections
from agent.labels.listing import listed
from agent.scanning.lookup import look_up
from agent.store.database import StorageError
from agent.store.file_search import VERDICTS
from agent.store.members import holders
from agent.triage.files import SOURCES, file_record, find_files, parse_search, with_hash
from vendor_kit.common.errors import InsituError

routes = APIRouter()
_REASONS = 10


@routes.get("/files")
def search(
    request: Request,
    session: SignedIn,
    q: SearchText = "",
    verdict: str = "",
    source: str = "",
    since: str = "",
    unlabelled: bool = False,
    page: PageNumber = 1,
) -> Response:
    """Past verdicts, with the filters of `insitu files`."""
    with refused_with(422):
        wanted = parse_search(q, verdict=verdict, source=source, since=since, unlabelled=unlabelled)
    with service_of(request).reading() as connection:
        found = find_files(connection, wanted, PAGE_SIZE, (page - 1) * PAGE_SIZE)
    asked = {"q": q, "verdict": verdict, "source": source, "since": since, "unlabelled": unlabelled}
    choices = {"verdicts": [(v, v) for v in VERDICTS], "sources": [(s, s) for s in SOURCES]}
    return render(request, "files.html", found=found, asked=asked, choices=choices, page=page)


@routes.get("/files/{hash}")
def one_file(request: Request, session: SignedIn, digest: Hash) -> Response:
    """Its verdict now and why, its history, its nearest corrections and its containers."""
    service = service_of(request)
    classifier = service.scanner.classifier()
    with service.reading() as connection:
        with refused_with(404):
            file = file_record(connection, with_hash(connection, digest), PAGE_SIZE + 1)
        why, unexplained = None, ""
        try:
            subject = recorded_subject(connection, classifier, file.sha256)
            why = explain(service.site, connection, classifier, subject, _REASONS)
        except StorageError:
            raise
        except InsituError as error:
            unexplained = error.cause.replace(file.sha256, file.sha256[:16])
        return render(
            request,
            "file.html",
            file=file,
            now=look_up(connection, classifier, file.sha256, service.scanner.allowed),
            why=why,
            unexplained=unexplained,
            said=listed(connection, [file.sha256]),
            containers=holders(connection, file.sha256),
            most=PAGE_SIZE,
        )


@routes.post("/files/{hash}/withdraw")
def withdraw(request: Request, session: SignedIn, form: OwnForm, digest: Hash) -> Response:
    """Take back the analyst's own label of a file."""
    with service_of(request).site.database.writing() as connection:
        ending = corrections.withdraw(
            connection, [digest.lower()], session.name, author=session.name
        )
    restored = " The label that it replaced stands again." if ending.restored else ""
    return go_to(f"/files/{digest}", session, Notice(f"Withdrew your label.{restored}"))
