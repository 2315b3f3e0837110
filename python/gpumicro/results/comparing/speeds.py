"""The speeds by which single results are set side by side."""

from collections.abc import Sequence
from typing import NamedTuple

from gpumicro.results.bandwidth import Bandwidth
from gpumicro.results.latency import Latency, steady_median_s, timing_of

Result = Bandwidth | Latency


class Speed(NamedTuple):
    """A result did `amount` bytes or items in `seconds`, which is its median or its steady cost."""

    result: Result
    amount: int
    seconds: float
    is_steady: bool

    @property
    def per_second(self) -> float:
        return self.amount / self.seconds


def of(results: Sequence[Result], *, by_rate: bool) -> list[Speed]:
    """Return each result's speed, in bytes if `by_rate` and otherwise in items.

    If every result has a steady cost, that is used. A median would favour the kernel that leaves
    the most output in L2.
    """
    costs = _steady_costs(results)
    times = costs or [timing_of(result).median_s for result in results]
    return [
        Speed(result, _amount(result, by_rate), seconds, is_steady=costs is not None)
        for result, seconds in zip(results, times, strict=True)
    ]


def is_timed_call(result: Result) -> bool:
    """Whether it is the time of a caller's function, and not one of gpumicro's own measurements."""
    return isinstance(result, Latency) and result.floor_s is not None


def _amount(result: Result, by_rate: bool) -> int:
    return (result.nbytes or 0) if by_rate else timing_of(result).items


def _steady_costs(results: Sequence[Result]) -> list[float] | None:
    """Return each one's time in the steady state, or None unless that is known for them all."""
    if all(isinstance(result, Bandwidth) for result in results):
        return None  # Their medians are those times.
    costs = [cost for result in results if (cost := _steady_cost(result))]
    return costs if len(costs) == len(results) else None


def _steady_cost(result: Result) -> float | None:
    """gpumicro's own kernels pay for their writes. But a mean of many passes is not one call."""
    if isinstance(result, Latency):
        return steady_median_s(result)
    conditions = result.latency.conditions
    if result.floor_s is None or conditions is None or conditions.passes > 1:
        return None
    return result.latency.median_s
