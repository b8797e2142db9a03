"""Charts in one style, embedded as SVG images, in which a browser runs no script."""

import base64
import io
import re
import warnings
from collections.abc import Callable

import matplotlib
from cycler import cycler
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

# Okabe and Ito's colours, which stay apart for colour-blind readers.
BLUE, RED, GREEN, ORANGE, PINK, SKY, GREY = COLOURS = (
    "#0072b2",
    "#d55e00",
    "#009e73",
    "#e69f00",
    "#cc79a7",
    "#56b4e9",
    "#66707a",
)

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def chart(draw: Callable[[Figure], object], height: float = 3.6, width: float = 9.6) -> str:
    """Call `draw` on a blank figure (sizes in inches); return it for the `figure` macro."""
    stream = io.StringIO()
    style = matplotlib.rc_context(
        {
            "axes.axisbelow": True,
            "axes.edgecolor": "#9aa3ad",
            "axes.grid": True,
            "axes.prop_cycle": cycler(color=COLOURS),
            "axes.spines.right": False,
            "axes.spines.top": False,
            "axes.titlelocation": "left",
            "axes.titlesize": 11,
            "grid.color": "#e6e9ed",
            "legend.frameon": False,
            "svg.fonttype": "none",
            "svg.hashsalt": "insitu",
            "text.parse_math": False,
        }
    )
    with style, warnings.catch_warnings():
        # The browser draws the text, so glyphs that matplotlib's font lacks do not matter.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(width, height), layout="constrained")
        draw(figure)
        figure.savefig(stream, format="svg", metadata={"Date": None, "Creator": None})
    image = _NOT_XML.sub("\ufffd", stream.getvalue()).encode("utf-8", "backslashreplace")
    return "data:image/svg+xml;base64," + base64.b64encode(image).decode()


def date_axis(axes: Axes) -> None:
    """Few enough dates along the bottom that they never overlap."""
    locator = AutoDateLocator(minticks=2, maxticks=8)  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
