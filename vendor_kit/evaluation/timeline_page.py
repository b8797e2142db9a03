"""The timeline as a page."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from vendor_kit.common.pages import charts
from vendor_kit.common.pages.render import render_page
from vendor_kit.evaluation.bench import FOLDS
from vendor_kit.evaluation.strategy_names import DESCRIPTIONS, Strategy
from vendor_kit.evaluation.timeline import Timeline

_PANELS = {
    "With an analyst's labels": (
        Strategy.INSITU,
        Strategy.UNCERTAINTY,
        Strategy.REVIEW,
        Strategy.FULL,
    ),
    "With no labels": (
        Strategy.REJECT,
        Strategy.POOL,
        Strategy.REJECT_QUARTILE,
        Strategy.POOL_FIXED,
    ),
}


def timeline_page(timeline: Timeline, sources: Sequence[str]) -> bytes:
    """One HTML file that works offline."""
    played = {result.strategy for result in timeline.strategies}
    return render_page(
        Path(__file__).with_name("timeline.html"),
        "Decay over time",
        timeline=timeline,
        sources=sources,
        descriptions=DESCRIPTIONS,
        decay=charts.chart(partial(_decay, timeline)),
        panels={
            title: charts.chart(partial(_strategies, timeline, members), height=3.2)
            for title, members in _PANELS.items()
            if played & set(members)
        },
    )


def _plot(axes: Axes, timeline: Timeline, values: Sequence[float | None], **style: str) -> None:
    months = np.array([slot.start for slot in timeline.slots], "M8[D]")
    axes.plot(months, np.array(values, float), marker=".", markersize=4, linewidth=1.4, **style)  # type: ignore[arg-type]
    charts.date_axis(axes)


def _decay(timeline: Timeline, figure: Figure) -> None:
    frozen = timeline.strategies[0]
    panels = figure.subplot_mosaic("fr;fp", width_ratios=(2, 1))
    _plot(panels["f"], timeline, frozen.f1, label="tested on later files", color=charts.BLUE)
    if timeline.cross_validated_f1 is not None:
        label = f"{FOLDS}-fold cross-validation"
        panels["f"].axhline(timeline.cross_validated_f1, color=charts.RED, ls="--", label=label)
    panels["f"].set(title="F1 of the frozen model", ylim=(0, 1.02))
    panels["f"].legend(loc="lower left")
    for key, title, values in (
        ("r", "Malware caught", frozen.recall),
        ("p", "False-positive rate", frozen.false_positive_rate),
    ):
        _plot(panels[key], timeline, values, color=charts.BLUE)
        panels[key].set(title=title, ylim=(0, 1.1 * max(value or 0.001 for value in values)))
        panels[key].yaxis.set_major_formatter(PercentFormatter(1))


def _strategies(timeline: Timeline, members: Sequence[Strategy], figure: Figure) -> None:
    axes = figure.subplots()
    colours = dict(zip(members, charts.COLOURS, strict=False)) | {Strategy.FROZEN: charts.GREY}
    for result in timeline.strategies:
        if colour := colours.get(result.strategy):
            _plot(axes, timeline, result.f1, label=result.strategy, color=colour)
    axes.set(title="F1", ylim=(None, 1.02))
    figure.legend(loc="outside right center")
