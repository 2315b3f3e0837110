"""Chooses the plot for a result, and draws it."""

import io
import os
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gpumicro.render.parts import grids
from gpumicro.render.plots import (
    bars,
    comparison,
    heat_map,
    histogram,
    kernel_roofline,
    roofline,
    sweep,
    timeline,
)
from gpumicro.render.plots.kernels import Kernel
from gpumicro.results.bandwidth import Bandwidth
from gpumicro.results.comparison import Comparison
from gpumicro.results.latency import Latency
from gpumicro.results.matrix import Matrix
from gpumicro.results.record import Record
from gpumicro.results.report import Report
from gpumicro.results.roofline import Roofline
from gpumicro.results.sweep import Sweep
from gpumicro.values import files
from gpumicro.values.wording import show


class Picture(Figure):
    """A Figure that a notebook can show, although pyplot does not know of it."""

    def savefig(self, fname: Any, **options: Any) -> None:
        """Save the picture as matplotlib does, but take "~" for the home folder."""
        if isinstance(fname, str | os.PathLike):
            fname = files.as_path(fname)
        super().savefig(fname, **options)

    def _repr_png_(self) -> bytes:
        png = io.BytesIO()
        self.savefig(png, format="png")
        return png.getvalue()


def draw(result: Record, ax: Axes | None) -> Any:
    """Draw the result on `ax`, or on new axes, and return the figure."""
    ax = _given_or_new(ax, _figure_size(result))
    ax.spines[["top", "right"]].set_visible(False)
    if isinstance(result, Sweep):
        sweep.draw(ax, result)
    elif isinstance(result, Matrix):
        heat_map.draw(ax, grids.of_matrix(result))
    elif isinstance(result, Report):
        _draw_report(ax, result)
    elif isinstance(result, Comparison):
        comparison.draw(ax, result)
    elif isinstance(result, Roofline):
        roofline.draw(ax, result)
    elif isinstance(result, Bandwidth | Latency):
        histogram.draw(ax, result)
    return ax.figure


def draw_kernels(kernels: Sequence[Kernel], ax: Axes | None) -> Any:
    """Draw the kernels' roofline on `ax`, or on new axes, and return the figure."""
    ax = _given_or_new(ax, kernel_roofline.figure_size(kernels))
    kernel_roofline.draw(ax, kernels)
    return ax.figure


def _given_or_new(ax: object, inches: tuple[float, float]) -> Axes:
    if ax is None:
        return Picture(figsize=inches, dpi=110, layout="constrained").add_subplot()
    if not isinstance(ax, Axes):
        raise TypeError(f"ax must be one matplotlib Axes, got {show(ax)}")
    return ax


def _figure_size(result: Record) -> tuple[float, float]:
    if isinstance(result, Comparison):
        return comparison.figure_size(result)
    if isinstance(result, Report) and result.kind == "soak":
        return timeline.SIZE
    return 7.2, 4.4


def _draw_report(ax: Axes, report: Report) -> None:
    if report.kind == "soak":
        timeline.draw(ax, report)
    elif grid := grids.of_report(report):
        heat_map.draw(ax, grid)
    elif report.matrices:
        heat_map.draw(ax, grids.of_matrix(report.matrices[0]))
    else:
        bars.draw(ax, report)
