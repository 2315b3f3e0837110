"""Timed samples."""

from __future__ import annotations

import statistics
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, Protocol

from gpumicro.results.conditions import Conditions
from gpumicro.results.link import Link
from gpumicro.results.record import Pictured, Saveable
from gpumicro.results.roofline import Roofline
from gpumicro.results.verification import Verification
from gpumicro.values import labels
from gpumicro.values.units import format_rate, format_size, format_tflops, format_time
from gpumicro.values.warning_codes import Throttle, WarningCode
from gpumicro.values.wording import counted, show

if TYPE_CHECKING:  # numpy is slow to import, so it is imported only when it is needed.
    import numpy as np
    from numpy.typing import NDArray

    from gpumicro.results.bandwidth import Bandwidth

_LEAST_S = 1e-15

Route = Literal["local", "direct", "staged", "loopback"]


class Timed(Protocol):
    @property
    def latency(self) -> Latency: ...


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Latency(Pictured, Saveable):
    """Timed samples. From `gpumicro.latency`, each is the mean time of one dependent load.

    `device` did the work. Unless `route` is "local", the data went from `src` to `dst`. `floor_s`
    is the time of a call that does no work, taken the same way.

    `steady_s` is the net time in the steady state, where the work pays for all that it writes.
    `ceiling` is the fastest kernel with the same `read_bytes` and `write_bytes`, in the same state.

    `warning_codes` has the code of each of `warnings`, or None for a warning with no code. It is
    empty if no warning has one. `throttled_by` says what held the GPU's clocks down, if anything.
    """

    _type = "latency"
    _derived = (
        "median_s",
        "mean_s",
        "std_s",
        "min_s",
        "p5_s",
        "p99_s",
        "per_item_s",
        "net_s",
        "gbps",
        "tflops",
        "fraction_of_ceiling",
    )

    device: str
    route: Route = "local"
    src: str | None = None
    dst: str | None = None
    link: Link | None = None
    method: str
    warnings: tuple[str, ...] = ()
    warning_codes: tuple[WarningCode | None, ...] = ()
    throttled_by: tuple[Throttle, ...] = ()
    size: int | None = None
    cycles: float | None = None
    items: int = 1
    floor_s: float | None = None
    nbytes: int | None = None
    read_bytes: int | None = None
    write_bytes: int | None = None
    steady_s: float | None = None
    ceiling: Bandwidth | None = None
    flops: float | None = None
    roofline: Roofline | None = None
    conditions: Conditions | None = None
    verification: Verification | None = None
    samples_s: NDArray[np.float64]

    def __post_init__(self) -> None:
        import numpy as np

        if self.items < 1:
            raise ValueError(f"items must be at least 1, got {self.items}")
        if self.steady_s is not None and not self.steady_s >= 0:
            raise ValueError(f"steady_s must be a time of 0 or more, got {self.steady_s}")
        samples = np.array(self.samples_s, dtype=np.float64)
        samples.setflags(write=False)
        object.__setattr__(self, "samples_s", samples)

    def __setstate__(self, state: dict[str, object]) -> None:
        self.__dict__.update(state)
        self.__post_init__()  # The array that pickle restores is writable.

    def percentile_s(self, q: float) -> float:
        """Return the time below which q percent of the samples fall, by linear interpolation."""
        import numpy as np

        if not 0 <= q <= 100:
            raise ValueError(f"q must be from 0 to 100, got {show(q)}")
        return float(np.percentile(self.samples_s, q))

    @property
    def median_s(self) -> float:
        return float(statistics.median(self.samples_s.tolist()))  # Faster than numpy, for a few.

    @property
    def mean_s(self) -> float:
        return float(self.samples_s.mean())

    @property
    def std_s(self) -> float:
        """The sample standard deviation; 0 for a single sample."""
        return float(self.samples_s.std(ddof=1)) if len(self.samples_s) > 1 else 0.0

    @property
    def min_s(self) -> float:
        return float(self.samples_s.min())

    @property
    def p5_s(self) -> float:
        return self.percentile_s(5)

    @property
    def p99_s(self) -> float:
        return self.percentile_s(99)

    @property
    def per_item_s(self) -> float:
        return self.median_s / self.items

    @property
    def net_s(self) -> float | None:
        return None if self.floor_s is None else max(self.median_s - self.floor_s, 0.0)

    @property
    def gbps(self) -> float | None:
        """The caller's `nbytes` divided by the median time, which includes the floor."""
        return None if self.nbytes is None else self.nbytes / self.median_s / 1e9

    @property
    def tflops(self) -> float | None:
        return None if self.flops is None else self.flops / self.median_s / 1e12

    @property
    def fraction_of_ceiling(self) -> float | None:
        """The share of the ceiling's speed that the work reaches, with the floor in both times."""
        own_s = steady_median_s(self)
        return self.ceiling.latency.median_s / own_s if self.ceiling and own_s else None

    def __repr__(self) -> str:
        parts = [f"{where(self)}: {format_time(self.median_s)}"]
        if self.net_s is not None and self.conditions:
            parts[0] += f" ({self.conditions.clock}), net {format_time(self.net_s)}"
        if self.steady_s is not None:
            parts.append(f"steady {format_time(self.steady_s)}")
        if self.fraction_of_ceiling:
            parts.append(f"{self.fraction_of_ceiling:.1%} of the ceiling")
        if self.items > 1:
            parts.append(f"{format_time(self.per_item_s)} per item")
        if self.gbps:
            parts.append(format_rate(self.gbps))
        if self.tflops:
            parts.append(format_tflops(self.tflops))
        if self.cycles is not None:
            parts.append(f"{self.cycles:.0f} cycles")
        if self.size is not None:
            parts.append(format_size(self.size))
        parts.append(counted(len(self.samples_s), "sample"))
        if self.warnings:
            parts.append(counted(len(self.warnings), "warning"))
        return f"<Latency {', '.join(parts)}>"


def timing_of(result: Latency | Timed) -> Latency:
    """Return the samples of a result, whether it is a Latency or a Bandwidth."""
    return result if isinstance(result, Latency) else result.latency


def steady_median_s(timing: Latency) -> float | None:
    """Return `steady_s` plus the floor. Rates and ratios use this in place of the median."""
    if timing.steady_s is None:
        return None
    return max(timing.steady_s + (timing.floor_s or 0), _LEAST_S)


def steady_or_median_s(timing: Latency) -> float:
    """Return `steady_s` plus the floor or, if the timing has no `steady_s`, the median."""
    return steady_median_s(timing) or timing.median_s


def warnings_on_median(result: Latency | Bandwidth) -> list[str]:
    """Return a result's warnings, without the one that is only about its percentiles."""
    codes = dict(enumerate(timing_of(result).warning_codes))
    return [text for at, text in enumerate(result.warnings) if codes.get(at) != "few-samples"]


def where(timing: Latency) -> str:
    """Say where the work ran, or which way the data went."""
    if timing.route == "local":
        return timing.device
    path = labels.path(timing.src, timing.dst)
    return path if timing.route == "direct" else f"{path} ({timing.route})"
