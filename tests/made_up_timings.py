"""Single results with chosen times and conditions, for the tests that compare and save them."""

from dataclasses import replace

import numpy as np

import gpumicro as gm
from example_results import COPY

FLOOR_S = 3e-6


def call(microseconds, *, count=50, spread=0.0, conditions=None, **fields):
    """Return a result of gm.time. Its samples lie evenly within `spread` of the median."""
    samples = np.linspace(1 - spread, 1 + spread, count) * microseconds * 1e-6
    taken = {"clock": "events", "cold": True, "gpu": "H100"} | (conditions or {})
    fields = {"device": "cuda:0", "method": "", "floor_s": FLOOR_S} | fields
    return gm.Latency(samples_s=samples, conditions=gm.Conditions(**taken), **fields)


def steady_call(microseconds, steady_microseconds, **fields):
    """Return a result of gm.time that was given its traffic. Both times include the floor."""
    traffic = {"read_bytes": 10**9, "write_bytes": 10**9, "nbytes": COPY.nbytes}
    steady_s = steady_microseconds * 1e-6 - FLOOR_S
    return call(microseconds, steady_s=steady_s, **(traffic | fields))


def kernel(microseconds, **conditions):
    """Return one of gpumicro's own measurements."""
    return replace(COPY, peak_gbps=None, latency=call(microseconds, conditions=conditions))


def sweep_of(results_by_size, **constants):
    """Return a sweep over `size`. Text in place of a result is the reason why that point failed."""

    def point(size, outcome):
        field = "reason" if isinstance(outcome, str) else "result"
        return gm.Point(parameters={"size": size, **constants}, **{field: outcome})

    return gm.Sweep(points=tuple(point(*item) for item in results_by_size.items()))
