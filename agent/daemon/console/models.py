"""The site's models, and a candidate beside the model that it would replace."""

from dataclasses import dataclass
from typing import Literal

from fastapi import APIRouter, Request, Response

from agent.daemon.api.guard import refused_with, service_of
from agent.daemon.api.shapes import Number
from agent.daemon.console.pages import PAGE_SIZE, PageNumber, render
from agent.daemon.console.sessions import SignedIn
from agent.reports import model_list
from agent.reports.model_outcome import model_outcome
from agent.reports.model_report import ModelReport, model_report
from agent.store.site import Site
from agent.triage.files import FileSummary, summaries
from vendor_kit.gate.assessment import Assessment, HoldoutResult
from vendor_kit.gate.efficacy import Efficacy
from vendor_kit.gate.statistics import Rate

routes = APIRouter()
_EXAMPLES = 5
type _Kind = Literal["lost-malware", "new-alerts", "dropped-alerts", "suspects"]
_TITLES: dict[_Kind, str] = {
    "lost-malware": "Confirmed malware that only its label would still catch",
    "new-alerts": "Files that would begin to alert",
    "dropped-alerts": "Files that would stop alerting",
    "suspects": "Corrections most to blame",
}


@dataclass(frozen=True)
class _Compared:
    """One model's figures on the holdout. None stands for what was not measured."""

    number: int
    role: str
    efficacy: Efficacy | None
    standing: HoldoutResult | None
    is_base: bool = False

    def evaded(self, attacker: str) -> Rate | None:
        found = self.standing.evasion if self.standing else ()
        if self.is_base:  # every customer has it, so every attacker is a thief
            return found[-1].evaded if found else None
        return next((each.evaded for each in found if each.attacker == attacker), None)


@dataclass(frozen=True)
class _Flips:
    """Some of the files of one kind that an assessment names. Expired files are left out."""

    kind: _Kind
    title: str
    total: int
    files: list[FileSummary]


@routes.get("/models")
def every_model(request: Request, session: SignedIn) -> Response:
    """The newest first."""
    with service_of(request).site.database.reading() as connection:
        return render(request, "models.html", models=model_list.summaries(connection)[::-1])


@routes.get("/models/{number}")
def one_model(request: Request, session: SignedIn, number: Number) -> Response:
    """What the gate decided, what would change, and the command that approves it."""
    site = service_of(request).site
    with refused_with(404):
        report = model_report(site, number)
    if not (found := report.assessment):
        return render(request, "base_model.html", report=report)
    return render(
        request,
        "model.html",
        report=report,
        outcome=model_outcome(report, found),
        compared=_side_by_side(site, report, found),
        flips=[_flips(site, found, kind, 0, _EXAMPLES) for kind in _TITLES],
    )


@routes.get("/models/{number}/{kind}")
def flipped_files(
    request: Request, session: SignedIn, number: Number, kind: _Kind, page: PageNumber = 1
) -> Response:
    """All the files of one kind, where they can be labelled."""
    site = service_of(request).site
    with refused_with(404):
        found = model_report(site, number).assessment
    flips = _flips(site, found, kind, (page - 1) * PAGE_SIZE, PAGE_SIZE)
    more = flips.total > page * PAGE_SIZE
    return render(request, "flips.html", number=number, flips=flips, page=page, more=more)


def _side_by_side(site: Site, report: ModelReport, found: Assessment) -> list[_Compared]:
    """The kit's base, the model that was active if that is another, and this one."""
    with site.database.reading() as connection:
        listed = model_list.summaries(connection)
    kit = report.summary.kit_version
    base = max(m.model for m in listed if m.kind == "base" and m.model < report.number)
    roles = {m.model: "active" if m.state == "active" else "then active" for m in listed}
    role = f"the base, {roles[base]}" if report.gated_against == base else "the base"
    compared = [_Compared(base, role, found.base, found.base_on_holdout, is_base=True)]
    if report.gated_against is not None and report.gated_against != base:
        active = model_report(site, report.gated_against)
        # Figures from another kit's holdout cannot be set beside these.
        own = active.assessment if active.summary.kit_version == kit else None
        standing = own.candidate if own else None
        compared.append(_Compared(active.number, roles[active.number], found.active, standing))
    ours = found.candidate
    return [*compared, _Compared(report.number, report.summary.state, ours.efficacy, ours)]


def _flips(site: Site, found: Assessment | None, kind: _Kind, skip: int, most: int) -> _Flips:
    names: tuple[str, ...] = ()
    if found:
        names = {
            "lost-malware": found.lost_malware,
            "new-alerts": found.new_alerts,
            "dropped-alerts": found.dropped_alerts,
            "suspects": tuple(suspect.sha256 for suspect in found.suspects),
        }[kind]
    shown = names[skip : skip + most]
    with site.database.reading() as connection:
        files = sorted(summaries(connection, shown), key=lambda file: shown.index(file.sha256))
    return _Flips(kind, _TITLES[kind], len(names), files)
