"""Many kernels on one roofline, beside a list of each one's share of its roof."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from gpumicro.limits import datasheets
from gpumicro.render.plots import roofline as roofline_plot
from gpumicro.render.plots import style
from gpumicro.render.plots.kernels import Kernel, why_not_drawn
from gpumicro.render.plots.point_labels import PointLabels
from gpumicro.render.plots.style import BLUE, GREEN, GREY, RED, SMALL_TYPE, literal, set_title
from gpumicro.results.roofline import Roofline
from gpumicro.values.units import format_rate, format_tflops, format_time

_ROOF_COLOURS = (BLUE, "#d9730d", GREEN, "#8e54c4", "#0e9aa7", "#b5478f", "#8a6d1f")
_MOST_NAMED_POINTS = 14  # More points than this show only their numbers in the list.
_LABEL_WIDTH_PT = 100
_ROOM = 3  # The axes go beyond the outermost points by this factor.
_FULL_LIST = 12  # With fewer kernels, the list is less tall than the plot.
_PLOT_WIDTH, _LIST_WIDTH = 0.52, 0.45  # These are shares of the whole width.
_TEXT_WIDTH, _FIGURES_WIDTH = 0.92, 0.66  # The most that they may take of a row of the list.

Colours = dict[float | None, str]  # By compute peak.


def figure_size(kernels: Sequence[Kernel]) -> tuple[float, float]:
    list_height = 1.3 + 0.22 * len(kernels)
    if any(map(_has_point, kernels)):
        return 12.5, max(list_height, 5.0)
    return 8.0, list_height + 0.3


def draw(ax: Axes, kernels: Sequence[Kernel]) -> None:
    """Draw the plot and the list inside `ax`. If no kernel has a point, draw only the list."""
    gpu = next((kernel.gpu for kernel in kernels if kernel.gpu), None)
    peaks = {kernel.roofline.peak_tflops or 0 for kernel in kernels if _has_point(kernel)} - {0}
    colours: Colours = {
        peak: _ROOF_COLOURS[position % len(_ROOF_COLOURS)]
        for position, peak in enumerate(sorted(peaks, reverse=True))
    }
    set_title(ax, f"Roofline of {gpu}" if gpu else "Roofline")
    if not any(map(_has_point, kernels)):
        _draw_list(ax, kernels, colours)
        return
    ax.set_axis_off()
    _draw_plot(ax.inset_axes((0, 0, _PLOT_WIDTH, 1)), kernels, colours, gpu)
    height = min(len(kernels) / _FULL_LIST, 1)
    _draw_list(ax.inset_axes((1 - _LIST_WIDTH, 1 - height, _LIST_WIDTH, height)), kernels, colours)


def _has_point(kernel: Kernel) -> bool:
    """Whether the kernel has a place on logarithmic axes, which cannot show 0 or infinity."""
    return bool(kernel.roofline.flops and kernel.roofline.nbytes) and not why_not_drawn(kernel)


def _point(roofline: Roofline) -> tuple[float, float]:
    """Return the intensity and the TFLOP/s. Work that was not measured sits on its roof."""
    seconds = roofline.measured_s or roofline.time_s
    return roofline.flops / roofline.nbytes, roofline.flops / seconds / 1e12


def _colour(roofline: Roofline, colours: Colours) -> str:
    return colours.get(roofline.peak_tflops, GREY) if roofline.flops else GREY


def _memory_peak(kernels: Sequence[Kernel]) -> float:
    return max(kernel.roofline.peak_gbps or 0 for kernel in kernels)


def _draw_plot(ax: Axes, kernels: Sequence[Kernel], colours: Colours, gpu: str | None) -> None:
    numbered = {number: kernel for number, kernel in enumerate(kernels, 1) if _has_point(kernel)}
    xs, ys = zip(*(_point(kernel.roofline) for kernel in numbered.values()), strict=True)
    peak_gbps = _memory_peak(kernels)
    peak_tbps = peak_gbps / 1e3
    compute_peaks = [peak for peak in colours if peak]
    ridges = [peak / peak_tbps for peak in compute_peaks if peak_tbps]
    left, right = min([*xs, *ridges]) / _ROOM, max([*xs, *ridges]) * _ROOM**2
    ax.spines[["top", "right"]].set_visible(False)
    ax.set(xlim=(left, right), ylim=(min(ys) / _ROOM, max([*ys, *compute_peaks]) * _ROOM))
    roofline_plot.set_axes(ax)

    if peak_gbps:
        end = max(ridges, default=right)
        label = f"memory, {format_rate(peak_gbps)}"
        ax.plot([left, end], [left * peak_tbps, end * peak_tbps], color=GREY, label=label)
    for peak in compute_peaks:
        start = peak / peak_tbps if peak_tbps else left
        label = _compute_roof_name(peak, gpu)
        ax.plot([start, right], [peak, peak], color=colours[peak], label=label)
    ax.legend(loc="best", fontsize=SMALL_TYPE, frameon=False)

    labels = PointLabels(ax)
    for (number, kernel), x, y in zip(numbered.items(), xs, ys, strict=True):
        colour = _colour(kernel.roofline, colours)
        fill = colour if kernel.roofline.measured_s else "white"
        ax.plot(x, y, "o", color=colour, markerfacecolor=fill, markersize=5.5)
        label = str(number)
        if len(numbered) <= _MOST_NAMED_POINTS:
            label = style.fitted(f"{number}. {kernel.name}", _LABEL_WIDTH_PT)
        labels.add_label(label, x, y)


def _compute_roof_name(peak_tflops: float, gpu: str | None) -> str:
    """Name a compute peak by the types that have it, if the GPU's data sheet is known."""
    try:
        peaks = datasheets.find(gpu).tflops if gpu else {}
    except datasheets.UnknownGpu:
        peaks = {}
    dtypes = " or ".join(dtype for dtype, peak in peaks.items() if peak == peak_tflops)
    return f"{dtypes or 'compute'}, {format_tflops(peak_tflops)}"


def _draw_list(ax: Axes, kernels: Sequence[Kernel], colours: Colours) -> None:
    rows = len(kernels)
    shares = [kernel.roofline.efficiency or 0 for kernel in kernels]
    fills = [_colour(kernel.roofline, colours) for kernel in kernels]
    ax.barh(range(rows), shares, height=0.85, color=fills, alpha=0.25)
    ax.set(xlim=(0, 1), ylim=(rows - 0.5, -0.5), yticks=[])
    ax.spines[["top", "right"]].set_visible(False)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set_xlabel("share of its roof")
    style.set_notes(ax, _notes(kernels))

    width_pt, _ = style.size_pt(ax)
    widest_pt = max(style.width_pt(_figures(kernel)) for kernel in kernels)
    size_for_width = SMALL_TYPE * _FIGURES_WIDTH * width_pt / widest_pt
    size = min(style.type_size_for_rows(ax, rows), size_for_width)
    for row, (kernel, share) in enumerate(zip(kernels, shares, strict=True)):
        figures = _figures(kernel)
        room_pt = _TEXT_WIDTH * width_pt - style.width_pt(figures, size)
        name = style.fitted(f"{row + 1}. {kernel.name}", room_pt, size)
        colour = RED if share > 1 else "black"
        ax.text(0.01, row, name, va="center", fontsize=size, clip_on=True)
        ax.text(0.99, row, literal(figures), ha="right", va="center", fontsize=size, color=colour)


def _figures(kernel: Kernel) -> str:
    """Return what the list says of a kernel, as in "3100 GB/s, 92%"."""
    roofline = kernel.roofline
    if reason := why_not_drawn(kernel):
        return f"not drawn: {reason}"
    if not roofline.measured_s:
        return f"not measured; at best {format_time(roofline.time_s)}"
    if roofline.time_s == roofline.memory_s:
        rate = format_rate(roofline.nbytes / roofline.measured_s / 1e9)
    else:
        rate = format_tflops(roofline.flops / roofline.measured_s / 1e12)
    parts = [] if roofline.flops else ["no flops"]
    parts.append(f"{rate} steady" if kernel.is_steady else rate)
    share = f"{roofline.efficiency:.0%}"
    parts.append(f"at least {share}" if roofline.bound == "unknown" else share)
    if kernel.fraction_of_ceiling:
        parts[-1] += f" ({kernel.fraction_of_ceiling:.0%} of ceiling)"
    return ", ".join(parts)


def _notes(kernels: Sequence[Kernel]) -> list[str]:
    notes = []
    drawn = [kernel.roofline for kernel in kernels if not why_not_drawn(kernel)]
    if any(not roofline.flops for roofline in drawn):
        peak = format_rate(_memory_peak(kernels))
        notes.append(f"A kernel with no flops has only a bar. Its roof is {peak}.")
    if any(not roofline.nbytes for roofline in drawn):
        notes.append("A kernel with no count of bytes has only a bar.")
    if any((roofline.efficiency or 0) > 1 for roofline in drawn):
        notes.append("Above 100%, a cache served some bytes, or a count or dtype is wrong.")
    return notes
