"""Any result as text, HTML or a plot. Results reach this through `results.record.views`."""

import importlib.util
import shutil
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.segment import Segments

from gpumicro.render import (
    comparison,
    diagnosis,
    explanation,
    findings,
    html,
    links,
    measurement,
    plots,
    soak,
    survey,
    sweep,
)
from gpumicro.render.parts import glossary, terminal
from gpumicro.results.bandwidth import Bandwidth
from gpumicro.results.comparison import Comparison
from gpumicro.results.errors import UnsupportedError
from gpumicro.results.explanation import Explanation
from gpumicro.results.latency import Latency
from gpumicro.results.matrix import Matrix
from gpumicro.results.record import Record
from gpumicro.results.report import Report
from gpumicro.results.sweep import Sweep

LEAST_WIDTH = 80  # In fewer columns than this, some tables would cut off their figures.
_WIDTH_WITHOUT_TERMINAL = 100


def as_text(result: Record) -> str:
    columns = shutil.get_terminal_size((_WIDTH_WITHOUT_TERMINAL, 0)).columns
    width = max(columns, LEAST_WIDTH)
    console = Console(width=width, color_system=None, force_terminal=False, force_jupyter=False)
    return finished_text(console, for_terminal(result, width), closing_line(result))


def as_html(result: Record) -> str:
    return html.fragment(result)


def as_page(result: Record) -> str:
    return html.page(result)


def as_metrics(report: Report) -> str:
    require_metrics()
    from gpumicro.render import metrics

    return metrics.text(report)


def require_metrics() -> None:
    if importlib.util.find_spec("prometheus_client") is None:
        raise UnsupportedError("A .prom file needs a package: pip install prometheus-client.")


def as_picture(result: Record, ax: Any) -> Any:
    plots.require_matplotlib()
    from gpumicro.render.plots import picture

    return picture.draw(result, ax)


def for_terminal(result: Record, width: int) -> RenderableType:
    if isinstance(result, Report):
        return _report_for_terminal(result, width)
    if isinstance(result, Comparison):
        return comparison.for_terminal(result)
    if isinstance(result, Explanation):
        return explanation.for_terminal(result)
    if isinstance(result, Matrix):
        return links.for_terminal([result], width)
    if isinstance(result, Bandwidth | Latency):
        return terminal.table(measurement.table(result))
    if isinstance(result, Sweep):
        return terminal.table(sweep.table(result, width))
    return terminal.table(measurement.table_of_fields(result))


def _report_for_terminal(report: Report, width: int) -> RenderableType:
    if report.kind == "survey":
        return survey.for_terminal(report, width)
    if report.kind in ("doctor", "check_p2p"):
        return diagnosis.for_terminal(report, width)
    if report.kind == "soak":
        return soak.for_terminal(report)
    parts = [for_terminal(row.result, width) for row in report.results if row.result]
    if report.matrices:
        parts.append(links.for_terminal(report.matrices, width))
    parts.append(terminal.blank_line())
    parts += findings.for_terminal(report.findings)
    parts += terminal.flagged("not checked", report.unchecked)
    return Group(*parts)


def closing_line(result: Record) -> str:
    """Return the line that must come last of all, if the result has one."""
    return explanation.next_step(result) if isinstance(result, Explanation) else ""


def finished_text(console: Console, view: RenderableType, closing: str = "") -> str:
    """Return what the console would print for the view, the terms that it uses, and `closing`."""
    segments = list(console.render(view))
    terms = glossary.lines_for("".join(segment.text for segment in segments))
    printed_terms = [_printed(console, terminal.text(line, "dim")) for line in terms]
    parts = [_printed(console, Segments(segments)), *printed_terms]
    if closing:
        parts += ["", _printed(console, terminal.text(closing, "bold"))]
    return "\n".join(parts)


def _printed(console: Console, part: RenderableType) -> str:
    """Return what the console would print, without trailing spaces or blank lines."""
    with console.capture() as capture:
        console.print(part)
    return "\n".join(line.rstrip() for line in capture.get().splitlines()).rstrip()
