"""A measured bandwidth."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

from gpumicro.results.errors import CorruptionError
from gpumicro.results.latency import Latency, Route, where
from gpumicro.results.link import Link
from gpumicro.results.record import Pictured, Saveable
from gpumicro.results.roofline import Roofline
from gpumicro.results.verification import Verification
from gpumicro.values.units import format_rate, format_size
from gpumicro.values.wording import counted

_SAME_PEAK = 1.01  # The limit of shared memory and L1 comes from a measured clock.
_ABOVE_PINS = (
    "the rate is above the pin rate: a cache served part of it, or the driver misreports the"
    " memory clock"
)
_ABOVE_LINK = (
    "the rate is above the link's limit: the data did not all cross this link, or the driver"
    " misreports the link"
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Bandwidth(Pictured, Saveable):
    """A rate whose data was verified, in 10^9 bytes a second.

    `gbps` is `nbytes` divided by the median time, and `convention` says which bytes those are.
    `payload_gbps` counts each byte once. `peak_gbps` is None if the limit is unknown, or if the
    data could stay in L2.
    """

    _type = "bandwidth"
    _derived: ClassVar[tuple[str, ...]] = (
        "gbps",
        "payload_gbps",
        "fraction_of_peak",
        "above_limit",
        "floor_s",
        "net_s",
        "device",
        "route",
        "src",
        "dst",
        "link",
        "method",
        "warnings",
    )

    operation: str
    engine: str
    size: int
    nbytes: int
    payload_bytes: int
    convention: str
    peak_gbps: float | None
    verification: Verification
    latency: Latency

    def __post_init__(self) -> None:
        if not self.verification:
            message = f"a bandwidth needs verified data, got {self.verification}"
            raise CorruptionError(message, self.verification)

    @property
    def gbps(self) -> float:
        return self._giga_per_second(self.nbytes)

    @property
    def payload_gbps(self) -> float:
        return self._giga_per_second(self.payload_bytes)

    @property
    def fraction_of_peak(self) -> float | None:
        return self.gbps / self.peak_gbps if self.peak_gbps else None

    @property
    def above_limit(self) -> bool:
        return self.peak_gbps is not None and self.gbps > self.peak_gbps

    @property
    def floor_s(self) -> float | None:
        """The part of the median time that an empty kernel takes too, if that was measured."""
        return self.latency.floor_s

    @property
    def net_s(self) -> float | None:
        return self.latency.net_s

    @property
    def device(self) -> str:
        return self.latency.device

    @property
    def route(self) -> Route:
        return self.latency.route

    @property
    def src(self) -> str | None:
        return self.latency.src

    @property
    def dst(self) -> str | None:
        return self.latency.dst

    @property
    def link(self) -> Link | None:
        return self.latency.link

    @property
    def method(self) -> str:
        return self.latency.method

    @property
    def warnings(self) -> tuple[str, ...]:
        if self.above_limit:
            return (*self.latency.warnings, _ABOVE_PINS if self.route == "local" else _ABOVE_LINK)
        return self.latency.warnings

    def _giga_per_second(self, count: int) -> float:
        return count / self.latency.median_s / 1e9 if count else 0.0

    def _summary(self) -> str:
        parts = [format_rate(self.gbps)]
        if self.peak_gbps:
            parts.append(f"{self.fraction_of_peak:.1%} of {format_rate(self.peak_gbps)}")
        parts += [format_size(self.size), "verified"]
        if self.warnings:
            parts.append(counted(len(self.warnings), "warning"))
        return ", ".join(parts)

    def __repr__(self) -> str:
        return f"<Bandwidth {self.operation} {where(self.latency)}: {self._summary()}>"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Dot(Bandwidth):
    """A dot product of two vectors of `n` elements, and the rate at which they were read."""

    _type = "dot"
    _derived = (*Bandwidth._derived, "tflops")

    value: float
    n: int
    dtype: str
    roofline: Roofline | None = None

    @property
    def tflops(self) -> float:
        """10^12 operations a second, at one multiplication and one addition for each element."""
        return self._giga_per_second(2 * self.n) / 1e3

    def __repr__(self) -> str:
        return f"<Dot {self.dtype} {self.device}: value {self.value:.9g}, {self._summary()}>"


def common_peak_gbps(rates: Iterable[Bandwidth]) -> float | None:
    """Return the limit of those rates that have one, if it is the same for them all."""
    peaks = [rate.peak_gbps for rate in rates if rate.peak_gbps]
    return max(peaks) if peaks and max(peaks) <= _SAME_PEAK * min(peaks) else None
