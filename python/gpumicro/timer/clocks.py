"""The two clocks that can time a caller's function: the wall clock, and CUDA events."""

import copy
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, Protocol

from gpumicro import _core
from gpumicro.engine import turns
from gpumicro.engine.gpu import GpuBackend, time_work
from gpumicro.engine.stopping import Stability
from gpumicro.interop import frameworks
from gpumicro.system import cuda
from gpumicro.values.units import format_time
from gpumicro.values.wording import counted

Call = Callable[[], object]

_MOST_TIME_OUTS = 2
_CALLS_PER_TIME_OUT = 500  # One more time-out is allowed for every so many calls.
_NOTABLE_LAUNCH_S = 200e-6  # A single launch from Python takes 5 to 50 µs.


class Lap(NamedTuple):
    """The times of one call."""

    seconds: float
    launch_s: float  # Until the function returned.
    result: object = None  # It is kept until the sample is over, since freeing it may take time.


class EventsUnusable(Exception):
    """CUDA events cannot time this function. The message says why."""


class Clock(Protocol):
    name: Literal["events", "wall"]
    stability: Stability
    cold: bool  # Whether L2 is flushed before each call.

    def time(self, call: Call, prepare: Call) -> Lap:
        """Run `prepare`, untimed, and then time one call."""

    def floor_s(self, count: int) -> float:
        """Return the median time of `count` calls that launch an empty kernel, or do nothing."""

    def describe(self) -> str:
        """Return the words for a result's `method`."""

    def warnings(self, launch_s: float, median_s: float) -> list[str]:
        """Return what a reader should know of the samples that this clock took."""


class ActiveGpus:
    """The GPUs that this process has started, on any of which a function may queue work."""

    def __init__(self) -> None:
        self.indices: Sequence[int] = ()
        self.refresh()

    def refresh(self) -> None:
        self.indices = [] if cuda.was_forked() else _core.active_devices()

    def synchronize(self) -> None:
        for index in self.indices:
            _core.synchronize(index)


class WallClock:
    """Times a call until every active GPU is idle. With no `gpu`, it waits for none of them."""

    name: Literal["events", "wall"] = "wall"
    stability = Stability(
        least_samples=0, tolerance=0.005, noisy=0.2, jitter_s=5e-6, patience_s=0.1
    )

    def __init__(self, gpu: GpuBackend | None, cold: bool) -> None:
        self.gpu = gpu
        self.cold = cold and gpu is not None
        self.active_gpus = ActiveGpus()

    def time(self, call: Call, prepare: Call = lambda: None) -> Lap:
        prepare()
        if self.gpu and self.cold:
            self.gpu.flush_cache()
            self.active_gpus.synchronize()
        start = time.perf_counter_ns()
        result = call()
        end = returned = time.perf_counter_ns()
        for promise in frameworks.promises(result):
            promise.block_until_ready()
            end = time.perf_counter_ns()
        if self.gpu:
            self.active_gpus.synchronize()
            end = time.perf_counter_ns()
        return Lap(max(end - start, 1) * 1e-9, (returned - start) * 1e-9, result)

    def floor_s(self, count: int) -> float:
        return statistics.median(self.time(self.launch_empty).seconds for _ in range(count))

    def launch_empty(self) -> None:
        if self.gpu:
            self.gpu.native.launch_empty()

    def describe(self) -> str:
        if self.gpu is None:
            return "wall clock; the CPU's caches as they are"
        return f"wall clock, from the call until every GPU is done; {_cache_state(self.cold)}"

    def warnings(self, launch_s: float, median_s: float) -> list[str]:
        return []


class EventClock:
    """Times the GPU's work with CUDA events, and leaves out the cost of launching it.

    A gate holds the stream while the function queues its work, for `gate_s` at most. If the
    function waits for the GPU, the gate times out, and that call is not counted.
    """

    name: Literal["events", "wall"] = "events"
    stability = Stability(
        least_samples=0, tolerance=0.001, noisy=0.05, jitter_s=0.5e-6, patience_s=0.05
    )

    def __init__(self, wall_clock: WallClock, gate_s: float) -> None:
        assert wall_clock.gpu
        self.cold = wall_clock.cold
        self.can_hold_every_stream = True  # Older drivers cannot.
        self._gpu = wall_clock.gpu
        self._active_gpus = wall_clock.active_gpus
        self._launch_empty = wall_clock.launch_empty
        self._gate_s = gate_s
        self._written_share = 0.0
        self._calls = 0
        self._time_outs = 0

    def in_steady_state(self, written_share: float) -> "EventClock":
        """Return a clock whose calls start with as much unwritten data in L2 as they leave there.

        `written_share` is the writes' share of the function's traffic.
        """
        clock = copy.copy(self)
        clock._written_share = written_share
        # Loading the kernel that prepares L2 would wait for a closed gate.
        time_work(self._gpu.native.call(self._launch_empty, True, 0, [], written_share), False)
        return clock

    def time(
        self, call: Call, prepare: Call, *, every_stream: bool = False, hold_s: float = 0
    ) -> Lap:
        """Time one call. Repeat it if the gate times out, or raise if that happens too often.

        With `every_stream`, work on any stream of any active GPU is held and timed too. The gate
        stays closed for `hold_s` after the function has returned.
        """
        while True:
            prepare()
            self._calls += 1
            if lap := self._time_once(call, every_stream, hold_s):
                return lap
            self._time_outs += 1
            if self._time_outs >= _MOST_TIME_OUTS + self._calls // _CALLS_PER_TIME_OUT:
                raise EventsUnusable(
                    "it waits for the GPU, as .item(), nonzero() and a copy from pageable memory"
                    " do, or queues more launches than the driver holds"
                )

    def floor_s(self, count: int) -> float:
        return statistics.median(self.calibrate(count))

    def calibrate(
        self, count: int, call: Call | None = None, *, every_stream: bool = False
    ) -> list[float]:
        """Return the times of a call that never waits for the GPU: by default, an empty kernel."""
        times: list[float] = []
        time_outs = 0
        while len(times) < count:
            if lap := self._time_once(call or self._launch_empty, every_stream, 0):
                times.append(lap.seconds)
                continue
            time_outs += 1
            if time_outs > _MOST_TIME_OUTS:
                raise EventsUnusable(
                    "launches block, as under a profiler or CUDA_LAUNCH_BLOCKING=1"
                )
        return times

    def describe(self) -> str:
        method = f"gated events; {_cache_state(self.cold)}"
        if not self.can_hold_every_stream:
            method += "; this driver cannot show short work on other streams"
        return method

    def warnings(self, launch_s: float, median_s: float) -> list[str]:
        warnings = []
        if self._time_outs:
            warnings.append(
                f"the figures leave out {counted(self._time_outs, 'call')} that waited for the GPU,"
                " or was held up; clock='wall' counts every call"
            )
        if launch_s > max(_NOTABLE_LAUNCH_S, median_s):
            warnings.append(
                f"the host takes {format_time(launch_s)} to queue this work, longer"
                " than the GPU takes to do it; clock='wall' gives the time that a caller waits"
            )
        return warnings

    def _time_once(self, call: Call, every_stream: bool, hold_s: float) -> Lap | None:
        """Return the lap, or None if the gate timed out, or the call used it for `do_bench`."""
        laps = []

        def queue_work() -> None:
            start = time.perf_counter()
            result = call()
            laps.append(Lap(0, time.perf_counter() - start, result))
            if hold_s:
                time.sleep(hold_s)

        also_held = self._active_gpus.indices if every_stream else ()
        gate_ns = int((self._gate_s + hold_s) * 1e9)
        work = self._gpu.native.call(queue_work, self.cold, gate_ns, also_held, self._written_share)
        interruptions = turns.interruptions()
        sample = time_work(work, True)
        if sample.gate_timed_out or turns.interruptions() > interruptions:
            return None
        return laps[0]._replace(seconds=max(sample.seconds, 1e-9))


def _cache_state(cold: bool) -> str:
    return "cold cache" if cold else "warm cache"
