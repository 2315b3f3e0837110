"""Timings, sweeps and comparisons made from plain values, for tests of how they are shown."""

import dataclasses
import itertools

import numpy as np

import gpumicro as gm

H100 = "NVIDIA H100 80GB HBM3"
MIB = 1 << 20
AWKWARD_NAMES = ["$\\bad{$", "[b]x[/b]", "<script>", "_private", "esc\x1b[2J", "fused_" * 30]


def timed(micros, *, nbytes=None, flops=None, dtype="bfloat16", gpu=H100, **fields):
    """Return what `gm.time` would, for work whose median time is so many microseconds."""
    seconds = micros * 1e-6
    roofline = None
    if nbytes or flops:
        work = {"nbytes": nbytes or 0, "flops": flops or 0, "dtype": dtype}
        roofline = gm.roofline(device=gpu, measured_s=seconds, **work)
    return gm.Latency(
        device="cuda:0",
        method="made up",
        samples_s=seconds * np.linspace(0.998, 1.002, 101),
        floor_s=2e-6,
        nbytes=nbytes,
        flops=flops,
        roofline=roofline,
        conditions=gm.Conditions(clock="events", cold=True, gpu=gpu),
        **fields,
    )


def mostly_on_the_host(timing):
    roofline = dataclasses.replace(timing.roofline, measured_s=None)
    return dataclasses.replace(timing, roofline=roofline)


def swept(fn, **axes):
    grid = (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))
    return gm.Sweep(points=tuple(gm.Point(parameters=each, result=fn(**each)) for each in grid))


def difference(subject, ratio, *, noise=0.01, interval=None, figure="time per item"):
    return gm.Difference(
        subject=subject,
        figure=figure,
        against="old",
        unit="s",
        value=1e-4 / ratio,
        reference=1e-4,
        noise=noise,
        interval=interval,
    )


def slower_finding(summary):
    return gm.Finding(
        code="regression",
        severity="error",
        confidence="observed",
        devices=(),
        summary=summary,
        evidence="",
        advice="Profile both.",
    )


def paired(ratios, half_width=0.004, **fields):
    """Return what `gm.time_paired` would, for candidates with these speeds against "old"."""
    differences = [difference("old", 1)]
    for name, ratio in ratios.items():
        differences.append(
            difference(name, ratio, interval=(ratio - half_width, ratio + half_width))
        )
    timings = {each.subject: timed(each.value * 1e6) for each in differences}
    return gm.Comparison(
        kind="results",
        subjects=tuple(timings),
        differences=tuple(differences),
        has_baseline=True,
        timings=timings,
        **fields,
    )


def compared_sweeps(ratios, **fields):
    points = (difference("new", ratio, figure=point) for point, ratio in ratios.items())
    return gm.Comparison(
        kind="sweeps", subjects=("old", "new"), differences=tuple(points), **fields
    )
