"""Compares single results, such as two timings of a caller's functions."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from gpumicro.reports import likeness
from gpumicro.results.comparing import noise, speeds
from gpumicro.results.comparing.speeds import Result, Speed
from gpumicro.results.comparison import Comparison, Difference
from gpumicro.results.finding import Finding
from gpumicro.results.latency import Latency, warnings_on_median
from gpumicro.rules.codes import Code
from gpumicro.rules.conclusion import next_step
from gpumicro.rules.speed import slower_results

# With a larger error than this, "within the noise" would let a real slowdown pass.
_MOST_SAMPLING_ERROR = 0.25

_PAIRED_NOTE = (
    "the calls were timed one after another, so the noise includes an allowance for drift; to see"
    " smaller differences, use gpumicro.time_paired"
)
_ADVICE = next_step(
    "measure again on an idle machine. If the slowdown is intended, save the new result as the"
    " baseline."
)


class SideBySide:
    """Some named results. Each is compared with the first, by GB/s or by time per item."""

    def __init__(self, results: Mapping[str, Result]) -> None:
        listed = list(results.values())
        self._by_rate = _is_by_rate(listed)
        self._speeds = dict(zip(results, speeds.of(listed, by_rate=self._by_rate), strict=True))
        self._first_name, self._first = next(iter(self._speeds.items()))

    def difference(self, name: str) -> Difference:
        speed = self._speeds[name]
        figure = "rate" if self._by_rate else "time per item"
        own_net, first_net = _net_per_second(speed), _net_per_second(self._first)
        return Difference(
            subject=name,
            figure=f"steady {figure}" if speed.is_steady else figure,
            against=self._first_name,
            unit="GB/s" if self._by_rate else "s",
            value=self._value(speed),
            reference=self._value(self._first),
            noise=noise.between(self._first, speed),
            net_ratio=own_net / first_net if own_net and first_net else None,
        )

    def why_no_verdict(self, name: str) -> str | None:
        """Return why it cannot be told whether this result is slower than the first, if so."""
        pair = {self._first_name: self._first, name: self._speeds[name]}
        for unlike in likeness.differences(pair, by_rate=self._by_rate):
            if unlike.voids_verdict:
                return f"they {unlike.difference}"
        verdict = self.difference(name).verdict
        if verdict == "unknown":
            return f"each needs at least {noise.FEWEST_SAMPLES} samples"
        if verdict == "same" and noise.sampling_error(*pair.values()) > _MOST_SAMPLING_ERROR:
            return "the samples vary too much; take more of them, on an idle machine"
        return None

    def warnings(self) -> Iterator[str]:
        """Yield how the results are unlike, and then their own warnings."""
        yield from map(str, likeness.differences(self._speeds, by_rate=self._by_rate))
        for name, speed in self._speeds.items():
            for warning in warnings_on_median(speed.result):
                yield f"{name}: {warning}"

    def _value(self, speed: Speed) -> float:
        return speed.per_second / 1e9 if self._by_rate else speed.seconds / speed.amount


def compare(results: Mapping[str, Result], *, has_baseline: bool) -> Comparison:
    """Compare each result with the first. If that is a baseline, no other may be slower."""
    side_by_side = SideBySide(results)
    differences = tuple(map(side_by_side.difference, results))
    judged, unchecked = [], []
    if has_baseline:
        for each in differences[1:]:
            if why := side_by_side.why_no_verdict(each.subject):
                unchecked.append(f"whether {each.subject} is slower than {each.against}: {why}")
            else:
                judged.append(each)
    return Comparison(
        kind="results",
        subjects=tuple(results),
        differences=differences,
        findings=slowdowns(Code.BELOW_BASELINE, judged),
        unchecked=tuple(unchecked),
        has_baseline=has_baseline,
        warnings=(*side_by_side.warnings(), *note_on_pairing([results.values()])),
    )


def slowdowns(code: Code, differences: Iterable[Difference]) -> tuple[Finding, ...]:
    """Return one error for all that are slower by more than the noise, if there are any."""
    return slower_results.findings(code, differences, _ADVICE)


def note_on_pairing(groups: Iterable[Iterable[Result]]) -> Iterator[str]:
    """Yield one note if any group of compared results has calls that `time_paired` could time."""
    if any(sum(map(speeds.is_timed_call, group)) > 1 for group in groups):
        yield _PAIRED_NOTE


def _is_by_rate(results: Sequence[Result]) -> bool:
    """Whether to compare GB/s, and not times.

    Among timed calls the quickest should win, even if it wins by moving fewer bytes.
    """
    if not all(result.gbps for result in results):
        return False
    calls = [result for result in results if isinstance(result, Latency)]
    if len(calls) < len(results):
        return True
    return len({(call.nbytes or 0) / call.items for call in calls}) == 1


def _net_per_second(speed: Speed) -> float | None:
    """Return the speed with the timer's floor taken off, if enough time is left to tell."""
    floor_s = speed.result.floor_s
    if floor_s is None or speed.seconds - floor_s <= noise.TIMER_S:
        return None
    return speed.amount / (speed.seconds - floor_s)
