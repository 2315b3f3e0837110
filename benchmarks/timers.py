"""gm.time beside other timers: on a kernel of known length, on awkward callables and on a model.

Run it on an idle GPU: python benchmarks/timers.py. It exits 1 if a target is missed.
"""

import gc
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import cupyx.profiler
import torch
import torchvision
import triton.testing

import gpumicro as gm
from baselines import Action
from targets import Row, report

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import ruler


def plain_events(fn: Action) -> float:
    times = []
    for _ in range(200):
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        fn()
        stop.record()
        stop.synchronize()
        times.append(start.elapsed_time(stop) / 1e3)
    return statistics.median(times)


OTHER_TIMERS: dict[str, Callable[[Action], float]] = {
    "do_bench": lambda fn: triton.testing.do_bench(fn, return_mode="median") / 1e3,
    "cupyx": lambda fn: statistics.median(cupyx.profiler.benchmark(fn).gpu_times[0]),
    "plain events": plain_events,
}


def timed(timer: Callable[..., object], fn: Action) -> tuple[object, float]:
    """Return a timer's answer for `fn`, and the seconds that the timer itself took."""
    start = time.perf_counter()
    return timer(fn), time.perf_counter() - start


def rulers() -> Iterator[Row]:
    """Time kernels of known length, ten times each. The very first also starts gpumicro."""
    for microseconds in (2, 10, 100):
        fn = ruler.spin(microseconds)
        runs = [timed(gm.time, fn) for _ in range(10)]
        nets = [latency.net_s * 1e6 for latency, _ in runs]
        others = {name: timed(timer, fn) for name, timer in OTHER_TIMERS.items()}
        yield Row(
            f"{microseconds} µs, worst error",
            max(abs(net - microseconds) for net in nets),
            " µs",
            most=0.3,
            note=f"net {min(nets):.2f} to {max(nets):.2f}, raw {runs[-1][0].median_s * 1e6:.2f}; "
            + ", ".join(f"{name} {seconds * 1e6:.1f}" for name, (seconds, _) in others.items()),
        )
        yield Row(
            f"{microseconds} µs, longest measurement",
            max(took for _, took in runs),
            " s",
            most=0.25,
            note=f"median {statistics.median(took for _, took in runs):.3f}; "
            + ", ".join(f"{name} {took:.3f}" for name, (_, took) in others.items()),
        )


def profiled_us(fn: Action) -> float:
    """Return the median time of the function's kernel in torch.profiler, each from a cold L2."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(50):
            gm.flush_l2()
            fn()
        torch.cuda.synchronize()
    kernels = [each for each in profile.events() if each.device_type.name == "CUDA"]
    return statistics.median(each.device_time for each in kernels if "gpumicro" not in each.name)


def profiler() -> Iterator[Row]:
    """This goes last, because launches stay slower once the profiler has run."""
    actions = {f"a spin of {us} µs": ruler.spin(us) for us in (2, 100)}
    for mib in (4, 64):
        actions[f"a negation in place, {mib} MiB"] = torch.randn(mib << 18, device="cuda").neg_
    nets_us = {name: gm.time(fn).net_s * 1e6 for name, fn in actions.items()}
    for name, fn in actions.items():
        over_us = profiled_us(fn) - nets_us[name]
        yield Row(f"torch.profiler less net_s: {name}", over_us, " µs", note=f"{nets_us[name]:.2f}")


def awkward() -> Iterator[Row]:
    for name, fn in {"first use": ruler.uncompiled(100), **ruler.awkward(torch)}.items():
        latency, took = timed(gm.time, fn)
        do_bench_s = OTHER_TIMERS["do_bench"](fn)
        warnings = " / ".join(warning[:70] for warning in latency.warnings)
        note = f"{latency.median_s * 1e6:.0f} µs by {latency.conditions.clock};"
        note += f" do_bench {do_bench_s * 1e6:.0f}; {warnings}"
        yield Row(name, took, " s", most=2, note=note)


@torch.inference_mode()
def model() -> Iterator[Row]:
    """Time ResNet-50 in float16, with random weights."""
    network = torchvision.models.resnet50().eval().half().cuda()
    for batch in (1, 8, 64, 256):
        images = torch.randn(batch, 3, 224, 224, device="cuda", dtype=torch.float16)
        fn = lambda: network(images)  # noqa: B023, E731
        latency, wall = (gm.time(fn, items=batch, clock=clock) for clock in ("auto", "wall"))
        note = f"by {latency.conditions.clock}, {latency.per_item_s * 1e6:.0f} µs an image; wall"
        note += f" {wall.median_s * 1e3:.2f}; do_bench {OTHER_TIMERS['do_bench'](fn) * 1e3:.2f}"
        yield Row(f"ResNet-50, batch {batch}", latency.median_s * 1e3, " ms", note=note)


if __name__ == "__main__":
    # These imports bring on a full garbage collection, which must not fall within a measurement.
    gc.collect()
    sys.exit(report(rulers(), awkward(), model(), profiler()))
