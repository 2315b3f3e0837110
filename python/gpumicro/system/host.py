"""The CPUs, caches and memory that this process may use."""

import os
import time
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path, PurePosixPath

from gpumicro.system import files
from gpumicro.system.files import ROOT

_CPUS = "sys/devices/system/cpu"
_NODES = "sys/devices/system/node"


def numa_nodes(root: Path = ROOT) -> list[int]:
    """The nodes that have memory."""
    return sorted(files.id_list(root / _NODES / "has_memory"))


def usable_cpus(node: int | None = None, root: Path = ROOT) -> list[int]:
    """The CPUs that may run this process: a node's own if it has any, within the cgroup's quota.

    They are ordered so that the first few are separate cores, spread over the nodes.
    """
    allowed = os.sched_getaffinity(0)
    on_node = _cpus_by_node(root)
    if node is not None:
        allowed = allowed & on_node.get(node, set()) or allowed

    def is_second_thread(cpu: int) -> bool:
        siblings = files.id_list(root / _CPUS / f"cpu{cpu}/topology/thread_siblings_list")
        return cpu != min(siblings & allowed, default=cpu)

    groups = [sorted(cpus & allowed) for cpus in on_node.values()]
    spread = [cpu for turn in zip_longest(*groups) for cpu in turn if cpu is not None]
    ordered = sorted(dict.fromkeys([*spread, *sorted(allowed)]), key=is_second_thread)
    return ordered[: _cpu_quota(root)]


def node_of(cpu: int, root: Path = ROOT) -> int | None:
    return next((node for node, cpus in _cpus_by_node(root).items() if cpu in cpus), None)


def near_the_first(cpus: list[int], root: Path = ROOT) -> list[int]:
    """Those of the CPUs that are on the same NUMA node as the first."""
    own = _cpus_by_node(root).get(node_of(cpus[0], root), set(cpus))
    return [cpu for cpu in cpus if cpu in own]


def cache_bytes(cpus: list[int], root: Path = ROOT) -> int | None:
    """The total size of the largest level of cache that these CPUs reach."""
    return max(caches(cpus, root).values(), default=None)


def caches(cpus: list[int], root: Path = ROOT) -> dict[str, int]:
    """By level, as "L2", the total size of the data caches that these CPUs reach."""
    levels: dict[str, dict[str, int]] = {}
    for cpu in cpus:
        for cache in (root / _CPUS / f"cpu{cpu}/cache").glob("index*"):
            kib = files.as_number(files.text(cache / "size").removesuffix("K"))
            if kib and files.text(cache / "type") != "Instruction":
                level = files.text(cache / "level") or cache.name.removeprefix("index")
                sharers = files.text(cache / "shared_cpu_list")
                levels.setdefault(f"L{level}", {})[sharers] = kib * 1024
    return {name: sum(level.values()) for name, level in sorted(levels.items())}


def available_bytes(node: int | None = None, root: Path = ROOT) -> int:
    """What can be allocated without swapping or meeting a cgroup's limit."""
    machine = files.counters(root / "proc/meminfo").get("MemAvailable")
    if machine is None:
        machine = os.sysconf("SC_AVPHYS_PAGES") * os.sysconf("SC_PAGESIZE")
    rooms = [machine]
    if node is not None and (own := files.counters(root / _NODES / f"node{node}/meminfo")):
        rooms.append(sum(own.get(key, 0) for key in ("MemFree", "Active(file)", "Inactive(file)")))
    for group in _cgroups("memory", root):
        stat = files.counters(group / "memory.stat")
        for limit_file, used_file, prefix in (
            ("memory.max", "memory.current", ""),
            ("memory.high", "memory.current", ""),
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
        ):
            if (limit := files.number(group / limit_file)) is not None:
                cached = sum(stat.get(f"{prefix}{age}_file", 0) for age in ("active", "inactive"))
                rooms.append(limit - max((files.number(group / used_file) or 0) - cached, 0))
    return max(min(rooms), 0)


def process_start() -> float:
    """When this process began, as time.time() gives it; 0 if that cannot be read."""
    fields = files.stat_fields(Path("/proc/self/stat"))
    if len(fields) < 20:
        return 0.0
    booted = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
    return booted + int(fields[19]) / os.sysconf("SC_CLK_TCK")


def _cpus_by_node(root: Path) -> dict[int | None, set[int]]:
    return {n: files.id_list(root / _NODES / f"node{n}/cpulist") for n in numa_nodes(root)}


def _cpu_quota(root: Path) -> int | None:
    """Whole CPUs that the cgroups allow. More threads than that would be paused mid-sample."""
    quotas = []
    for group in _cgroups("cpu", root):
        quota, _, period = files.text(group / "cpu.max").partition(" ")
        for share, whole in (
            (files.as_number(quota), files.as_number(period)),
            (files.number(group / "cpu.cfs_quota_us"), files.number(group / "cpu.cfs_period_us")),
        ):
            if share and whole:
                quotas.append(max(share // whole, 1))
    return min(quotas, default=None)


def _cgroups(controller: str, root: Path) -> Iterator[Path]:
    """The folders of this process's cgroup and of those above it, in version 1 or 2."""
    for line in files.text(root / "proc/self/cgroup").splitlines():
        controllers, _, name = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            mount = root / "sys/fs/cgroup" / (controller if controllers else "")
            group = PurePosixPath(name.lstrip("/"))
            yield from (mount / folder for folder in (group, *group.parents))
