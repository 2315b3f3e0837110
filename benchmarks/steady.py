"""gm.time's `steady_s` beside back-to-back calls, and its share of the ceiling. It needs triton.

Run it on an idle GPU: python benchmarks/steady.py. It exits 1 if a target is missed.
"""

import sys
from collections.abc import Iterator, Sequence

import torch

import gpumicro as gm
from gpumicro.values.units import MIB
from rivals import Action, Rival, rivals
from targets import Row, report

KERNELS = ("sum", "fill", "RMSNorm", "add")  # Read only, write only, 1:1 and 2:1.
TRAFFIC_MIB = (4, 16, 32, 64, 200, 1024)
LEAST_STEADY_MIB = 32
ROTATED_MIB = 400
CALLS_IN_A_GRAPH = 40
PEAK_GBPS = gm.devices()[0].peak_gbps or float("nan")


def back_to_back_s(actions: Sequence[Action]) -> float:
    """Return the time of one call among many in a CUDA graph, which takes the actions in turn."""
    calls = list(actions) * -(-CALLS_IN_A_GRAPH // len(actions))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for call in calls:
            call()
    return gm.time(graph.replay, cold=False, samples=5).net_s / len(calls)


def rows(name: str, mib: int, copies: Sequence[Rival]) -> Iterator[Row]:
    reads, writes, _, shapes = copies[0]
    best = min(range(len(shapes)), key=lambda shape: gm.do_bench(shapes[shape], rep=10))
    timing = gm.time(shapes[best], read_bytes=reads, write_bytes=writes, samples=51)
    steady_us, title = timing.steady_s * 1e6, f"{name}, {mib} MiB"
    note = f"steady {steady_us:.2f} µs; ceiling {timing.ceiling.net_s * 1e6:.2f}"
    yield Row(f"{title}, of the ceiling", timing.fraction_of_ceiling, "x", most=1.02, note=note)
    if mib >= LEAST_STEADY_MIB:
        rotating_us = 1e6 * back_to_back_s([each.in_triton[best] for each in copies])
        slack_us, pins_us = 0.05 * rotating_us + 1.5, timing.nbytes / PEAK_GBPS / 1e3
        least, most = max(rotating_us - slack_us, pins_us), rotating_us + slack_us
        note = f"back to back {rotating_us:.2f}; net_s {timing.net_s * 1e6:.2f}; pins {pins_us:.2f}"
        yield Row("· steady_s", steady_us, " µs", round(least, 2), round(most, 2), note)


def every_row() -> Iterator[Row]:
    for mib in TRAFFIC_MIB:
        count = max(-(-ROTATED_MIB // mib), 2) if mib >= LEAST_STEADY_MIB else 1
        sets = [dict(rivals(mib * MIB)) for _ in range(count)]
        for name in KERNELS:
            yield from rows(name, mib, [each[name] for each in sets])


if __name__ == "__main__":
    print(f"{gm.devices()[0].name}\n")
    sys.exit(report(every_row()))
