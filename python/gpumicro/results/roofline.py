"""The least time that some work can take."""

from dataclasses import dataclass
from typing import Literal

from gpumicro.results.record import Pictured
from gpumicro.values.units import format_time
from gpumicro.values.wording import counted

_TOO_FAST = (
    "the measured time is below the bound: a cache served some of the bytes, or the bytes, flops or"
    " dtype that were given are wrong"
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Roofline(Pictured):
    """The least time that `nbytes` of memory traffic and `flops` operations can take.

    A time is None where its peak is unknown. `time_s` and `efficiency` are then lower bounds.
    """

    _derived = ("memory_s", "compute_s", "time_s", "bound", "efficiency", "warnings")

    nbytes: int
    flops: float
    peak_gbps: float | None
    peak_tflops: float | None
    measured_s: float | None = None
    assumptions: tuple[str, ...] = ()

    @property
    def memory_s(self) -> float | None:
        return _seconds(self.nbytes / 1e9, self.peak_gbps)

    @property
    def compute_s(self) -> float | None:
        return _seconds(self.flops / 1e12, self.peak_tflops)

    @property
    def time_s(self) -> float:
        return max(self.memory_s or 0.0, self.compute_s or 0.0)

    @property
    def bound(self) -> Literal["memory", "compute", "unknown"]:
        if self.memory_s is None or self.compute_s is None:
            return "unknown"
        return "memory" if self.memory_s >= self.compute_s else "compute"

    @property
    def efficiency(self) -> float | None:
        return self.time_s / self.measured_s if self.measured_s and self.time_s else None

    @property
    def warnings(self) -> tuple[str, ...]:
        if (self.efficiency or 0) > 1:
            return (*self.assumptions, _TOO_FAST)
        return self.assumptions

    def __repr__(self) -> str:
        return f"<Roofline {describe(self)}>"


def describe(roofline: Roofline) -> str:
    """Put a roofline into one line."""
    parts = []
    for name, seconds in (("memory", roofline.memory_s), ("compute", roofline.compute_s)):
        parts.append(f"{name} {'unknown' if seconds is None else format_time(seconds)}")
    is_known = roofline.bound != "unknown"
    if roofline.efficiency:
        achieved = f"{roofline.efficiency:.1%} achieved"
        parts.append(achieved if is_known else f"at least {achieved}")
    if roofline.warnings:
        parts.append(counted(len(roofline.warnings), "warning"))
    bound = f"{roofline.bound}-bound, " if is_known else ""
    return f"{bound}at least {format_time(roofline.time_s)}: {', '.join(parts)}"


def _seconds(amount: float, rate: float | None) -> float | None:
    if rate:
        return amount / rate
    return None if amount else 0.0
