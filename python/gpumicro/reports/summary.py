"""The small part of a report that a comparison needs. A fleet's whole reports would fill memory."""

import functools
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeVar

from gpumicro.reports import evidence, facts, thresholds
from gpumicro.reports.facts import Fact
from gpumicro.reports.loading import damaged
from gpumicro.reports.upgrade import with_roles
from gpumicro.results.bandwidth import Bandwidth
from gpumicro.results.comparing import noise
from gpumicro.results.device import Device
from gpumicro.results.finding import Finding
from gpumicro.results.latency import Latency, timing_of
from gpumicro.results.matrix import cells_of
from gpumicro.results.over_time.soak import Soak
from gpumicro.results.pairs import PairVerdicts
from gpumicro.results.report import Report, Row, has_meaningful_speed
from gpumicro.values import labels
from gpumicro.values.roles import NEW_IN_FORMAT_2
from gpumicro.values.units import GIB
from gpumicro.values.wording import show

T = TypeVar("T")
Unit = Literal["GB/s", "s"]

# What was measured, apart from where. See `_test_of`. For a matrix's cell it is the case's name.
Test = object

# Which figure of a report this is: its test, and the labels of its device, source and destination.
FigureKey = tuple[Test, str | None, str | None, str | None]

# Any more bytes than this make no difference to the speed.
_LARGE_BYTES = GIB
_ABSURD_FIGURE = 1e12  # In GB/s or seconds. Only damage to a file gives such a figure.


class Figure(NamedTuple):
    """One measured speed."""

    title: str  # For people only.
    unit: Unit
    value: float
    error: float  # From the spread of its samples, as a share of the value.
    drift: float  # The share by which such a figure moves from run to run.
    setting: object  # Whatever else would change the figure, such as the buffer's size.
    group: str  # Figures of one group should be equal, on whichever host or GPU they were taken.
    memory_bytes: int  # The size of its GPU, which must be similar too. 0 for a link or the host.

    @property
    def speed(self) -> float:
        return self.value if self.unit == "GB/s" else 1 / self.value


class TriedPath(NamedTuple):
    """A path between GPUs, and the check or case that tried it."""

    test: Test
    src: str
    dst: str


@dataclass
class Summary:
    name: str  # What the comparison calls this report.
    host: str
    created: str
    kind: str
    cases: frozenset[str] | None  # Those of its matrices. None if the caller chose the devices.
    gpu_models: tuple[str, ...]
    gpu_count: int
    hardware: str  # Equal for machines with the same GPUs, in the same order, and the same CPU.
    findings: tuple[Finding, ...]
    unchecked: tuple[str, ...]
    facts: dict[Fact, str]
    temperatures: dict[Fact, int]
    figures: dict[FigureKey, Figure]
    paths: dict[TriedPath, bool]  # Whether a direct copy worked on each.

    @property
    def errors(self) -> set[str]:
        return {finding.code for finding in self.findings if finding.severity == "error"}


def of(report: Report, name: str) -> Summary:
    """Return the report's summary. Raise Unreadable if a figure that it should have is missing."""
    report = evidence.without_unearned_pass(with_roles(report))
    hardware = sys.intern(repr(([gpu.name for gpu in report.devices], report.snapshot.cpu_name)))
    gpus = {labels.gpu(gpu.index): gpu for gpu in report.devices}
    results = list(_results(report))
    figures = {
        _shared(key): _figure(key, title, result, report, gpus, hardware)
        for key, title, result in results
    }
    return Summary(
        name=name,
        host=report.host,
        created=report.created,
        kind=report.kind,
        cases=frozenset(m.case for m in report.matrices) if report.whole_machine else None,
        gpu_models=tuple(sorted({gpu.name for gpu in report.devices})),
        gpu_count=len(report.devices),
        hardware=hardware,
        findings=report.findings,
        unchecked=report.unchecked,
        facts={
            _shared(fact): sys.intern(value)
            for fact, value in facts.of(report, (result for _, _, result in results)).items()
        },
        temperatures={_shared(fact): value for fact, value in facts.temperatures(report)},
        figures={key: figure for key, figure in figures.items() if figure},
        paths={_shared(path): worked for path, worked in _paths(report)},
    )


def gpus_of(key: FigureKey) -> set[str]:
    """Return the single GPUs that took part in a figure."""
    return {place for place in key[1:] if place and labels.is_gpu(place)}


def is_in_every_format(key: FigureKey) -> bool:
    """Whether the surveys of earlier releases could have this figure too."""
    test = key[0]
    return not (isinstance(test, tuple) and test[0] in NEW_IN_FORMAT_2)


def involves_gpus(key: FigureKey) -> bool:
    return bool(gpus_of(key)) or labels.ALL_GPUS in key[1:]


@functools.lru_cache(maxsize=1 << 15, typed=True)
def _shared(value: T) -> T:
    """Return an equal value that is already in use, so that a fleet's summaries share memory."""
    return value


@functools.lru_cache(maxsize=1 << 15)
def _group(*parts: object) -> str:
    """Return a text that stands for these values. It is far quicker to look up than they are."""
    return repr(parts)


def _results(report: Report) -> Iterator[tuple[FigureKey, str, Bandwidth | Latency | Soak]]:
    """Yield each result that is worth comparing, with its key and its title."""
    times_seen: Counter[FigureKey] = Counter()
    for row in report.results:
        if not has_meaningful_speed(row):
            continue
        key = _test_of(row), row.device, row.src, row.dst
        times_seen[key] += 1
        if times_seen[key] > 1:  # A repeated measurement must not hide the first.
            key = (key[0], times_seen[key]), row.device, row.src, row.dst
        if row.status == "ok":
            title = f"{row.device} {row.name}"
            if row.result is None:
                raise _no_figure(title)
            yield key, title, row.result
    for matrix in report.matrices:
        for cell in cells_of(matrix):
            if cell.status == "ok":
                title = f"{labels.path(cell.src, cell.dst)} {matrix.case}"
                if cell.result is None:
                    raise _no_figure(title)
                yield (matrix.case, None, cell.src, cell.dst), title, cell.result


def _no_figure(title: str) -> Exception:
    return damaged(f"{show(title)} is marked as measured, but has no figure")


def _test_of(row: Row) -> Test:
    """Return what a row measured. The route is left out, so that losing P2P shows as a slowdown."""
    if row.role is None:  # The caller made this row, and so its name is the caller's too.
        return row.name
    options = tuple(sorted(row.options.items())) if row.options else ()
    between_processes = None if row.mapping == "peer" else row.mapping
    return row.role, row.engine, row.initiator, between_processes, options


def _figure(
    key: FigureKey,
    title: str,
    result: Bandwidth | Latency | Soak,
    report: Report,
    gpus: dict[str, Device],
    hardware: str,
) -> Figure | None:
    """Return the figure of a result, or None if the caller asked for no bytes to be moved."""
    if isinstance(result, Soak):
        return _soak_figure(key, title, result, gpus, hardware)
    timing = timing_of(result)
    seconds, error = noise.median_and_error(timing.samples_s.tolist())
    is_bandwidth = isinstance(result, Bandwidth)
    value = (result.nbytes or 0) / seconds / 1e9 if is_bandwidth else seconds
    if not 0 < value < _ABSURD_FIGURE:
        if report.kind == "measurement" and result.size == 0:
            return None
        raise _no_figure(title)

    setting: object = min(result.size or 0, _LARGE_BYTES)
    gpu = None
    if labels.is_host(timing.device):
        drift = thresholds.HOST_MEMORY
        cpus = timing.conditions.cpus if timing.conditions else None
        setting = setting, len(cpus or ())
        group = _group(report.snapshot.cpu_name, key, setting)
    elif timing.route == "local":
        gpu = gpus.get(timing.device)
        drift = thresholds.GPU_MEMORY if _is_from_dram(result, gpu) else thresholds.GPU_CACHE
        group = _group(gpu and gpu.name, key[0], setting)  # Any GPU of this model, in any position.
    else:
        is_with_host = labels.is_host(timing.src) or labels.is_host(timing.dst)
        drift = thresholds.HOST_LINK if is_with_host else thresholds.PEER_LINK
        if report.kind != "measurement":
            setting = None  # The default size follows the kind of link, so it is no setting.
        group = _group(hardware, key, setting)  # Only the same position: links differ by design.
    unit: Unit = "GB/s" if is_bandwidth else "s"
    memory_bytes = gpu.memory_bytes if gpu else 0
    return Figure(sys.intern(title), unit, value, error, drift, setting, group, memory_bytes)


def _is_from_dram(result: Bandwidth | Latency, gpu: Device | None) -> bool:
    """Whether the result's limit is the pin rate. A cache has another limit, or none."""
    if not (isinstance(result, Bandwidth) and result.peak_gbps):
        return False
    return gpu is None or result.peak_gbps == gpu.peak_gbps


def _soak_figure(
    key: FigureKey, title: str, soak: Soak, gpus: dict[str, Device], hardware: str
) -> Figure | None:
    """Return a soak's median rate, or None if it was cut short before anything was timed."""
    if soak.gbps is None:
        return None
    _, error = noise.median_and_error(soak.rates_gbps.tolist())
    test, device, src, _ = key
    gpu = gpus.get(device or "")
    if src is None and gpu:
        setting = min(soak.size, _LARGE_BYTES)
        group, drift, memory_bytes = (
            _group(gpu.name, test, setting),
            thresholds.GPU_MEMORY,
            gpu.memory_bytes,
        )
    else:  # The links were loaded together, so each rate depends on how many GPUs there were.
        setting = len(gpus)
        group, drift, memory_bytes = _group(hardware, key), thresholds.LOADED_LINK, 0
    return Figure(sys.intern(title), "GB/s", soak.gbps, error, drift, setting, group, memory_bytes)


def _paths(report: Report) -> Iterator[tuple[TriedPath, bool]]:
    """Yield each path between GPUs that was tried, and whether a direct copy worked on it."""
    for verdict in PairVerdicts(report.results).between_gpus():
        if not verdict.is_loopback:
            test = _test_of(verdict.rows[0]) if report.kind == "measurement" else report.kind
            yield TriedPath(test, verdict.src, verdict.dst), verdict.worked_directly
    for matrix in report.matrices:
        worked: dict[TriedPath, bool] = {}  # A GPU that is listed twice has several such cells.
        for cell in cells_of(matrix):
            is_with_host = labels.is_host(cell.src) or labels.is_host(cell.dst)
            is_one_gpu = cell.src == cell.dst != labels.ALL_GPUS
            if not (is_with_host or is_one_gpu):
                path = TriedPath(matrix.case, cell.src, cell.dst)
                worked[path] = worked.get(path, False) or cell.status == "ok"
        yield from worked.items()
