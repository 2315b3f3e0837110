"""A sweep as curves. One parameter runs along the x axis, and the others make a curve each."""

import contextlib
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullFormatter

from gpumicro.render import sweep as sweep_view
from gpumicro.render.plots import style, ticks
from gpumicro.render.plots.style import GREY, SMALL_TYPE, literal, set_title
from gpumicro.render.sweep import Results
from gpumicro.results.bandwidth import Bandwidth, common_peak_gbps
from gpumicro.results.comparing import sweep_axes
from gpumicro.results.latency import Latency, timing_of
from gpumicro.results.sweep import Sweep, winners_by_work
from gpumicro.values import labels
from gpumicro.values.units import format_rate, format_size, format_tflops, format_time, parse_size
from gpumicro.values.wording import counted

_SIZE_PARAMETERS = ("size", "n")
_LOG_SCALE_RATIO = 50  # Times that differ by more than this factor get a logarithmic axis.
_LARGEST_X = 1 << 63  # A parameter that reaches this overflows int64, so it is drawn as text.
_HEADROOM = 1.06
_MOST_TICKED_VALUES = 12  # With more values than this, the ticks are round numbers instead.
_LONGEST_NAME_PT = 130
_MOST_KEYS_INSIDE = 5  # A longer legend goes beside the plot.
_MOST_KEYS = 20
_COLOURS = 10  # After so many curves, matplotlib's colours repeat, so the marker changes.
_MARKERS = "osD^v"


class _XAxis(NamedTuple):
    """The parameter along the x axis, and where on the axis each point of the sweep is.

    If the values are not numbers, `names` has them, and a position is an index into that.
    """

    parameter: str
    positions: Sequence[float]
    is_size: bool = False
    names: Sequence[str] = ()


class _YAxis(NamedTuple):
    unit: str
    label: str
    figure: Callable[[Bandwidth | Latency], float]


def draw(ax: Axes, sweep: Sweep) -> None:
    results = [point.result for point in sweep.points if point.result]
    if not results:
        raise ValueError("cannot plot this sweep, because every point of it failed")
    x_axis, y_axis = _choose_x_axis(sweep, results), _choose_y_axis(results)
    curves = _curves(sweep, x_axis)
    for number, (label, curve) in enumerate(curves.items()):
        xs, ys = [x for x, _ in curve], [y_axis.figure(result) for _, result in curve]
        marker = _MARKERS[number // _COLOURS % len(_MARKERS)]
        line, size = ("None", 6) if x_axis.names else ("-", 3.5)
        key = style.fitted(label, 1.5 * _LONGEST_NAME_PT)
        ax.plot(xs, ys, marker=marker, linestyle=line, markersize=size, label=key)
    _draw_legend_and_marks(ax, sweep, x_axis, y_axis, curves)

    _set_x_axis(ax, x_axis)
    ax.grid(axis="y", alpha=0.25)
    ax.set_ylabel(y_axis.label)
    if y_axis.unit == "s":
        _set_time_axis(ax, list(map(y_axis.figure, results)))
    else:
        _mark_peak(ax, y_axis.unit, results)
        _start_at_zero(ax)
    is_own_size = x_axis.parameter in _SIZE_PARAMETERS and results[0].size is not None
    if x_axis.is_size and is_own_size:
        _mark_caches(ax, results[0])
    set_title(ax, _title(results[0], y_axis, failed=len(sweep.points) - len(results)))


def _choose_x_axis(sweep: Sweep, results: Results) -> _XAxis:
    """Return the size if that varies, or else the last numeric parameter, or else the last one."""
    varying = sweep_axes.varying(sweep)
    size_parameters = [name for name in varying if name in _SIZE_PARAMETERS]
    sizes = {result.size for result in results}
    if size_parameters and len(sizes) > 1 and None not in sizes:
        positions = [(point.result and point.result.size) or math.nan for point in sweep.points]
        return _XAxis(size_parameters[-1], positions, is_size=True)

    numeric = []
    for name in varying:
        is_size = sweep_axes.counts_bytes(sweep, name)
        values = [_number(value, is_size) for value in sweep_axes.values(sweep, name)]
        if all(type(value) in (int, float) and abs(value) < _LARGEST_X for value in values):
            numeric.append(_XAxis(name, values, is_size))
    if numeric:
        preferred = [axis for axis in numeric if axis.is_size or axis.parameter in size_parameters]
        return (preferred or numeric)[-1]

    name = varying[-1] if varying else ""
    values = list(map(str, sweep_axes.values(sweep, name)))
    indexes = {value: index for index, value in enumerate(dict.fromkeys(values))}
    return _XAxis(name, [indexes[value] for value in values], names=list(indexes))


def _number(value: Any, is_size: bool) -> Any:
    """Return a parameter's value. A count of bytes is a number, even if it was given as text."""
    if is_size and isinstance(value, str):
        with contextlib.suppress(ValueError):
            return parse_size(value, least=0)
    return value


def _choose_y_axis(results: Results) -> _YAxis:
    """Return the rate of what bounds the work, if every result has one, and otherwise the time."""
    steady = sweep_view.is_steady(results)
    basis = ", from the steady time" if steady else ""

    def seconds(result: Bandwidth | Latency) -> float:
        return sweep_view.seconds(timing_of(result), steady=steady)

    def gbps(result: Bandwidth | Latency) -> float:
        return (result.nbytes or 0) / seconds(result) / 1e9

    def tflops(result: Bandwidth | Latency) -> float:
        return (timing_of(result).flops or 0) / seconds(result) / 1e12

    has_bytes = all(isinstance(result, Bandwidth) or result.nbytes for result in results)
    has_flops = all(timing_of(result).flops for result in results)
    if has_flops and (sweep_view.is_compute_bound(results) or not has_bytes):
        return _YAxis("TFLOP/s", f"TFLOP/s{basis}", tflops)
    if has_bytes:
        return _YAxis("GB/s", f"GB/s{basis}", gbps)
    return _YAxis("s", "steady time" if steady else "median time", seconds)


Curves = dict[str, list[tuple[float, Bandwidth | Latency]]]  # Each x and result, by their label.


def _curves(sweep: Sweep, x_axis: _XAxis) -> Curves:
    others = [name for name in sweep_axes.varying(sweep) if name != x_axis.parameter]
    texts = {name: sweep_axes.texts(sweep, name) for name in others}
    curves: Curves = {}
    for index, (point, x) in enumerate(zip(sweep.points, x_axis.positions, strict=True)):
        if point.result:
            label = ", ".join(f"{name}={texts[name][index]}" for name in others)
            curves.setdefault(label, []).append((x, point.result))
    return {label: sorted(curve, key=lambda pair: pair[0]) for label, curve in curves.items()}


def _draw_legend_and_marks(
    ax: Axes, sweep: Sweep, x_axis: _XAxis, y_axis: _YAxis, curves: Curves
) -> None:
    keys = list(ax.lines[-len(curves) :][:_MOST_KEYS]) if len(curves) > 1 else []
    if y_axis.unit == "GB/s":
        keys += _draw_ceilings(ax, curves, joined=not x_axis.names)
    best_ids = sweep_view.marks(sweep)
    best = [
        (x, y_axis.figure(point.result))
        for point, x in zip(sweep.points, x_axis.positions, strict=True)
        if point.result and id(point) in best_ids
    ]
    # The highest of some bandwidths is plain to see, and a curve's flat top would be all rings.
    is_timing = isinstance(sweep.best and sweep.best.result, Latency)
    if best and (is_timing or x_axis.names):
        label = "tied for the best" if len(best) > len(winners_by_work(sweep)) else "best"
        if any(timing_of(point.result).items > 1 for point in sweep.points if point.result):
            label += " time per item"
        ring: dict[str, Any] = {"color": "black", "markerfacecolor": "none", "markersize": 11}
        keys += ax.plot(*zip(*best, strict=True), "o", label=label, **ring)
    if not keys:
        return
    title = f"the first {_MOST_KEYS} of {len(curves)} curves" if len(curves) > _MOST_KEYS else None
    place: dict[str, Any] = {}
    if len(keys) > _MOST_KEYS_INSIDE:
        place = {"loc": "upper left", "bbox_to_anchor": (1, 1), "labelspacing": 0.3}
    names = [str(key.get_label()) for key in keys]
    ax.legend(keys, names, frameon=False, fontsize=SMALL_TYPE, title=title, **place)


def _draw_ceilings(ax: Axes, curves: Curves, *, joined: bool) -> list[Line2D]:
    """Draw each curve's ceiling, if it has one. Return one of those lines, for the legend."""
    lines = []
    for curve in curves.values():
        points = [
            (x, result.ceiling.gbps)
            for x, result in curve
            if isinstance(result, Latency) and result.ceiling
        ]
        if points:
            xs, ys = zip(*points, strict=True)
            lines += ax.plot(xs, ys, "_--" if joined else "_", color=GREY, label="ceiling")
    return lines[:1]


def _set_x_axis(ax: Axes, x_axis: _XAxis) -> None:
    is_elements = x_axis.is_size and x_axis.parameter == "n"
    ax.set_xlabel("size" if is_elements else literal(x_axis.parameter))
    if x_axis.names:
        _set_named_ticks(ax, x_axis.names)
        return
    values = sorted({x for x in x_axis.positions if not math.isnan(x)})
    steps = [after - before for before, after in itertools.pairwise(values)]
    is_evenly_spaced = len(steps) > 1 and math.isclose(min(steps), max(steps))
    if values[0] > 0 and not is_evenly_spaced:
        ax.set_xscale("log", base=2)
        powers = range(math.ceil(math.log2(values[0])), math.floor(math.log2(values[-1])) + 1)
        if len(values) > _MOST_TICKED_VALUES and len(powers) > 2:
            values = [2.0**power for power in powers]
    elif len(values) > _MOST_TICKED_VALUES and not x_axis.is_size:
        values = list(MaxNLocator(steps=[1, 2, 5, 10]).tick_values(values[0], values[-1]))
    ticks.set_ticks(ax, values, _size_tick if x_axis.is_size else ticks.plain_number)


def _size_tick(size: float) -> str:
    return format_size(round(size))


def _set_named_ticks(ax: Axes, names: Sequence[str]) -> None:
    shown = [style.fitted(name, _LONGEST_NAME_PT) for name in names]
    room_pt = style.size_pt(ax)[0] / len(names)
    ax.set_xlim(-0.5, len(names) - 0.5)
    slanted = 1.5 * max(map(style.width_pt, shown)) > room_pt
    ticks.set_ticks(ax, range(len(names)), lambda index: shown[round(index)], slanted=slanted)


def _mark_peak(ax: Axes, unit: str, results: Results) -> None:
    """Draw a line at the hardware's limit, if the results that know of one agree on it."""
    rooflines = [each.roofline for each in results if isinstance(each, Latency) and each.roofline]
    peaks = {each.peak_gbps if unit == "GB/s" else each.peak_tflops for each in rooflines}
    peak = peaks.pop() if len(peaks) == 1 else None
    if not rooflines:
        peak = common_peak_gbps(rate for rate in results if isinstance(rate, Bandwidth))
    if not peak:
        return
    ax.axhline(peak, color=GREY, linewidth=1)
    ax.annotate(
        f"peak, {format_rate(peak) if unit == 'GB/s' else format_tflops(peak)}",
        xy=(0, peak),
        xycoords=("axes fraction", "data"),
        xytext=(4, 3),
        textcoords="offset points",
        color=GREY,
    )


def _set_time_axis(ax: Axes, times: Sequence[float]) -> None:
    if max(times) > _LOG_SCALE_RATIO * min(times):
        ax.set_yscale("log")
        ax.yaxis.set_minor_formatter(NullFormatter())
    else:
        _start_at_zero(ax)
    ax.yaxis.set_major_formatter(lambda y, _: format_time(y) if y else "0")


def _start_at_zero(ax: Axes) -> None:
    _, top = ax.get_ylim()
    ax.set_ylim(0, top * _HEADROOM)


def _mark_caches(ax: Axes, result: Bandwidth | Latency) -> None:
    """Draw a line at each size where the data stops fitting in a cache."""
    conditions = timing_of(result).conditions
    if not (conditions and conditions.cache_bytes and result.route == "local"):
        return
    is_copy = isinstance(result, Bandwidth) and result.operation == "copy"
    bypasses_l1 = isinstance(result, Bandwidth) and not labels.is_host(result.device)
    at_top = isinstance(result, Latency)  # That is where a curve of latencies leaves room.
    for level, size in conditions.cache_bytes.items():
        if level == "L1" and bypasses_l1:
            continue
        if is_copy:  # The source and the destination share the cache.
            _mark_size(ax, size // 2, f"half of {level}", at_top=at_top)
        else:
            _mark_size(ax, size, level, at_top=at_top)


def _mark_size(ax: Axes, size: int, name: str, *, at_top: bool) -> None:
    left, right = ax.get_xlim()
    if not left < size < right:
        return
    ax.axvline(size, color=GREY, linestyle=":", linewidth=1)
    ax.annotate(
        f"{literal(name)}, {format_size(size)}",
        xy=(size, 0.98 if at_top else 0.02),
        xycoords=("data", "axes fraction"),
        xytext=(-2, 0),
        textcoords="offset points",
        rotation=90,
        ha="right",
        va="top" if at_top else "bottom",
        fontsize=SMALL_TYPE,
        color=GREY,
    )


def _title(result: Bandwidth | Latency, y_axis: _YAxis, failed: int) -> str:
    if isinstance(result, Bandwidth):
        quantity = result.operation
    elif y_axis.unit == "s":
        quantity = "time" if result.size is None else "latency"
    else:
        quantity = "speed"
    timing = timing_of(result)
    gpu_name = timing.conditions.gpu if timing.conditions else None
    title = f"{quantity} on {gpu_name or timing.device}"
    if failed:
        title += f" ({counted(failed, 'point')} failed)"
    return title
