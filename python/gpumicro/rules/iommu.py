"""The IOMMU. CUDA does not support PCIe P2P through one that translates, on bare metal."""

from collections.abc import Sequence

from gpumicro.results.finding import Finding
from gpumicro.results.snapshot import GpuFacts
from gpumicro.rules.evidence import Evidence, finding, labels, listed

_OFF = {"intel": "intel_iommu=off", "amd": "amd_iommu=off"}


def translating(e: Evidence) -> Finding | None:
    pairs = [pair for pair in e.pcie_pairs if any(gpu.iommu == "translating" for gpu in pair)]
    if not (pairs and e.may_change_isolation):
        return None
    failing = e.failing(pairs)
    gpus = [gpu for pair in pairs for gpu in pair if gpu.iommu == "translating"]
    probed = any(row.route == "direct" and row.peer in labels(pairs) for row in e.rows)
    return finding(
        "iommu-translating",
        "warning",
        "likely" if failing and not e.only_sm_reads_fail else "possible",
        (gpu.label for gpu in gpus),
        "The IOMMU translates the GPUs' DMA, which can silently corrupt P2P copies over PCIe.",
        [
            f"The IOMMU group type is {listed(str(g.iommu_type) for g in gpus)} for"
            f" {listed(g.label for g in gpus)}.",
            f"Direct copies went wrong on {len(failing)} of the {len(pairs)} pairs that it affects."
            * bool(failing),
            "No direct copy was seen to go wrong, so it is a suspect and no more."
            * (probed and not failing),
        ],
        [
            _fix(e, e.conditions(pairs)),
            "Stop-gap: NCCL_P2P_DISABLE=1.",
            f"Confirm: cat /sys/bus/pci/devices/{gpus[0].address}/iommu_group/type says"
            " identity, or is gone; then run gpumicro doctor.",
        ],
    )


def _fix(e: Evidence, unsure: str) -> str:
    cpu = e.snapshot.cpu
    option = "iommu.passthrough=1" if cpu == "arm" else "iommu=pt"
    further = (
        f" If that is not enough, {_OFF[cpu]}, unless this machine hosts virtual machines."
        if cpu in _OFF
        else ""
    )
    return (
        f"Fix{unsure}: add {option} to the host kernel's command line, and reboot.{further} This"
        " gives up DMA isolation: a faulty or hostile device could then touch any memory."
    )


def alibi(e: Evidence, gpus: Sequence[GpuFacts]) -> str:
    """What can be said of the IOMMU when it is not the likely cause."""
    states = {gpu.iommu for gpu in gpus}
    if None in states:
        why = next(gpu.unknown.get("iommu") for gpu in gpus if gpu.iommu is None)
        return f"The IOMMU's mode is unknown ({why}), so it is not ruled out."
    if "translating" in states and e.may_change_isolation:
        return (
            "The IOMMU translates, but would hardly spare the other copies: it is not the"
            " evident cause."
        )
    if "translating" in states:
        return "The IOMMU translates, as it must on this platform."
    if states == {"none"}:
        return "No IOMMU is visible, so it is not the evident cause."
    return "The IOMMU is in passthrough, so it is not the evident cause."


def fault(e: Evidence) -> Finding | None:
    by_address = {gpu.address: gpu for gpu in e.gpus}
    lines = [
        n for n in e.snapshot.kernel_log or () if n.kind == "iommu" and n.address in by_address
    ]
    if not lines:
        return None
    now = [line for line in lines if line.during]
    gpus = [by_address[line.address] for line in now or lines]
    fixable = e.may_change_isolation and any(gpu.iommu in ("translating", None) for gpu in gpus)
    when = "while it was being probed" if now else "before this run"
    return finding(
        "iommu-fault",
        "error" if now else "info",
        "observed",
        (gpu.label for gpu in gpus),
        f"The IOMMU blocked a GPU's DMA {when}.",
        (line.text for line in (now or lines)[-3:]),
        [
            _fix(e, e.conditions([]))
            if fixable and now
            else (
                "Next: compare the time of these lines in sudo dmesg -T with that of any failed"
                " job."
            ),
            "Confirm: gpumicro doctor adds no such line to the log." * bool(now),
        ],
    )
