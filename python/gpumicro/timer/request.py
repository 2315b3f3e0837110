"""The options that `time` and `time_paired` share, and the surroundings that they ask for."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar, cast

from gpumicro import _core
from gpumicro.engine import turns
from gpumicro.engine.options import Options
from gpumicro.engine.session import open_session
from gpumicro.interop import frameworks
from gpumicro.measure.roofline import Work
from gpumicro.results.device import Device
from gpumicro.system import affinity, cuda, host, places
from gpumicro.system.places import HostMemory, Place
from gpumicro.timer.clocks import Call, WallClock
from gpumicro.values import arguments, labels
from gpumicro.values.units import parse_size
from gpumicro.values.wording import show

T = TypeVar("T")

_MOST_ITEMS = 1 << 62


class Traffic(NamedTuple):
    """The bytes that one call reads from memory, and those that it writes."""

    read_bytes: int
    write_bytes: int

    @staticmethod
    def parse(read_bytes: object, write_bytes: object) -> "Traffic | None":
        if read_bytes is None and write_bytes is None:
            return None
        reads, writes = (
            0 if size is None else parse_size(size, name, least=0)
            for name, size in (("read_bytes", read_bytes), ("write_bytes", write_bytes))
        )
        if not reads + writes:
            raise ValueError("read_bytes or write_bytes must be above 0, got neither")
        return Traffic(reads, writes)

    @property
    def total(self) -> int:
        return self.read_bytes + self.write_bytes


@dataclass(frozen=True)
class Request:
    place: Place
    names_device: bool
    callers_stream: object
    options: Options
    try_events: bool
    setup: Call | None
    cpus: set[int] | None
    items: int
    work: Work
    traffic: Traffic | None

    @staticmethod
    def parse(
        *,
        device: object = None,
        clock: object = "auto",
        cold: object = True,
        stream: object = None,
        setup: object = None,
        cpus: object = None,
        items: object = 1,
        nbytes: object = None,
        flops: object = None,
        dtype: object = None,
        samples: object = None,
        max_time_s: object = None,
        read_bytes: object = None,
        write_bytes: object = None,
    ) -> "Request":
        """Check the keyword arguments of `time`. The driver is not touched until all are sound."""
        checked_setup = None if setup is None else require_function("setup", setup)
        try_events = arguments.choice("clock", clock, ("auto", "wall")) == "auto"
        item_count = arguments.integer("items", items, 1, _MOST_ITEMS)
        traffic = Traffic.parse(read_bytes, write_bytes)
        work = Work.parse(traffic.total if traffic and nbytes is None else nbytes, flops, dtype)
        if traffic and work.nbytes != traffic.total:
            raise ValueError(
                f"nbytes must be left out, or be read_bytes plus write_bytes ({traffic.total}),"
                f" got {work.nbytes}"
            )
        options = Options.parse(None, cold, samples, max_time_s, stream)
        pinned_cpus = None if cpus is None else affinity.parse(cpus)
        turns.refuse_inside_timed_code()
        return Request(
            place=_place(device, options),
            names_device=device is not None,
            callers_stream=stream,
            options=options,
            try_events=try_events,
            setup=checked_setup,
            cpus=pinned_cpus,
            items=item_count,
            work=work,
            traffic=traffic,
        )

    @property
    def written_share(self) -> float:
        return self.traffic.write_bytes / self.traffic.total if self.traffic else 0.0

    def run(self, measure: Callable[[WallClock, set[int] | None], T]) -> T:
        """Call `measure` with the device, stream and CPUs set up. It gets the pinned CPUs too."""
        place, cpus = self.place, self.cpus
        # The turn comes first, because another thread's call may have the process pinned.
        with turns.turn(), contextlib.ExitStack() as cleanup:
            if isinstance(place, HostMemory) and place.node is not None and cpus is None:
                cpus = set(host.usable_cpus(place.node))
            if cpus:
                cleanup.enter_context(affinity.pinned(cpus))
            if not isinstance(place, Device):
                with turns.running_timed_code():
                    return measure(WallClock(None, self.options.cold), cpus)
            stream = self.options.stream or frameworks.current_stream(place.index)
            options = replace(self.options, stream=stream)
            session = cleanup.enter_context(open_session([place], options))
            cleanup.enter_context(frameworks.using(place.index, self.callers_stream))
            gpu = session.gpu(place)
            gpu.warnings += session.warnings
            wall_clock = WallClock(gpu, options.cold)
            with turns.running_timed_code():
                return cast(T, _core.call_on_device(place.index, lambda: measure(wall_clock, cpus)))


def require_function(name: str, value: object) -> Call:
    if not callable(value):
        raise TypeError(f"{name} must be a function, such as a lambda, got {show(value)}")
    return value


def _place(device: object, options: Options) -> Place:
    """Return the place to time on: the one named, the stream's, the current GPU, or the host."""
    stream = options.stream
    if device is None:
        if stream and stream.device is not None:
            device = stream.device
        elif stream or cuda.devices():
            device = frameworks.current_device()
        else:
            device = labels.HOST
    place = places.resolve(device)
    if isinstance(place, HostMemory) and stream:
        raise ValueError(f"stream must be None for {places.label(place)}, got a stream")
    return place
