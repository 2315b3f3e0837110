"""How often each way of comparing two kernels is wrong, and autotuning. It needs triton.

Run it on an idle GPU: python benchmarks/paired.py. It exits 1 if a target is missed.
Triton's do_bench has no verdict, so its two medians count as different if they are over 1% apart.
"""

import argparse
import gc
import itertools
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
import triton
import triton.testing

import gpumicro as gm
import triton_kernels
from gpumicro.values.units import MIB
from rivals import WIDTH, Action, floats
from targets import Row, report

Pair = tuple[Sequence[Action], Sequence[Action]]

SETS = 4  # Of buffers, for each candidate.
PEER_TRIES = 20
IN_A_ROW = 8
GEMM_SIDE = 8192


def rms_norm(x: torch.Tensor, out: torch.Tensor) -> Action:
    weights = torch.randn(WIDTH, device="cuda")
    return partial(triton_kernels.rms_norm[(len(x),)], x, weights, out, WIDTH, num_warps=8)


def small_kernels() -> list[Action]:
    return [rms_norm(floats(2 * MIB), floats(2 * MIB)) for _ in range(SETS)]


def gemm(depth: int) -> Action:
    a, b = (torch.randn(GEMM_SIDE, depth, device="cuda", dtype=torch.bfloat16) for _ in "ab")
    return partial(torch.mm, a, b.T, out=a.new_empty(GEMM_SIDE, GEMM_SIDE))


def verdict_of_triton(pair: Pair) -> str:
    old, new = (triton.testing.do_bench(calls[0], return_mode="median") for calls in pair)
    if new > 1.01 * old:
        return "slower"
    return "faster" if old > 1.01 * new else "same"


def tally(
    pairs: Iterator[Pair], tries: int, is_counted: Callable[[str], bool], **options: Any
) -> tuple[float, float, str]:
    """Return the percentage of the verdicts that count, the longest call's seconds, and a note."""
    count = throttled = 0
    seconds, ratios = [], []
    for old, new in itertools.islice(pairs, tries):
        start = time.perf_counter()
        comparison = gm.time_paired({"old": old, "new": new}, **options)
        seconds.append(time.perf_counter() - start)
        ratios.append(comparison["new"].ratio)
        count += is_counted(comparison["new"].verdict)
        throttled += "power-cap" in comparison.timings["new"].throttled_by
    peer_tries = min(tries, PEER_TRIES)
    theirs = sum(map(is_counted, map(verdict_of_triton, itertools.islice(pairs, peer_tries))))
    note = (
        f"{count} of {tries}; do_bench {theirs} of {peer_tries}; ratios {min(ratios):.4f} to"
        f" {max(ratios):.4f}; {throttled} at the power cap; mean {sum(seconds) / tries:.2f} s"
    )
    return 100 * count / tries, max(seconds), note


def identical(tries: int) -> Iterator[Row]:
    held = []  # Freed buffers would be handed out again, in the same places.

    def on_new_buffers() -> Iterator[Pair]:
        while True:
            held.append((small_kernels(), small_kernels()))
            yield held[-1]

    large = [gemm(GEMM_SIDE)]
    cases = (
        ("4 MiB RMSNorm on separate buffers", on_new_buffers(), "auto"),
        ("the same by the wall clock", on_new_buffers(), "wall"),
        ("GEMM", itertools.repeat((large, large)), "auto"),
    )
    for name, pairs, clock in cases:
        share, _, note = tally(pairs, tries, lambda verdict: verdict != "same", clock=clock)
        yield Row(f"identical, called different: {name}", share, "%", most=2, note=note)
        calls = itertools.chain.from_iterable(old for old, _ in pairs)
        timings = [gm.time(call, clock=clock) for call in itertools.islice(calls, IN_A_ROW)]
        differences = [gm.compare(a=a, b=b)["b"] for a, b in itertools.combinations(timings, 2)]
        wrong = sum(each.verdict != "same" for each in differences)
        medians = sorted(timing.median_s * 1e6 for timing in timings)
        note = f"{wrong} of {len(differences)}; {medians[0]:.2f} to {medians[-1]:.2f} µs"
        yield Row("· by `time` and `compare`", 100 * wrong / len(differences), "%", note=note)


def slower(tries: int) -> Iterator[Row]:
    def more_rows(rows: int) -> Pair:
        x, out = (torch.randn(rows * 51 // 50, WIDTH, device="cuda") for _ in range(2))
        return [rms_norm(x[:rows], out)], [rms_norm(x, out)]

    cases = {f"RMSNorm of {rows} rows": partial(more_rows, rows) for rows in (4000, 350_000)}
    cases["GEMM"] = partial(lambda: ([gemm(6400)], [gemm(6528)]))
    for name, make in cases.items():
        pair = make()
        microseconds = gm.do_bench(pair[0][0]) * 1e3
        pairs = itertools.repeat(pair)
        share, longest_s, note = tally(pairs, tries, lambda verdict: verdict == "slower")
        yield Row(f"2% more work, found: {name}, {microseconds:.0f} µs", share, "%", 95, note=note)
        yield Row("· longest comparison", longest_s, " s", most=1)


def tune(do_bench: Any, x: torch.Tensor, out: torch.Tensor) -> tuple[Action, float, str]:
    """Return the tuned kernel, the seconds that tuning took, and the choice."""
    configs = [
        triton.Config({"block": block}, num_warps=warps)
        for block in (256, 1024, 4096, 16384)
        for warps in (2, 4, 8)
    ]
    kernel = triton.autotune(configs, key=[], do_bench=do_bench)(triton_kernels.gated_product)
    action = partial(kernel[lambda meta: (x.numel() // meta["block"],)], x, x.flip(0), out)
    start = time.perf_counter()
    action()
    seconds, best = time.perf_counter() - start, kernel.best_config
    return action, seconds, f"{best.kwargs['block']} x {best.num_warps} warps"


def autotuning(_tries: int) -> Iterator[Row]:
    for mib in (2, 32, 512):
        x, out = floats(mib * MIB), floats(mib * MIB)
        tune(partial(gm.do_bench, rep=0), x, out)  # This compiles every configuration.
        theirs, their_s, their_choice = tune(triton.testing.do_bench, x, out)
        ours, our_s, our_choice = tune(gm.do_bench, x, out)
        note = f"{our_s:.2f} s; triton {their_s:.2f} s"
        yield Row(f"autotuning, {3 * mib} MiB, over triton's", their_s / our_s, "x", 1, note=note)
        ours = partial(ours.func, *theirs.args)  # Now the two use the same buffers.
        choice = gm.time_paired({"triton": theirs, "ours": ours})["ours"]
        least, note = round(1 - choice.noise, 4), f"{our_choice}; triton {their_choice}"
        yield Row("· speed of the choice", choice.ratio, "x", least, note=note)


def main() -> int:
    sections = {section.__name__: section for section in (identical, slower, autotuning)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tries", type=int, default=100)
    parser.add_argument("names", nargs="*", metavar="SECTION", help=", ".join(sections))
    given = parser.parse_args()
    print(f"{gm.devices()[0].name}\n")
    gc.freeze()  # A full collection of torch's objects would add 0.3 s to some comparison.
    return report(*(sections[name](given.tries) for name in given.names or sections))


if __name__ == "__main__":
    sys.exit(main())
