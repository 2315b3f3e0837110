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
from peers import Action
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


PEERS: dict[str, Callable[[Action], float]] = {
    "do_bench": lambda fn: triton.testing.do_bench(fn, return_mode="median") / 1e3,
    "cupyx": lambda fn: statistics.median(cupyx.profiler.benchmark(fn).gpu_times[0]),
    "plain events": plain_events,
}


def timed(job: Callable[..., object], fn: Action) -> tuple[object, float]:
    start = time.perf_counter()
    return job(fn), time.perf_counter() - start


def rulers() -> Iterator[Row]:
    """Ten measurements of each. The very first also starts gpumicro."""
    for microseconds in (2, 10, 100):
        fn = ruler.spin(microseconds)
        runs = [timed(gm.time, fn) for _ in range(10)]
        nets = [found.net_s * 1e6 for found, _ in runs]
        peers = {name: timed(peer, fn) for name, peer in PEERS.items()}
        yield Row(
            f"{microseconds} µs, worst error",
            max(abs(net - microseconds) for net in nets),
            " µs",
            most=0.3,
            note=f"net {min(nets):.2f} to {max(nets):.2f}, raw {runs[-1][0].median_s * 1e6:.2f}; "
            + ", ".join(f"{name} {seconds * 1e6:.1f}" for name, (seconds, _) in peers.items()),
        )
        yield Row(
            f"{microseconds} µs, longest measurement",
            max(took for _, took in runs),
            " s",
            most=0.25,
            note=f"median {statistics.median(took for _, took in runs):.3f}; "
            + ", ".join(f"{name} {took:.3f}" for name, (_, took) in peers.items()),
        )


def awkward() -> Iterator[Row]:
    for name, fn in {"first use": ruler.uncompiled(100), **ruler.awkward(torch)}.items():
        found, took = timed(gm.time, fn)
        note = f"{found.median_s * 1e6:.0f} µs by {found.conditions.clock}; do_bench"
        note += f" {PEERS['do_bench'](fn) * 1e6:.0f}; {' / '.join(w[:70] for w in found.warnings)}"
        yield Row(name, took, " s", most=2, note=note)


@torch.inference_mode()
def model() -> Iterator[Row]:
    """ResNet-50 in float16, with random weights."""
    network = torchvision.models.resnet50().eval().half().cuda()
    for batch in (1, 8, 64, 256):
        images = torch.randn(batch, 3, 224, 224, device="cuda", dtype=torch.float16)
        fn = lambda: network(images)  # noqa: B023, E731
        found, wall = (gm.time(fn, items=batch, clock=clock) for clock in ("auto", "wall"))
        note = f"by {found.conditions.clock}, {found.per_item_s * 1e6:.0f} µs an image; wall"
        note += f" {wall.median_s * 1e3:.2f}; do_bench {PEERS['do_bench'](fn) * 1e3:.2f}"
        yield Row(f"ResNet-50, batch {batch}", found.median_s * 1e3, " ms", note=note)


if __name__ == "__main__":
    gc.collect()  # else the full pass that these imports bring on can fall within a measurement
    sys.exit(report(rulers(), awkward(), model()))
