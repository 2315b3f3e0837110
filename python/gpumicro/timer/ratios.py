"""The ratio of two candidates' speeds, from rounds in which each function was timed once.

Whatever drifts slowly, such as the clock of a GPU at its power cap, is the same within a round. So
the ratio is taken round by round. Gains and errors are natural logarithms of ratios.
"""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

Candidate = Sequence[Sequence[float]]  # For each of its functions, the time in each round.

# The mean of the middle ratios ignores outliers. Unlike a median, it is not held to the steps of
# the timer, which are 0.6% of a short kernel's time.
_TRIMMED_SHARE = 0.2
_VERY_SLOW, _NOTABLY_SLOWER = 1.5, 1.1
NOT_BY_CHANCE = 0.002
_Z = 2.576  # For a 99% interval, when the deviation is known.
# Student's t for a 99% interval, by degrees of freedom.
_T = {1: 63.66, 2: 9.925, 3: 5.841, 4: 4.604, 5: 4.032, 6: 3.707, 8: 3.355, 10: 3.169, 15: 2.947}
_T |= {20: 2.845, 30: 2.750, 60: 2.660}


class Gain(NamedTuple):
    """How much faster a candidate is than the first, and half the width of the 99% interval."""

    value: float
    sampling_error: float  # More rounds would shrink this.
    placement_error: float  # This comes from differences among a candidate's own functions.

    @property
    def error(self) -> float:
        # The differences among functions include their sampling error, so the two are not added.
        return max(self.sampling_error, self.placement_error)

    @property
    def is_limited_by_placement(self) -> bool:
        return self.placement_error > self.sampling_error


def gain(first: Candidate, other: Candidate, placement_s: float = 0.0) -> Gain:
    """Return how much faster `other` is than `first`.

    If a candidate has only a few functions, they may all have been lucky with their buffers. So the
    standard deviation among its functions is taken to be at least `placement_s`.
    """
    first_levels, other_levels = _levels(first), _levels(other)
    gains = [a - b for a, b in zip(first_levels, other_levels, strict=True)]
    offsets = [*_offsets(first, first_levels), *_offsets(other, other_levels)]
    placement_error = 0.0
    if freedom := len(offsets) - 2:
        error_of_one = _t(freedom) * math.sqrt(sum(offset**2 for offset in offsets) / freedom)
        usual_s = math.exp(statistics.median(first_levels))
        error_of_one = max(error_of_one, _Z * math.log1p(placement_s / usual_s))
        placement_error = error_of_one * math.sqrt(1 / len(first) + 1 / len(other))
    return Gain(statistics.fmean(_middle(gains)), _sampling_error(gains), placement_error)


def chance_of_slow_calls(first: Candidate, other: Candidate) -> float:
    """Return how likely it is that chance gave `other` as many very slow calls as it had.

    A gain leaves such calls out, and so would miss a slow path that is seldom taken. The answer is
    1 unless they add a good deal to the candidate's time.
    """
    gains = [a - b for a, b in zip(_levels(first), _levels(other), strict=True)]
    usual = statistics.median(gains)
    if mean_ratio(first, other) > math.exp(usual) / _NOTABLY_SLOWER:
        return 1.0
    own = sum(gain < usual - math.log(_VERY_SLOW) for gain in gains)
    both = own + sum(gain > usual + math.log(_VERY_SLOW) for gain in gains)
    ways: int = sum(math.comb(both, count) for count in range(own, both + 1))
    return ways / (1 << both)


def mean_ratio(first: Candidate, other: Candidate) -> float:
    """Return how much faster `other` is by the mean of all its calls."""
    first_s, other_s = (statistics.fmean(map(statistics.fmean, each)) for each in (first, other))
    return first_s / other_s


def _levels(candidate: Candidate) -> list[float]:
    """Return the candidate's mean time in each round."""
    return [statistics.fmean(map(math.log, times)) for times in zip(*candidate, strict=True)]


def _offsets(candidate: Candidate, levels: Sequence[float]) -> list[float]:
    """Return how much slower each function is than the mean of the candidate's functions."""
    offsets = [
        statistics.fmean(_middle([math.log(t) - at for t, at in zip(times, levels, strict=True)]))
        for times in candidate
    ]
    mean = statistics.fmean(offsets)
    return [offset - mean for offset in offsets]


def _middle(values: Sequence[float]) -> list[float]:
    cut = int(len(values) * _TRIMMED_SHARE)
    return sorted(values)[cut : len(values) - cut]


def _sampling_error(values: Sequence[float]) -> float:
    """Return half the interval of a trimmed mean, by the method of Tukey and McLaughlin."""
    middle = _middle(values)
    if len(middle) < 2:
        return math.inf
    clamped = [min(max(value, middle[0]), middle[-1]) for value in values]
    mean = statistics.fmean(clamped)
    squares = sum((value - mean) ** 2 for value in clamped)
    return _t(len(middle) - 1) * math.sqrt(squares / len(middle) / (len(middle) - 1))


def _t(freedom: int) -> float:
    return _T[max(listed for listed in _T if listed <= freedom)]
