"""Draw a figure with Matplotlib, as a PDF file and as SVG for the page.

A chart holds the means and spreads that its CSV file gives, some of them paired or weighted, so
seaborn would have nothing left to compute.
"""

import io
import math
import re
import textwrap
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from deferkit.core.files import atomic_path
from deferkit.report.chart import Axis, Chart, Line
from deferkit.report.layout import MOST_CATEGORIES, Layout, Panel, categories, lay_out
from deferkit.report.looks import Look, looks_of
from deferkit.report.settings import Settings
from deferkit.report.wording import printable, setting_phrases, shortened

_GUIDE = "#8a939e"
_MOST_MARKERS = 15
# A full figure's width in inches, the characters that fit across it, and a legend key's share.
_WIDTH, _LINE_LENGTH, _HANDLE_LENGTH = 10.5, 140, 9
_SINGLE_WIDTH = 5.0
_STYLE = {
    # A class called "$5 to $10" is text, not a formula.
    "text.parse_math": False,
    "svg.fonttype": "none",
    "pdf.fonttype": 42,
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "axes.titlesize": 8.5,
    # Left to Matplotlib, finding a place for the titles takes a tenth of the time.
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _GUIDE,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e8ebef",
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "lines.markersize": 4.5,
    "legend.frameon": False,
    "savefig.transparent": True,
    "legend.handlelength": 3.2,
    "hatch.linewidth": 0.6,
}


def draw(chart: Chart, among: Sequence[Settings], pdf: Path) -> tuple[str, int]:
    """Write the PDF, and return the same figure as an `<svg>` element, with its count of panels."""
    # Each figure has its own salt, because the page holds all their ids together.
    style = {**_STYLE, "svg.hashsalt": chart.name}
    with matplotlib.style.context(["default", style]), warnings.catch_warnings():
        # The browser draws SVG text with its own fonts, which cover more scripts than ours.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = figure_of(chart, among)
        svg = io.StringIO()
        no_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(svg, format="svg", metadata=no_metadata)
        # The positions are settled, and finding them is half the cost of saving.
        figure.set_layout_engine(None)
        with atomic_path(pdf) as scratch:
            figure.savefig(scratch, metadata={"Title": chart.title, "CreationDate": None})
    element = "<svg" + svg.getvalue().partition("<svg")[2]
    return re.sub(r'<g id="[^"]*"', "<g", element), len(figure.axes)


def figure_of(chart: Chart, among: Sequence[Settings]) -> Figure:
    """`among` are the settings of the whole report, whose figures share their colours."""
    layout = lay_out(chart)
    count = len(layout.panels)
    columns = 2 if count == 4 or (count > 1 and chart.x.scale == "category") else min(count, 3)
    rows = math.ceil(count / columns)
    looks = looks_of(layout.legend, among, chart.coloured_by)
    figure = _figure_with_legend(layout, _legend_handles(chart, layout, looks), rows)
    first = None
    one_task = len({panel.settings.get("data") for panel in layout.panels}) == 1
    # Stages differ in their length and in their loss.
    is_alike = not chart.is_by_stage
    lines = [line for panel in layout.panels for _, line in panel.lines if not line.is_flat]
    xs = [x for line in lines for x, _ in line.points]
    sizes = sorted(set(xs)) if chart.x.scale == "size" else []
    is_log = (
        bool(sizes) and sizes[0] >= 0 and 0 < 8 * min(filter(None, sizes), default=0) <= sizes[-1]
    )
    seeds = max(line.seeds for panel in layout.panels for _, line in panel.lines)
    x_label = chart.x.label + (" (log scale)" if is_log else "")
    draw_panel = _draw_bars if chart.x.scale == "category" else _draw_lines
    for position, panel in enumerate(layout.panels):
        axes = figure.add_subplot(
            rows,
            columns,
            position + 1,
            sharex=first if is_alike and chart.x.scale != "category" else None,
            sharey=first if is_alike and one_task else None,
        )
        first = first or axes
        title = _wrapped(
            setting_phrases(panel.settings), _LINE_LENGTH // columns if count > 1 else 60
        )
        axes.set_title(title, loc="left")
        axes.set_xlabel(x_label if position + columns >= count else "")
        axes.set_ylabel(chart.y.label if position % columns == 0 else "")
        if chart.x.scale == "size":
            _scale_sizes(axes, sizes, is_log)
        elif names := chart.x.names:
            _name_ticks(axes, names)
        draw_panel(axes, chart, panel, looks, seeds)
    notes = [layout.left_out] if layout.left_out else []
    if any(y.seeds < seeds for p in layout.panels for _, line in p.lines for _, y in line.points):
        mark = "pale bar" if chart.x.scale == "category" else "hollow marker"
        notes.append(f"A {mark} is a mean over fewer than {seeds} seeds.")
    if notes:
        figure.supxlabel(_wrapped([" ".join(notes)], 75), fontsize=8, color="#59636e")
    return figure


def _figure_with_legend(layout: Layout, handles: list[Artist], rows: int) -> Figure:
    """An empty figure with its legend on top, where a narrow window still shows it."""
    width = _SINGLE_WIDTH if len(layout.panels) == 1 else _WIDTH
    room = int(_LINE_LENGTH * width / _WIDTH)
    labels = [
        _wrapped(setting_phrases(entry), min(70, room - _HANDLE_LENGTH)) for entry in layout.legend
    ]
    longest = max(len(line) for label in labels for line in label.split("\n")) + _HANDLE_LENGTH
    columns = min(len(labels), 4, room // longest)
    legend_height = 0.2 * math.ceil(sum(label.count("\n") + 1 for label in labels) / columns)
    figure = Figure(figsize=(width, 2.8 * rows + 0.4 + legend_height), layout="constrained")
    if any(labels):
        figure.legend(handles, labels, loc="outside upper left", ncols=columns)
    return figure


def _wrapped(phrases: list[str], width: int) -> str:
    return textwrap.fill(", ".join(phrases), width, max_lines=4, break_on_hyphens=False)


def _legend_handles(chart: Chart, layout: Layout, looks: list[Look]) -> list[Artist]:
    if chart.x.scale == "category":
        return [Patch(**_bar_style(look)) for look in looks]
    examples = dict(pair for panel in layout.panels for pair in panel.lines)
    return [Line2D([], [], **_line_style(examples[n], look)) for n, look in enumerate(looks)]


def _line_style(line: Line, look: Look) -> dict[str, Any]:
    style = {"color": look.colour, "linestyle": look.linestyle(line.is_flat)}
    if line.is_flat or not look.marker:
        return {**style, "linewidth": 1.3}
    if line.marked or len(line.points) > _MOST_MARKERS:
        every = math.ceil(len(line.points) / 5)
        return {**style, "marker": look.marker if look.variant else "", "markevery": every}
    return {**style, "marker": look.marker}


def _bar_style(look: Look) -> dict[str, Any]:
    return {"facecolor": look.colour, "edgecolor": "white", "linewidth": 0, "hatch": look.hatch}


def _heights(line: Line, axis: Axis) -> np.ndarray:
    """The means, and the spreads. One seed has no spread, which is not a spread of zero."""
    return np.array([(y.mean, y.spread) for _, y in line.points], float).T * axis.factor


def _draw_lines(axes: Axes, chart: Chart, panel: Panel, looks: list[Look], most: int) -> None:
    for entry, line in panel.lines:
        colour, style = looks[entry].colour, _line_style(line, looks[entry])
        y, spread = _heights(line, chart.y)
        fewer = np.array([summary.seeds < most for _, summary in line.points])
        hollow: Any = {"color": colour, "marker": looks[entry].marker or "o", "mfc": "white"}
        if line.is_flat:
            axes.axhline(y[0], **style | (hollow | {"clip_on": False} if fewer[0] else {}))
            if spread[0] > 0:
                axes.axhspan(*(y + [-1, 1] * spread), color=colour, alpha=0.1, linewidth=0)
            continue
        places = [chart.x.names.index(x) if chart.x.names else x for x, _ in line.points]
        x = np.array(places) * chart.x.factor
        axes.plot(x, y, **style)
        margins = np.array([summary.margin for _, summary in line.points]) * chart.y.factor
        reach = np.where(np.isnan(spread), np.nan, margins) if chart.band == "interval" else spread
        # The baselines' bands would grey out the whole panel.
        if looks[entry].marker:
            _draw_band(axes, x, y, reach, np.minimum(reach, spread), colour)
        if fewer.any():
            every = math.ceil(fewer.sum() / _MOST_MARKERS)
            axes.plot(x[fewer], y[fewer], **hollow, linestyle="", markevery=every)
        if line.marked:
            at = 100 * np.array(line.marked)
            axes.plot(*at, "D", color=colour, markersize=7, markeredgecolor="white", zorder=3)
    if chart.guide == "zero":
        axes.axhline(0, color=_GUIDE, linewidth=1, zorder=1)
    elif chart.guide == "diagonal":
        axes.plot([0, 100], [0, 100], ":", color=_GUIDE, zorder=1)
    if chart.x.scale == "count":
        axes.xaxis.set_major_locator(
            MaxNLocator(5, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)
        )
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))


def _draw_band(
    axes: Axes, x: np.ndarray, y: np.ndarray, reach: np.ndarray, room: np.ndarray, colour: str
) -> None:
    """The axis grows only by `room`, since a t interval from few seeds would flatten the lines."""
    limits = axes.dataLim.frozen()
    # A point with no neighbour that has a spread gets a whisker, as it can have no band.
    known = np.pad(np.isfinite(reach), 1)
    if (known[1:] & known[:-1]).any():
        axes.fill_between(x, y - reach, y + reach, color=colour, alpha=0.13, linewidth=0)
    if (alone := known[1:-1] & ~known[2:] & ~known[:-2]).any():
        axes.vlines(x[alone], (y - reach)[alone], (y + reach)[alone], color=colour, linewidth=1)
    axes.dataLim.set(limits)
    axes.update_datalim([*zip(x, y - room, strict=True), *zip(x, y + room, strict=True)])


def _scale_sizes(axes: Axes, sizes: list[float], is_log: bool) -> None:
    if is_log and not sizes[0]:
        axes.set_xscale("symlog", linthresh=sizes[1])
    elif is_log:
        axes.set_xscale("log")
        steps = (1,) if sizes[-1] > 200 * sizes[0] else (1, 3)
        axes.xaxis.set_major_locator(LogLocator(subs=steps))
        axes.xaxis.set_minor_locator(NullLocator())
    else:
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    # The swept values themselves are the ticks, where they have room.
    gaps = np.diff(axes.xaxis.get_transform().transform(np.array(sizes, float)))
    if len(gaps) and 7 * gaps.min() > gaps.sum():
        axes.set_xticks(sizes)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda size, _: f"{size:,.10g}"))


def _draw_bars(axes: Axes, chart: Chart, panel: Panel, looks: list[Look], most: int) -> None:
    names = categories(panel)[:MOST_CATEGORIES]
    width = 0.8 / len(panel.lines)
    for slot, (entry, line) in enumerate(panel.lines):
        bars = [
            (names.index(name) - 0.4 + slot * width, mean, spread)
            for (name, _), mean, spread in zip(line.points, *_heights(line, chart.y), strict=True)
            if name in names
        ]
        # With a patch for each bar, as pandas draws them, a full figure takes half as long again.
        outlines = [[(x, 0), (x, y), (x + width, y), (x + width, 0)] for x, y, _ in bars]
        alpha = 1 if line.seeds == most else 0.4
        axes.add_collection(PolyCollection(outlines, alpha=alpha, **_bar_style(looks[entry])))
        lefts, means, spreads = np.array(bars).reshape(-1, 3).T
        axes.vlines(lefts + width / 2, means - spreads, means + spreads, "#1f2933", linewidth=0.6)
    _name_ticks(axes, names)
    axes.set_ylim(0, 103)


def _name_ticks(axes: Axes, names: Sequence[str]) -> None:
    labels = [shortened(printable(name), 21) for name in names]
    is_crowded = len(labels) * max(map(len, labels)) > 40
    slant: dict[str, Any] = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(range(len(names)), labels, **(slant if is_crowded else {}))
    axes.set_xlim(-0.6, len(names) - 0.4)
    axes.grid(visible=False, axis="x")
