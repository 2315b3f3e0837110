"""A comparison as one row for each difference: its speed, its interval, and the noise."""

import math
import textwrap
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from gpumicro.render import comparison as comparison_view
from gpumicro.render import verdicts
from gpumicro.render.plots import style, ticks
from gpumicro.render.plots.style import AMBER, GREEN, GREY, RED, literal
from gpumicro.results.comparison import Comparison, Difference
from gpumicro.values.units import format_figure

_LOG_SCALE_RATIO = 4  # Speeds that differ by more than this factor get a logarithmic axis.
_LEAST_MARGIN = 0.005
_NAME_SHARE = 0.4  # A name may be this wide, as a share of the axes.
_COLOURS = {"same": "#444444", "faster": GREEN, "slower": RED, "unknown": AMBER}
_STATUS_COLOURS = {"pass": GREEN, "fail": RED, "inconclusive": AMBER}
_TITLE_CHARACTER_PT = 7.5  # Generous, because the names take a part of the width.
_BAND_COLOUR = "#dddddd"


def figure_size(comparison: Comparison) -> tuple[float, float]:
    return 9.0, 1.9 + 0.3 * min(len(comparison.differences), comparison_view.MOST_CHANGES)


def draw(ax: Axes, comparison: Comparison) -> None:
    if not comparison.differences:
        raise ValueError("cannot plot this comparison, because it compared no figures")
    shown = comparison_view.most_changed(comparison.differences)
    names = comparison_view.row_names(comparison, shown)
    is_first = [comparison_view.is_reference(comparison, each) for each in shown]
    ax.axvline(1, color=GREY, linewidth=1)
    outcomes, colours = [], []
    for row, difference in enumerate(shown):
        figure = format_figure(difference.value, difference.unit)
        if is_first[row]:
            colours.append(GREY)
            outcomes.append(f"{figure}, the reference")
        else:
            colours.append(_COLOURS[difference.verdict])
            verdict = comparison_view.verdict(difference).text
            outcomes.append(f"{figure}, {difference.ratio:.3f}x, {verdict}")
            _draw_ranges(ax, row, difference, colours[-1])
        ax.plot(difference.ratio, row, "o", color=colours[-1], markersize=5)

    size = style.type_size_for_rows(ax, len(shown))
    room_pt = _NAME_SHARE * style.size_pt(ax)[0]
    ax.set_ylim(len(shown) - 0.5, -0.5)
    ax.set_yticks(range(len(shown)), [style.fitted(name, room_pt, size) for name in names])
    ax.tick_params(axis="y", length=0, labelsize=size)
    ax.grid(axis="y", alpha=0.2)
    for row, (outcome, colour) in enumerate(zip(outcomes, colours, strict=True)):
        where = ax.get_yaxis_transform()
        ax.text(1.02, row, outcome, transform=where, va="center", fontsize=size, color=colour)
    _set_speed_axis(ax, comparison)
    style.set_notes(ax, _notes(comparison, shown))
    _set_title(ax, comparison)


def _draw_ranges(ax: Axes, row: int, difference: Difference, colour: str) -> None:
    if difference.noise and difference.noise < 1:
        slowest, fastest = 1 - difference.noise, 1 / (1 - difference.noise)
        ax.barh(row, fastest - slowest, left=slowest, height=0.7, color=_BAND_COLOUR)
    if difference.interval:
        ax.plot(difference.interval, [row, row], "|-", color=colour, markersize=9)


def _set_speed_axis(ax: Axes, comparison: Comparison) -> None:
    lowest, highest = ax.dataLim.intervalx
    if lowest > 0 and highest > _LOG_SCALE_RATIO * lowest:
        ax.set_xscale("log", base=2)
        ax.set_xlim(lowest / 1.2, highest * 1.2)
        powers = range(math.ceil(math.log2(lowest / 1.2)), math.floor(math.log2(highest * 1.2)) + 1)
        speeds = [2.0**power for power in powers]
    else:
        margin = max(0.06 * (highest - lowest), _LEAST_MARGIN)
        ax.set_xlim(lowest - margin, highest + margin)
        speeds = list(MaxNLocator(9, steps=[1, 2, 5, 10]).tick_values(*ax.get_xlim()))
    ticks.set_ticks(ax, speeds, lambda speed: f"{speed:.4g}x")
    references = {difference.against for difference in comparison.differences}
    reference = references.pop() if len(references) == 1 else "the reference"
    reference = style.fitted(reference, _NAME_SHARE * style.size_pt(ax)[0])
    ax.set_xlabel(f"speed relative to {reference} (right is faster)")


def _notes(comparison: Comparison, shown: Sequence[Difference]) -> list[str]:
    notes = ["A speed in the grey band is a tie: the band is the allowance for noise."]
    if any(difference.interval for difference in shown):
        notes.append("The line through a point is the 99% interval of that speed.")
    if len(shown) < len(comparison.differences):
        total = len(comparison.differences)
        notes.append(f"Of {total:,} figures, these {len(shown)} are slower or changed the most.")
    if comparison.warnings:
        notes.append("The comparison has warnings: print it to read them.")
    return notes


def _set_title(ax: Axes, comparison: Comparison) -> None:
    if not verdicts.has_verdict(comparison):
        style.set_title(ax, f"Compared by {comparison.differences[0].figure}")
        return
    columns = int(style.size_pt(ax)[0] / _TITLE_CHARACTER_PT)
    lines = textwrap.wrap(verdicts.line(comparison), columns, max_lines=3, placeholder=" …")
    title = "\n".join(map(literal, lines))
    ax.set_title(title, loc="left", fontsize=10, color=_STATUS_COLOURS[comparison.status])
