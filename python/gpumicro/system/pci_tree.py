"""The NVIDIA devices on the PCI bus, and the way from each GPU to its root port."""

import contextlib
import re

from gpumicro.results.snapshot import PciNode
from gpumicro.system import pci_config
from gpumicro.system.facts import Facts, Unknown
from gpumicro.system.tree import Tree

FIELDS = ("path", "answers", "kernel_driver", "iommu", "iommu_type", "numa_node", "bar1_bytes")

_DEVICES = "sys/bus/pci/devices"
_ADDRESS = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
_NVIDIA, _DISPLAY, _OTHER_BRIDGE = 0x10DE, 0x03, 0x0680
_GENERATIONS = {2.5: 1, 5.0: 2, 8.0: 3, 16.0: 4, 32.0: 5, 64.0: 6}
_MEMORY_RESOURCE = 0x200


def scan(tree: Tree, machine: Facts) -> dict[str, Facts]:
    """The facts of each GPU, by address. Adds the count of NVSwitches to `machine`."""
    gpus, switches = {}, 0
    try:
        addresses = filter(_ADDRESS.fullmatch, tree.names(_DEVICES))
    except Unknown as reason:
        machine.miss(["gpus", "nvswitches"], str(reason))
        return {}
    for address in addresses:
        try:
            if tree.number(f"{_DEVICES}/{address}/vendor", 16) != _NVIDIA:
                continue
            kind = tree.number(f"{_DEVICES}/{address}/class", 16)
        except Unknown as reason:
            machine.miss(["gpus"], f"one may have been missed: {reason}")
            continue
        switches += kind >> 8 == _OTHER_BRIDGE
        if kind >> 16 == _DISPLAY:
            gpus[address] = _gpu(tree, address)
    machine.known["nvswitches"] = switches
    return gpus


def _gpu(tree: Tree, address: str) -> Facts:
    folder, facts = f"{_DEVICES}/{address}", Facts(address=address)
    facts.learn("path", lambda: _path(tree, folder))
    facts.learn("answers", lambda: pci_config.answers(tree.data(f"{folder}/config")))
    facts.learn("kernel_driver", lambda: _driver(tree, folder))
    facts.learn("iommu_type", lambda: tree.text(f"{folder}/iommu_group/type")[:20])
    facts.learn("iommu", lambda: _iommu(tree, folder))
    facts.learn("numa_node", lambda: _numa_node(tree, folder))
    facts.learn("bar1_bytes", lambda: _largest_bar(tree, folder))
    facts.learn("name", lambda: _model(tree, address))
    return facts


def _path(tree: Tree, folder: str) -> tuple[PciNode, ...]:
    real = tree.resolve(folder)
    if real.parts[:2] != ("sys", "devices"):
        raise Unknown(f"/{folder} is not a link into /sys/devices")
    above = (place for place in (real, *real.parents) if _ADDRESS.fullmatch(place.name))
    return tuple(_node(tree, str(place), place.name) for place in above)


def _node(tree: Tree, folder: str, address: str) -> PciNode:
    facts = Facts(address=address)
    facts.learn("generation", lambda: _generation(tree, f"{folder}/current_link_speed"))
    facts.learn("max_generation", lambda: _generation(tree, f"{folder}/max_link_speed"))
    facts.learn("width", lambda: _width(tree, f"{folder}/current_link_width"))
    facts.learn("max_width", lambda: _width(tree, f"{folder}/max_link_width"))
    try:
        config = tree.data(f"{folder}/config")
    except Unknown as reason:
        facts.miss(["acs", "relaxed_ordering"], str(reason))
    else:
        facts.learn("acs", lambda: pci_config.acs(config))
        facts.learn("relaxed_ordering", lambda: pci_config.relaxed_ordering(config))
    return PciNode(**facts.fields())


def _generation(tree: Tree, name: str) -> int:
    found = tree.text(name)
    with contextlib.suppress(KeyError, ValueError):
        return _GENERATIONS[float(found.partition("GT/s")[0])]
    raise Unknown(f"its link speed is {found[:20]!r}")


def _width(tree: Tree, name: str) -> int:
    if (width := tree.number(name)) not in (1, 2, 4, 8, 12, 16, 32):
        raise Unknown(f"its link width is {str(width)[:20]}")
    return width


def _driver(tree: Tree, folder: str) -> str:
    if not tree.has(f"{folder}/driver"):
        return "none"
    if (name := tree.resolve(f"{folder}/driver").name) == "driver":
        raise Unknown(f"/{folder}/driver is not a link")
    return name


def _iommu(tree: Tree, folder: str) -> str:
    if not tree.has(f"{folder}/iommu_group"):
        return "none"
    kind = tree.text(f"{folder}/iommu_group/type")
    if kind not in ("DMA", "DMA-FQ", "identity"):
        raise Unknown(f"its IOMMU group has the type {kind[:20]!r}")
    return "passthrough" if kind == "identity" else "translating"


def _numa_node(tree: Tree, folder: str) -> int:
    if (node := tree.number(f"{folder}/numa_node")) < 0:
        raise Unknown("the firmware names no node")
    return node


def _largest_bar(tree: Tree, folder: str) -> int:
    """NVIDIA's BAR1 is the second or the third of the six, and always the largest."""
    try:
        lines = tree.text(f"{folder}/resource").splitlines()[:6]
        bars = [[int(word, 16) for word in line.split()] for line in lines]
        sizes = [end - start + 1 for start, end, flags in bars if flags & _MEMORY_RESOURCE]
    except ValueError:
        sizes = []
    if len(sizes) < 2 or len(lines) < 6:
        raise Unknown(f"/{folder}/resource does not list the GPU's BARs")
    return max(sizes)


def _model(tree: Tree, address: str) -> str:
    about = tree.text(f"proc/driver/nvidia/gpus/{address}/information")
    if not (match := re.search(r"^Model:[ \t]*(\S.*?)\s*$", about, re.MULTILINE)):
        raise Unknown("the driver names no model")
    return match[1][:80]
