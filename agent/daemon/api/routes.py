"""The HTTP API. Approval is left out on purpose: that takes an admin at the host."""

import asyncio
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, Query, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST

from agent.daemon.api import triage
from agent.daemon.api.guard import (
    FAILURES,
    Analyst,
    Anyone,
    RefusedError,
    RoleFirst,
    explain_failures,
    limit_body,
    service_of,
    with_role,
)
from agent.daemon.api.shapes import (
    Answer,
    Hash,
    Health,
    Submission,
    Submitted,
    Withdrawn,
)
from agent.daemon.events import Origin, as_text
from agent.daemon.service import Service
from agent.daemon.spool import Spool
from agent.labels import corrections
from agent.labels.decisions import Statement, StatementResult
from agent.labels.listing import listed
from agent.reports.drift import site_drift
from agent.scanning.lookup import look_up
from agent.scanning.scanner import Scanner
from agent.store.corrections import was_ever_corrected
from agent.store.database import signed
from agent.store.members import holders
from agent.triage.review import ReviewItem, review_list
from vendor_kit.monitoring.alarm import Drift
from vendor_kit.tables.words import LABEL_NAMES

_FLUSH_SECONDS = 2
_FILE_BODY = {
    "required": True,
    "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
}
_one_review = threading.Lock()


_routes = APIRouter(responses=FAILURES, route_class=RoleFirst)


def make_api(service: Service) -> FastAPI:
    """The HTTP API, under the service's present settings."""
    app = FastAPI(
        title="insitu",
        version=service.version,
        description="On a Unix socket the caller's user and groups give its name and role."
        " Over TCP a bearer token does.",
        openapi_url=None,  # served below, to callers with a role
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.service = service
    # Threads of their own, so that a queue of scans delays no other request.
    app.state.scans = ThreadPoolExecutor(service.site.settings.clients.max_connections)
    app.include_router(_routes)
    app.include_router(triage.routes)
    app.add_middleware(limit_body, larger={"/v1/scan": sys.maxsize})  # it has a limit of its own
    explain_failures(app)
    return app


@_routes.post(
    "/v1/scan", response_model_exclude_unset=True, openapi_extra={"requestBody": _FILE_BODY}
)
async def scan(
    request: Request,
    caller: Anyone,
    name: Annotated[str | None, Query(max_length=4096, description="For the log.")] = None,
) -> Answer:
    """Judge the file that is the request's body."""
    service, headers = service_of(request), request.headers
    scanner, size = service.scanner, 0
    is_form = headers.get("content-type", "").lower().startswith("multipart/")
    if is_form or headers.get("content-encoding", "identity") != "identity":
        # Either would be judged in place of the file that was meant.
        raise RefusedError(
            415, "The body is a form, or compressed.", "Send the bare file: --data-binary @FILE."
        )
    _check_size(scanner, int(headers.get("content-length", 0)))
    with closing(Spool(service.spool_space)) as spool:
        async for piece in request.stream():
            _check_size(scanner, size := size + len(piece))
            spool.add(piece)
        work = partial(spool.scan, scanner.via("api"), name)
        verdict, seconds = await asyncio.wrap_future(
            request.app.state.scans.submit(service.timed, work)
        )
    service.report(verdict, Origin("api", caller.name), seconds)
    if verdict.verdict == "error" and not verdict.cause:
        raise RefusedError(503, f"{verdict.reason}.", "Try again shortly.")
    return Answer.of(verdict, caller)


def _check_size(scanner: Scanner, size: int) -> None:
    if not scanner.takes_stream(size):
        cause = f"The body is over {scanner.max_bytes:,} bytes."
        raise RefusedError(413, cause, "Send a smaller one.")


@_routes.get("/v1/files/{hash}", response_model_exclude_unset=True)
def look_up_hash(request: Request, caller: Anyone, digest: Hash) -> Answer:
    """The verdict that a file seen or corrected before would get now. Records nothing."""
    service, digest = service_of(request), digest.lower()
    service.scanner.recorder.flush(_FLUSH_SECONDS)
    with service.site.best_known.reading() as connection:
        classifier = service.scanner.serving.current(connection)
        verdict = look_up(connection, classifier, digest, service.scanner.allowed)
        if not verdict:
            raise RefusedError(404, "No file with that hash is known.", "Send it to /v1/scan.")
        corrected = was_ever_corrected(connection, verdict.sha256, digest)
        said = listed(connection, [digest]) if corrected else []
        return Answer.of(verdict, caller, said, holders(connection, verdict.sha256 or digest))


@_routes.post("/v1/corrections")
def submit_correction(request: Request, caller: Analyst, said: Submission) -> Submitted:
    """Correct a file in the caller's name. The answer means that it is safely on disk."""
    service = service_of(request)
    statement = Statement(said.hash, LABEL_NAMES.index(said.label), caller.name, said.note)
    service.scanner.recorder.flush(_FLUSH_SECONDS)  # an MD5 binds only to a recorded file
    with service.site.database.writing() as connection:
        (outcome,) = corrections.submit(connection, [statement], caller.name, "api")
    if outcome.result == StatementResult.PASSED_OVER:
        raise RefusedError(409, f"Not recorded: {outcome.reason}.", "Give the file's SHA-256.")
    return Submitted(
        result=outcome.result,
        sha256=outcome.sha256,
        reason=outcome.reason or None,
        author=caller.name,
    )


@_routes.delete("/v1/corrections/{hash}")
def withdraw_correction(request: Request, caller: Analyst, digest: Hash) -> Withdrawn:
    """Withdraw the caller's own correction of a file."""
    digests = [digest.lower()]
    with service_of(request).site.database.writing() as connection:
        if not listed(connection, digests, author=signed(connection, caller.name)):
            raise RefusedError(
                404,
                f"{caller.name} has no standing correction of that file.",
                "Only `insitu label withdraw` takes back another author's.",
            )
        ending = corrections.withdraw(connection, digests, caller.name, author=caller.name)
    return Withdrawn(withdrawn=len(ending.ended), in_active_model=ending.in_active_model)


@_routes.get("/v1/review")
def review(
    request: Request, caller: Analyst, count: Annotated[int, Query(ge=1, le=1000)] = 20
) -> list[ReviewItem]:
    """The recent files most worth a label, best first."""
    service = service_of(request)
    service.scanner.recorder.flush(_FLUSH_SECONDS)
    if not _one_review.acquire(blocking=False):
        raise RefusedError(503, "Another review list is being made.", "Try again shortly.")
    try:
        return review_list(service.site, count)
    finally:
        _one_review.release()


@_routes.get("/v1/drift")
def drift(request: Request, caller: Analyst) -> Drift:
    """Whether recent weeks still look like the active model's first ones."""
    return site_drift(service_of(request).site)


@_routes.get("/v1/health", dependencies=[Depends(with_role)])
def health(request: Request) -> Health:
    """`degraded` means that the daemon answers, and that an admin has something to mend."""
    service = service_of(request)
    classifier, problems = service.scanner.classifier(), service.problems()
    return Health(
        status="degraded" if problems else "ok",
        problems=list(map(as_text, problems)),
        model=classifier.number,
        scans_files=classifier.column_indices is not None,
        version=service.version,
    )


@_routes.get("/metrics", dependencies=[Depends(with_role)], response_class=Response)
async def metrics(request: Request) -> Response:
    """In Prometheus's text format."""
    return Response(service_of(request).metrics.text(), media_type=CONTENT_TYPE_LATEST)


@_routes.get("/openapi.json", dependencies=[Depends(with_role)], include_in_schema=False)
def description(request: Request) -> Any:
    """This API, in OpenAPI's form."""
    return request.app.openapi()
