"""One device that works on one memory: its own, or one across a link.

`read`, `write`, `dot`, `latency` and a local `copy` are measured this way. Copies across a link can
have many flows, and are in the package `transfers`.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from gpumicro.engine import links
from gpumicro.engine.backend import Backend
from gpumicro.engine.gpu import GpuBackend
from gpumicro.engine.host_endpoint import HostEndpoint
from gpumicro.engine.options import Options
from gpumicro.engine.sampler import Sample
from gpumicro.engine.session import Session, open_session
from gpumicro.engine.variants import Variant
from gpumicro.results.device import Device
from gpumicro.results.errors import UnsupportedError
from gpumicro.results.latency import Latency, Route
from gpumicro.system import places
from gpumicro.system.places import Place
from gpumicro.values import warning_codes

_VARIANTS_ACROSS_A_LINK = 3  # The link is the limit, so the other variants are no different.


class MemoryAccess:
    """`device` does the timed work. `memory` holds the buffer, and fills and checks it."""

    def __init__(self, session: Session, device: Backend, memory: Backend, route: Route) -> None:
        self.session = session
        self.device = device
        self.memory = memory
        self.route = route
        self.is_remote = route != "local"
        # The CPUs' access to another NUMA node is remote too, but crosses no link of a GPU.
        self.crosses_link = self.is_remote and isinstance(device, GpuBackend)
        self.stability = links.STABILITY if self.crosses_link else device.stability
        if route == "loopback":
            session.warnings.append(links.LOOPBACK_WARNING)

    @property
    def default_size(self) -> int:
        if not (self.is_remote and isinstance(self.device, GpuBackend)):
            return self.device.default_size
        link = links.between(self.device, self.memory)
        return links.default_size(self.device, nvlink=link is not None and link.kind == "nvlink")

    def variants(self, job: str, size: int, passes: int = 1) -> list[Variant]:
        if restraint := self.session.options.restraint:
            return restraint.variants(job, self.device, size, passes)
        variants = self.device.variants(job, size)
        return variants[:_VARIANTS_ACROSS_A_LINK] if self.crosses_link else variants

    def flush_remote_cache(self) -> None:
        """In a cold measurement, push what was just filled out of the far end's cache."""
        if self.is_remote and self.session.options.cold:
            self.memory.flush_cache()

    def peak_gbps(self, latency: Latency) -> float | None:
        """Return the limit of the link that the samples crossed, or else of the memory."""
        if not self.is_remote:
            return self.device.peak_gbps
        return latency.link.gbps if latency.link else None

    def route_fields(self, *, outbound: bool = False) -> dict[str, Any]:
        """Return the fields of a Latency that say where the data went.

        Call it just after the samples, because an idle GPU slows its link down. `outbound` means
        that the data went from the device to the memory.
        """
        fields: dict[str, Any] = {"device": self.device.label, "route": self.route}
        if self.is_remote:
            src, dst = (self.device, self.memory) if outbound else (self.memory, self.device)
            fields |= {"src": src.label, "dst": dst.label, "link": links.between(src, dst)}
        return fields

    def measure(
        self,
        trial: Callable[[Variant, bool], Sample],
        variants: Sequence[Variant],
        *,
        state: str,
        passes: int = 1,
        steady: bool = False,
        outbound: bool = False,
        warns_if_short: bool = True,
    ) -> tuple[Variant, Latency]:
        """Sample the fastest variant. Return it, and its times for one pass over the buffer.

        `state` describes the caches, for the result's `method`. `steady` says that the trial was
        asked for the steady state, which only a GPU has.
        """
        import numpy as np

        sampled = self.session.sample(trial, variants, self.stability)
        method = [sampled.describe_winner()]
        if isinstance(self.memory, HostEndpoint):
            method.append(str(self.memory))
        method += [state, self.device.describe_clock(sampled.gated)]
        if passes > 1:
            method.append(f"mean of {passes} passes")
        # These come first, since an idle GPU lowers its clocks and slows its link.
        conditions = self.device.conditions(self.session.options.cold)
        route_fields = self.route_fields(outbound=outbound)
        floor_s = self._floor_s() if sampled.gated else None
        warnings = sampled.bandwidth_warnings if warns_if_short else sampled.warnings
        is_on_gpu = isinstance(self.device, GpuBackend)
        return sampled.winner, Latency(
            samples_s=np.array([sample.seconds for sample in sampled.samples]) / passes,
            method="; ".join(method),
            floor_s=None if floor_s is None else floor_s / passes,
            conditions=replace(conditions, passes=passes, steady=steady and is_on_gpu),
            **warning_codes.as_fields(warnings),
            **route_fields,
        )

    def _floor_s(self) -> float | None:
        if self.session.options.quick or not isinstance(self.device, GpuBackend):
            return None
        return self.device.floor_s(self.session.options.cold)


@contextlib.contextmanager
def open_access(
    device: Place, memory: Place, options: Options, *, loopback: bool = False
) -> Iterator[MemoryAccess]:
    """Open a session for `device` to work on `memory`.

    With `loopback`, a GPU that is given its own memory treats it as a peer's.
    """
    if isinstance(memory, Device) and not isinstance(device, Device):
        raise UnsupportedError(
            f"the CPUs cannot access the memory of {places.label(memory)}: measure a copy instead"
        )
    route: Route = "local"
    if device != memory:
        route = "direct"
    elif loopback:
        route = "loopback"
    with open_session([device, memory], options) as session:
        owner: Backend
        if isinstance(device, Device):
            owner = session.endpoint(device, memory)
        else:
            owner = session.backend(memory)
        yield MemoryAccess(session, session.backend(device), owner, route)
