"""Ticks at chosen values of the x axis, thinned so that their labels do not overlap."""

import math
from collections.abc import Callable, Sequence

from matplotlib.axes import Axes
from matplotlib.ticker import Locator, NullLocator

from gpumicro.render.plots import style

_GAP_PT = 8


class _SpacedTicks(Locator):
    """Chooses its ticks each time that the plot is drawn, because only then is its width known."""

    def __init__(self, ax: Axes, values: Sequence[float], pitch_pt: float) -> None:
        self._ax = ax
        self._values = sorted(values)
        self._pitch_pt = pitch_pt

    def __call__(self) -> list[float]:
        pitch = self._pitch_pt * self._ax.figure.dpi / 72
        ticks, last = [], -math.inf
        for value in self._values:
            position = self._ax.get_xaxis_transform().transform((value, 0))[0]
            if abs(position - last) >= pitch:
                ticks.append(value)
                last = position
        return ticks


def set_ticks(
    ax: Axes, values: Sequence[float], label: Callable[[float], str], *, slanted: bool = False
) -> None:
    """Put a tick at as many of the values as there is room for. Slanted labels need less room."""
    size = float(ax.xaxis.get_major_ticks()[0].label1.get_fontsize())
    if slanted:
        pitch_pt = 1.6 * style.SMALL_TYPE
        ax.tick_params(axis="x", labelsize=style.SMALL_TYPE, labelrotation=45)
        for tick in ax.xaxis.get_major_ticks():
            tick.label1.set(horizontalalignment="right", rotation_mode="anchor")
    else:
        pitch_pt = _GAP_PT + max(style.width_pt(label(value), size) for value in values)
    ax.xaxis.set_major_locator(_SpacedTicks(ax, values, pitch_pt))
    ax.xaxis.set_minor_locator(NullLocator())
    ax.xaxis.set_major_formatter(lambda value, _: label(value))


def plain_number(value: float) -> str:
    """Write a number with no exponent, unless it is very large or very small."""
    return f"{value:.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:g}"
