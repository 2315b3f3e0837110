"""The ceilings of every GPU, link and host memory. A failure costs only its own row."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from gpumicro.measure import matrix, places
from gpumicro.measure.bandwidth import read, write
from gpumicro.measure.copy import copy
from gpumicro.measure.dot import dot
from gpumicro.measure.latency import latency
from gpumicro.measure.places import HostMemory, Place
from gpumicro.measure.runner import Lost, Runner
from gpumicro.results.bandwidth import Bandwidth
from gpumicro.results.device import Device
from gpumicro.results.errors import CorruptionError, CudaError, GpumicroError, NoDeviceError
from gpumicro.results.latency import Latency
from gpumicro.results.report import Report, Row, Status
from gpumicro.results.units import KIB
from gpumicro.system import cuda, cuda_errors, host

_LINK_SAMPLES = 7  # eight GPUs have 72 links

Progress = Callable[[int, int, str], None]


class _Step(NamedTuple):
    name: str
    job: Callable[[], Bandwidth | Latency]
    peer: str | None = None


def survey(devices: object = None, *, timeout_s: float | None = None) -> Report:
    """Measures each GPU's memory, its link to the host and to each peer, and host memory.

    `devices` lists the places to measure, by default all. The work is done in a child process: a
    row that is corrupt, hangs or crashes says so, and the rest are still measured. `timeout_s` is
    a deadline for the whole call: what it cuts off is "not-run".
    """
    return with_progress(devices, timeout_s, lambda done, total, name: None)


def with_progress(devices: object, timeout_s: float | None, progress: Progress) -> Report:
    listed = places.parse_list(devices)
    with Runner(timeout_s) as runner:
        targets, gpu_problem, rows = _find(runner, listed)
        gpus = [place for place in targets if isinstance(place, Device)]
        plan = [(places.label(place), step) for place in targets for step in _plan(place, gpus)]
        for done, (device, step) in enumerate(plan):
            progress(done, len(plan), f"{device} {step.name}")
            row = partial(Row, device=device, name=step.name, peer=step.peer)
            try:
                rows.append(row(status="ok", result=runner.call(step.job)))
            except (GpumicroError, Lost, ValueError) as error:
                found = error.verification if isinstance(error, CorruptionError) else None
                rows.append(row(status=status_of(error), reason=str(error), verification=found))
    return Report(
        devices=tuple(gpus), host=host.cpu_name(), gpu_problem=gpu_problem, results=tuple(rows)
    )


def _find(
    runner: Runner, listed: Sequence[HostMemory | str] | None
) -> tuple[list[Place], str | None, list[Row]]:
    """The places to measure, why the GPUs are unusable, and a row for GPUs that were cut off."""
    try:
        return list(dict.fromkeys(runner.call(partial(_places, listed)))), None, []
    except Lost as lost:
        if lost.status == "not-run":
            return [], None, [Row(device="all", name="start", status="not-run", reason=str(lost))]
        problem = matrix.unstartable(lost)
    except NoDeviceError as error:
        problem = error
    if listed:
        raise problem
    return [HostMemory()], str(problem), []


def _places(listed: Sequence[HostMemory | str] | None) -> list[Place]:
    if listed is None:
        return [*cuda.devices(), HostMemory()]
    return [places.find(place, "device") for place in listed]


def _plan(place: Place, gpus: Sequence[Device]) -> Iterator[_Step]:
    at = place if isinstance(place, Device) else places.label(place)
    yield from (_Step(fn.__name__, partial(fn, at)) for fn in (read, write, copy))
    if isinstance(place, HostMemory):
        yield _Step("DRAM latency", partial(latency, at))
        return
    # A GPU with two L2 partitions may keep a line in both, so only half of L2 is sure to hold.
    in_l2 = 1 << (max(place.l2_bytes // 3, 256 * KIB).bit_length() - 1)
    yield _Step("dot", partial(dot, device=at))
    yield _Step("L2 read", partial(read, at, size=in_l2, cold=False))
    yield _Step("L1 latency", partial(latency, at, size=16 * KIB))
    yield _Step("L2 latency", partial(latency, at, size=max(in_l2 // 4, 512 * KIB)))
    yield _Step("DRAM latency", partial(latency, at))
    across = partial(copy, engine="ce", samples=_LINK_SAMPLES)
    yield _Step("from host", partial(across, "cpu", at), "cpu")
    yield _Step("to host", partial(across, at, "cpu"), "cpu")
    yield _Step("host latency", partial(latency, at, memory="cpu"), "cpu")
    for peer in gpus:
        if peer != place:
            name = places.label(peer)
            yield _Step(f"to {name}", partial(across, at, peer), name)


def status_of(error: Exception) -> Status:
    if isinstance(error, NoDeviceError) or (
        isinstance(error, CudaError) and error.code in cuda_errors.UNUSABLE
    ):
        return "unusable"
    status = matrix.status_of(error)
    return "not-run" if status == "unsupported" else status
