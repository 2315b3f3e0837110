from pathlib import Path

from gpumicro.system import files
from gpumicro.system.files import ROOT


def has_nvidia_gpu(root: Path = ROOT) -> bool:
    """Whether the machine shows an NVIDIA GPU, with or without a working driver."""
    on_bus = any(
        files.text(device / "vendor") == "0x10de" and files.text(device / "class")[:4] == "0x03"
        for device in (root / "sys/bus/pci/devices").glob("*")
    )
    # Sandboxes and WSL have no PCI entry for the GPU.
    return on_bus or any(
        any(root.glob(name)) for name in ("dev/nvidia[0-9]*", "usr/lib/wsl/lib/libcuda.so*")
    )


def numa_node(pci_bus_id: str, root: Path = ROOT) -> int | None:
    """The node that a device is attached to; None where the firmware does not say."""
    return files.number(root / "sys/bus/pci/devices" / pci_bus_id / "numa_node")
