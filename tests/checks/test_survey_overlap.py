"""The survey measures host memory beside the GPUs' own, if it has CPUs to spare."""

import dataclasses
import os

import pytest

import gpumicro as gm
from gpumicro.checks import survey
from gpumicro.isolation.runner import Runner
from gpumicro.system import host

pytestmark = pytest.mark.skipif(len(host.usable_cpus()) < 2, reason="there is no CPU to spare")
machine = pytest.mark.machine


def order_of_steps():
    """Return the report, and the rows that were done when each step began, by its title."""
    done_before = {}
    with Runner(None) as runner:
        report = survey.examine(
            runner, None, lambda done, _, title: done_before.update({title: done})
        )
    return report, done_before


@machine(spare_cpu_share=0.5)
def test_host_memory_is_measured_beside_the_gpu_and_before_any_link():
    own_cpus = os.sched_getaffinity(0)
    report, done_before = order_of_steps()
    assert report.ok
    assert done_before["cpu DRAM latency"] == done_before["cuda:0 read"] == 0
    assert done_before["cuda:0 from host"] == sum(row.peer is None for row in report.results)
    assert [row.device for row in report.results[-4:]] == ["cpu"] * 4
    conditions = report.results[-4].result.latency.conditions
    assert conditions.spared_cpus == len(host.usable_cpus()) // 2
    assert len(conditions.cpus) + conditions.spared_cpus == len(host.usable_cpus())
    assert os.sched_getaffinity(0) == own_cpus


@machine(spare_cpu_share=0.5, integrated=True)
def test_a_gpu_that_shares_the_hosts_memory_waits_for_it():
    report, done_before = order_of_steps()
    assert done_before["cuda:0 read"] == 4
    assert report.results[-2].result.latency.conditions.spared_cpus == 0


@machine(spare_cpu_share=0.5)
def test_host_figures_still_compare_with_those_that_used_every_cpu():
    def on_every_cpu(row):
        if row.device != "cpu" or row.role != "read":
            return row
        latency, every = row.result.latency, tuple(host.usable_cpus())
        conditions = dataclasses.replace(latency.conditions, cpus=every, spared_cpus=0)
        latency = dataclasses.replace(latency, conditions=conditions)
        return dataclasses.replace(row, result=dataclasses.replace(row.result, latency=latency))

    report = gm.survey()
    earlier = dataclasses.replace(report, results=tuple(map(on_every_cpu, report.results)))
    assert len(gm.compare(earlier, report).differences) == len(report.results)
