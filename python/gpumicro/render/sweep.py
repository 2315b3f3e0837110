"""A sweep as a table, with one row for each point."""

import itertools
import re
from collections.abc import Iterator, Sequence

from gpumicro.render.parts.tables import Entry, Table, TableRow, as_entry
from gpumicro.results.bandwidth import Bandwidth
from gpumicro.results.comparing import sweep_axes
from gpumicro.results.latency import Latency, steady_or_median_s, timing_of
from gpumicro.results.sweep import Sweep, winners_by_work
from gpumicro.values.units import format_rate, format_tflops, format_time

_CLOCK_NAMES = {"events": "CUDA events", "wall": "the wall clock"}
_OPTIONAL_COLUMNS = ("mean", "p5", "p99")  # A narrow terminal loses them in this order.
_COLUMN_GAP = 2
_MOST_POINTS_NAMED = 3
_FIGURE = re.compile(r"\d[\d.,]*( ([KMGT]iB|bytes|[nµm]?s)\b)?")

Results = Sequence[Bandwidth | Latency]


def table(sweep: Sweep, width: int | None = None) -> Table:
    """Return the table, with only as many of the optional columns as fit into `width`."""
    results = [point.result for point in sweep.points if point.result]
    columns = _columns(results)
    whole = _table(sweep, columns)
    optional = list(_OPTIONAL_COLUMNS)
    if "bandwidth" in columns and "compute" in columns:
        optional.append("bandwidth" if is_compute_bound(results) else "compute")
    for name in optional:
        if width and name in columns and _width(whole) > width:
            del columns[name]
            whole = _table(sweep, columns)
    return whole


def is_steady(results: Results) -> bool:
    """Whether rates come from `steady_s`. They do only if all have one, so that all are alike."""
    return all(map(_has_steady_time, results))


def _has_steady_time(result: Bandwidth | Latency) -> bool:
    return isinstance(result, Latency) and result.steady_s is not None


def is_compute_bound(results: Results) -> bool:
    """Whether arithmetic bounds any of the timings, so that TFLOP/s says more than GB/s."""
    rooflines = (timing_of(result).roofline for result in results)
    return any(roofline and roofline.bound == "compute" for roofline in rooflines)


def seconds(timing: Latency, *, steady: bool) -> float:
    if steady:
        return steady_or_median_s(timing)
    return timing.median_s


def marks(sweep: Sweep) -> dict[int, str]:
    """Return "best" or "tie" by the id of each such point. A lone result gets no mark."""
    if sum(point.result is not None for point in sweep.points) < 2:
        return {}
    return {
        id(point): "tie" if place else "best"
        for winners in winners_by_work(sweep)
        for place, point in enumerate(winners)
    }


def _table(sweep: Sweep, columns: dict[str, list[str]]) -> Table:
    names = sweep_axes.varying(sweep)
    texts = [sweep_axes.texts(sweep, name) for name in names]
    values = [[column[position] for column in texts] for position in range(len(sweep.points))]
    best = marks(sweep)

    figures = zip(*columns.values(), strict=True)
    rows: list[TableRow] = []
    for point, own_values in zip(sweep.points, values, strict=True):
        row: list[Entry | str] = list(own_values)
        row += next(figures) if point.result else [Entry("FAILED", "red")]
        if id(point) in best:
            row.append(Entry(best[id(point)], "green"))
        rows.append(row)
    headings = [*names, *(columns or ["result"])]
    if best:
        headings.append("")
    notes = [*_messages(sweep, sweep_axes.point_names(sweep)), *_how_timed(sweep)]
    winners = winners_by_work(sweep)
    if len(winners) > 1:
        notes.append("Each amount of work has its own best.")
    if any(len(points) > 1 for points in winners):
        notes.append("A tie is within the noise of the best.")
    return Table("", headings, rows, len(names), notes)


def _width(table: Table) -> int:
    columns = itertools.zip_longest(table.headings, *table.rows, fillvalue="")
    widths = [max(len(as_entry(cell).text) for cell in column) for column in columns]
    return sum(widths) + _COLUMN_GAP * (len(widths) - 1)


def _columns(results: Results) -> dict[str, list[str]]:
    """Return the figures of the results, by heading. A column that says nothing is left out."""
    steady = is_steady(results)
    rows = [
        _bandwidth_figures(result) if isinstance(result, Bandwidth) else _figures(result, steady)
        for result in results
    ]
    headings = dict.fromkeys(heading for row in rows for heading in row)
    columns = {
        heading: [row.get(heading) or "-" for row in rows]
        for heading in headings
        if any(row.get(heading) for row in rows)
    }
    if all(timing_of(result).items == 1 for result in results):
        columns.pop("per item", None)
    clocks = list(map(_clock, results))
    if len(set(clocks)) > 1:  # A clock that all points share gets a note instead.
        columns["clock"] = [clock or "-" for clock in clocks]
    return columns


def _bandwidth_figures(result: Bandwidth) -> dict[str, str]:
    return {
        "bandwidth": format_rate(result.gbps),
        "of peak": f"{result.fraction_of_peak:.1%}" if result.fraction_of_peak else "-",
        "median": format_time(result.latency.median_s),
    }


def _figures(timing: Latency, steady: bool) -> dict[str, str]:
    """Return the figures of one timing, by heading. Those that it lacks are empty."""
    cost_s = seconds(timing, steady=steady)
    return {
        "median": format_time(timing.median_s),
        "mean": format_time(timing.mean_s),
        "p5": format_time(timing.p5_s),
        "p99": format_time(timing.p99_s),
        "per item": format_time(timing.per_item_s),
        "cycles": "" if timing.cycles is None else f"{timing.cycles:.0f}",
        "steady": "" if timing.steady_s is None else format_time(timing.steady_s),
        "bandwidth": format_rate(timing.nbytes / cost_s / 1e9) if timing.nbytes else "",
        "compute": format_tflops(timing.flops / cost_s / 1e12) if timing.flops else "",
        "of ceiling": f"{timing.fraction_of_ceiling:.1%}" if timing.fraction_of_ceiling else "",
    }


def _clock(result: Bandwidth | Latency) -> str | None:
    """Return the clock of a timed function. Measurements of memory do not show theirs."""
    if isinstance(result, Latency) and result.cycles is None and result.conditions:
        return result.conditions.clock
    return None


def _how_timed(sweep: Sweep) -> Iterator[str]:
    results = [point.result for point in sweep.points if point.result]
    clocks = set(map(_clock, results))
    if len(clocks) == 1 and (clock := clocks.pop()):
        yield f"Timed by {_CLOCK_NAMES[clock]}."
    if any(map(_has_steady_time, results)):
        basis = "the steady time plus the floor" if is_steady(results) else "the median"
        yield (
            "The steady time includes the cost of writing to memory, and leaves out the floor."
            f" Rates come from {basis}."
        )


def _messages(sweep: Sweep, point_names: Sequence[str]) -> Iterator[str]:
    """Yield each warning or reason for failure once, with the points that have it.

    Warnings that differ only in their numbers count as one.
    """
    groups: dict[str, dict[int, str]] = {}  # The message of each point, by the point's position.
    for position, point in enumerate(sweep.points):
        if point.result is None:
            groups.setdefault(point.reason or "", {})[position] = point.reason or ""
            continue
        for warning in point.result.warnings:
            groups.setdefault(_FIGURE.sub("#", warning), {})[position] = warning
    for messages in groups.values():
        named = list(messages)[:_MOST_POINTS_NAMED]
        subject = "; ".join(point_names[position] for position in named)
        if len(messages) == len(sweep.points):
            subject = "every point"
        elif len(messages) > len(named):
            subject += f" and {len(messages) - len(named)} more"
        if len(set(messages.values())) > 1:
            subject += " (with the figures of the first)"
        yield f"{subject}: {messages[named[0]]}"
