"""The sampling loop: warm up, choose the fastest variant, and sample it until a rule says stop."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from gpumicro.engine.stopping import Budget, Stability, StoppingRule, quartiles
from gpumicro.values import warning_codes
from gpumicro.values.units import format_time
from gpumicro.values.warning_codes import AnyWarning, Throttle
from gpumicro.values.wording import counted

V = TypeVar("V")

# For each stage, how many variants are timed again, and how often. Short samples are cheap, and the
# timer's jitter is as large as the differences between them.
_STAGES = ((3, 4),)
_STAGES_IF_SHORT = ((32, 2), (10, 4), (4, 10))
_FINAL_MARGIN = 1.01  # A variant within this factor of the fastest is timed again.
_GATE_TRIES = 2  # Another thread can cause one time-out. Two in a row mean that launches block.
_WATCH_EVERY_S = 0.02


class Sample(NamedTuple):
    """One timed and verified run of the work."""

    seconds: float
    gate_timed_out: bool = False
    words: Sequence[int] = ()  # What the work computed, such as a checksum.
    flow_seconds: Sequence[float] = ()  # The time of each flow of a transfer.
    overlapped: bool = True  # Whether the flows ran side by side.


@dataclass
class Sampler(Generic[V]):
    """Takes samples by calling `trial(variant, gated)`, which prepares, times and verifies one.

    `throttling()` says what is holding the device's clocks down at that moment. If a sample
    takes less than `short_s`, more variants are timed again before one is chosen.
    """

    trial: Callable[[V, bool], Sample]
    budget: Budget
    stability: Stability
    throttling: Callable[[], set[Throttle]] = set
    clock: Callable[[], float] = time.monotonic
    gated: bool = True
    short_s: float = 0.0
    variants_tried: int = 1
    warnings: list[AnyWarning] = field(default_factory=list)

    def run(self, variants: Sequence[V]) -> tuple[V, list[Sample]]:
        """Return the fastest variant, and new samples of it.

        The samples by which it won are thrown away, since choosing the best would bias them.
        """
        self.throttling()  # The first call is slow. Made later, it would leave the device idle.
        started = self.clock()
        winner = self._choose(variants, started + (self.budget.max_time_s or math.inf) / 2)
        return winner, self.sample(winner, started)

    def sample(self, variant: V, started: float) -> list[Sample]:
        """Sample a warmed-up variant within the budget, whose time has run since `started`."""
        rule = self.budget.stopping_rule(self.stability, started, self.clock())
        samples = self.sample_until(variant, rule)
        self._warn_of_quality([sample.seconds for sample in samples])
        return samples

    def sample_until(self, variant: V, rule: StoppingRule) -> list[Sample]:
        """Sample a warmed-up variant until the rule is met, and watch for throttling meanwhile."""
        samples: list[Sample] = []
        seconds: list[float] = []
        throttled_by: set[Throttle] = set()
        next_watch = 0.0
        is_done = False
        while not is_done:
            samples.append(self._take(variant))
            seconds.append(samples[-1].seconds)
            is_done = rule.is_met(seconds, self.clock())
            if is_done or self.clock() >= next_watch:
                throttled_by |= self.throttling()
                next_watch = self.clock() + _WATCH_EVERY_S
        if throttled_by:
            self.warnings.append(warning_codes.throttled(throttled_by))
        return samples

    def _take(self, variant: V) -> Sample:
        """Take one sample behind the gate. If the gate keeps timing out, stop using it."""
        if self.gated:
            for _ in range(_GATE_TRIES):
                sample = self.trial(variant, True)
                if not sample.gate_timed_out:
                    return sample
            self.gated = False
            self.warnings.append(
                "the times include launch cost, because kernel launches are blocking, as they do"
                " under a profiler or with CUDA_LAUNCH_BLOCKING=1"
            )
        return self.trial(variant, False)

    def _choose(self, variants: Sequence[V], deadline: float) -> V:
        """Warm up and time each variant once, and then the best few again. Return the fastest."""
        times: dict[V, list[float]] = {}
        for variant in variants:
            self.trial(variant, False)  # The warm-up, which loads the kernel.
            if len(variants) == 1:
                return variant
            times[variant] = [self._take(variant).seconds]
            if self.clock() > deadline:
                break
        self.variants_tried = len(times)
        if len(times) < len(variants):
            self.warnings.append(
                f"max_time_s allowed trying only {len(times)} of {len(variants)} variants"
            )
        return self._narrow_down(times, deadline)

    def _narrow_down(self, times: dict[V, list[float]], deadline: float) -> V:
        def median_s(variant: V) -> float:
            return statistics.median(times[variant])

        fastest_s = min(map(median_s, times))
        cut_off_s = fastest_s * _FINAL_MARGIN + self.stability.jitter_s
        finalists = [variant for variant in times if median_s(variant) <= cut_off_s]
        for most, rounds in _STAGES_IF_SHORT if fastest_s < self.short_s else _STAGES:
            finalists = sorted(finalists, key=median_s)[:most]
            for _ in range(rounds):
                if len(finalists) == 1 or self.clock() > deadline:
                    break
                for variant in finalists:
                    times[variant].append(self._take(variant).seconds)
        return min(finalists, key=median_s)

    def _warn_of_quality(self, seconds: list[float]) -> None:
        if len(seconds) < (self.budget.samples or self.stability.least_samples):
            self.warnings.append(f"max_time_s allowed only {counted(len(seconds), 'sample')}")
        low, median, high = quartiles(seconds)
        if high - low > max(self.stability.noisy * median, self.stability.jitter_s):
            self.warnings.append(
                f"noisy: the middle half of the samples runs from {format_time(low)} to"
                f" {format_time(high)}; is other work running?"
            )
