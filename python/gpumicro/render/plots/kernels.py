"""The public `plot_roofline`, which checks that its results can share one picture."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gpumicro.render.plots import require_matplotlib
from gpumicro.results.bandwidth import Bandwidth, Dot
from gpumicro.results.latency import Latency, steady_median_s, timing_of, where
from gpumicro.results.roofline import Roofline
from gpumicro.values import labels
from gpumicro.values.units import format_rate
from gpumicro.values.wording import show

_MOST_KERNELS = 100
_SAME_PEAK = 1.01  # A data sheet rounds the pin rate that the GPU itself reports.


class Kernel(NamedTuple):
    """One named piece of work. `roofline.measured_s` is the time by which it is drawn.

    `was_timed` is false for a bare `Roofline`. `gpu` is the GPU's name, if the result has it.
    """

    name: str
    roofline: Roofline
    was_timed: bool = False
    is_steady: bool = False
    fraction_of_ceiling: float | None = None
    gpu: str | None = None


def plot_roofline(kernels: Mapping[str, Latency | Bandwidth | Roofline], *, ax: Any = None) -> Any:
    """Draw named kernels of one GPU on one roofline, and return the matplotlib Figure.

    Each is a result of `time` with its bytes or flops, a `Dot`, a `Bandwidth` or a `Roofline`.
    A timing is drawn by its steady time if it has one, and otherwise by its median. A list beside
    the plot gives each kernel's share of its roof, and also holds the kernels that have no flops.
    """
    if not isinstance(kernels, Mapping):
        raise TypeError(
            'kernels must be a dict of results by name, such as {"gemm": timing}, got'
            f" {show(kernels)}"
        )
    if not 1 <= len(kernels) <= _MOST_KERNELS:
        raise ValueError(f"kernels must have 1 to {_MOST_KERNELS} results, got {len(kernels)}")
    checked = [_kernel(str(name), result) for name, result in kernels.items()]
    _check_one_gpu(checked)
    if reasons := _why_nothing_can_be_drawn(checked):
        raise ValueError(f"none of these kernels can be drawn: {reasons}")
    require_matplotlib()
    from gpumicro.render.plots import picture

    return picture.draw_kernels(checked, ax)


def why_not_drawn(kernel: Kernel) -> str | None:
    """Return the reason why a kernel has neither a point nor a bar, if there is one."""
    if kernel.was_timed and kernel.roofline.measured_s is None:
        return "its time was mostly the host's"
    if not kernel.roofline.time_s:
        return "its roof is unknown"
    return None


def _kernel(name: str, result: object) -> Kernel:
    if isinstance(result, Roofline):
        return Kernel(name, result)
    if not isinstance(result, Latency | Bandwidth):
        raise TypeError(
            f"{show(name)} must be a result of time(), a Dot, a Bandwidth or a Roofline, got"
            f" {show(result)}"
        )
    timing = timing_of(result)
    if timing.route != "local" or labels.is_host(timing.device):
        raise ValueError(
            f"{show(name)} must be measured within one GPU to be on a roofline, got {where(timing)}"
        )
    roofline = _roofline_of(result)
    if roofline is None:
        raise ValueError(
            f"{show(name)} has no roofline: give time() its nbytes, or its read_bytes and"
            " write_bytes, and its flops if it has any"
        )
    if roofline.measured_s and timing.steady_s is not None:
        roofline = dataclasses.replace(roofline, measured_s=steady_median_s(timing))
    return Kernel(
        name,
        roofline,
        was_timed=True,
        is_steady=timing.steady_s is not None,
        fraction_of_ceiling=timing.fraction_of_ceiling,
        gpu=timing.conditions.gpu if timing.conditions else None,
    )


def _roofline_of(result: Latency | Bandwidth) -> Roofline | None:
    if isinstance(result, Latency | Dot):
        return result.roofline
    return Roofline(
        nbytes=result.nbytes,
        flops=0.0,
        peak_gbps=result.peak_gbps,
        peak_tflops=None,
        measured_s=result.latency.median_s,
    )


def _check_one_gpu(kernels: Sequence[Kernel]) -> None:
    """Refuse kernels that cannot share a memory roof. Two GPUs of one model can."""
    kernel_by_gpu = {kernel.gpu: kernel.name for kernel in kernels if kernel.gpu}
    if len(kernel_by_gpu) > 1:
        got = ", ".join(f"{show(name)} on {show(gpu)}" for gpu, name in kernel_by_gpu.items())
        raise ValueError(f"the kernels of a roofline must be from one model of GPU, got {got}")
    peaks = sorted((peak, each.name) for each in kernels if (peak := each.roofline.peak_gbps))
    if peaks and peaks[-1][0] > _SAME_PEAK * peaks[0][0]:
        ends = peaks[0], peaks[-1]
        got = " and ".join(f"{format_rate(peak)} for {show(name)}" for peak, name in ends)
        raise ValueError(f"the kernels of a roofline must have one memory peak, got {got}")


def _why_nothing_can_be_drawn(kernels: Sequence[Kernel]) -> str | None:
    name_by_reason = {why_not_drawn(kernel): kernel.name for kernel in kernels}
    if None in name_by_reason:
        return None
    return "; ".join(f"for {show(name)}, {reason}" for reason, name in name_by_reason.items())
