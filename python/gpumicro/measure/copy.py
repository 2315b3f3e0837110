"""The bandwidth of a copy, within one place or between two."""

from typing import TYPE_CHECKING

from gpumicro.engine import verify
from gpumicro.engine.access import open_access
from gpumicro.engine.bandwidths import BYTES_COPIED, BYTES_READ_AND_WRITTEN, verified_bandwidth
from gpumicro.engine.options import Options
from gpumicro.engine.restraint import Restraint
from gpumicro.engine.sampler import Sample
from gpumicro.engine.session import can_access
from gpumicro.engine.variants import Variant, by_engine
from gpumicro.measure.bandwidth import write_state
from gpumicro.results.bandwidth import Bandwidth
from gpumicro.results.device import Device
from gpumicro.results.errors import UnsupportedError
from gpumicro.system import places
from gpumicro.system.places import HostMemory, Place
from gpumicro.transfers import flows
from gpumicro.values import arguments
from gpumicro.values.cases import Flow
from gpumicro.values.units import Size

if TYPE_CHECKING:  # Importing gpumicro does not load the report classes.
    from gpumicro.results.report import Route


def copy(
    src: object = 0,
    dst: object = None,
    *,
    size: Size | None = None,
    engine: str = "auto",
    initiator: str | None = None,
    route: str = "auto",
    pinned: bool = True,
    cold: bool = True,
    samples: int | None = None,
    max_time_s: float | None = None,
    stream: object = None,
    sms: int | None = None,
) -> Bandwidth:
    """Measure a copy of `size` bytes from `src` to `dst`; by default, within `src`.

    `engine` is "ce" for the copy engine (cudaMemcpyAsync), "sm" for a kernel's loads and stores,
    "tma" for the Tensor Memory Accelerator, or "auto" for the fastest of them. With `sms`, a
    kernel does the copy on that number of SMs.

    Between GPUs, `initiator` is "src" to push (the default) or "dst" to pull. `route` is "direct"
    for P2P, or "staged" through pinned host memory. "auto" is direct if the GPUs have peer access.

    The place "cpu" is pinned memory on the GPU's own NUMA node. `pinned=False` makes it pageable.

    Between two places `gbps` counts each byte once. Within one it counts the bytes read and the
    bytes written, and `payload_gbps` counts each once.
    """
    options = Options.parse(size, cold, samples, max_time_s, stream, Restraint.parse(sms))
    engine = arguments.choice("engine", engine, ("auto", "ce", "sm", "tma"))
    if options.restraint and engine not in ("auto", "sm"):
        raise ValueError(f"engine must be 'auto' or 'sm' with sms, got {engine!r}")
    if initiator is not None:
        arguments.choice("initiator", initiator, ("src", "dst"))
    route = arguments.choice("route", route, ("auto", "direct", "staged"))
    pinned = arguments.flag("pinned", pinned)
    source, destination = places.resolve_pair(src, dst, ("src", "dst"))
    flow = Flow(source, destination, _device(source, destination, initiator))
    chosen = _choose_route(flow, route)
    if chosen == "staged" and not pinned:
        raise UnsupportedError("a staged copy goes through pinned memory, got pinned=False")
    return copy_by_route(flow, chosen, engine, options, pinned=pinned)


def copy_by_route(
    flow: Flow[Place], route: "Route", engine: str, options: Options, *, pinned: bool = True
) -> Bandwidth:
    """Measure one copy by the given route. `copy` and doctor's probes both come through here."""
    if route == "local" or isinstance(flow.device, HostMemory):
        return _copy_without_link(flow, engine, options)
    if route == "staged":
        hops = [Flow(flow.src, HostMemory(), flow.src), Flow(HostMemory(), flow.dst, flow.dst)]
        return flows.run(hops, engine, options, "staged").bandwidth()
    p2p = route != "driver"
    return flows.run([flow], engine, options, "whole", pinned=pinned, p2p=p2p).bandwidth()


def _device(src: Place, dst: Place, initiator: str | None) -> Place:
    """Return the place that does the work. By default that is the source, if it can."""
    if initiator is not None:
        return src if initiator == "src" else dst
    is_from_host_to_gpu = isinstance(src, HostMemory) and isinstance(dst, Device)
    return dst if is_from_host_to_gpu else src


def _choose_route(flow: Flow[Place], asked: str) -> "Route":
    """Return the route that `copy` takes, or raise if what was asked for cannot be done."""
    gpu_ends = sum(isinstance(end, Device) for end in (flow.src, flow.dst))
    if asked == "staged":
        if gpu_ends < 2:
            raise UnsupportedError("a staged copy goes through the host, so both ends must be GPUs")
        return "staged"
    if flow.src == flow.dst:
        return "local"
    if gpu_ends == 0:
        return "direct"
    if not isinstance(flow.device, Device):
        initiator = "src" if flow.device == flow.src else "dst"
        raise UnsupportedError(
            "the GPU does the work of a copy to or from the host, so initiator cannot be"
            f" {initiator!r} here"
        )
    has_access = can_access(flow.device, flow.src) and can_access(flow.device, flow.dst)
    return "staged" if asked == "auto" and not has_access else "direct"


def _copy_without_link(flow: Flow[Place], engine: str, options: Options) -> Bandwidth:
    """Measure a copy within a GPU, or one that the CPUs make within or between NUMA nodes."""
    is_pushed = flow.device == flow.src
    with open_access(flow.device, flow.dst if is_pushed else flow.src, options) as access:
        device = access.device
        src, dst = access.session.backend(flow.src), access.session.backend(flow.dst)
        size = src.fit(options.size, copies=2)
        dst.require(size)
        variants = by_engine(access.variants("copy", size), engine)
        source, destination = src.allocate(size), dst.allocate(size)
        fits_in_cache = 2 * size <= device.cache_bytes
        steady = options.cold or not fits_in_cache

        def trial(variant: Variant, gated: bool) -> Sample:
            seed = verify.fresh_seed(source.size)
            src.native.fill(source, seed)
            dst.native.clear(destination)
            sample = device.copy(destination, source, steady, variant, gated)
            verify.require_pattern(dst, destination, seed, f"A copy by {variant} on {device.label}")
            return sample

        state = write_state(steady)
        winner, latency = access.measure(
            trial, variants, state=state, steady=steady, outbound=is_pushed
        )
        return verified_bandwidth(
            "copy",
            winner.engine,
            latency,
            size=size,
            nbytes=size if access.is_remote else 2 * size,
            payload_bytes=size,
            convention=BYTES_COPIED if access.is_remote else BYTES_READ_AND_WRITTEN,
            peak_gbps=None if fits_in_cache else access.peak_gbps(latency),
        )
