"""CUDA does not start, has lost a GPU, or gives errors."""

from gpumicro.limits.links import SWITCH
from gpumicro.results.finding import Finding
from gpumicro.results.snapshot import GpuFacts
from gpumicro.rules.evidence import CONFIRM, Evidence, finding, gpus_of, is_lent, listed, paths
from gpumicro.system.cuda_errors import NO_KERNEL

_SYSTEM_NOT_READY = 802
_CUDA_12 = (
    "Fix: or reinstall gpumicro with CUDACXX set to a CUDA 12 nvcc, which runs on driver 525."
)
_STARTS = {
    "no-driver": (
        "no-driver",
        "There is an NVIDIA GPU, and no driver that CUDA can use.",
        ["Fix: install NVIDIA's driver. In a container, pass the GPUs in: docker run --gpus all."],
    ),
    "driver-too-old": (
        "driver-too-old",
        "The driver is older than this build's CUDA needs.",
        ["Fix: update the driver; CUDA 13 needs 580 or later.", _CUDA_12],
    ),
    "cuda-error": (
        "cuda-error",
        "CUDA cannot start.",
        [
            "Next: run nvidia-smi, and look for NVRM lines in sudo dmesg. After a driver"
            " upgrade, reboot."
        ],
    ),
}


def cannot_start(e: Evidence) -> Finding | None:
    facts, every = e.snapshot, list(e.by_label)
    nouveau = [gpu.label for gpu in e.gpus if gpu.kernel_driver == "nouveau"]
    held = f"The nouveau driver holds {listed(nouveau)}; CUDA cannot use it." if nouveau else None
    if facts.cuda == "hidden" and facts.cuda_problem:
        summary, advice = (
            "CUDA_VISIBLE_DEVICES hides every GPU.",
            ["Fix: unset it, or list a GPU in it."],
        )
        return finding(
            "gpus-hidden", "warning", "observed", every, summary, [facts.cuda_problem], advice
        )
    if facts.cuda in _STARTS and facts.cuda_problem and facts.cuda_code != _SYSTEM_NOT_READY:
        code, summary, advice = _STARTS[facts.cuda]
        return finding(
            code,
            "error",
            "observed",
            every,
            summary,
            [facts.cuda_problem, held],
            [*advice, CONFIRM],
        )
    if facts.sysroot and nouveau:
        code, summary, advice = _STARTS["no-driver"]
        return finding(code, "warning", "likely", nouveau, summary, [held], advice)
    return None


def fabric_manager(e: Evidence) -> Finding | None:
    refused = _SYSTEM_NOT_READY in (e.snapshot.cuda_code, *(row.code for row in e.rows))
    switched = [g for g in e.gpus if e.snapshot.nvswitches or SWITCH in (g.nvlinks or {})]
    waiting = [gpu.label for gpu in switched if gpu.fabric == "not-ready"]
    if not (refused or waiting):
        return None
    version = e.snapshot.driver_version or "the driver's version"
    return finding(
        "fabric-manager",
        "error" if refused else "warning",
        "likely",
        waiting or e.by_label,
        "The NVSwitch fabric is not set up: the fabric manager is not running, or is the wrong"
        " version.",
        [
            "CUDA refused to start with error 802, system not ready." * refused,
            f"NVML says that the fabric is not ready on {listed(waiting)}." * bool(waiting),
        ],
        [
            f"Fix: install nvidia-fabricmanager at exactly {version}, then run: sudo systemctl"
            " enable"
            " --now nvidia-fabricmanager. It runs on the host, not in a container.",
            "Confirm: systemctl status nvidia-fabricmanager, then gpumicro doctor.",
        ],
    )


def no_kernel_image(e: Evidence) -> Finding | None:
    if not (rows := [row for row in e.rows if row.code in NO_KERNEL]):
        return None
    newer_ptx = any(row.code == 222 for row in rows)
    return finding(
        "no-kernel-image",
        "error",
        "observed",
        (row.device for row in rows),
        "This build has no kernel that the GPU and driver can load. The hardware is not at fault.",
        [rows[0].reason, "The build's PTX is newer than the driver can compile." * newer_ptx],
        [
            "Fix: reinstall gpumicro with CUDAARCHS unset, so that it has machine code for"
            " every GPU.",
            "Fix: or update the driver." * newer_ptx,
            CONFIRM,
        ],
    )


def gpu_missing(e: Evidence) -> Finding | None:
    """A GPU that a container, a scheduler or CUDA_VISIBLE_DEVICES hides is not missing."""
    facts = e.snapshot
    some_left_out = any(gpu.index is not None and gpu not in e.gpus for gpu in facts.gpus)
    gpus = e.gpus if some_left_out else [gpu for gpu in facts.gpus if not is_lent(gpu)]
    signs = {gpu.label: sign for gpu in gpus if (sign := _sign_of_loss(e, gpu))}
    seen = bool(signs)
    if any(gpu.kernel_driver == "nvidia" for gpu in gpus):
        unbound = (gpu for gpu in gpus if gpu.kernel_driver == "none" and gpu.index is None)
        signs = {
            gpu.label: "no driver is bound to it, unlike the others" for gpu in unbound
        } | signs
    if not signs:
        return None
    return finding(
        "gpu-missing",
        "error" if seen else "warning",
        "observed" if seen else "possible",
        signs,
        f"On the PCI bus, and lost to the driver: {listed(signs)}.",
        (f"{label}: {sign}." for label, sign in signs.items()),
        [
            "Fix: power the machine off and on. If the GPU is lost again, check its power cables,"
            " riser and cooling, and send the vendor the output of sudo nvidia-bug-report.sh.",
            "Confirm: nvidia-smi -L lists every GPU.",
        ],
    )


def _sign_of_loss(e: Evidence, gpu: GpuFacts) -> str | None:
    if gpu.nvml == "lost":
        return "NVML says that it is lost"
    if gpu.answers is False and gpu.index is None and gpu.nvml != "listed":
        return "its PCI configuration reads as all ones"
    lines = [n for n in e.snapshot.kernel_log or () if (n.address, n.kind) == (gpu.address, "lost")]
    if lines and (lines[-1].during or (gpu.index is None and gpu.nvml != "listed")):
        return f"the kernel logged: {lines[-1].text}"
    return None


def cuda_error(e: Evidence) -> Finding | None:
    if not (rows := [row for row in e.faults("failed") if row.code != _SYSTEM_NOT_READY]):
        return None
    firsts = {row.code: row for row in reversed(rows)}.values()
    return finding(
        "cuda-error",
        "error",
        "observed",
        gpus_of(rows),
        f"A CUDA call failed, or the process crashed, on {paths(rows)}.",
        (f"{row.device} {row.name}: {row.reason}" for row in firsts),
        [
            "Next: look for Xid lines in sudo dmesg from the time of this run. A GPU that keeps"
            " failing needs a reset or a reboot.",
            CONFIRM,
        ],
    )
