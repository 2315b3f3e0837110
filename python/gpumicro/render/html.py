"""Results as HTML, for a notebook or a page of their own. All text goes through `_escape`."""

import dataclasses
import html
from collections.abc import Iterable, Iterator, Sequence

from gpumicro.render import (
    comparison,
    diagnosis,
    explanation,
    findings,
    jobs,
    llama_bench,
    measurement,
    soak,
    survey,
    sweep,
    verdicts,
)
from gpumicro.render.parts import glossary, grid_cells, grids, svg
from gpumicro.render.parts.escaping import printable
from gpumicro.render.parts.grid_cells import Grade, GridCell
from gpumicro.render.parts.grids import Grid
from gpumicro.render.parts.matrices import problem_cells
from gpumicro.render.parts.tables import Entry, Table, TableRow, as_entry
from gpumicro.results.bandwidth import Bandwidth
from gpumicro.results.comparison import Comparison
from gpumicro.results.explanation import Explanation
from gpumicro.results.finding import Finding
from gpumicro.results.latency import Latency
from gpumicro.results.matrix import Matrix, is_unsupported
from gpumicro.results.record import Record
from gpumicro.results.report import Report, measurement_of
from gpumicro.results.sweep import Sweep
from gpumicro.values import labels

# Each colour is legible on a light page and on a dark one.
_STYLE = """<style>
.gpumicro table{border-collapse:collapse;margin:.3em 0 .8em;font-variant-numeric:tabular-nums}
.gpumicro th,.gpumicro td{padding:.2em .7em;text-align:right;white-space:nowrap;
 border-bottom:1px solid #8883}
.gpumicro th{font-weight:500;opacity:.7}
.gpumicro .label{text-align:left;white-space:normal}
.gpumicro .wide{overflow-x:auto}
.gpumicro p,.gpumicro li,.gpumicro h3{overflow-wrap:anywhere}
.gpumicro h3{margin:1.3em 0 .2em;font-size:1.05em}
.gpumicro .bold{font-weight:700}.gpumicro .dim{opacity:.7}
.gpumicro .red{color:#d93636}.gpumicro .yellow{color:#b87800}.gpumicro .green{color:#1f9450}
.gpumicro .blue{color:#3b82d9}
.gpumicro .verdict{font-size:1.25em;border-left:.3em solid;padding:.4em .7em;background:#8881}
.gpumicro .failed{background:#d93636;color:#fff}
</style>"""
_PAGE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width,initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title>
<style>:root{{color-scheme:light dark}}
body{{font:15px/1.45 system-ui,sans-serif;max-width:62em;margin:1.5em auto;padding:0 1em}}</style>
</head><body>{body}</body></html>
"""
_GRADE_CLASSES: dict[Grade, str] = {
    "normal": "",
    "slow": "yellow",
    "above-limit": "bold failed",
    "fault": "bold failed",
    "not-run": "yellow",
    "unsupported": "dim",
    "empty": "",
}
_DEEPEST_SHADE = 0.45  # Text stays legible on a background of this opacity.
_MOST_PROBLEMS = 8  # So many reasons are listed under a matrix.


def page(result: Record) -> str:
    """Return a whole page, which loads nothing from elsewhere."""
    subject = result.status if isinstance(result, verdicts.WithVerdict) else type(result).__name__
    title = f"gpumicro, {subject}"
    if isinstance(result, Report):
        title = f"{result.host}: {title}"
    return _PAGE.format(title=_escape(title), body=fragment(result))


def fragment(result: Record) -> str:
    """Return the HTML that goes inside a page or a notebook's cell."""
    elements = list(_elements(result))
    terms = [_tag("p", line, "dim") for line in glossary.lines_for("\n".join(elements))]
    elements += terms
    if isinstance(result, Explanation):
        elements.append(_tag("p", explanation.next_step(result), "bold"))
    return "\n".join([_STYLE, '<div class="gpumicro">', *elements, "</div>"])


def _elements(result: Record) -> Iterator[str]:
    if isinstance(result, Report):
        yield from _report(result)
    elif isinstance(result, Comparison):
        yield from _comparison(result)
    elif isinstance(result, Explanation):
        yield _verdict(result)
        yield _tag("p", explanation.what_was_read(result), "dim")
        yield from _problems(result, result.warnings)
        yield from map(_table, explanation.tables(result))
        yield from _list(result.notes, "Notes")
        yield from _list(llama_bench.advice(result.rows), "Advice")
    elif isinstance(result, Matrix):
        yield _matrix(result)
    elif isinstance(result, Sweep):
        yield _table(sweep.table(result))
    elif isinstance(result, Bandwidth | Latency):
        yield _table(measurement.table(result))
    else:
        yield _table(measurement.table_of_fields(result))


def _comparison(result: Comparison) -> Iterator[str]:
    if verdicts.has_verdict(result):
        yield _verdict(result)
    tables = list(map(_table, comparison.tables(result)))
    shown = dataclasses.replace(result, findings=tuple(comparison.findings_beside_tables(result)))
    problems = list(_problems(shown, result.warnings))
    yield from tables + problems if comparison.has_figures_first(result) else problems + tables


def _report(report: Report) -> Iterator[str]:
    yield _verdict(report)
    yield _tag("p", verdicts.origin(report), "dim")
    yield from _list(map(str, jobs.workload_lines(report)), "Jobs")
    yield from _problems(report)
    if report.kind == "measurement":
        results = filter(None, map(measurement_of, report.results))
        yield from (_table(measurement.table(result)) for result in results)
    elif report.kind == "soak":
        yield svg.of_soak(report)
        yield from map(_table, soak.tables(report))
    else:
        if grid := grids.of_report(report):
            yield _heat_map(grid, grid.title, grids.link_lines(report))
        yield from (_matrix(matrix) for matrix in report.matrices if not is_unsupported(matrix))
        yield from map(_table, survey.tables(report))
    yield from _list(map(str, jobs.check_lines(report)), "Checks")
    yield from _list(diagnosis.machine_lines(report.snapshot), "Machine")


def _verdict(result: verdicts.WithVerdict) -> str:
    return _tag("p", verdicts.line(result), f"verdict {verdicts.STYLES[result.status]}")


def _problems(result: verdicts.WithVerdict, warnings: Sequence[str] = ()) -> Iterator[str]:
    for finding in result.findings:
        yield from _finding(finding)
    yield from _list(result.unchecked, "Not checked")
    yield from _list(warnings, "Warnings")


def _finding(finding: Finding) -> Iterator[str]:
    heading = f"{finding.severity} {finding.code} ({finding.confidence})"
    yield _tag("h3", heading, findings.COLOURS[finding.severity])
    yield _tag("p", finding.summary, "bold")
    yield from _list(findings.points(finding))


def _matrix(matrix: Matrix) -> str:
    grid = grids.of_matrix(matrix)
    cells = problem_cells(matrix)[:_MOST_PROBLEMS]
    reasons = [f"{labels.path(cell.src, cell.dst)}: {cell.reason}" for cell in cells]
    return _heat_map(grid, f"{grid.title} ({matrix.case})", reasons)


def _heat_map(grid: Grid, title: str, notes: Sequence[str] = ()) -> str:
    highest = grid.highest_value()

    def entry(cell: GridCell) -> Entry:
        shade = cell.value / highest if cell.grade in ("normal", "slow") else None
        return Entry(cell.text, _GRADE_CLASSES[cell.grade], shade)

    rows: list[TableRow] = [[source, *map(entry, cells)] for source, cells in grid.rows()]
    headings = [grids.CORNER, *grid.destinations]
    return _table(Table(title, headings, rows, notes=[*grid_cells.legend(grid.cells), *notes]))


def _table(table: Table) -> str:
    lines = []
    if table.title:
        lines.append(_tag("h3", table.title))
    lines.append('<div class="wide"><table>')
    if table.headings:
        lines.append(_table_row("th", table.headings, table.text_columns))
    lines += [_table_row("td", row, table.text_columns) for row in table.rows]
    lines.append("</table></div>")
    lines += [_tag("p", note, "dim") for note in table.notes]
    return "\n".join(lines)


def _table_row(tag: str, row: TableRow, text_columns: int) -> str:
    cells = []
    for column, entry in enumerate(map(as_entry, row)):
        classes = f"{entry.style} label" if column < text_columns else entry.style
        attributes = f'class="{classes}"'
        if entry.shade is not None:
            # Squaring spreads out the values near the top, where most of them are.
            opacity = _DEEPEST_SHADE * min(entry.shade, 1) ** 2
            attributes += f' style="background:rgba(59,130,217,{opacity:.2f})"'
        cells.append(f"<{tag} {attributes}>{_escape(entry.text)}</{tag}>")
    return f"<tr>{''.join(cells)}</tr>"


def _list(points: Iterable[str], title: str = "") -> Iterator[str]:
    """Yield a list under its title, or nothing if there are no points."""
    items = [_tag("li", point) for point in points]
    if not items:
        return
    if title:
        yield _tag("h3", title)
    yield from ("<ul>", *items, "</ul>")


def _tag(name: str, content: str, classes: str = "") -> str:
    return f'<{name} class="{classes}">{_escape(content)}</{name}>'


def _escape(content: str) -> str:
    return html.escape(printable(content))
