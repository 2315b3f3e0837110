"""PCIe Access Control Services, which can send a switch's peer traffic up to the CPU and back."""

from collections.abc import Sequence

from gpumicro.results.finding import Finding
from gpumicro.results.snapshot import PciNode
from gpumicro.rules import speed
from gpumicro.rules.evidence import Evidence, Pair, bridges_between, finding, labels, listed


def _ports(pairs: Sequence[Pair], state: str | None) -> tuple[list[Pair], list[PciNode]]:
    """The pairs with a port in this state between them, and those ports."""
    found = [(p, [node for node in bridges_between(*p) if node.acs == state]) for p in pairs]
    nodes = {node.address: node for _, ports in found for node in ports}
    return [pair for pair, ports in found if ports], [nodes[address] for address in sorted(nodes)]


def redirect(e: Evidence) -> Finding | None:
    pairs, ports = _ports(e.pcie_pairs, "redirect")
    if not (pairs and e.may_change_isolation):
        return None
    failing, slower = e.failing(pairs), speed.slower_under_one_switch(e)
    # If pairs that it cannot touch fail as well, it is not the cause.
    explains = failing and not e.only_sm_reads_fail and len(failing) == len(e.failing(e.pcie_pairs))
    addresses = [port.address for port in ports]
    unsure = e.conditions(pairs)
    return finding(
        "acs-redirect",
        "warning",
        "likely" if explains or slower else "possible",
        labels(pairs),
        "ACS redirects P2P traffic under a PCIe switch to the CPU, which slows it or makes it"
        " hang.",
        [
            f"Redirection is on at {listed(addresses)}.",
            slower,
            f"Direct copies went wrong on {len(failing)} of the {len(pairs)} pairs that it affects."
            * bool(failing),
        ],
        [
            f"Fix{unsure}: turn ACS off in the BIOS, or boot with"
            f" pci=disable_acs_redir={';'.join(addresses)} (GRUB needs each semicolon escaped)."
            " This gives up DMA isolation between those devices, so not if they are lent to"
            " virtual machines.",
            f"Until the next boot: for port in {' '.join(addresses)}; do sudo setpci -s $port"
            " ECAP_ACS+0x6.w=0:c; done",
            "Stop-gap: NCCL_P2P_DISABLE=1.",
            f"Confirm: sudo lspci -vvv -s {addresses[0]} shows ReqRedir- and CmpltRedir- in"
            " ACSCtl.",
        ],
    )


def unreadable(e: Evidence) -> Finding | None:
    pairs, ports = _ports(e.pcie_pairs, None)
    unplaced = [(a, b) for a, b in e.pcie_pairs if not (a.path and b.path)]
    if not ((pairs or unplaced) and e.may_change_isolation):
        return None
    slower = speed.slower_under_one_switch(e)
    lost = [gpu for pair in unplaced for gpu in pair if not gpu.path]
    return finding(
        "acs-unreadable",
        "warning" if slower or e.failing(pairs) else "info",
        "likely" if slower else "possible",
        labels([*pairs, *unplaced]),
        "Whether ACS redirects these GPUs' P2P traffic could not be read"
        + (", and it is slow as if it did." if slower else "."),
        [
            *(
                f"{listed(p.address for p in ports)}: {port.unknown.get('acs')}."
                for port in ports[:1]
            ),
            *(
                f"The bridges above {gpu.label} are unknown: {gpu.unknown.get('path')}."
                for gpu in lost[:1]
            ),
            slower,
        ],
        [
            "Next: run gpumicro doctor --passive as root on the host, or read ACSCtl in sudo"
            " lspci -vvv."
        ],
    )


def alibi(pairs: Sequence[Pair]) -> str:
    """What can be said of ACS when it is not the likely cause."""
    if any(a.path and b.path and not bridges_between(a, b) for a, b in pairs):
        return (
            "It also happens between GPUs that share no PCIe switch, so ACS is not the evident"
            " cause."
        )
    if _ports(pairs, None)[0] or not all(gpu.path for pair in pairs for gpu in pair):
        return "ACS could not be read, so it is not ruled out."
    return (
        ""
        if _ports(pairs, "redirect")[0]
        else "No bridge between them redirects, which rules out ACS."
    )
