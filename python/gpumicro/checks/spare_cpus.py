"""Measures host memory on most of the CPUs, and leaves the others to the GPUs' workers.

A worker spins while it waits for its GPU. A thread of the measurement that had to share a CPU with
it would hold up all the others.
"""

from dataclasses import replace
from functools import partial

from gpumicro.checks.steps import Job, Step
from gpumicro.results.bandwidth import Bandwidth
from gpumicro.results.latency import Latency
from gpumicro.system import affinity, host, settings


def count() -> int:
    """Return how many CPUs the measurement can do without."""
    return int(len(host.usable_cpus()) * settings.current.spare_cpu_share)


def sparing(step: Step, node: int | None) -> Step:
    """Return the same step of one NUMA node's memory, or of any, without the spare CPUs."""
    return step._replace(job=partial(_run, step.job, node))


def _run(job: Job, node: int | None) -> Bandwidth | Latency:
    every, own = host.usable_cpus(), host.usable_cpus(node)
    kept = set(every[: len(every) - count()])
    with affinity.pinned(kept):
        result = job()
        spared_cpus = len(own) - len(host.usable_cpus(node))
    if isinstance(result, Latency):  # It uses one CPU in any case.
        return result
    assert isinstance(result, Bandwidth)
    assert result.latency.conditions
    conditions = replace(result.latency.conditions, spared_cpus=spared_cpus)
    return replace(result, latency=replace(result.latency, conditions=conditions))
