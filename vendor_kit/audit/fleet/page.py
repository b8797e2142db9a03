"""The audit as a page."""

from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from scipy.cluster.hierarchy import leaves_list, linkage

from vendor_kit.audit.fleet.results import FleetAudit, ModelFigures, SiteFinding, Together
from vendor_kit.common.pages import charts
from vendor_kit.common.pages.render import render_page
from vendor_kit.evaluation.plots import Series, as_percent, heat_map, interval_bars, shortened
from vendor_kit.gate.statistics import Rate

_MOST_BARS = 30
_TITLES = "Malware missed", "Benign files flagged", "Malware let in by an attack on the base"


def audit_page(audit: FleetAudit) -> bytes:
    """One HTML file that needs no other."""
    measured = {site.name: site.figures for site in audit.sites if site.figures}
    as_bars, together = len(measured) <= _MOST_BARS, audit.together
    against_base = overlap = None
    if measured:
        height = 1.3 + 0.26 * len(measured) if as_bars else 2.8
        against_base = charts.chart(partial(_against_base, audit, measured), height)
    if together and len(together.sites) > 1:
        overlap = charts.chart(partial(_overlap, together), min(7, 2.4 + 0.3 * len(together.sites)))
    sites_with: dict[SiteFinding, list[str]] = defaultdict(list)
    for site in audit.sites:
        for finding in site.findings:
            sites_with[finding].append(site.name)
    return render_page(
        Path(__file__).with_name("audit.html"),
        "Audit of the sites' models",
        audit=audit,
        findings=list(sites_with.items()),
        as_bars=as_bars,
        against_base=against_base,
        overlap=overlap,
    )


def _against_base(audit: FleetAudit, measured: dict[str, ModelFigures], figure: Figure) -> None:
    assert audit.base
    limits, evaded = audit.limits, audit.base_figures.with_base if audit.base_figures else None
    panels = zip(
        figure.subplots(1, 3, sharey=True),
        _TITLES,
        zip(*map(_rates, measured.values()), strict=True),
        (audit.base.missed.rate, audit.base.false_positives.rate, evaded.rate if evaded else None),
        (limits.missed, limits.false_positives, limits.gets_in),
        strict=True,
    )
    for axes, title, rates, base, limit in panels:
        if len(measured) <= _MOST_BARS:
            interval_bars(axes, list(map(shortened, measured)), [Series("", charts.SKY, rates)])
        else:
            _histogram(axes, [each.rate for each in rates if each and each.rate is not None])
        if base is not None and limit is not None:
            axes.axvline(base, color=charts.GREY, label="the base")
            axes.axvline(limit, color=charts.RED, linestyle="--", label="the limit")
        axes.set(title=title, xlim=(0, max(axes.get_xlim()[1], 1.05 * max(base or 0, limit or 0))))
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=2)


def _rates(figures: ModelFigures) -> tuple[Rate | None, ...]:
    return figures.efficacy.missed, figures.efficacy.false_positives, figures.with_base


def _histogram(axes: Axes, rates: list[float]) -> None:
    axes.hist(rates, bins=30, range=(0, max([0.01, *rates])), color=charts.SKY)
    axes.set_ylabel("Sites")
    axes.label_outer()
    as_percent(axes, "x")


def _overlap(together: Together, figure: Figure) -> None:
    """Sites that are alike stand side by side, so a group of them shows as a dark block."""
    dice = np.array(together.dice, float)
    distances = 1 - np.nan_to_num(dice[np.triu_indices(len(dice), 1)])
    order = leaves_list(linkage(distances, "average"))
    axes = figure.subplots()
    image = heat_map(axes, dice[np.ix_(order, order)], [together.sites[n] for n in order])
    figure.colorbar(image, format=PercentFormatter(1), shrink=0.8, label="Mistakes shared")
