"""Failures from the field, and things that only look like them, under all the rules at once."""

import re
from dataclasses import replace

import pytest

import gpumicro as gm
from gpumicro import rules
from gpumicro.limits.links import SWITCH
from gpumicro.rules.codes import Code
from gpumicro.values.units import MIB
from rules.builders import (
    COPY_OF_FILES,
    DRIVER_COPY,
    GEFORCE,
    GPU0,
    GPU1,
    GPU2,
    GPU3,
    HOST,
    KERNEL,
    NVSWITCH,
    OWN_MEMORY,
    P2P,
    SLOW_NEIGHBOURS,
    SM_READS,
    THIRD_GPU_LOST,
    TWO_NODES,
    TWO_NVLINK_PAIRS,
    TWO_SWITCHES,
    Fault,
    address,
    between,
    corrupt,
    cuda_refuses,
    failed,
    hung,
    logged,
    machine,
    nccl_run,
    nvlinks,
    passive,
    probed,
    refused,
    soak_row,
    unusable,
    with_jobs,
)

# An HGX board. Its IOMMU and ACS are on, and do no harm, because P2P goes over NVLink.
HGX = NVSWITCH | {"cpu": "intel", "iommu": "translating", "gpus_per_switch": 2, "acs": "redirect"}
NO_ROOT = {"acs": None, "kernel_log": None}
NO_NVML = dict.fromkeys(
    [
        "nvml",
        "nvlinks",
        "free_bytes",
        "max_generation",
        "virtualization",
        "mig",
        "confidential",
        "ecc_uncorrected",
        "row_remapping",
        "throttled_by",
        "processes",
        "utilization_percent",
    ]
)
LEFT, RIGHT = {GPU0, GPU1}, {GPU2, GPU3}

# For each machine: its evidence, and everything that the rules must conclude, in order.
FAILURES = {
    "iommu": (
        probed(
            machine(
                **TWO_NVLINK_PAIRS, iommu="translating", kernel_log=(logged("iommu", during=True),)
            ),
            corrupt(P2P, src=LEFT, dst=RIGHT),
            corrupt(P2P, src=RIGHT, dst=LEFT),
        ),
        ["error peer-corruption", "error iommu-fault", "warning iommu-translating"],
    ),
    "iommu-silent-log": (
        probed(machine(2, iommu="translating"), corrupt(P2P)),
        ["error peer-corruption", "warning iommu-translating"],
    ),
    "iommu-crash": (
        probed(machine(2, iommu="translating"), failed(SM_READS)),
        ["error cuda-error", "warning iommu-translating"],
    ),
    "iommu-suspect": (probed(machine(2, iommu="translating")), ["warning iommu-translating"]),
    "driver-copy-too": (
        probed(machine(2, iommu="translating"), corrupt(P2P), corrupt(DRIVER_COPY)),
        ["error peer-corruption", "warning iommu-translating"],
    ),
    "vm": (
        probed(machine(2, virtual_machine=True, iommu="translating"), corrupt(P2P)),
        ["error peer-corruption", "info virtual-machine"],
    ),
    "sm-reads": (
        probed(machine(8, gpus_per_switch=2), corrupt(SM_READS, role="large-probe")),
        ["error peer-corruption"],
    ),
    "acs-hang": (
        probed(machine(**TWO_SWITCHES, acs="redirect"), hung(between(GPU0, GPU1))),
        ["error peer-hang", "warning acs-redirect"],
    ),
    "acs-slow": (
        probed(machine(**TWO_SWITCHES, acs="redirect"), p2p_gbps=SLOW_NEIGHBOURS),
        ["warning acs-redirect"],
    ),
    "acs-no-root": (
        probed(machine(**TWO_SWITCHES, **NO_ROOT), p2p_gbps=SLOW_NEIGHBOURS),
        ["warning acs-unreadable", "info facts-unknown"],
    ),
    "slow-with-acs-off": (
        probed(machine(**TWO_SWITCHES), p2p_gbps=SLOW_NEIGHBOURS),
        ["warning pair-outlier"],
    ),
    "bar1": (
        probed(machine(2, **GEFORCE, bar1_bytes=256 * MIB), corrupt(P2P)),
        ["error peer-corruption", "warning small-bar1"],
    ),
    "too-fast-then-wrong": (
        probed(machine(2), corrupt(P2P), p2p_gbps=103.88),
        ["error peer-corruption"],
    ),
    "too-fast": (probed(machine(2), p2p_gbps=103.88), ["warning above-limit"]),
    "no-kernel": (probed(machine(2), unusable(209)), ["error no-kernel-image"]),
    "new-ptx": (probed(machine(), unusable(222)), ["error no-kernel-image"]),
    "exclusive-mode": (probed(machine(2), unusable(46, device=GPU1)), ["warning gpu-busy"]),
    "802": (
        passive(machine(8, **HGX, **cuda_refuses("cuda-error", 802))),
        ["error fabric-manager"],
    ),
    "fabric-waiting": (
        probed(machine(2, **HGX | {"fabric": "not-ready"})),
        ["warning fabric-manager"],
    ),
    "not-set-ready": (
        passive(machine(confidential=True, **cuda_refuses("cuda-error", 802))),
        ["error cuda-error", "info special-mode"],
    ),
    "no-driver": (passive(machine(**cuda_refuses("no-driver"))), ["error no-driver"]),
    "nouveau": (passive(machine(**COPY_OF_FILES, kernel_driver="nouveau")), ["warning no-driver"]),
    "old-driver": (passive(machine(**cuda_refuses("driver-too-old"))), ["error driver-too-old"]),
    "mismatch": (passive(machine(**cuda_refuses("cuda-error", 803))), ["error cuda-error"]),
    "hidden": (passive(machine(**cuda_refuses("hidden"))), ["warning gpus-hidden"]),
    "lost": (
        probed(machine(**THIRD_GPU_LOST, kernel_log=(logged("lost", 2),))),
        ["error gpu-missing"],
    ),
    "lost-but-not-asked-about": (
        passive(machine(**THIRD_GPU_LOST), only=[0, 1]),
        ["warning gpu-missing"],
    ),
    "far-node": (
        probed(
            machine(generation=3, **TWO_NODES | {"allowed_nodes": (1,)}),
            host_gbps=12.2,
            far_node_gbps=3.8,
        ),
        ["warning numa-remote"],
    ),
    "nvlink-crawls": (probed(machine(2, **HGX), p2p_gbps=25), ["warning pair-outlier"]),
    "nvlinks-down": (
        probed(
            machine(3, **HGX | {"nvlinks": [{SWITCH: 18}, {SWITCH: 12}, {SWITCH: 18}]}),
            p2p_gbps=280,
        ),
        ["warning nvlink-down"],
    ),
    "off-the-fabric": (
        probed(machine(3, **HGX, peers=[(address(1),), (address(0),), ()])),
        ["warning nvlink-down"],
    ),
    "one-slow-pair": (
        probed(machine(3, **HGX), p2p_gbps=[[0, 90, 395], [395, 0, 395], [395, 395, 0]]),
        ["warning pair-outlier"],
    ),
    "all-pairs-crawl": (probed(machine(2), p2p_gbps=1.3), ["warning pair-outlier"]),
    "bad-memory": (
        probed(
            machine(3),
            corrupt(OWN_MEMORY, device=GPU1),
            corrupt({"role": "large-probe"}, src=GPU1),
            corrupt({"role": "large-probe"}, dst=GPU1),
        ),
        ["error memory-corruption"],
    ),
    "bad-slot": (
        probed(
            machine(3),
            corrupt({"route": "direct"}, src=HOST, dst=GPU1),
            corrupt({"route": {"staged", "driver"}}, dst=GPU1),
        ),
        ["error host-corruption"],
    ),
    "kernel-hangs": (probed(machine(), hung(KERNEL)), ["error gpu-hang"]),
    "x4-riser": (
        probed(machine(2, lanes=[16, 4]), host_gbps=[26, 6.5], p2p_gbps=6),
        ["warning link-narrow"],
    ),
    "gen1-under-load": (probed(machine(), loaded_generation=1, host_gbps=3), ["warning link-slow"]),
    "crawling-host": (probed(machine(), host_gbps=3), ["warning link-slow"]),
    "slow-memory": (probed(machine(), memory_gbps=300), ["warning memory-slow"]),
    "hot": (probed(machine(throttled_by=("temperature",))), ["warning throttled"]),
    "busy": (
        probed(machine(utilization_percent=97, processes=1), memory_gbps=300),
        ["warning gpu-busy"],
    ),
    "ecc": (probed(machine(2, ecc_uncorrected=[0, 3])), ["error ecc-errors"]),
    "remapping-pending": (probed(machine(row_remapping="pending")), ["warning ecc-errors"]),
    "old-iommu-fault": (
        probed(machine(iommu="translating", kernel_log=(logged("iommu"),))),
        ["warning iommu-fault"],
    ),
    "root-ports": (
        probed(machine(2, root_acs="redirect"), hung(P2P)),
        ["error peer-hang", "warning acs-redirect"],
    ),
    "geforce-525": (
        probed(
            machine(2, **GEFORCE, driver_version="525.60.11", bar1_bytes=256 * MIB), corrupt(P2P)
        ),
        ["error peer-corruption", "warning driver-p2p-bug"],
    ),
    "early-flag": (
        probed(machine(2), Fault("corrupt", P2P | {"role": "flag-probe"}, symptom="early-flag")),
        ["error peer-ordering"],
    ),
    "lost-flag": (
        probed(machine(2), Fault("timed-out", P2P | {"role": "flag-probe"}, symptom="lost-flag")),
        ["error flag-lost"],
    ),
    "ipc-refused": (with_jobs(probed(machine(2)), refused("ipc")), ["error ipc-refused"]),
    "nccl-fails": (with_jobs(probed(machine(2)), runs=[nccl_run("failed")]), ["error nccl-failed"]),
    "nccl-hangs": (
        with_jobs(probed(machine(2)), runs=[nccl_run("timed-out")]),
        ["error nccl-hang"],
    ),
    "nccl-crawls": (
        with_jobs(probed(machine(2, **HGX)), runs=[nccl_run(gbps=30)]),
        ["warning nccl-slow"],
    ),
    "no-p2p-and-small-shm": (
        probed(machine(2, peers=(), shm_free_bytes=64 * MIB)),
        ["warning shm-small", "info no-p2p"],
    ),
    "no-interface": (probed(machine(2, lacks_nccl_interface=True)), ["warning nccl-interface"]),
    "expandable-segments": (
        probed(machine(2, expandable_segments=True, ptrace_scope=1)),
        ["warning expandable-segments"],
    ),
    "aer": (probed(machine(kernel_log=(logged("aer"),) * 8)), ["warning pcie-errors"]),
    "xid": (probed(machine(kernel_log=(logged("xid", during=True),))), ["warning xid"]),
}

# For each machine: its evidence, and the codes of the findings, all of which only inform.
HEALTHY = {
    "nvswitch": (probed(machine(8, **HGX, **TWO_NODES, numa_node=[0] * 4 + [1] * 4)), []),
    "one-or-two-nvlinks": (
        probed(
            machine(
                4,
                generation=3,
                iommu="translating",
                nvlinks=nvlinks([0, 2, 1, 2], [2, 0, 2, 1], [1, 2, 0, 1], [2, 1, 1, 0]),
            )
        ),
        [],
    ),
    "cloud-x8": (
        probed(
            machine(4, generation=3, lanes=8, bar1_bytes=256 * MIB, virtual_machine=True, peers=())
        ),
        ["no-p2p", "link-narrow", "virtual-machine"],
    ),
    "root-ports": (probed(machine(2, root_acs="redirect")), []),
    "nccl-on-nvlink": (with_jobs(probed(machine(2, **HGX)), runs=[nccl_run(gbps=300)]), []),
    "nccl-through-the-host": (
        with_jobs(probed(machine(2, peers=())), runs=[nccl_run(gbps=3, transports=("shm",))]),
        ["no-p2p"],
    ),
    "unused-small-shm": (probed(machine(2, shm_free_bytes=64 * MIB)), ["shm-small"]),
    "harmless-segments": (probed(machine(2, expandable_segments=True)), ["expandable-segments"]),
    "ten-gpus": (probed(machine(10)), []),
    "half-speed-sm": (probed(machine(2), sm_share=0.5), []),
    "geforce": (
        probed(machine(2, **GEFORCE, peers=(), iommu="translating", bar1_bytes=256 * MIB)),
        ["no-p2p"],
    ),
    "pascal": (probed(machine(2, name="GeForce GTX 1080 Ti", bar1_bytes=256 * MIB)), []),
    "small-bar1": (probed(machine(2, bar1_bytes=256 * MIB)), []),
    "small-bar1-untried": (passive(machine(2, bar1_bytes=256 * MIB)), ["small-bar1"]),
    "vgpu": (
        probed(machine(virtual_machine=True, virtualization="vgpu"), memory_gbps=100),
        ["virtual-machine"],
    ),
    "mig": (probed(machine(mig=True), memory_gbps=100), ["special-mode"]),
    "x16-and-x8": (probed(machine(2, lanes=[16, 8]), host_gbps=13, p2p_gbps=12), ["link-narrow"]),
    "hidden-uplink": (
        probed(machine(virtual_machine=True), host_gbps=12),
        ["link-slow", "virtual-machine"],
    ),
    "two-sockets": (probed(machine(**TWO_NODES), far_node_gbps=15), ["numa-remote"]),
    "passthrough": (probed(machine(2, iommu="passthrough")), []),
    "iommu-one-gpu": (probed(machine(iommu="translating")), []),
    "acs-without-redirection": (probed(machine(2, gpus_per_switch=2)), []),
    "guest": (
        probed(
            machine(2, virtual_machine=True, iommu="translating", gpus_per_switch=2, acs="redirect")
        ),
        ["virtual-machine"],
    ),
    "grace": (
        probed(
            machine(2, cpu="grace", iommu="translating", coherent_host_link=True),
            host_gbps=400,
            to_host_gbps=26,
        ),
        [],
    ),
    "power-cap": (probed(machine(throttled_by=("power-cap",))), ["throttled"]),
    "just-finished": (probed(machine(utilization_percent=100)), []),
    "idle-process": (probed(machine(processes=1)), ["gpu-busy"]),
    "other-devices-fault": (
        probed(machine(iommu="translating", kernel_log=(logged("iommu", 16, during=True),))),
        [],
    ),
    "old-xid": (probed(machine(kernel_log=(logged("xid"),))), ["xid"]),
    "no-root": (
        probed(machine(2, gpus_per_switch=2, **NO_ROOT)),
        ["acs-unreadable", "facts-unknown"],
    ),
    "no-nvml": (probed(machine(**NO_NVML)), ["facts-unknown"]),
    "copy-with-no-driver-links": (
        passive(machine(**COPY_OF_FILES, kernel_driver="none", driver_version=None)),
        ["no-driver"],
    ),
}


def findings_of(evidence):
    findings = [conclusion.as_finding() for conclusion in rules.apply(evidence)]
    for finding in findings:
        assert finding.summary
        assert finding.evidence
        assert finding.advice
    return findings


@pytest.mark.parametrize(("evidence", "expected"), FAILURES.values(), ids=FAILURES)
def test_a_failure_gives_its_finding_and_no_other(evidence, expected):
    assert [f"{finding.severity} {finding.code}" for finding in findings_of(evidence)] == expected


@pytest.mark.parametrize(("evidence", "expected"), HEALTHY.values(), ids=HEALTHY)
def test_a_healthy_machine_gets_no_error_warning_or_wrong_advice(evidence, expected):
    findings = findings_of(evidence)
    assert [finding.code for finding in findings] == expected
    for finding in findings:
        assert finding.severity == "info"
        assert not re.search("iommu=|iommu.passthrough|disable_acs|setpci", finding.advice)
    assert rules.p2p_risks(evidence.snapshot, evidence.devices) == []


def test_these_machines_give_every_code_at_every_severity():
    of_other_sources = {
        Code.WRONG_DATA,  # From a single measurement. The rest come from comparing reports.
        Code.REGRESSION,
        Code.OUTLIER,
        Code.BELOW_BASELINE,
        Code.PEER_ACCESS_LOST,
        Code.REPORT_MISSING,
        Code.REPORT_DAMAGED,
        Code.POINT_FAILED,
    }
    counters = [
        [gm.CounterChange(device="cuda:0", name=name, before=0, after=rise)]
        for name in ("ecc-corrected", "pcie-replays", "nvlink-replays")
        for rise in (90, 1_000_000)
    ]
    soaks = [soak_row(0, [900] * 9 + [500] * 20), soak_row(1, [900])]
    over_time = [replace(probed(machine()), counters=each, expected_gpus=9) for each in counters]
    over_time.append(replace(probed(machine(2)), rows=soaks))
    given = {
        (conclusion.code, conclusion.severity)
        for evidence in [*over_time, *(each for each, _ in [*FAILURES.values(), *HEALTHY.values()])]
        for conclusion in rules.apply(evidence)
    }
    codes = set(Code) - of_other_sources
    assert given == {(code, severity) for code in codes for severity in code.severities}
