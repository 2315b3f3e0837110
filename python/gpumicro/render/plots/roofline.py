"""The roofline, with the best and the measured speed of one piece of work."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter

from gpumicro.render.plots.style import BLUE, GREY, RED, set_title
from gpumicro.render.plots.ticks import plain_number
from gpumicro.results.roofline import Roofline
from gpumicro.values.units import format_rate, format_tflops, format_time

_SHORT_AXIS_RATIO = 200  # On a shorter axis, the powers of ten would be too few ticks.


def draw(ax: Axes, roofline: Roofline) -> None:
    peak_gbps, peak_tflops = roofline.peak_gbps, roofline.peak_tflops
    if not (peak_gbps and peak_tflops and roofline.nbytes and roofline.flops):
        raise ValueError(
            "cannot plot a roofline without nbytes, flops, peak_gbps and peak_tflops; for work that"
            " lacks some of them, use gpumicro.plot_roofline"
        )
    peak_tbps = peak_gbps / 1e3
    ridge = peak_tflops / peak_tbps  # At this intensity, the two limits meet.
    intensity = roofline.flops / roofline.nbytes

    xs = np.array([min(intensity, ridge) / 10, ridge, max(intensity, ridge) * 10])
    label = f"peaks: {format_rate(peak_gbps)} and {format_tflops(peak_tflops)}"
    ax.plot(xs, np.minimum(peak_tbps * xs, peak_tflops), color=GREY, label=label)

    best_tflops = min(peak_tbps * intensity, peak_tflops)
    label = f"at best {format_time(roofline.time_s)}"
    ax.plot(
        intensity, best_tflops, "o", markersize=9, markerfacecolor="white", color=BLUE, label=label
    )
    if roofline.measured_s:
        measured_tflops = roofline.flops / roofline.measured_s / 1e12
        measured = format_time(roofline.measured_s)
        label = f"measured {measured}, {roofline.efficiency:.1%} of the best speed"
        ax.plot(intensity, measured_tflops, "o", markersize=5, color=RED, label=label)

    set_axes(ax)
    ax.legend(frameon=False, loc="lower right")
    set_title(ax, f"Roofline: {roofline.bound}-bound")


def set_axes(ax: Axes) -> None:
    ax.set(xscale="log", yscale="log", xlabel="arithmetic intensity, FLOP/byte", ylabel="TFLOP/s")
    for axis in (ax.xaxis, ax.yaxis):
        lowest, highest = axis.get_view_interval()
        is_short = highest < _SHORT_AXIS_RATIO * lowest
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if is_short else (1,)))
        axis.set_major_formatter(lambda value, _: plain_number(value))
        axis.set_minor_formatter(NullFormatter())
    ax.grid(alpha=0.25)
