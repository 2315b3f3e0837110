"""One measurement, or any other small result, as a table of its fields."""

import dataclasses
from collections.abc import Iterator

from rich.console import Group, RenderableType

from gpumicro.render.parts.tables import Entry, Table
from gpumicro.render.parts.terminal import indented, text
from gpumicro.results import roofline
from gpumicro.results.bandwidth import Bandwidth, Dot
from gpumicro.results.latency import Latency, steady_median_s, timing_of, where
from gpumicro.results.record import Record
from gpumicro.results.verification import Verification
from gpumicro.values.units import format_rate, format_size, format_tflops, format_time
from gpumicro.values.wording import counted


def table(result: Bandwidth | Latency) -> Table:
    rows = [(Entry(name, "dim"), value) for name, value in _details(result) if value]
    rows += [(Entry("warning", "yellow"), warning) for warning in result.warnings]
    return Table(title(result), (), rows, text_columns=2)


def title(result: Bandwidth | Latency) -> str:
    """Return what was measured, where, and the figure, as in "read on cuda:0: 3215 GB/s"."""
    timing = timing_of(result)
    place = f"on {timing.device}" if timing.route == "local" else where(timing)
    if isinstance(result, Latency):
        quantity = "latency" if result.net_s is None else "time"
        figure = format_latency(result)
        if result.steady_s is not None:
            figure += f", steady {format_time(result.steady_s)}"
        if result.fraction_of_ceiling:
            figure += f", {result.fraction_of_ceiling:.1%} of the ceiling"
        return f"{quantity} {place}: {figure}"
    rate = format_rate(result.gbps)
    if result.peak_gbps:
        rate += f", {result.fraction_of_peak:.1%} of {format_rate(result.peak_gbps)}"
    return f"{result.operation} {place}: {rate}"


def format_latency(result: Latency) -> str:
    median = format_time(result.median_s)
    return median if result.cycles is None else f"{median}, {result.cycles:.0f} cycles"


def _details(result: Bandwidth | Latency) -> Iterator[tuple[str, str]]:
    timing = timing_of(result)
    if result.size is not None:
        yield "size", format_size(result.size)
    if isinstance(result, Bandwidth):
        yield "counted", f"{format_size(result.nbytes)} ({result.convention})"
    if isinstance(result, Dot):
        yield "value", f"{result.value!r} ({counted(result.n, f'{result.dtype} element')})"
    median = f"{format_time(timing.median_s)}, median of {len(timing.samples_s)}"
    yield "time", f"{median} (p5 to p99: {format_time(timing.p5_s)} to {format_time(timing.p99_s)})"
    yield from _timer_details(timing, "an empty call" if result is timing else "the launch")
    yield from _steady_details(timing)
    if isinstance(result, Dot | Latency) and result.roofline:
        yield "roofline", roofline.describe(result.roofline)
    if timing.route != "local":
        yield "route", f"{timing.route}, over {timing.link or 'a link of unknown speed'}"
    yield "method", result.method
    if result.verification is not None:
        yield "data", str(result.verification)


def _timer_details(timing: Latency, floor_name: str) -> Iterator[tuple[str, str]]:
    """Yield the details of a result that has a floor."""
    if timing.net_s is None:
        return
    floor = format_time(timing.floor_s or 0)
    yield "net", f"{format_time(timing.net_s)}, after subtracting {floor} for {floor_name}"
    if timing.items > 1:
        yield "per item", format_time(timing.per_item_s)
    rates = []
    if timing.gbps:
        rates.append(format_rate(timing.gbps))
    if timing.tflops:
        rates.append(format_tflops(timing.tflops))
    yield "rate", ", ".join(rates)


def _steady_details(timing: Latency) -> Iterator[tuple[str, str]]:
    """Yield the steady time, and how it compares with the ceiling."""
    if with_floor_s := steady_median_s(timing):
        cost = _cost(timing.steady_s, with_floor_s, timing.nbytes)
        yield "steady", f"{cost}, with the cost of writing to memory"
    if timing.ceiling:
        traffic = {"reads": timing.read_bytes, "writes": timing.write_bytes}
        job = " and ".join(f"{verb} {format_size(size)}" for verb, size in traffic.items() if size)
        cost = _cost(timing.ceiling.net_s, timing.ceiling.latency.median_s, timing.nbytes)
        yield "ceiling", f"{cost}, for the fastest kernel that {job or 'has the same traffic'}"
    if timing.fraction_of_ceiling:
        yield "reached", f"{timing.fraction_of_ceiling:.1%} of the ceiling's speed, with the floor"


def _cost(net_s: float | None, whole_s: float, nbytes: int | None) -> str:
    whole = format_time(whole_s)
    if nbytes:
        whole += f" and {format_rate(nbytes / whole_s / 1e9)}"
    return whole if net_s is None else f"{format_time(net_s)} net ({whole} with the floor)"


def table_of_fields(record: Record) -> Table:
    """Return every field that has a value, for a result that has no view of its own."""
    rows = []
    for name in (*record._derived, *(field.name for field in dataclasses.fields(record))):
        value = getattr(record, name)
        if value not in (None, (), {}):
            rows.append((name, f"{value:.6g}" if isinstance(value, float) else str(value)))
    return Table(type(record).__name__, (), rows, text_columns=2)


def damage(verification: Verification) -> RenderableType:
    """Return the ranges of wrong bytes, and some examples of wrong words, for a terminal."""
    lines = [f"bytes {bad.start} to {bad.stop}: {bad.kind}" for bad in verification.ranges]
    lines += map(str, verification.examples)
    return indented(Group(*map(text, lines)))
