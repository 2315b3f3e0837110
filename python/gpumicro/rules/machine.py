"""What kind of machine this is, and what could not be learned of it."""

from gpumicro.results.finding import Finding
from gpumicro.rules.evidence import Evidence, finding, listed


def virtual_machine(e: Evidence) -> Finding | None:
    if not (e.snapshot.virtual_machine and e.gpus):
        return None
    sliced = [gpu.label for gpu in e.gpus if gpu.virtualization == "vgpu"]
    return finding(
        "virtual-machine",
        "info",
        "observed",
        e.by_label,
        "This is a virtual machine: its host's IOMMU, ACS and PCI topology cannot be seen from"
        " here.",
        [
            "It is WSL." if e.snapshot.wsl else "The CPU or NVML reports a hypervisor.",
            f"A vGPU can show a small part of the card's speed: {listed(sliced)}." * bool(sliced),
        ],
        ["This is no fault. Leave the IOMMU and ACS on, here and on the host."],
    )


def special_mode(e: Evidence) -> Finding | None:
    sliced = [gpu.label for gpu in e.gpus if gpu.mig]
    if not (sliced or (e.snapshot.confidential and e.gpus)):
        return None
    return finding(
        "special-mode",
        "info",
        "observed",
        sliced or e.by_label,
        "The GPU is in a mode that lowers its speeds, so those were not judged.",
        [
            f"MIG gives a process only part of {listed(sliced)}." * bool(sliced),
            "Confidential computing encrypts every copy with the host."
            * bool(e.snapshot.confidential),
        ],
        ["This is no fault."],
    )


def facts_unknown(e: Evidence) -> Finding | None:
    """Only those whose absence could be taken for good news."""
    facts, lines = e.snapshot, []
    if why := facts.unknown.get("gpus"):
        lines.append(f"The GPUs on the PCI bus: {why}.")
    if e.pcie_pairs and e.may_change_isolation:
        gpus = [gpu for pair in e.pcie_pairs for gpu in pair if gpu.iommu is None]
        lines += [
            f"The IOMMU's mode for {listed(g.label for g in gpus)}: {gpu.unknown.get('iommu')}."
            for gpu in gpus[:1]
        ]
        if facts.virtual_machine is None:
            lines.append(
                f"Whether this is a virtual machine: {facts.unknown.get('virtual_machine')}."
            )
        if facts.kernel_log is None and not facts.sysroot:
            lines.append(f"IOMMU faults in the kernel's log: {facts.unknown.get('kernel_log')}.")
    for name, what in (
        ("ecc_uncorrected", "ECC errors"),
        ("throttle_reasons", "Throttling"),
        ("utilization_percent", "Other work"),
    ):
        gpus = [
            g
            for g in e.gpus
            if g.index is not None and "Not Supported" not in g.unknown.get(name, "Not Supported")
        ]
        lines += [
            f"{what} on {listed(g.label for g in gpus)}: {gpu.unknown[name]}." for gpu in gpus[:1]
        ]
    if not lines:
        return None
    summary = "Some facts could not be read, so their causes are not ruled out."
    advice = ["Next: run gpumicro doctor --passive as root on the host."]
    return finding("facts-unknown", "info", "observed", e.by_label, summary, lines, advice)
