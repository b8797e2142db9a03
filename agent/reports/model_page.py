"""One model as a page, for the admin who must approve or reject it."""

from functools import partial
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from agent.reports.model_list import AWAITING
from agent.reports.model_outcome import model_outcome
from agent.reports.model_report import ModelReport
from vendor_kit.common.pages import charts
from vendor_kit.common.pages.render import render_page
from vendor_kit.evaluation.plots import Series, interval_bars
from vendor_kit.evaluation.sharing import worst_transfer
from vendor_kit.gate.assessment import Assessment, HoldoutResult
from vendor_kit.gate.checks import Tolerances
from vendor_kit.gate.diversity import FEWEST_EVASIONS
from vendor_kit.gate.statistics import Rate

_LISTED = 200


def model_page(report: ModelReport) -> bytes:
    """The report as one HTML file that needs no other."""
    found, findings = report.assessment, report.manifest.findings
    name = f"Model {report.summary.model}"
    measured: dict[str, object] = {}
    if found and findings:
        attacks = found.candidate.transfer
        measured = {
            "outcome": model_outcome(report, found),
            "errors": charts.chart(
                partial(_errors, name, found, report.manifest.recipe.margins), 1.7
            ),
            "transfer": attacks
            and charts.chart(
                partial(_transfer, name, found.candidate, findings.seed_only),
                1 + 0.34 * len(attacks),
            ),
        }
    return render_page(
        Path(__file__).with_name("model_page.html"),
        name,
        report=report,
        awaiting=report.summary.state == AWAITING,
        fewest=FEWEST_EVASIONS,
        listed=_LISTED,
        **measured,
    )


def _errors(name: str, found: Assessment, margins: Tolerances, figure: Figure) -> None:
    titles = {"missed": "Malware missed", "false_positives": "Benign files flagged"}
    for axes, (kind, title) in zip(figure.subplots(1, 2, sharey=True), titles.items(), strict=True):
        rates = [getattr(each, kind) for each in (found.base, found.candidate.efficacy)]
        interval_bars(axes, ["The base", name], [Series("", charts.SKY, rates)])
        limit = (rates[0].rate or 0) + getattr(margins, kind)
        axes.axvline(limit, color=charts.RED, linestyle="--")
        axes.set(title=title, xlim=(0, max(axes.get_xlim()[1], 1.05 * limit)))
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))


def _transfer(name: str, ours: HoldoutResult, seed_only: HoldoutResult, figure: Figure) -> None:
    def quoted(standing: HoldoutResult) -> list[Rate | None]:
        rates = {attack.label: [attack.transferred] for attack in standing.transfer}
        return [worst_transfer(rates.get(attack.label, ())) for attack in ours.transfer]

    axes = figure.subplots()
    series = [
        Series(name, charts.BLUE, quoted(ours)),
        Series("The base, trained again with another seed", charts.GREY, quoted(seed_only)),
    ]
    interval_bars(axes, [attack.label for attack in ours.transfer], series)
    axes.set(xlim=(0, 1), xlabel="Evasions of the base that still pass (lower is better)")
    figure.legend(loc="outside upper right", ncols=3)
