"""The queue of alerts, one cluster, and labelling what an analyst has chosen."""

from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError

from agent.daemon.api.guard import refused_with, service_of
from agent.daemon.api.shapes import BulkLabel, Number, SearchText
from agent.daemon.console.pages import PAGE_SIZE, PageNumber, go_to, render
from agent.daemon.console.sessions import Notice, OwnForm, SignedIn
from agent.triage import alerts, bulk
from agent.triage.files import find_files
from agent.triage.traits import shared_traits
from vendor_kit.common.wording import counted
from vendor_kit.tables.words import label_number

routes = APIRouter()
_LABELLED_SHOWN = 10


@routes.get("/alerts")
def queue(
    request: Request,
    session: SignedIn,
    q: SearchText = "",
    page: PageNumber = 1,
) -> Response:
    """Clusters of open alerts, or with a search the single alerts that match it."""
    q, offset = q.strip(), (page - 1) * PAGE_SIZE
    with service_of(request).reading(clustered=True) as connection:
        found = alerts.alert_queue(connection, 0 if q else PAGE_SIZE, 0 if q else offset)
        matches = q and find_files(connection, alerts.open_alerts(q), PAGE_SIZE, offset)
    more = matches.more if matches else found.total_clusters > offset + PAGE_SIZE
    return render(request, "alerts.html", queue=found, q=q, matches=matches, page=page, more=more)


@routes.get("/alerts/{number}")
def cluster(request: Request, session: SignedIn, number: Number, page: PageNumber = 1) -> Response:
    """A cluster's members, and what they share."""
    service, offset = service_of(request), (page - 1) * PAGE_SIZE
    classifier = service.scanner.classifier()
    with service.reading(clustered=True) as connection, refused_with(404):
        return render(
            request,
            "cluster.html",
            cluster=alerts.cluster_numbered(connection, number),
            traits=shared_traits(connection, classifier, number),
            members=find_files(connection, alerts.open_alerts(cluster=number), PAGE_SIZE, offset),
            labelled=alerts.labelled_members(connection, number, _LABELLED_SHOWN),
            as_of=alerts.alert_queue(connection, 0).as_of,
            page=page,
        )


@routes.post("/label")
def label(request: Request, session: SignedIn, form: OwnForm) -> Response:
    """Label the chosen files and clusters as one step."""
    given = {key: form[key] for key in ("label", "note", "as_of") if key in form}
    try:
        chosen = {"files": form.getlist("file"), "clusters": form.getlist("cluster")}
        said = BulkLabel.model_validate({**given, **chosen})
    except ValidationError as error:
        raise RequestValidationError(error.errors()) from error
    selection = bulk.Selection(
        said.files,
        said.clusters,
        matching=str(form.get("matching", "")),
        every_alert="every_alert" in form,
        as_of=said.as_of or 0,
    )
    with service_of(request).site.database.writing() as connection:
        names, number = bulk.selected_files(connection, selection), label_number(said.label)
        done = bulk.label_files(connection, names, number, session.name, "console", said.note)
    text, tone = f"Labelled {counted(done.labelled, 'file')} {said.label}.", "good"
    if done.disputed:
        text, tone = (
            f"{text} Another analyst disputes {done.disputed:,}, which still alert.",
            "warn",
        )
    elif not names:
        text, tone = "Nothing was labelled, because no file or open alert was selected.", "warn"
    elif not done.labelled:
        text, tone = f"Nothing changed: you had already said {said.label}.", "warn"
    return go_to(form.get("back"), session, Notice(text, done.step, tone))


@routes.post("/undo/{step}")
def undo(request: Request, session: SignedIn, form: OwnForm, step: Number) -> Response:
    """Take back one of the analyst's own steps."""
    with service_of(request).site.database.writing() as connection:
        ending = bulk.undo_step(connection, session.name, step)
    text = f"Took back {counted(len(ending.ended), 'label')}."
    if ending.restored:
        text += f" Restored {counted(len(ending.restored), 'earlier label')}."
    if ending.in_active_model:
        text += " The active model learnt from them, so ask an admin to retrain."
    return go_to(form.get("back"), session, Notice(text))
