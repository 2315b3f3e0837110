"""The one table of finding codes. A test checks the tables in the manual against it."""

import enum

from gpumicro.results.finding import Severity


class Code(enum.Enum):
    """A finding's code, and the severities that it can have. The codes are public and stable."""

    # CUDA and the driver
    NO_DRIVER = "no-driver", "error", "warning", "info"
    DRIVER_TOO_OLD = "driver-too-old", "error"
    GPUS_HIDDEN = "gpus-hidden", "warning"
    NO_KERNEL_IMAGE = "no-kernel-image", "error"
    FABRIC_MANAGER = "fabric-manager", "error", "warning"
    CUDA_ERROR = "cuda-error", "error"
    GPU_MISSING = "gpu-missing", "error", "warning"

    # Wrong data and hangs
    MEMORY_CORRUPTION = "memory-corruption", "error"
    HOST_CORRUPTION = "host-corruption", "error"
    PEER_CORRUPTION = "peer-corruption", "error"
    WRONG_DATA = "wrong-data", "error"
    PEER_HANG = "peer-hang", "error"
    GPU_HANG = "gpu-hang", "error"
    PEER_ORDERING = "peer-ordering", "error"
    FLAG_LOST = "flag-lost", "error"

    # Jobs with several processes
    IPC_REFUSED = "ipc-refused", "error"
    NCCL_FAILED = "nccl-failed", "error"
    NCCL_HANG = "nccl-hang", "error"
    NCCL_SLOW = "nccl-slow", "warning"
    NCCL_INTERFACE = "nccl-interface", "warning"
    SHM_SMALL = "shm-small", "warning", "info"
    EXPANDABLE_SEGMENTS = "expandable-segments", "warning", "info"

    # Settings that affect P2P
    IOMMU_TRANSLATING = "iommu-translating", "warning"
    IOMMU_FAULT = "iommu-fault", "error", "warning"
    ACS_REDIRECT = "acs-redirect", "warning"
    ACS_UNREADABLE = "acs-unreadable", "warning", "info"
    SMALL_BAR1 = "small-bar1", "warning", "info"
    DRIVER_P2P_BUG = "driver-p2p-bug", "warning"
    NO_P2P = "no-p2p", "info"

    # Speed
    NVLINK_DOWN = "nvlink-down", "warning"
    ABOVE_LIMIT = "above-limit", "warning"
    LINK_NARROW = "link-narrow", "warning", "info"
    LINK_SLOW = "link-slow", "warning", "info"
    PAIR_OUTLIER = "pair-outlier", "warning"
    NUMA_REMOTE = "numa-remote", "warning", "info"
    MEMORY_SLOW = "memory-slow", "warning"

    # A GPU's health, and the kind of machine
    THROTTLED = "throttled", "warning", "info"
    GPU_BUSY = "gpu-busy", "warning", "info"
    ECC_ERRORS = "ecc-errors", "error", "warning"
    XID = "xid", "warning", "info"
    PCIE_ERRORS = "pcie-errors", "warning"
    VIRTUAL_MACHINE = "virtual-machine", "info"
    SPECIAL_MODE = "special-mode", "info"
    FACTS_UNKNOWN = "facts-unknown", "info"

    # What changed during the run
    ECC_RISING = "ecc-rising", "error", "warning"
    PCIE_RISING = "pcie-rising", "error", "warning"
    NVLINK_RISING = "nvlink-rising", "error", "warning"
    RATE_SAG = "rate-sag", "warning"
    GPU_LAGGING = "gpu-lagging", "warning"

    # Comparing reports and results
    REGRESSION = "regression", "error"
    OUTLIER = "outlier", "error"
    BELOW_BASELINE = "below-baseline", "error"
    GPUS_MISSING = "gpus-missing", "error"
    PEER_ACCESS_LOST = "peer-access-lost", "error"
    REPORT_MISSING = "report-missing", "error"
    REPORT_DAMAGED = "report-damaged", "error"
    POINT_FAILED = "point-failed", "error"

    def __init__(self, text: str, *severities: Severity) -> None:
        self.text = text
        self.severities = severities
