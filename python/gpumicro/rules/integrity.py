"""Wrong data, or a hang, away from the direct paths between GPUs."""

from gpumicro.results.finding import Finding
from gpumicro.rules.evidence import CONFIRM, Evidence, finding, gpus_of, listed, paths


def memory_corruption(e: Evidence) -> Finding | None:
    if not e.bad_memory:
        return None
    rows = e.faults("corrupt")
    own = {row.device: row for row in reversed(rows) if row.peer is None}
    explained = len([row for row in rows if row.peer]) - len(e.link_faults("corrupt"))
    gpus = [name for name in sorted(own) if name.startswith("cuda")]
    return finding(
        "memory-corruption",
        "error",
        "observed",
        own,
        f"Data goes wrong within the memory of {listed(sorted(own))}, with no link involved.",
        [
            *(own[name].reason for name in sorted(own)),
            f"This also explains the wrong data in {explained} copies to or from it."
            * (explained > 0),
        ],
        [
            "Stop-gap: keep jobs off it, with CUDA_VISIBLE_DEVICES." * bool(gpus),
            "Next: undo any overclock, reboot, and read nvidia-smi -q -d ECC,ROW_REMAPPER. If it"
            " recurs, have the vendor test the GPU." * bool(gpus),
            "Next: test the host's memory, for instance with memtest86+." * (len(gpus) < len(own)),
            CONFIRM,
        ],
    )


def host_corruption(e: Evidence) -> Finding | None:
    if not (rows := [row for row in e.other_faults if row.peer and row.status == "corrupt"]):
        return None
    direct = [row for row in rows if row.route == "direct"]
    return finding(
        "host-corruption",
        "error",
        "observed",
        gpus_of(direct or rows),
        f"Data that passes through host memory arrives wrong: {paths(direct or rows)}.",
        [
            (direct or rows)[0].reason,
            f"So did {len(rows) - len(direct)} staged copies between GPUs."
            * (0 < len(direct) < len(rows)),
        ],
        [
            "Stop-gap: keep jobs off these GPUs. Turning P2P off does not help.",
            "Next: look for AER and IOMMU lines in sudo dmesg, and for replays in nvidia-smi"
            " -q. Reseat the card, or try another slot or riser: if the fault moves with the"
            " card, it is the card's. If every GPU has it, test the host's memory.",
            CONFIRM,
        ],
    )


def other_hang(e: Evidence) -> Finding | None:
    if not (rows := [row for row in e.other_faults if row.status == "timed-out"]):
        return None
    return finding(
        "gpu-hang",
        "error",
        "observed",
        gpus_of(rows),
        f"Work that uses no peer access hangs: {paths(rows)}.",
        [f"{rows[0].device} {rows[0].name}: {rows[0].reason}"],
        ["Next: look for Xid lines in sudo dmesg, and reset the GPU or reboot.", CONFIRM],
    )
