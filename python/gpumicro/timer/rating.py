"""Turns a function's samples into a Latency, and sets that beside the GPU's limits."""

import statistics
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, cast

from gpumicro.limits import roofline
from gpumicro.measure.ceiling import ceiling
from gpumicro.results.bandwidth import Bandwidth
from gpumicro.results.device import Device
from gpumicro.results.errors import OutOfMemoryError
from gpumicro.results.latency import Latency, steady_median_s, steady_or_median_s
from gpumicro.results.roofline import Roofline
from gpumicro.system import places
from gpumicro.timer.request import Request
from gpumicro.timer.sampling import Timings
from gpumicro.values import warning_codes
from gpumicro.values.units import format_rate
from gpumicro.values.warning_codes import AnyWarning, CodedWarning
from gpumicro.values.wording import counted

# With this many times the size of L2, the output that stays there is at most 5% of the traffic.
_LARGE_BESIDE_L2 = 10
# A kernel gets a warning only if it beats the ceiling by more than this share and this time.
# On an H100 and an H200, correct short kernels have beaten it by about this time.
_CEILING_SHARE, _CEILING_S = 0.02, 0.3e-6
_WAKING_S = 100e-6  # A framework such as JAX can take this long to learn that the GPU is done.

_GIVE_TRAFFIC = "give read_bytes= and write_bytes= for its cost with the writes paid for"


class Rating:
    """Makes the results of one request. All of them share one ceiling, which this measures."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._ceiling: Bandwidth | None = None
        self._ceiling_warnings: list[str] = []
        if request.traffic and isinstance(request.place, Device):
            self._measure_ceiling()

    def latency(self, timings: Timings) -> Latency:
        request, traffic = self._request, self._request.traffic
        seconds = [each for series in timings.series for each in series.seconds]
        timing = Latency(
            device=places.label(request.place),
            samples_s=cast(Any, seconds),  # Latency makes an array of them.
            floor_s=timings.floor_s,
            method=timings.method,
            conditions=timings.conditions,
            items=request.items,
            nbytes=request.work.nbytes,
            read_bytes=traffic.read_bytes if traffic else None,
            write_bytes=traffic.write_bytes if traffic else None,
            steady_s=self._steady_s(timings),
            ceiling=self._ceiling,
            flops=request.work.flops,
        )
        warnings = list(timings.warnings)
        if len(seconds) < 100:
            warnings.append(_few_samples(len(seconds)))
        if isinstance(gpu := request.place, Device):
            if request.work.nbytes or request.work.flops:
                timing = replace(timing, roofline=self._roofline(gpu, timing, timings))
            warnings += self._gpu_warnings(gpu, timing, timings)
        return replace(timing, **warning_codes.as_fields(warnings))

    def _measure_ceiling(self) -> None:
        request = self._request
        assert request.traffic
        try:
            self._ceiling = ceiling(
                request.place,
                read_bytes=request.traffic.read_bytes,
                write_bytes=request.traffic.write_bytes,
                cold=request.options.cold,
                max_time_s=request.options.budget.max_time_s,
            )
        except OutOfMemoryError as error:
            self._ceiling_warnings = [f"there is no ceiling, as its buffers do not fit. {error}"]
        else:
            self._ceiling_warnings = [f"the ceiling: {each}" for each in self._ceiling.warnings]

    def _steady_s(self, timings: Timings) -> float | None:
        if not self._request.traffic or timings.conditions.clock == "wall":
            return None
        seconds = [each for series in timings.series for each in series.steady_seconds]
        return max(statistics.median(seconds) - timings.floor_s, 0.0)

    def _roofline(self, gpu: Device, timing: Latency, timings: Timings) -> Roofline:
        work, measured_s = self._request.work, steady_or_median_s(timing)
        bound = roofline.on_gpu(gpu, work.nbytes or 0, work.flops or 0, work.dtype, measured_s)
        if timings.conditions.clock == "events":
            return bound
        # The GPU was busy for at least the roofline's time, and for as long as it was waited for.
        waited_s = measured_s - (timings.conditions.launch_s or 0) - _WAKING_S
        if max(bound.time_s, waited_s) < measured_s / 2:
            return replace(bound, measured_s=None)
        return bound

    def _gpu_warnings(self, gpu: Device, timing: Latency, timings: Timings) -> Iterator[AnyWarning]:
        by_wall_clock = timings.conditions.clock == "wall"
        gpus_in_use = timings.series[0].function.wall_clock.active_gpus.indices
        if by_wall_clock and len(gpus_in_use) > 1 and not self._request.names_device:
            yield (
                "every GPU in use was waited for, but the flush, the conditions and any roofline"
                f" are those of {timing.device}: give device= to say which does the work"
            )
        if bound := timing.roofline:
            yield from bound.warnings
            if bound.measured_s is None:
                yield "most of this time may be the host's, so it gives no share of the roofline"
        if by_wall_clock and self._request.traffic:
            yield "steady_s and fraction_of_ceiling need the GPU's own time, so there are none"
        yield from self._ceiling_warnings
        if timing.steady_s is not None and bound and (bound.efficiency or 0) > 1:
            return  # The roofline has already said that the counts must be wrong.
        if timings.conditions.cold and (warning := _output_in_l2(gpu, timing)):
            yield warning
        if _beats_ceiling(timing):
            yield (
                "it is faster than the ceiling; if that happens on every run, check whether"
                " read_bytes or write_bytes is too high, or a cache served some of the bytes"
            )


def _beats_ceiling(timing: Latency) -> bool:
    own_s = steady_median_s(timing)
    if not (timing.ceiling and own_s):
        return False
    return timing.ceiling.latency.median_s - own_s > max(_CEILING_SHARE * own_s, _CEILING_S)


def _output_in_l2(gpu: Device, timing: Latency) -> str | None:
    """Return a warning if a cold timing may have stopped before its writes reached memory."""
    if not (timing.nbytes and timing.roofline and timing.roofline.measured_s):
        return None
    pins_s = timing.roofline.memory_s or 0
    if timing.net_s and timing.net_s < pins_s:
        implied = (
            f"net_s implies {format_rate(timing.nbytes / timing.net_s / 1e9)}, which is above the"
            " pin rate"
        )
        if timing.write_bytes == 0:
            return f"{implied}: read_bytes may be too high, as only reads from DRAM count"
        advice = _GIVE_TRAFFIC if timing.steady_s is None else "use steady_s"
        return f"{implied}, so some output was still in L2 when the clock stopped; {advice}"
    is_small = timing.nbytes < _LARGE_BESIDE_L2 * gpu.l2_bytes
    if timing.write_bytes is None and is_small and timing.roofline.bound != "compute":
        return f"any output may still have been in L2 when the clock stopped; {_GIVE_TRAFFIC}"
    return None


def _few_samples(count: int) -> CodedWarning:
    """Warn of the percentiles that do not have even one sample beyond them."""
    which = "p5_s and p99_s rest" if count < 20 else "p99_s rests"
    text = f"{which} on only {counted(count, 'sample')}; for 100 or more, give samples="
    return CodedWarning("few-samples", text)
