"""The results of one function over a grid of arguments."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gpumicro.results.bandwidth import Bandwidth
from gpumicro.results.comparing import noise, speeds
from gpumicro.results.comparing.speeds import Speed
from gpumicro.results.latency import Latency, timing_of
from gpumicro.results.record import Pictured, Record, Saveable, Tabular, plain
from gpumicro.results.verification import Verification
from gpumicro.values import files
from gpumicro.values.files import PathLike
from gpumicro.values.wording import counted

_RATES = ("gbps", "payload_gbps", "fraction_of_peak")
_TIMES = ("median_s", "mean_s", "p5_s", "p99_s", "per_item_s")
_OF_A_CALL = ("net_s", "steady_s", "items", "gbps", "tflops", "fraction_of_ceiling")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Point(Record):
    """One call. It has a result, or else a reason, with a `verification` if its data was wrong."""

    parameters: dict[str, Any]
    result: Bandwidth | Latency | None = None
    reason: str | None = None
    verification: Verification | None = None

    def __repr__(self) -> str:
        parameters = ", ".join(f"{name}={plain(item)!r}" for name, item in self.parameters.items())
        return f"<Point {parameters}: {self.result or self.reason!r}>"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Sweep(Pictured, Saveable, Tabular):
    """The points of a grid, with the last axis changing fastest."""

    _type = "sweep"

    points: tuple[Point, ...]

    @property
    def best(self) -> Point | None:
        """The point with the highest bandwidth or, failing that, the least time per item.

        If every point has a `steady_s`, that is the time which counts.
        """
        ranked = _fastest_first(self.points)
        return ranked[0][0] if ranked else None

    @property
    def ties(self) -> tuple[Point, ...]:
        """The fastest point, and after it every point that is within the noise of it.

        If timings do different amounts of work, they are grouped by that amount, and each group
        has its own fastest point. A timing that is alone in its group is left out, even `best`.
        """
        return tuple(point for winners in winners_by_work(self) for point in winners)

    def to_records(self) -> list[dict[str, Any]]:
        """Return a flat dict for each point, all with the same keys, as pandas takes them."""
        tied = set(map(id, self.ties))
        rows = [_row(point, is_tied=id(point) in tied) for point in self.points]
        blank = dict.fromkeys(key for row in rows for key in row)
        return [blank | row for row in rows]

    def to_csv(self, path: PathLike | None = None) -> str:
        """Return the records as CSV, and also write that to `path` if one is given."""
        return files.to_csv(self.to_records(), path)

    def __repr__(self) -> str:
        failed = sum(point.result is None for point in self.points)
        failures = f", {failed} FAILED" if failed else ""
        return f"<Sweep {counted(len(self.points), 'point')}{failures}; best {self.best!r}>"


def winners_by_work(sweep: Sweep) -> list[list[Point]]:
    """Return the best point and its ties, for each amount of work per item that has rivals.

    Among timings of different amounts of work, the smallest would always win.
    """
    groups: dict[object, list[Point]] = {}
    has_rates = any(isinstance(point.result, Bandwidth) for point in sweep.points)
    for point in sweep.points:
        if point.result:
            groups.setdefault(None if has_rates else _work(point.result), []).append(point)
    winners = []
    for rivals in groups.values():
        if len(rivals) > 1 or len(groups) == 1:
            (best, best_speed), *others = _fastest_first(rivals)
            winners.append([best, *(point for point, s in others if _is_tied(s, best_speed))])
    return winners


def _work(result: Bandwidth | Latency) -> object:
    timing = timing_of(result)
    return timing.size, (timing.nbytes or 0) / timing.items, (timing.flops or 0) / timing.items


def _fastest_first(points: Sequence[Point]) -> list[tuple[Point, Speed]]:
    """Rank the points that have a bandwidth or, if there are none, those that have a time."""
    measured = [(point, point.result) for point in points if point.result]
    rates = [(point, result) for point, result in measured if isinstance(result, Bandwidth)]
    rivals = rates or measured
    their_speeds = speeds.of([result for _, result in rivals], by_rate=bool(rates))
    ranked = zip((point for point, _ in rivals), their_speeds, strict=True)
    return sorted(ranked, key=lambda pair: -pair[1].per_second)


def _is_tied(speed: Speed, best: Speed) -> bool:
    share = noise.between(speed, best)
    return share is not None and speed.per_second >= (1 - share) * best.per_second


def _timer_figures(timing: Latency) -> dict[str, Any]:
    """Return the columns that only a result of `gpumicro.time` has."""
    figures = {name: getattr(timing, name) for name in _OF_A_CALL}
    figures["efficiency"] = timing.roofline and timing.roofline.efficiency
    figures["samples"] = len(timing.samples_s)
    if conditions := timing.conditions:
        figures |= {"timed_on": timing.device, "clock": conditions.clock, "cold": conditions.cold}
        figures["cpus"] = " ".join(map(str, conditions.cpus or ()))
    return {name: value for name, value in figures.items() if value is not None}


def _row(point: Point, *, is_tied: bool) -> dict[str, Any]:
    figures: dict[str, Any] = {}
    if (result := point.result) is not None:
        timing = timing_of(result)
        if isinstance(result, Bandwidth):
            figures = {name: getattr(result, name) for name in _RATES}
        elif timing.floor_s is None:
            figures = {"cycles": timing.cycles}
        figures |= {name: getattr(timing, name) for name in _TIMES}
        if timing.floor_s is None:
            figures["size_bytes"] = result.size
        else:
            figures |= _timer_figures(timing)
        figures["warnings"] = "; ".join(result.warnings)
    # The parameters come first, and keep their values where a figure has the same name.
    outcome = {"reason": point.reason, "tied_for_best": is_tied}
    row = point.parameters | figures | outcome | point.parameters
    return {key: plain(value) for key, value in row.items()}
