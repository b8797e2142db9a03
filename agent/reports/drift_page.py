"""A model's drift as a page."""

from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from vendor_kit.common.pages import charts
from vendor_kit.common.pages.render import render_page
from vendor_kit.monitoring.alarm import Drift, Signal

_PANELS = (
    ("unreliable", "Unreliable verdicts", {Signal.MORE_UNRELIABLE}),
    ("flagged", "Files flagged", {Signal.MORE_FLAGGED, Signal.FEWER_FLAGGED}),
    ("score_shift", "Shift in scores", {Signal.SCORES}),
)


def drift_page(drift: Drift, site_name: str) -> bytes:
    """The drift report, as one HTML file."""
    return render_page(
        Path(__file__).with_name("drift.html"),
        f"Drift of model {drift.model}",
        drift=drift,
        site_name=site_name,
        plot=charts.chart(partial(_plot, drift), height=5.6) if drift.weeks else None,
    )


def _plot(drift: Drift, figure: Figure) -> None:
    starts = np.array([week.start for week in drift.weeks], "M8[D]")
    margin = np.timedelta64(84, "h")
    first = starts[[week.baseline for week in drift.weeks]]
    panels = figure.subplots(len(_PANELS), sharex=True)
    for axes, (key, title, signals) in zip(panels, _PANELS, strict=True):
        values = np.array([getattr(week, key) for week in drift.weeks], float)
        shifted = [bool(signals & set(week.signals)) for week in drift.weeks]
        axes.axvspan(first[0] - margin, first[-1] + margin, color="#eef1f4", label="first weeks")
        if (usual := getattr(drift.baseline, key, None)) is not None:
            axes.axhline(usual, color=charts.GREY, ls="--", linewidth=1, label="their level")
        axes.plot(starts, values, marker=".", color=charts.BLUE)
        axes.plot(starts[shifted], values[shifted], "o", color=charts.RED, label="shifted")
        axes.set(title=title, ylim=(0, 1.15 * np.nanmax([*values, 0.01])))
        if key != "score_shift":
            axes.yaxis.set_major_formatter(PercentFormatter(1))
    charts.date_axis(panels[-1])
    figure.legend(*panels[1].get_legend_handles_labels(), loc="outside upper right", ncols=3)
