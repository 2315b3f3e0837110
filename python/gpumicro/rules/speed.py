"""Links and memory that work, and are slow."""

from collections.abc import Iterator
from statistics import median, median_high

from gpumicro.limits import links
from gpumicro.results.bandwidth import Bandwidth
from gpumicro.results.finding import Finding
from gpumicro.results.link import Link
from gpumicro.results.report import Row
from gpumicro.results.snapshot import GpuFacts, PciNode
from gpumicro.results.units import format_rate
from gpumicro.rules.evidence import (
    CONFIRM,
    Evidence,
    bridges_between,
    finding,
    gpus_of,
    is_peer,
    listed,
    paths,
)

_SLOW_MEMORY = 0.6  # of the pin rate. ECC on GDDR cards costs up to a quarter
_SLOW_HOST = 0.4  # of the link's limit, by copy engine; SM copies are half as fast on healthy hosts
_OUTLIER = 0.6  # of the middle of its like
_SLOWER = 0.8
_RESEAT = (
    "Fix: check the slot's lanes and speed in the board's manual and the BIOS, then reseat the card"
    " and any riser."
)


def memory_slow(e: Evidence) -> Finding | None:
    slow = {
        row.device: found
        for row, found in e.rates()
        if row.name == "read" and (found.fraction_of_peak or 1) < _SLOW_MEMORY
    }
    if not slow:
        return None
    return finding(
        "memory-slow",
        "warning",
        "observed",
        slow,
        f"The memory of {listed(slow)} reads far below its pin rate.",
        (
            f"{name}: {format_rate(f.gbps)}, {f.fraction_of_peak:.0%} of the limit."
            for name, f in slow.items()
        ),
        [
            "Next: look for lowered clocks, heat or another user in nvidia-smi -q -d"
            " CLOCK,PERFORMANCE,PIDS.",
            CONFIRM,
        ],
    )


def above_limit(e: Evidence) -> Finding | None:
    rows = [
        r for r in e.rows if r.peer and isinstance(r.result, Bandwidth) and r.result.above_limit
    ]
    if not rows:
        return None
    return finding(
        "above-limit",
        "warning",
        "observed",
        gpus_of(rows),
        f"Copies on {paths(rows)} are faster than their link can carry.",
        [
            f"The first: {rows[0].result!r}",
            "Their data was right, so they took another link, or the driver misreports this one.",
        ],
        ["Next: compare with nvidia-smi topo -m, and do not rely on these rates."],
    )


def _under_load(e: Evidence, gpu: GpuFacts) -> Link | None:
    """The GPU's own PCIe link, as it was read just after a copy with the host."""
    seen = [r.result.link for r in e.rows if (r.device, r.peer) == (gpu.label, "cpu") and r.result]
    return max(filter(None, seen), key=lambda link: link.gbps or 0, default=None)


def _hops(e: Evidence, gpu: GpuFacts) -> tuple[PciNode, ...]:
    """A guest's bridges are made up, and a coherent host link is not PCIe."""
    if gpu.coherent_host_link or gpu.virtualization == "vgpu":
        return ()
    return (gpu.path or ())[: 1 if e.snapshot.virtual_machine else None]


def _width(e: Evidence, gpu: GpuFacts) -> int | None:
    loaded = _under_load(e, gpu)
    widths = [loaded.width] if loaded else []
    widths += [hop.width for hop in _hops(e, gpu)[2 if loaded else 0 :] if hop.width]
    return min(widths, default=None)


def link_narrow(e: Evidence) -> Finding | None:
    widths = {gpu.label: width for gpu in e.gpus if (width := _width(e, gpu))}
    lines, odd = {}, False
    for gpu in e.gpus:
        most = next((hop.max_width for hop in _hops(e, gpu)), None)
        like = [widths[g.label] for g in e.gpus if g.name == gpu.name and g.label in widths]
        most = max(most or 0, *like, 0)
        if (width := widths.get(gpu.label)) and width < most:
            lines[gpu.label] = f"{gpu.label} has x{width} of x{most}."
            odd |= width < max(like) or width <= most // 4
    if not lines:
        return None
    return finding(
        "link-narrow",
        "warning" if odd else "info",
        "observed",
        lines,
        f"The PCIe path of {listed(lines)} is narrower than the GPU allows, which caps its copies.",
        lines.values(),
        [_RESEAT, CONFIRM]
        if odd
        else ["This is no fault: many machines are built with half-width slots."],
    )


def link_slow(e: Evidence) -> Finding | None:
    """An idle GPU lowers its generation, so that counts only if it was read under load."""
    slow, capped = {}, {}
    for gpu in e.gpus:
        hops, loaded = _hops(e, gpu), _under_load(e, gpu)
        own = hops[0].max_generation if hops else None
        slot = min(
            filter(None, (gpu.max_generation, *(hop.max_generation for hop in hops))), default=None
        )
        if loaded and slot and (loaded.generation or slot) < slot:
            slow[gpu.label] = (
                f"{gpu.label} ran at {loaded} under load; it and its slot have {slot}.0."
            )
        elif line := _slow_host_copy(e, gpu, slot):
            slow[gpu.label] = line
        elif own and slot and slot < own:
            capped[gpu.label] = f"{gpu.label} has PCIe {own}.0, and its path only {slot}.0."
    if slow:
        summary = f"The host link of {listed(slow)} is slower than it should be."
        return finding(
            "link-slow", "warning", "observed", slow, summary, slow.values(), [_RESEAT, CONFIRM]
        )
    if capped:
        summary = (
            f"The slot of {listed(capped)} is an older PCIe generation than the GPU, which caps"
            " its copies."
        )
        return finding(
            "link-slow", "info", "observed", capped, summary, capped.values(), ["This is no fault."]
        )
    return None


def _host_rates(e: Evidence, gpu: GpuFacts) -> Iterator[tuple[Row, Bandwidth]]:
    for row, found in e.rates():
        if row.device == gpu.label and row.engine == "ce" and (row.peer or "").startswith("cpu"):
            yield row, found


def _slow_host_copy(e: Evidence, gpu: GpuFacts, generation: int | None) -> str | None:
    best = max((found.gbps for _, found in _host_rates(e, gpu)), default=None)
    loaded = _under_load(e, gpu)
    link = loaded and links.pcie(generation or loaded.generation or 0, _width(e, gpu) or 0)
    if best and link and link.gbps and best < _SLOW_HOST * link.gbps:
        return (
            f"{gpu.label} copies at {format_rate(best)} at best, over {link}"
            f" ({format_rate(link.gbps)})."
            " Something above its own link is the limit: a riser, a busy switch or host memory."
        )
    return None


def _peer_rates(e: Evidence) -> list[tuple[Row, Bandwidth]]:
    return [
        (r, found)
        for r, found in e.rates()
        if is_peer(r) and (r.engine, r.initiator) == ("ce", "src")
    ]


def _distance(e: Evidence, row: Row) -> str:
    a, b = e.by_label[row.device], e.by_label[row.peer or row.device]
    if e.over_nvlink(a, b):
        return "nvlink"
    if e.snapshot.virtual_machine:
        return "unknown"
    return "switch" if bridges_between(a, b) else "node" if a.numa_node == b.numa_node else "far"


def slower_under_one_switch(e: Evidence) -> str | None:
    rates = [(_distance(e, row), found) for row, found in _peer_rates(e)]
    near = [found for kind, found in rates if kind == "switch"]
    like = {found.link for found in near}
    far = [found.gbps for kind, found in rates if kind in ("node", "far") and found.link in like]
    if near and far and (own := median(found.gbps for found in near)) < _SLOWER * median(far):
        return (
            f"Pairs under one switch copy at {format_rate(own)}, and distant pairs at"
            f" {format_rate(median(far))}."
        )
    return None


def pair_outlier(e: Evidence) -> Finding | None:
    """A pair is compared with pairs of the same kind, and with its own copy through the host."""
    rates = _peer_rates(e)
    staged = {(row.src, row.dst): found.gbps for row, found in e.rates() if row.route == "staged"}
    kinds: dict[object, list[float]] = {}
    for row, found in rates:
        kinds.setdefault((_distance(e, row), found.link), []).append(found.gbps)
    lines, rows = [], []
    for row, found in rates:
        distance = _distance(e, row)
        # Where the topology or the link is unknown, a slower pair may just be of another kind.
        comparable = found.link is not None and distance != "unknown"
        usual = median_high(kinds[distance, found.link]) * comparable
        for other, what in (
            (usual, "like pairs"),
            (staged.get((row.src, row.dst), 0), "a staged copy"),
        ):
            if found.gbps < _OUTLIER * other and row not in rows:
                rows.append(row)
                lines.append(
                    f"{row.src} -> {row.dst}: {format_rate(found.gbps)}, against"
                    f" {format_rate(other)} for {what}."
                )
    under_switch = slower_under_one_switch(e)
    ports = [node for pair in e.pcie_pairs for node in bridges_between(*pair)]
    if under_switch and any(port.acs in ("redirect", None) for port in ports):  # a finding of ACS's
        kept = [
            (row, line)
            for row, line in zip(rows, lines, strict=True)
            if _distance(e, row) != "switch"
        ]
        rows, lines = [row for row, _ in kept], [line for _, line in kept]
    elif under_switch:
        rows += [row for row, _ in rates if _distance(e, row) == "switch"]
        lines.insert(0, f"{under_switch} No port between them redirects.")
    if not rows:
        return None
    return finding(
        "pair-outlier",
        "warning",
        "observed",
        gpus_of(rows),
        f"Direct copies are slow on {paths(rows)}.",
        lines[:4],
        [
            "Next: repeat it on the idle machine with gpumicro links device_to_device_memcpy. If it"
            " stays, read nvidia-smi topo -m, and for NVLink the errors in nvidia-smi nvlink -e."
        ],
    )


def numa_remote(e: Evidence) -> Finding | None:
    allowed, with_cpus = (
        e.snapshot.allowed_nodes,
        e.snapshot.cpu_nodes or e.snapshot.numa_nodes or (),
    )
    cut_off = [
        g for g in e.gpus if allowed and g.numa_node in with_cpus and g.numa_node not in allowed
    ]
    slower = {}
    for gpu in e.gpus:
        inbound = {
            row.src: found.gbps for row, found in _host_rates(e, gpu) if row.dst == gpu.label
        }
        near = inbound.pop("cpu", 0)
        for far, gbps in inbound.items():
            if gbps < _SLOWER * near:
                slower[gpu.label] = (
                    f"{gpu.label} gets {format_rate(gbps)} from {far}, and {format_rate(near)}"
                    " from its own node."
                )
    if not (gpus := cut_off or [e.by_label[label] for label in slower]):
        return None
    node = gpus[0].numa_node
    return finding(
        "numa-remote",
        "warning" if cut_off else "info",
        "observed" if slower else "possible",
        (gpu.label for gpu in gpus),
        "This process runs on another NUMA node than the GPU, so its pinned memory lands far"
        " from it."
        if cut_off
        else "Host copies are slower from memory on the far NUMA node.",
        [
            *(
                f"{gpu.label} is on node {gpu.numa_node}; the process may use"
                f" {listed(map(str, allowed or ()))}."
                for gpu in cut_off[:2]
            ),
            *list(slower.values())[:2],
        ],
        [
            f"Fix: run each process on its GPU's node. For {gpus[0].label}: numactl"
            f" --cpunodebind={node} --membind={node} COMMAND",
            "Confirm: gpumicro copy --from cpu:N --to GPU, for each node N.",
        ],
    )
