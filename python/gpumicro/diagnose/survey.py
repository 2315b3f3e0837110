"""The ceilings of every GPU and of host memory. A failure costs only its own row."""

from collections.abc import Callable, Sequence
from functools import partial

from gpumicro.measure import places
from gpumicro.measure.bandwidth import copy, read, write
from gpumicro.measure.dot import dot
from gpumicro.measure.latency import latency
from gpumicro.measure.places import HostMemory, Place
from gpumicro.results.bandwidth import Bandwidth
from gpumicro.results.device import Device
from gpumicro.results.errors import CorruptionError, CudaError, GpumicroError, NoDeviceError
from gpumicro.results.latency import Latency
from gpumicro.results.survey import Ceiling, Status, Survey
from gpumicro.results.units import KIB
from gpumicro.system import cuda, cuda_errors, host

Measurement = Callable[[], Bandwidth | Latency]


def survey(
    chosen: Sequence[object] = (),
    progress: Callable[[int, int, str], None] = lambda done, total, name: None,
) -> Survey:
    """Measures the chosen places; by default every GPU, and the host."""
    gpu_problem = None
    targets = list(dict.fromkeys(places.resolve(place) for place in chosen))
    if not targets:
        try:
            targets += cuda.devices()
        except NoDeviceError as error:
            gpu_problem = str(error)
        targets.append(HostMemory())
    plan = [(places.label(p), name, run) for p in targets for name, run in _plan(p).items()]
    results = []
    for done, (device, name, run) in enumerate(plan):
        progress(done, len(plan), f"{device} {name}")
        results.append(_attempt(device, name, run))
    return Survey(
        devices=tuple(place for place in targets if isinstance(place, Device)),
        host=host.cpu_name(),
        gpu_problem=gpu_problem,
        results=tuple(results),
    )


def _plan(place: Place) -> dict[str, Measurement]:
    at = places.label(place)
    plan: dict[str, Measurement] = {fn.__name__: partial(fn, at) for fn in (read, write, copy)}
    if isinstance(place, Device):
        # A GPU with two L2 partitions may keep a line in both, so only half of L2 is sure to hold.
        in_l2 = 1 << (max(place.l2_bytes // 3, 256 * KIB).bit_length() - 1)
        plan |= {
            "dot": partial(dot, device=at),
            "L2 read": partial(read, at, size=in_l2, cold=False),
            "L1 latency": partial(latency, at, size=16 * KIB),
            "L2 latency": partial(latency, at, size=max(in_l2 // 4, 512 * KIB)),
        }
    return plan | {"DRAM latency": partial(latency, at)}


def status_of(error: GpumicroError) -> Status:
    if isinstance(error, CorruptionError):
        return "corrupt"
    if isinstance(error, CudaError):
        return "unusable" if error.code in cuda_errors.UNUSABLE else "failed"
    return "unusable" if isinstance(error, NoDeviceError) else "not-run"


def _attempt(device: str, name: str, run: Measurement) -> Ceiling:
    try:
        return Ceiling(device=device, name=name, status="ok", result=run())
    except GpumicroError as error:
        return Ceiling(
            device=device,
            name=name,
            status=status_of(error),
            reason=str(error),
            verification=error.verification if isinstance(error, CorruptionError) else None,
        )
