"""The plots that the simulation, the audit and a model's page have in common."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from matplotlib.axes import Axes
from matplotlib.image import AxesImage
from matplotlib.ticker import PercentFormatter

from vendor_kit.common.arrays import Floats

_MOST_NUMBERED = 13
_MOST_NAMED = 40
_NAME_LENGTH = 22


class Interval(Protocol):
    """Any rate that has a 95% interval."""

    @property
    def rate(self) -> float | None:
        """None if nothing was counted."""

    @property
    def low(self) -> float:
        """The interval's lower end."""

    @property
    def high(self) -> float:
        """The interval's upper end."""


@dataclass(frozen=True)
class Series:
    """One colour of bars."""

    name: str
    colour: str
    values: Sequence[Interval | None]


def shortened(name: str) -> str:
    """Names often differ only at the end."""
    half = _NAME_LENGTH // 2
    return name if len(name) <= _NAME_LENGTH else f"{name[:half]}…{name[1 - half :]}"


def as_percent(axes: Axes, *which: str) -> None:
    """Label an axis in percent."""
    for name in which:
        getattr(axes, f"{name}axis").set_major_formatter(PercentFormatter(1))


def interval_bars(axes: Axes, labels: Sequence[str], series: Sequence[Series]) -> None:
    """A group of horizontal bars for each label, with whiskers."""
    thickness = 0.76 / len(series)
    for place, each in enumerate(series):
        rows = np.arange(len(labels)) + (place - (len(series) - 1) / 2) * thickness
        rate, low, high = np.array(
            [
                (v.rate, v.low, v.high) if v and v.rate is not None else [np.nan] * 3
                for v in each.values
            ]
        ).T
        axes.barh(rows, np.nan_to_num(rate), thickness * 0.9, color=each.colour, label=each.name)
        axes.hlines(rows, low, high, color="#1c232b", linewidth=1)
        for row in rows[np.isnan(rate)]:
            axes.text(0, row, " too few to tell", color=each.colour, va="center", size=7)
    axes.set_yticks(range(len(labels)), labels)
    axes.set(xlim=(0, None), ylim=(len(labels) - 0.5, -0.5))
    axes.grid(False, axis="y")
    as_percent(axes, "x")


def heat_map(axes: Axes, overlap: Floats, names: Sequence[str]) -> AxesImage:
    """Numbers and names are drawn only while they can be read."""
    shown = np.where(np.eye(len(names), dtype=bool), np.nan, overlap)
    image = axes.imshow(shown, vmin=0, vmax=1, cmap="YlOrRd", interpolation="none")
    axes.grid(False)
    ticks = [shortened(name) for name in names] if len(names) <= _MOST_NAMED else []
    size = 9 if len(names) <= 2 * _MOST_NUMBERED else 7
    axes.set_xticks(range(len(ticks)), ticks, size=size)
    axes.set_yticks(range(len(ticks)), ticks, size=size)
    if max(map(len, ticks), default=0) > 4:
        axes.tick_params("x", labelrotation=90)
    if len(names) <= _MOST_NUMBERED:
        for (row, column), share in np.ndenumerate(shown):
            if not np.isnan(share):
                ink = "white" if share > 0.6 else "black"
                text = f"{100 * share:.0f}"
                axes.text(column, row, text, color=ink, ha="center", va="center", size=8)
    return image
