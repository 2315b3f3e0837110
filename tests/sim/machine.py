"""A machine's data file. docs/development.md lists its keys."""

import ctypes
import json
import os
from dataclasses import dataclass, field
from pathlib import Path

from sim import build, files

HOST = -1
_KINDS = (
    *("dropped", "zeros", "ones", "flips", "misdirected", "stuck"),
    *("error", "hang", "crash", "slow"),
    *("early-flag", "lost-flag", "lost-atomic"),
)


@dataclass
class Fault:
    kind: str
    paths: object = "peers"
    engine: str = ""
    access: str = ""
    mapping: str = ""
    under_load: bool = False
    after: int = 0
    length: int = 1 << 62
    every: int = 1
    chance: float = 1
    seed: int = 0
    call: str = ""
    device: int = -1
    code: int = 700
    log: str = ""
    unmapped: bool = False
    spares: int = 0
    share: float = 0.5

    def __post_init__(self):
        if self.kind not in _KINDS:
            raise ValueError(
                f"a fault's kind must be one of {', '.join(_KINDS)}, got {self.kind!r}"
            )

    def ends(self, gpus):
        if self.call:
            return [(self.device, self.device)]
        if self.paths == "peers":
            return [(a, b) for a in range(gpus) for b in range(gpus) if a != b]
        return [[HOST if end == "cpu" else end for end in path] for path in self.paths]


@dataclass
class Machine:
    about: str = ""
    gpus: int = 1
    name: str = "GPU"
    compute_capability: int = 90
    memory_mib: int = 64
    copy_engines: int = 3
    most_peers: int = 8
    can_register: bool = True
    coherent_host_link: bool = False
    integrated: bool = False
    page_cache_mib: int = 0
    held_mib: int = 0
    nvml: bool = True
    pcie: list = field(default_factory=lambda: [4, 16])
    nvlinks: object = 0
    nvlink_mbps: int = 25_000
    mig_slices: int = 1
    memory_gbps: float = 900
    host_gbps: float = 1000
    from_host_gbps: object = 24
    to_host_gbps: object = 26
    peer_gbps: object = 20
    port_gbps: float = 1000
    skew: float = 0
    pin_gbps: float = 0
    sm_share: float = 1
    far_node_gbps: float = 1000
    driver: str = "580.65.06"
    cuda_version: int = 13000
    max_pcie: list = None
    nvml_says: dict = field(default_factory=dict)
    cpu: str = "amd"
    virtual_machine: bool = False
    root: bool = True
    iommu: str = ""
    gpus_per_switch: int = 1
    acs: str = "off"
    root_acs: str = "redirect"
    external: bool = False
    bar1_mib: int = 65536
    numa_nodes: int = 1
    nodes_per_socket: int = 1
    allowed_cpus: str = "0-255"
    spare_cpu_share: float = 0  # Whatever the real host has, a test gets the same survey.
    lost_gpus: int = 0
    hidden_gpus: int = 0
    vmm: bool = True
    peer_atomics: bool = False
    nccl: bool = False
    nccl_share: float = 0.8
    nccl_avoids_p2p: bool = False
    shm_mib: int = 65536
    ptrace_scope: int = 0
    container: bool = False
    wsl: bool = False
    kernel_log: list = field(default_factory=list)
    faults: list = field(default_factory=list)

    def __post_init__(self):
        if self.max_pcie is None:
            self.max_pcie = self.pcie_of(0)

    def pcie_of(self, gpu):
        return self.pcie[gpu] if isinstance(self.pcie[0], list) else self.pcie

    @property
    def visible_cards(self):
        """How many cards CUDA's `gpus` are on. Hidden cards and then lost ones follow these."""
        return self.gpus // self.mig_slices

    @property
    def cards(self):
        return self.visible_cards + self.hidden_gpus + self.lost_gpus

    def node_of(self, card):
        return card * self.numa_nodes // self.cards

    @staticmethod
    def read(path):
        return Machine(**json.loads(Path(path).read_text()))

    def gbps(self, src, dst):
        """Return the speed from one place to another, or None if they have no peer access."""
        if src == dst:
            return self.host_gbps if src == HOST else self.memory_gbps
        if src == HOST:
            gbps = _entry(self.from_host_gbps, dst)
        elif dst == HOST:
            gbps = _entry(self.to_host_gbps, src)
        elif self.mig_slices > 1:
            gbps = None
        else:
            gbps = _entry(_entry(self.peer_gbps, src), dst)
        if gbps is None:
            return None
        link_number = (src + 1) * (self.gpus + 1) + dst + 1
        return gbps * (1 - self.skew * link_number)

    def load_into(self, runtime, log):
        u64, double = ctypes.c_uint64, ctypes.c_double
        runtime.sim_set_host(
            self.cuda_version,
            double(self.far_node_gbps),
            double(self.pin_gbps or self.memory_gbps / 0.9),
            double(self.sm_share),
            str(log).encode(),
        )
        runtime.sim_set_mig_slices(self.mig_slices)
        for gpu in range(self.gpus):
            runtime.sim_add_device(
                f"SIMULATED {self.name}".encode(),
                *(self.compute_capability, self.copy_engines, self.most_peers),
                *(u64(self.memory_mib << 20), u64(64 << 10), double(self.port_gbps)),
                *(self.can_register, self.coherent_host_link, self.node_of(gpu // self.mig_slices)),
            )
            runtime.sim_share_memory(
                gpu, self.integrated, u64(self.page_cache_mib << 20), u64(self.held_mib << 20)
            )
        for src in range(HOST, self.gpus):
            for dst in range(HOST, self.gpus):
                if gbps := self.gbps(src, dst):
                    runtime.sim_set_gbps(src, dst, double(gbps))
        runtime.sim_set_sharing(
            *(self.vmm, self.peer_atomics, self.nccl_avoids_p2p),
            *(double(self.nccl_share), u64(self.shm_mib << 20)),
        )
        for fault in (Fault(**keys) for keys in self.faults):
            words = fault.kind, fault.engine, fault.access, fault.mapping, fault.call, fault.log
            numbers = fault.after, fault.length, fault.every, fault.seed
            for ends in fault.ends(self.gpus):
                runtime.sim_add_fault(
                    *(*map(str.encode, words), *ends, fault.code, *map(u64, numbers)),
                    *(double(fault.chance), fault.unmapped, fault.under_load),
                    *(u64(fault.spares), double(fault.share)),
                )


def _entry(value, index):
    return value[index] if isinstance(value, list) else value


def find(name):
    """Return the file of the machine in machines/ with this name, or else the name as a path."""
    if (path := build.HERE / "machines" / f"{name}.json").is_file():
        return path
    return Path(name).resolve()


def python_path():
    """Return a PYTHONPATH on which Python finds the simulator, and gpumicro's sources."""
    folders = [str(build.HERE.parent), str(build.REPOSITORY / "python")]
    if inherited := os.getenv("PYTHONPATH"):
        folders.append(inherited)
    return os.pathsep.join(folders)


def environment(path, root, module=None):
    """Return the variables that put a Python process, and its children, on the machine.

    Its files are written into the folder `root`.
    """
    files.write(Machine.read(path), root)
    return {
        "PYTHONPATH": os.pathsep.join([str(build.HERE / "startup"), python_path()]),
        "GPUMICRO_SIM_MACHINE": str(path),
        "GPUMICRO_SIM_ROOT": str(root),
        "GPUMICRO_SIM_MODULE": str(module or build.module()),
    }
