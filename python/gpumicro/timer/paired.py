"""The public `time_paired`, which says whether one function is faster than another."""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from gpumicro.results.comparing.noise import TIMER_S
from gpumicro.results.comparison import Comparison, Difference
from gpumicro.results.device import Device
from gpumicro.results.latency import Latency, steady_or_median_s, warnings_on_median
from gpumicro.rules.codes import Code
from gpumicro.rules.conclusion import next_step
from gpumicro.rules.speed import slower_results
from gpumicro.timer import ratios, rounds, sampling
from gpumicro.timer.clocks import Call
from gpumicro.timer.rating import Rating
from gpumicro.timer.request import Request, require_function
from gpumicro.timer.sampling import Timings
from gpumicro.values import arguments
from gpumicro.values.wording import counted, show

_MOST_FUNCTIONS = 1000
_FEWEST_ROUNDS = 5
_WIDEST_PASS = 0.1  # If a candidate could be slower by more than this, it does not pass.
# On an H100, a kernel that writes takes 0.4 µs longer on about half of all buffers.
_PLACEMENT_DEVIATION_S = 0.2e-6  # The standard deviation of its time over many buffers.
_PLACEMENT_RANGE_S = 0.6e-6  # From the quickest buffer to the slowest.
_PLACEMENT_DOUBT_S = 1e-6  # With four sets of buffers each, equal code can seem this much slower.


def time_paired(
    candidates: Mapping[str, Callable[[], object] | Sequence[Callable[[], object]]],
    *,
    tolerance: float = 0.01,
    **options_of_time: Any,
) -> Comparison:
    """Time several functions in turn, in shuffled rounds, and compare each with the first.

    A candidate ties with the first unless it differs by more than `tolerance`, and by more than
    chance allows. The comparison fails if any is slower. A candidate may be a list of functions
    that do the same work on buffers of their own, so that the buffers' placement averages out.

    The other options are those of `time`. `samples` is the number of rounds.
    """
    functions = _parse(candidates)
    tolerance = arguments.share("tolerance", tolerance)
    if unknown := options_of_time.keys() - inspect.signature(Request.parse).parameters.keys():
        raise TypeError(f"time_paired takes the options of time, which has no {show(min(unknown))}")
    request = Request.parse(**options_of_time)
    precision = rounds.Precision(tolerance, _PLACEMENT_DEVIATION_S if _may_write(request) else 0.0)
    strategy = rounds.interleaved(request.options.budget, precision, len(functions))
    sampled = sampling.measure(request, functions, strategy)

    rating = Rating(request)
    timings = {name: rating.latency(each) for name, each in sampled.items()}
    first = next(iter(timings))
    gains = {
        name: ratios.gain(_times(sampled[first]), _times(own), precision.placement_s)
        for name, own in sampled.items()
    }
    differences = [
        _difference(name, first, gains[name], sampled, timings, precision) for name in timings
    ]
    advice = next_step("find what made it slower, or raise tolerance= if this much is acceptable.")
    return Comparison(
        kind="results",
        subjects=tuple(timings),
        differences=tuple(differences),
        findings=slower_results.findings(Code.REGRESSION, differences[1:], advice),
        unchecked=tuple(_undecided(differences[1:], gains, sampled)),
        has_baseline=True,
        warnings=(*_doubts(differences[1:], gains, sampled, precision), *_own_warnings(timings)),
        timings=timings,
    )


def _parse(candidates: object) -> dict[str, list[Call]]:
    if not isinstance(candidates, Mapping):
        raise TypeError(
            f'candidates must be a dict, such as {{"old": f, "new": g}}, got {show(candidates)}'
        )
    if len(candidates) < 2:
        raise ValueError(f"time_paired needs at least two candidates, got {len(candidates)}")
    functions = {}
    for name, given in candidates.items():
        if not (isinstance(name, str) and name):
            raise TypeError(f"each candidate's name must be some text, got {show(name)}")
        calls = given if isinstance(given, list | tuple) else [given]
        if not calls:
            raise ValueError(f"the candidate {show(name)} must have a function, got none")
        functions[name] = [require_function(f"the candidate {show(name)}", fn) for fn in calls]
    if (count := sum(map(len, functions.values()))) > _MOST_FUNCTIONS:
        raise ValueError(f"time_paired takes at most {_MOST_FUNCTIONS:,} functions, got {count:,}")
    return functions


def _may_write(request: Request) -> bool:
    """Whether the work may write to a GPU's memory."""
    only_reads = request.traffic is not None and request.traffic.write_bytes == 0
    return isinstance(request.place, Device) and not only_reads


def _difference(
    name: str,
    first: str,
    gain: ratios.Gain,
    sampled: Mapping[str, Timings],
    timings: Mapping[str, Latency],
    precision: rounds.Precision,
) -> Difference:
    """The candidate's `value` is the first's time, scaled by the ratio that the rounds gave."""
    reference, tolerance = timings[first], precision.tolerance
    reference_s = steady_or_median_s(reference)
    own_s = reference_s / math.exp(gain.value)
    noise: float | None = None
    interval = None
    if name == first:
        noise = tolerance / (1 + tolerance)
    elif len(sampled[name].series[0].seconds) >= _FEWEST_ROUNDS:
        interval = math.exp(gain.value - gain.error), math.exp(gain.value + gain.error)
        if not _is_too_wide(gain, reference_s, precision):
            noise = 1 - math.exp(-max(gain.error, math.log1p(tolerance)))
    floor_s = reference.floor_s or 0.0
    has_net_time = min(reference_s, own_s) > floor_s + TIMER_S
    return Difference(
        subject=name,
        figure="time per item" if reference.steady_s is None else "steady time per item",
        against=first,
        unit="s",
        value=own_s / reference.items,
        reference=reference_s / reference.items,
        noise=noise,
        net_ratio=(reference_s - floor_s) / (own_s - floor_s) if has_net_time else None,
        interval=interval,
    )


def _is_too_wide(gain: ratios.Gain, reference_s: float, precision: rounds.Precision) -> bool:
    """Whether the interval allows both a tie and a slowdown that is too large to pass."""
    if gain.value + gain.error < 0:
        return False
    measured_slowdown = math.expm1(-gain.value) - precision.tolerance
    worst_slowdown = math.expm1(gain.error - gain.value) - precision.tolerance
    widest = _WIDEST_PASS
    if precision.placement_s and gain.is_limited_by_placement and measured_slowdown < widest:
        widest = max(widest, _PLACEMENT_DOUBT_S / reference_s)
    return worst_slowdown > widest


def _times(timings: Timings) -> ratios.Candidate:
    return [series.steady_seconds for series in timings.series]


def _undecided(
    differences: Sequence[Difference],
    gains: Mapping[str, ratios.Gain],
    sampled: Mapping[str, Timings],
) -> Iterator[str]:
    """Yield why a candidate that did not fail has not earned a pass either."""
    for each in differences:
        both = _times(sampled[each.against]), _times(sampled[each.subject])
        question = f"whether {each.subject} is slower than {each.against}"
        if each.interval is None:
            yield f"{question}: that needs at least {counted(_FEWEST_ROUNDS, 'round')}"
        elif each.verdict == "unknown":
            remedy = _remedy(gains[each.subject])
            yield f"{question}: it could be only {each.interval[0]:.2f}x as fast; {remedy}"
        elif ratios.mean_ratio(*both) < 1 and (
            ratios.chance_of_slow_calls(*both) <= ratios.NOT_BY_CHANCE
        ):
            yield (
                f"{question}: a few of its calls are very slow, and with those it is only"
                f" {ratios.mean_ratio(*both):.2f}x as fast"
            )


def _remedy(gain: ratios.Gain) -> str:
    if gain.is_limited_by_placement:
        return "for a narrower interval, give each candidate more functions"
    return "for a narrower interval, raise max_time_s="


def _doubts(
    differences: Sequence[Difference],
    gains: Mapping[str, ratios.Gain],
    sampled: Mapping[str, Timings],
    precision: rounds.Precision,
) -> Iterator[str]:
    tolerance = precision.tolerance
    for each in differences:
        own = sampled[each.subject]
        if each.verdict == "same" and each.interval and each.interval[0] < 1 / (1 + 2 * tolerance):
            remedy = _remedy(gains[each.subject])
            yield f"{each.subject} ties, but could be {1 - each.interval[0]:.1%} slower; {remedy}"
        is_by_events = own.conditions.clock == "events"
        has_one_placement = len(own.series) == len(sampled[each.against].series) == 1
        difference_s = abs(each.ratio - 1) * own.series[0].steady_seconds[0]
        is_slight = each.verdict in ("faster", "slower") and difference_s < _PLACEMENT_RANGE_S
        if precision.placement_s and is_by_events and has_one_placement and is_slight:
            yield (
                f"{each.subject} differs by so little that the placement of its buffers could be"
                " the cause; use the same buffers, or a list of functions with buffers of their own"
            )


def _own_warnings(timings: Mapping[str, Latency]) -> Iterator[str]:
    """Yield each warning once, with the names of its candidates unless all of them have it."""
    names_by_warning: dict[str, list[str]] = {}
    for name, timing in timings.items():
        for warning in warnings_on_median(timing):
            names_by_warning.setdefault(warning, []).append(name)
    for warning, names in names_by_warning.items():
        yield warning if len(names) == len(timings) else f"{', '.join(names)}: {warning}"
