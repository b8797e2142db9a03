"""The API's routes for past verdicts, open alerts, explanations and models."""

import math
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from pydantic_core import to_jsonable_python

from agent.daemon.api.guard import (
    FAILURES,
    Analyst,
    RoleFirst,
    refused_with,
    service_of,
)
from agent.daemon.api.shapes import BulkLabel, Hash, Number, SearchText, Withdrawn
from agent.explain.explain import explain
from agent.explain.subject import recorded_subject
from agent.reports.model_list import ModelSummary, summaries
from agent.reports.model_report import model_report
from agent.store import models
from agent.triage import alerts, bulk
from agent.triage.files import (
    FileList,
    FileRecord,
    file_record,
    find_files,
    parse_search,
    with_hash,
)
from agent.triage.traits import shared_traits
from vendor_kit.tables.words import label_number

routes = APIRouter(responses=FAILURES, route_class=RoleFirst)
_Limit = Annotated[int, Query(ge=1, le=1000)]
_Offset = Annotated[int, Query(ge=0, le=1_000_000)]


@routes.get("/v1/files")
def list_files(
    request: Request,
    caller: Analyst,
    query: SearchText = "",
    verdict: str | None = None,
    source: str | None = None,
    since: str | None = None,
    until: str | None = None,
    unlabelled: bool = False,
    limit: _Limit = 50,
    offset: _Offset = 0,
) -> FileList:
    """Past verdicts by hash, its start, or part of a name. The filters are `insitu files`'s."""
    with refused_with(422):
        search = parse_search(
            query, verdict=verdict, source=source, since=since, until=until, unlabelled=unlabelled
        )
    with service_of(request).reading() as connection:
        return find_files(connection, search, limit, offset)


@routes.get("/v1/files/{hash}/history")
def file_history(request: Request, caller: Analyst, digest: Hash) -> FileRecord:
    """Every sighting of a file, and how its verdict changed."""
    with service_of(request).reading() as connection, refused_with(404):
        return file_record(connection, with_hash(connection, digest))


@routes.get("/v1/files/{hash}/explain")
def explain_file(
    request: Request, caller: Analyst, digest: Hash, top: Annotated[int, Query(ge=1, le=100)] = 10
) -> dict[str, Any]:
    """Why the active model scores a file as it does, as `insitu explain --json` says it."""
    service = service_of(request)
    classifier = service.scanner.classifier()
    with service.reading() as connection:
        with refused_with(404):
            file = with_hash(connection, digest)
        subject = recorded_subject(connection, classifier, file.sha256)
        return _plain(explain(service.site, connection, classifier, subject, top).as_json())


@routes.get("/v1/alerts")
def list_alerts(
    request: Request, caller: Analyst, limit: _Limit = 50, offset: _Offset = 0
) -> alerts.AlertQueue:
    """Open alerts in clusters of look-alikes. Those like a benign correction come first."""
    with service_of(request).reading(clustered=True) as connection:
        return alerts.alert_queue(connection, limit, offset)


@routes.get("/v1/alerts/{cluster}")
def show_cluster(
    request: Request, caller: Analyst, cluster: Number, limit: _Limit = 50, offset: _Offset = 0
) -> dict[str, Any]:
    """A cluster's open alerts, and what they share."""
    service = service_of(request)
    classifier = service.scanner.classifier()
    with service.reading(clustered=True) as connection, refused_with(404):
        found = alerts.cluster_numbered(connection, cluster)
        members = find_files(connection, alerts.open_alerts(cluster=cluster), limit, offset)
        shared = shared_traits(connection, classifier, cluster)
    return _plain(vars(found) | vars(members) | {"shared": shared})


@routes.post("/v1/steps")
def label_in_bulk(request: Request, caller: Analyst, said: BulkLabel) -> bulk.Labelled:
    """Label files and clusters' open alerts in the caller's name, as one step."""
    as_of = math.inf if said.as_of is None else said.as_of
    selection = bulk.Selection(said.files, said.clusters, as_of=as_of)
    with service_of(request).site.database.writing() as connection:
        names, label = bulk.selected_files(connection, selection), label_number(said.label)
        return bulk.label_files(connection, names, label, caller.name, "api", said.note)


@routes.delete("/v1/steps/{step}")
def undo_step(request: Request, caller: Analyst, step: Number) -> Withdrawn:
    """Take back one of the caller's steps, and restore the labels that it replaced."""
    with service_of(request).site.database.writing() as connection, refused_with(404):
        ending = bulk.undo_step(connection, caller.name, step)
    return Withdrawn(withdrawn=len(ending.ended), in_active_model=ending.in_active_model)


@routes.get("/v1/models")
def list_models(request: Request, caller: Analyst) -> dict[str, list[ModelSummary]]:
    """Every model and its state, oldest first."""
    with service_of(request).site.database.reading() as connection:
        return {"models": summaries(connection)}


@routes.get("/v1/models/{number}")
def show_model(request: Request, caller: Analyst, number: Number) -> dict[str, Any]:
    """A model and what the gate found, as `insitu show --json` says it."""
    site = service_of(request).site
    with site.database.reading() as connection, refused_with(404):
        models.entry(connection, number)
    return _plain(model_report(site, number).as_json())


def _plain(fields: dict[str, Any]) -> dict[str, Any]:
    return dict(to_jsonable_python(fields, inf_nan_mode="null"))
