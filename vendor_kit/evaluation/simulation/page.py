"""The simulation as a page."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from vendor_kit.common.pages import charts
from vendor_kit.common.pages.render import render_page
from vendor_kit.evaluation.plots import Series, as_percent, heat_map, interval_bars
from vendor_kit.evaluation.simulation.cohorts import HARDENED, SEED_ONLY, UNHARDENED, Cohort
from vendor_kit.evaluation.simulation.goals import goals
from vendor_kit.evaluation.simulation.results import Simulation
from vendor_kit.evaluation.simulation.transfer import Scenario, Source
from vendor_kit.gate.diversity import FEWEST_EVASIONS
from vendor_kit.kit.manifest import Manifest

_COLOURS = {HARDENED: charts.BLUE, UNHARDENED: charts.ORANGE, SEED_ONLY: charts.GREY}


def simulation_page(result: Simulation, manifest: Manifest) -> bytes:
    """One HTML file that works offline."""
    sections = []
    for source in Source:
        scenarios = [scenario for scenario in result.transfer if scenario.source is source]
        height = 1 + len(scenarios[0].attacks) * (0.14 + 0.11 * len(scenarios))
        sections.append((source, scenarios, charts.chart(partial(_transfer, scenarios), height)))
    return render_page(
        Path(__file__).with_name("simulation.html"),
        "What this kit will achieve at sites",
        result=result,
        manifest=manifest,
        goals=goals(result),
        fewest=FEWEST_EVASIONS,
        sections=sections,
        curve=charts.chart(partial(_curve, result), 3.2),
        efficacy=charts.chart(partial(_efficacy, result), 2.0),
        pairwise=charts.chart(partial(_pairwise, result), 3.3),
    )


def _transfer(scenarios: Sequence[Scenario], figure: Figure) -> None:
    axes = figure.subplots()
    series = [
        Series(f"sites {s.target}", _COLOURS[s.target], [a.transferred for a in s.attacks])
        for s in scenarios
    ]
    interval_bars(axes, [attack.label for attack in scenarios[0].attacks], series)
    axes.set(xlim=(0, 1), xlabel="Evasions that still pass (lower is better)")
    figure.legend(loc="outside upper right", ncols=len(series))


def _curve(result: Simulation, figure: Figure) -> None:
    axes = figure.subplots()
    counts = [step.corrections for step in result.corrections]
    for name, colour, points in (
        ("false alarms", charts.BLUE, [step.still_flagged for step in result.corrections]),
        ("misses", charts.RED, [step.still_missed for step in result.corrections]),
    ):
        if points[0].rows:
            axes.plot(counts, np.array([p.rate for p in points]), "o-", color=colour, label=name)
            low, high = [p.low for p in points], [p.high for p in points]
            axes.fill_between(counts, low, high, color=colour, alpha=0.13, linewidth=0)
            axes.legend()
    axes.set(title="The base's errors on unseen local files that remain", ylim=(0, 1.03))
    axes.set_xlabel("Corrections at each site")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    as_percent(axes, "y")


def _efficacy(result: Simulation, figure: Figure) -> None:
    cohorts: Sequence[Cohort] = result.hardening
    labels = ["the base", *(f"sites {cohort.name}" for cohort in cohorts)]
    titles = {"missed": "Malware missed", "false_positives": "Benign files flagged"}
    for axes, (rate, title) in zip(figure.subplots(1, 2, sharey=True), titles.items(), strict=True):
        values = [getattr(each, rate) for each in (result.base, *cohorts)]
        interval_bars(axes, labels, [Series(title, charts.SKY, values)])
        axes.set_title(title)


def _pairwise(result: Simulation, figure: Figure) -> None:
    names = ["base", *map(str, range(1, result.sites + 1))]
    panels = figure.subplots(1, len(result.pairwise))
    for axes, matrix in zip(panels, result.pairwise, strict=True):
        image = heat_map(axes, np.array(matrix.dice, float), names[: len(matrix.dice)])
        axes.set_title(f"Sites {matrix.name}")
        axes.set_xticks([])
    figure.colorbar(image, ax=panels, format=PercentFormatter(1), shrink=0.8)
