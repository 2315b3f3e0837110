"""Tables that fit 80 columns. All text goes in as `Text`, so none of it is read as markup."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from gpumicro.results.bandwidth import Bandwidth, Dot
from gpumicro.results.device import Device
from gpumicro.results.latency import Latency
from gpumicro.results.survey import Ceiling, Survey
from gpumicro.results.units import counted, format_rate, format_size, format_time
from gpumicro.results.verification import Verification


def text(words: str, style: str = "") -> Text:
    return Text("".join(c if c.isprintable() else repr(c)[1:-1] for c in words), style=style)


def survey(found: Survey, *, every_gpu: bool) -> RenderableType:
    parts: list[RenderableType] = []
    if found.gpu_problem:
        parts += [text(found.gpu_problem, "bold red"), Text()]
    elif every_gpu and not found.devices:
        parts += [text("There is no NVIDIA GPU on this machine."), Text()]
    titles = {f"cuda:{device.index}": _title(device) for device in found.devices}
    for place in dict.fromkeys(row.device for row in found.results):
        rows = [row for row in found.results if row.device == place]
        title = text(f"{place}  {titles.get(place, found.host)}", "bold")
        parts += [title, _ceilings(rows), *_notes(rows), Text()]
    if any(row.result for row in found.results):
        parts += [
            text("Every figure is from verified data. A copy counts bytes read + written.", "dim"),
            text("The limit is the memory's pin rate; - where the machine gives none.", "dim"),
        ]
    return Group(*parts)


def measurement(result: Bandwidth | Latency) -> RenderableType:
    if isinstance(result, Bandwidth):
        title = f"{result.operation} on {result.device}: {format_rate(result.gbps)}"
        if result.peak_gbps:
            title += f", {result.fraction_of_peak:.1%} of {format_rate(result.peak_gbps)}"
        timing = result.latency
        rows = {"counts": f"{format_size(result.nbytes)} ({result.convention})"}
    else:
        title = f"latency on {result.device}: {_latency(result)}"
        timing, rows = result, {}
    if isinstance(result, Dot):
        rows["value"] = f"{result.value!r} ({counted(result.n, f'{result.dtype} element')})"
    spread = f"{format_time(timing.p5_s)} to {format_time(timing.p99_s)}"
    rows = {"size": format_size(result.size or 0)} | rows
    rows["time"] = (
        f"{format_time(timing.median_s)}, median of {len(timing.samples_s)} (p5 to p99: {spread})"
    )
    rows |= {"method": result.method, "data": str(result.verification)}
    grid = _grid()
    for name, value in rows.items():
        grid.add_row(text(name, "dim"), text(value))
    for warning in result.warnings:
        grid.add_row(text("warning", "yellow"), text(warning))
    return Group(text(title, "bold"), _indented(grid))


def damage(verification: Verification) -> RenderableType:
    lines = [f"bytes {run.start} to {run.stop}: {run.kind}" for run in verification.ranges]
    return _indented(Group(*map(text, [*lines, *map(str, verification.examples)])))


def _title(device: Device) -> str:
    return (
        f"{device.name}, {format_size(device.memory_bytes)}, {device.sm_count} SMs,"
        f" {format_size(device.l2_bytes)} L2"
    )


def _ceilings(rows: list[Ceiling]) -> RenderableType:
    headings = {"measured": 22, "limit": 10, "share": 6, "size": 9}
    table = Table(
        Column("", min_width=12),
        *(Column(name, justify="right", min_width=width) for name, width in headings.items()),
        box=None,
        header_style="dim",
        pad_edge=False,
    )
    for row in rows:
        table.add_row(text(row.name), *_cells(row))
    return _indented(table)


def _cells(row: Ceiling) -> list[Text]:
    result = row.result
    if result is None:
        return [text(row.status.replace("-", " "), "bold red")]
    if isinstance(result, Latency):
        measured, limit, share = _latency(result), "", ""
    else:
        measured, limit, share = format_rate(result.gbps), "-", "-"
        if result.peak_gbps:
            limit, share = format_rate(result.peak_gbps), f"{result.fraction_of_peak:.1%}"
    return [text(measured, "bold"), text(limit), text(share), text(format_size(result.size or 0))]


def _notes(rows: list[Ceiling]) -> Iterator[RenderableType]:
    """Each warning or reason once, with the rows that it is about."""
    notes: dict[tuple[str, str], list[str]] = {}
    for row in rows:
        for note in row.result.warnings if row.result else [row.reason or ""]:
            notes.setdefault(("warning" if row.result else "error", note), []).append(row.name)
    grid = _grid()
    for (kind, note), names in notes.items():
        about = "" if len(names) == len(rows) else f"{', '.join(names)}: "
        grid.add_row(text(kind, "yellow" if kind == "warning" else "red"), text(about + note))
    if notes:
        yield _indented(grid)


def _latency(result: Latency) -> str:
    return f"{format_time(result.median_s)}, {result.cycles:.0f} cycles"


def _grid() -> Table:
    return Table.grid(Column(no_wrap=True), Column(overflow="fold"), padding=(0, 2))


def _indented(part: RenderableType) -> RenderableType:
    return Padding(part, (0, 0, 0, 2), expand=False)
