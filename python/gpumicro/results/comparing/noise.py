"""How far two results that were taken one after the other can differ by chance."""

import math
from collections.abc import Sequence

from gpumicro.results.comparing.speeds import Speed, is_timed_call
from gpumicro.results.latency import timing_of
from gpumicro.values import labels

# The share by which the time of the same work moves from one measurement to the next. The samples
# of one measurement do not show this. docs/comparing.md lists these allowances.
OWN_ON_GPU = 0.01  # gpumicro's own kernels repeat within 0.3%.
OWN_WITH_HOST = 0.1  # Host memory and the host link are shared with whatever else runs.
CALL_BY_EVENTS = 0.03
CALL_BY_WALL_CLOCK = 0.2
CALL_WHILE_THROTTLED = 0.12  # At an H100's power cap, a GEMM ran at 0.94 to 1.08 of its own speed.

# The same in seconds, which is what counts for short work on a GPU.
TIMER_S = 0.2e-6  # The accuracy of CUDA events.
CALL_ON_GPU_S = 0.75e-6  # A small kernel's time also depends on where its buffers lie.

FEWEST_SAMPLES = 5
_FACTOR_WITH_FEW_SAMPLES = 2  # Fewer samples can show only a difference larger than this.


def between(first: Speed, second: Speed) -> float | None:
    """Return the share by which chance could make either one slower, or None if that is unknown."""
    if min(len(timing_of(each.result).samples_s) for each in (first, second)) < FEWEST_SAMPLES:
        return 1 - 1 / _FACTOR_WITH_FEW_SAMPLES if _are_far_apart(first, second) else None
    return as_slowdown(max(sampling_error(first, second), _drift(first), _drift(second)))


def sampling_error(first: Speed, second: Speed) -> float:
    """Return half of the two medians' combined 95% interval, as a share."""
    samples = (timing_of(each.result).samples_s.tolist() for each in (first, second))
    return math.hypot(*(median_and_error(each)[1] for each in samples))


def median_and_error(samples: Sequence[float]) -> tuple[float, float]:
    """Return the median, and half of its 95% interval as a share of it: a box plot's notch."""
    ordered, count = sorted(samples), len(samples)
    median = (ordered[count // 2] + ordered[(count - 1) // 2]) / 2
    spread = ordered[-1 - count // 4] - ordered[count // 4]
    return median, 1.57 * spread / math.sqrt(count) / median


def as_slowdown(error: float) -> float:
    """Return the share by which a speed falls when the time grows by the share `error`."""
    return error / (1 + error)


def _drift(speed: Speed) -> float:
    """Return the allowance for one result, as a share of its time."""
    timing = timing_of(speed.result)
    if not is_timed_call(speed.result):
        if any(labels.is_host(place) for place in (timing.device, timing.src, timing.dst)):
            return OWN_WITH_HOST
        if not (timing.floor_s and timing.conditions):
            return OWN_ON_GPU
        return max(OWN_ON_GPU, TIMER_S / (speed.seconds * timing.conditions.passes))
    is_by_wall_clock = timing.conditions is not None and timing.conditions.clock == "wall"
    shares = [CALL_BY_WALL_CLOCK if is_by_wall_clock else CALL_BY_EVENTS]
    if timing.throttled_by:
        shares.append(CALL_WHILE_THROTTLED)
    if not labels.is_host(timing.device):
        shares.append(CALL_ON_GPU_S / speed.seconds)
    return max(shares)


def _are_far_apart(first: Speed, second: Speed) -> bool:
    """Whether the worst sample of one is still far faster than the best sample of the other."""
    slow, quick = sorted((first, second), key=lambda speed: speed.per_second)
    slow_times, quick_times = timing_of(slow.result), timing_of(quick.result)
    best_of_slow = slow.per_second * slow_times.median_s / slow_times.min_s
    worst_of_quick = quick.per_second * quick_times.median_s / float(quick_times.samples_s.max())
    return worst_of_quick > _FACTOR_WITH_FEW_SAMPLES * best_of_slow
