"""Takes the samples of a caller's functions, by the best clock that can time them all."""

import contextlib
import dataclasses
import os
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from time import monotonic
from typing import NamedTuple

from gpumicro.engine.sampler import Sample, Sampler
from gpumicro.engine.stopping import Budget
from gpumicro.results.conditions import Conditions
from gpumicro.system import affinity
from gpumicro.timer import stream_check
from gpumicro.timer.clocks import Call, Clock, EventsUnusable, WallClock
from gpumicro.timer.function import TimedFunction
from gpumicro.timer.request import Request
from gpumicro.values.warning_codes import AnyWarning

# By default, take as many samples as fit in _SAMPLING_S, within these two bounds.
_FEWEST_SAMPLES, _WANTED_SAMPLES = 5, 200
_SAMPLING_S = 0.8
_FLOOR_SAMPLES = 51
_SETTLING_S = 0.05  # In this time an H100 clears 20 GB of freed memory.


class Series:
    """The samples of one function. With a `steady_clock`, each has a twin in the steady state."""

    def __init__(
        self, function: TimedFunction, clock: Clock, steady_clock: Clock | None = None
    ) -> None:
        self.function = function
        self.clock = clock
        self.seconds: list[float] = []
        self.launches_s: list[float] = []
        self.steady_seconds = [] if steady_clock else self.seconds
        self.cost_s = function.cost_s * (2 if steady_clock else 1)  # Of one `take`.
        self._steady_clock = steady_clock

    def take(self) -> Sample:
        call, prepare = self.function.call, self.function.prepare
        with _naming(self.function):
            lap = self.clock.time(call, prepare)
            self.seconds.append(lap.seconds)
            self.launches_s.append(lap.launch_s)
            del lap  # It holds the call's result, which may be a large array.
            if self._steady_clock:
                self.steady_seconds.append(self._steady_clock.time(call, prepare).seconds)
        return Sample(self.steady_seconds[-1])


class Timings(NamedTuple):
    """The samples of one candidate, which may have several functions."""

    series: Sequence[Series]
    floor_s: float
    method: str
    conditions: Conditions
    warnings: list[AnyWarning]


# Samples every series until it has enough, and returns its warnings.
Strategy = Callable[[Sequence[Series]], list[AnyWarning]]


def measure(
    request: Request, candidates: Mapping[str, Sequence[Call]], strategy: Strategy
) -> dict[str, Timings]:
    """Warm the functions up and sample them. A lone candidate has the name ""."""

    def measure_on_device(wall_clock: WallClock, cpus: set[int] | None) -> dict[str, Timings]:
        functions = [
            TimedFunction(name, call, request.setup, wall_clock)
            for name, calls in candidates.items()
            for call in calls
        ]

        def attempt() -> dict[str, Timings]:
            for function in functions:
                function.warm_up(request.options.budget.max_time_s)
            if gpu := wall_clock.gpu:
                gpu.throttling()  # The first call is slow. Made later, it would leave the GPU idle.
                gpu.settle(_SETTLING_S)
            with affinity.crowding(cpus) as crowding_warnings:
                by_name = _sample(functions, request, strategy)
            for timings in by_name.values():
                timings.warnings.extend(crowding_warnings)
            return by_name

        by_name = attempt()
        was_still_warming = any(
            series.function.was_still_warming(statistics.median(series.seconds))
            for timings in by_name.values()
            for series in timings.series
        )
        return attempt() if was_still_warming else by_name

    return request.run(measure_on_device)


def until_stable(budget: Budget, usual_s: float = _SAMPLING_S) -> Strategy:
    """Return the strategy for one function. It takes about `usual_s`, or less if that is quick."""

    def sample(every_series: Sequence[Series]) -> list[AnyWarning]:
        (series,) = every_series
        affordable = int((budget.max_time_s or usual_s) / series.cost_s)
        stability = dataclasses.replace(
            series.clock.stability,
            least_samples=min(max(affordable, _FEWEST_SAMPLES), _WANTED_SAMPLES),
            patience_s=min(series.clock.stability.patience_s, usual_s),
        )
        gpu = series.function.wall_clock.gpu
        sampler: Sampler[None] = Sampler(
            lambda _variant, _gated: series.take(),
            budget,
            stability,
            gpu.throttling if gpu else set,
            gated=False,
        )
        sampler.sample(None, monotonic())
        return sampler.warnings

    return sample


def _sample(
    functions: Sequence[TimedFunction], request: Request, strategy: Strategy
) -> dict[str, Timings]:
    """Use events if they can time every function, and otherwise the wall clock for all."""
    wall_clock = functions[0].wall_clock
    warnings: list[AnyWarning] = []
    if request.try_events and wall_clock.gpu:
        try:
            series = [_by_events(function, request.written_share) for function in functions]
            return _summarize(series, strategy(series))
        except EventsUnusable as reason:
            warnings.append(f"timed by the wall clock, launch cost included: {reason}")
        wall_clock.active_gpus.synchronize()
    series = [Series(function, wall_clock) for function in functions]
    return _summarize(series, warnings + strategy(series))


def _by_events(function: TimedFunction, written_share: float) -> Series:
    with _naming(function):
        clock = stream_check.event_clock_for(function)
    if clock.cold and written_share:
        return Series(function, clock, clock.in_steady_state(written_share))
    return Series(function, clock)


@contextlib.contextmanager
def _naming(function: TimedFunction) -> Iterator[None]:
    """Say which of several candidates it is that events cannot time."""
    try:
        yield
    except EventsUnusable as reason:
        if not function.name:
            raise
        raise EventsUnusable(f"events cannot time {function.name} ({reason})") from None


def _summarize(every_series: Sequence[Series], warnings: list[AnyWarning]) -> dict[str, Timings]:
    clock, gpu = every_series[0].clock, every_series[0].function.wall_clock.gpu
    conditions = dataclasses.replace(
        gpu.conditions(clock.cold) if gpu else Conditions(clock=clock.name, cold=clock.cold),
        clock=clock.name,
        cpus=tuple(sorted(os.sched_getaffinity(0))),
    )
    floor_s = clock.floor_s(_FLOOR_SAMPLES)

    def timings_of(own: Sequence[Series]) -> Timings:
        launch_s = statistics.median(each for series in own for each in series.launches_s)
        own_warnings = list(warnings)
        for series in own:
            own_warnings += series.function.warnings()
            own_warnings += series.clock.warnings(launch_s, statistics.median(series.seconds))
        own_warnings += gpu.warnings if gpu else []
        method = own[0].clock.describe()
        if any(series.function.slow_start_s for series in own):
            method += "; after a slow start that is not counted"
        first_call_s = own[0].function.warm_ups[0].seconds
        own_conditions = dataclasses.replace(
            conditions, launch_s=launch_s, first_call_s=first_call_s
        )
        return Timings(own, floor_s, method, own_conditions, own_warnings)

    by_name: dict[str, list[Series]] = {}
    for series in every_series:
        by_name.setdefault(series.function.name, []).append(series)
    return {name: timings_of(own) for name, own in by_name.items()}
