"""Tries to beat gpumicro's ceilings with Triton and torch. It needs triton.

Run it on an idle GPU: python benchmarks/challenge.py [mixes] [patterns]. It exits 1 if they win.
Each rival is tuned over several launch shapes, and timed from the same cache state as the ceiling.
"""

import statistics
import sys
from collections.abc import Iterator, Sequence
from functools import partial

import torch

import gpumicro as gm
import triton_kernels
from gpumicro.engine import turns
from gpumicro.engine.gpu import time_work
from gpumicro.interop import streams
from gpumicro.values.units import GIB, KIB, MIB
from rivals import ITEM_BYTES, Action, floats, rivals, shuffled
from targets import Row, fastest_variant, report

TRAFFIC_MIB = (1, 4, 16, 64, 256, 2048)
GPU = gm.devices()[0]


def seconds(action: Action, written_share: float, count: int) -> float:
    action()
    with turns.take_gpu(GPU, streams.parse(torch.cuda.current_stream())) as gpu:
        work = gpu.native.call(action, True, 10**9, [], written_share)
        return statistics.median(time_work(work, True).seconds for _ in range(count))


def tuned_seconds(actions: Sequence[Action], written_share: float = 0) -> float:
    """Return the time of the fastest action, from new samples."""
    fastest = min(actions, key=lambda action: seconds(action, written_share, 7))
    return seconds(fastest, written_share, 21)


def mixes() -> Iterator[Row]:
    for mib in TRAFFIC_MIB:
        for name, (reads, writes, in_torch, in_triton) in rivals(mib * MIB):
            ours = gm.ceiling(read_bytes=reads, write_bytes=writes)
            ours_us, share = ours.latency.median_s * 1e6, writes / (reads + writes)
            triton_us, torch_us = (1e6 * tuned_seconds(a, share) for a in (in_triton, [in_torch]))
            best_us = min(triton_us, torch_us)
            note = f"Triton {triton_us:.2f}; torch {torch_us:.2f}; {fastest_variant(ours.method)}"
            most_us = round(best_us + max(0.01 * best_us, 0.2), 2)
            yield Row(f"{name}, {mib} MiB", ours_us, " µs", most=most_us, note=note)


def gathers(table: torch.Tensor, row_bytes: int) -> list[Action]:
    count = table.nbytes // row_bytes
    index, out = shuffled(count), torch.empty(count, device="cuda")
    actions: list[Action] = []
    for tile_bytes, warps in ((8 * KIB, 4), (16 * KIB, 4), (16 * KIB, 8)):
        rows = max(tile_bytes // row_bytes, 1)
        launch = triton_kernels.gather[(count // rows,)]
        actions.append(
            partial(launch, table, index, out, rows, row_bytes // ITEM_BYTES, num_warps=warps)
        )
    return actions


def patterns() -> Iterator[Row]:
    table = floats(2 * GIB)

    def beside(name: str, ours: gm.Bandwidth, actions: Sequence[Action]) -> Row:
        theirs = ours.nbytes / tuned_seconds(actions) / 1e9
        note = f"{ours.gbps:.0f} GB/s; Triton {theirs:.0f}; {fastest_variant(ours.method)}"
        return Row(f"{name}, over Triton", ours.gbps / theirs, "x", least=1, note=note)

    for row_bytes in (512 << shift for shift in range(6)):
        ours = gm.read(size=table.nbytes, pattern="gather", row_bytes=row_bytes)
        yield beside(f"gather of {row_bytes}-byte rows", ours, gathers(table, row_bytes))
        least = 94 if row_bytes >= 2 * KIB else None
        yield Row("· of the pin rate", 100 * (ours.fraction_of_peak or 0), "%", least)
    yield beside("random", gm.read(size=table.nbytes, pattern="random"), gathers(table, 32))
    count = table.nbytes // 128
    out = torch.empty(count, device="cuda")
    strided: list[Action] = [
        partial(triton_kernels.strided[(count // rows,)], table, out, rows, 2, 32, num_warps=warps)
        for rows, warps in ((256, 8), (1024, 8), (1024, 32))
    ]
    yield beside("strided", gm.read(size=table.nbytes, pattern="strided"), strided)


def main() -> int:
    print(f"{GPU.name}; torch {torch.__version__}\n")
    sections = [each for each in (mixes, patterns) if each.__name__ in sys.argv or not sys.argv[1:]]
    return report(*(section() for section in sections))


if __name__ == "__main__":
    sys.exit(main())
