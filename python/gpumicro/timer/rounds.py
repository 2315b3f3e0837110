"""Samples several functions in shuffled rounds, until their ratios are known well enough."""

import random
from collections.abc import Sequence
from time import monotonic
from typing import NamedTuple

from gpumicro.engine.sampler import Sample, Sampler
from gpumicro.engine.stopping import AfterCount, Budget, FirstOf, StoppingRule, WhenTimeIsUp
from gpumicro.timer import ratios
from gpumicro.timer.sampling import Series, Strategy
from gpumicro.values.warning_codes import AnyWarning

_FEWEST_ROUNDS = 10  # These are taken however slow they are.
_ENOUGH_ROUNDS = 40  # With fewer, a narrow interval may be luck.
_PATIENCE_S = 0.6  # For each candidate after the first.
_EVEN_CHANCE = 0.5
# A ratio is precise enough when its sampling error is within any one of these shares.
_SHARE_OF_TOLERANCE = 0.25
_SHARE_OF_DIFFERENCE = 0.02
_SHARE_OF_PLACEMENT_ERROR = 0.25  # More rounds cannot shrink that error.


class Precision(NamedTuple):
    """How small a difference between two candidates must be to count as a tie."""

    tolerance: float
    placement_s: float  # The standard deviation of one kernel's time over different buffers.


class WhenRatiosAreKnown:
    """Stops when every ratio is precise enough, or at `give_up_at`.

    It never stops because a difference has just become significant, which would bias the verdict.
    """

    def __init__(self, series: Sequence[Series], precision: Precision, give_up_at: float) -> None:
        by_name: dict[str, list[list[float]]] = {}
        for each in series:
            by_name.setdefault(each.function.name, []).append(each.steady_seconds)
        self._first, *self._others = by_name.values()
        self._precision = precision
        self._give_up_at = give_up_at
        self._next_check = _ENOUGH_ROUNDS

    def is_met(self, samples: Sequence[float], now: float) -> bool:
        if now >= self._give_up_at:
            return len(samples) >= _FEWEST_ROUNDS
        if len(samples) < self._next_check:
            return False
        self._next_check += len(samples) // 2  # The GPU is idle during a check, so space them.
        return all(map(self._is_known, self._others))

    def _is_known(self, other: ratios.Candidate) -> bool:
        if ratios.NOT_BY_CHANCE < ratios.chance_of_slow_calls(self._first, other) <= _EVEN_CHANCE:
            return False
        gain = ratios.gain(self._first, other, self._precision.placement_s)
        return gain.sampling_error <= max(
            _SHARE_OF_TOLERANCE * self._precision.tolerance,
            _SHARE_OF_DIFFERENCE * abs(gain.value),
            _SHARE_OF_PLACEMENT_ERROR * gain.placement_error,
        )


def interleaved(budget: Budget, precision: Precision, candidates: int) -> Strategy:
    """Return the strategy for several candidates. The budget's `samples` counts rounds."""

    def sample(series: Sequence[Series]) -> list[AnyWarning]:
        order = list(series)
        shuffle = random.Random().shuffle  # This leaves the caller's own random numbers alone.

        def take_round(_variant: None, _gated: bool) -> Sample:
            shuffle(order)
            return Sample(sum(each.take().seconds for each in order))

        started = monotonic()
        rule: StoppingRule
        if budget.samples:
            rule = AfterCount(budget.samples)
        else:
            patience_s = budget.max_time_s or _PATIENCE_S * (candidates - 1)
            rule = WhenRatiosAreKnown(series, precision, started + patience_s)
        if budget.max_time_s:
            rule = FirstOf(WhenTimeIsUp(started + budget.max_time_s), rule)
        gpu, stability = series[0].function.wall_clock.gpu, series[0].clock.stability
        throttling = gpu.throttling if gpu else set
        sampler = Sampler(take_round, budget, stability, throttling, gated=False)
        sampler.sample_until(None, rule)
        return sampler.warnings

    return sample
