"""The survey, and single measurements."""

from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from gpumicro.render import diagnosis, parts
from gpumicro.render.parts import indented, text, two_columns
from gpumicro.results.bandwidth import Bandwidth, Dot
from gpumicro.results.device import Device
from gpumicro.results.latency import Latency, where
from gpumicro.results.report import Report, Row
from gpumicro.results.units import counted, format_rate, format_size, format_time
from gpumicro.results.verification import Verification


def survey(found: Report, *, every_gpu: bool, width: int) -> RenderableType:
    shown: list[RenderableType] = []
    if found.gpu_problem:
        shown += [text(found.gpu_problem, "bold red"), Text()]
    elif found.snapshot.cuda is None:
        shown += [text(f"Not checked: {found.unchecked[0]}", "yellow"), Text()]
    elif every_gpu and not found.devices:
        shown += [text("There is no NVIDIA GPU on this machine."), Text()]
    titles = {f"cuda:{device.index}": _title(device) for device in found.devices}
    own = [row for row in found.results if row.peer not in titles]
    for place in dict.fromkeys(row.device for row in own):
        rows = [row for row in own if row.device == place]
        title = text(f"{place}  {titles.get(place, found.host)}", "bold")
        shown += [title, _ceilings(rows), *_notes(rows), Text()]
    if pairs := [row for row in found.results if row.peer in titles]:
        shown += [*_peers(pairs, list(titles), width), Text()]
    shown += diagnosis.findings(found.findings)
    if any(row.result for row in found.results):
        shown += [
            text(
                "Every figure is from verified data. A local copy counts bytes read + written.",
                "dim",
            ),
            text(
                "The limit is the memory's pin rate or the link's; - where that is unknown.", "dim"
            ),
        ]
    return Group(*shown)


def _peers(pairs: Sequence[Row], gpus: Sequence[str], width: int) -> Iterator[RenderableType]:
    cells = parts.figures([(row.status, row.result) for row in pairs])
    by_pair = {(row.src, row.dst): cell for row, cell in zip(pairs, cells, strict=True)}
    yield text("GPU -> GPU, pushed by the copy engine, GB/s", "bold")
    yield from parts.pair_grid(gpus, by_pair, width)
    yield from _notes(pairs, whole_names=True)
    yield indented(
        text("Pulls and SM copies can fail where these pass: run gpumicro doctor.", "dim")
    )


def measurement(result: Bandwidth | Latency) -> RenderableType:
    if isinstance(result, Bandwidth):
        title = f"{result.operation} {_place(result.latency)}: {format_rate(result.gbps)}"
        if result.peak_gbps:
            title += f", {result.fraction_of_peak:.1%} of {format_rate(result.peak_gbps)}"
        timing = result.latency
        rows = {"counts": f"{format_size(result.nbytes)} ({result.convention})"}
    else:
        title = f"latency {_place(result)}: {_latency(result)}"
        timing, rows = result, {}
    if isinstance(result, Dot):
        rows["value"] = f"{result.value!r} ({counted(result.n, f'{result.dtype} element')})"
    spread = f"{format_time(timing.p5_s)} to {format_time(timing.p99_s)}"
    rows = {"size": format_size(result.size or 0)} | rows
    rows["time"] = (
        f"{format_time(timing.median_s)}, median of {len(timing.samples_s)} (p5 to p99: {spread})"
    )
    if timing.route != "local":
        rows["route"] = f"{timing.route}, over {timing.link or 'a link of unknown speed'}"
    rows |= {"method": result.method, "data": str(result.verification)}
    grid = two_columns()
    for name, value in rows.items():
        grid.add_row(text(name, "dim"), text(value))
    for warning in result.warnings:
        grid.add_row(text("warning", "yellow"), text(warning))
    return Group(text(title, "bold"), indented(grid))


def damage(verification: Verification) -> RenderableType:
    lines = [f"bytes {run.start} to {run.stop}: {run.kind}" for run in verification.ranges]
    return indented(Group(*map(text, [*lines, *map(str, verification.examples)])))


def _place(timing: Latency) -> str:
    return f"on {timing.device}" if timing.route == "local" else where(timing)


def _title(device: Device) -> str:
    return (
        f"{device.name}, {format_size(device.memory_bytes)}, {device.sm_count} SMs,"
        f" {format_size(device.l2_bytes)} L2"
    )


def _ceilings(rows: list[Row]) -> RenderableType:
    headings = {"measured": 22, "limit": 9, "share": 5, "size": 7}
    table = Table(
        Column("", min_width=12),
        *(Column(name, justify="right", min_width=width) for name, width in headings.items()),
        Column(""),
        box=None,
        header_style="dim",
        pad_edge=False,
    )
    for row in rows:
        table.add_row(text(row.name), *_cells(row))
    return indented(table)


def _cells(row: Row) -> list[Text]:
    result = row.result
    if result is None:
        return [text(row.status.replace("-", " "), "bold red")]
    if isinstance(result, Latency):
        measured, limit, share = _latency(result), "", ""
    else:
        measured, limit, share = format_rate(result.gbps), "-", "-"
        if result.peak_gbps:
            limit, share = format_rate(result.peak_gbps), f"{result.fraction_of_peak:.1%}"
    link = result.link if isinstance(result, Bandwidth) else None
    size = format_size(result.size or 0)
    return [text(measured, "bold"), text(limit), text(share), text(size), text(str(link or ""))]


def _notes(rows: Sequence[Row], *, whole_names: bool = False) -> Iterator[RenderableType]:
    found = (
        (row.status, note, f"{row.device} {row.name}" if whole_names else row.name)
        for row in rows
        for note in (row.result.warnings if row.result else [row.reason or ""])
    )
    return parts.notes(found, everything=len(rows))


def _latency(result: Latency) -> str:
    return f"{format_time(result.median_s)}, {result.cycles:.0f} cycles"
