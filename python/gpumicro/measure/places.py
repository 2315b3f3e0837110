"""From the many ways to name a GPU or host memory to one."""

import numbers
import re
import sys
from dataclasses import dataclass

from gpumicro.results.device import Device
from gpumicro.results.errors import UnsupportedError
from gpumicro.results.units import show
from gpumicro.system import cuda, cuda_errors, host

_NUMBERED = re.compile(r"(cuda|cpu)(?::(\d{1,9}))?|(\d{1,9})", re.ASCII)
_UUID = re.compile(r"(?:gpu-|mig-)?([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})")
_PCI = re.compile(r"(?:([0-9a-f]{4,8}):)?([0-9a-f]{2}:[0-9a-f]{2}\.[0-7])")


@dataclass(frozen=True)
class HostMemory:
    node: int | None = None


Place = Device | HostMemory


def label(place: Place) -> str:
    if isinstance(place, Device):
        return f"cuda:{place.index}"
    return "cpu" if place.node is None else f"cpu:{place.node}"


def resolve(value: object, name: str = "device") -> Place:
    """Starts CUDA only for a well-formed name of a GPU."""
    return _find(_parse(value, name), name)


def _parse(value: object, name: str) -> HostMemory | str:
    """Host memory, or a GPU's label, UUID or PCI address as its Device spells it."""
    text = _as_text(value, name).strip().lower()
    if match := _NUMBERED.fullmatch(text):
        number = match[2] or match[3]
        if match[1] == "cpu":
            return _host(int(number) if number else None, name)
        return f"cuda:{int(number) if number else _current_index()}"
    if match := _UUID.fullmatch(text):
        return f"GPU-{match[1]}"
    if match := _PCI.fullmatch(text):
        return f"{int(match[1] or '0', 16):04x}:{match[2]}"
    raise ValueError(_refusal(value, name))


def local(device: object, memory: object, names: tuple[str, str] = ("device", "memory")) -> Place:
    """The one place that both name. `memory` may be None."""
    second = None if memory is None else _parse(memory, names[1])
    place = resolve(device, names[0])
    if second is not None and (other := _find(second, names[1])) != place:
        raise UnsupportedError(
            f"gpumicro measures within one place, so {names[1]} must be {label(place)!r} or None,"
            f" got {label(other)!r}"
        )
    return place


def gpu_only(value: object, what: str) -> Device:
    place = resolve(value)
    if not isinstance(place, Device):
        raise ValueError(f"device must be a GPU for {what}, got {label(place)!r}")
    return place


def gpu_at(index: int) -> Device:
    """The GPU that an array is on."""
    devices = cuda.devices()
    return devices[index] if 0 <= index < len(devices) else gpu_only(index, "an array")


def _as_text(value: object, name: str) -> str:
    if isinstance(value, Device):
        return value.uuid
    if isinstance(value, str | numbers.Integral) and not isinstance(value, bool):
        return str(value)
    kind = (type(value).__module__.partition(".")[0], type(value).__name__)
    if kind == ("torch", "device"):
        return str(value)
    if kind == ("cupy", "Device"):
        return str(getattr(value, "id", None))
    raise TypeError(_refusal(value, name))


def _refusal(value: object, name: str) -> str:
    return (
        f"{name} must be a GPU (0, 'cuda:0', a UUID, a PCI address or a device object) or host"
        f" memory ('cpu', 'cpu:1'), got {show(value)}"
    )


def _current_index() -> int:
    """What a bare "cuda" means to the caller's torch, if that has started CUDA; else 0."""
    torch_cuda = sys.modules.get("torch.cuda")
    return int(torch_cuda.current_device()) if torch_cuda and torch_cuda.is_initialized() else 0


def _host(node: int | None, name: str) -> HostMemory:
    if node is not None and node not in (nodes := host.numa_nodes()):
        known = ", ".join(["cpu", *(f"cpu:{n}" for n in nodes)])
        raise ValueError(f"{name} must be memory that this host has ({known}), got 'cpu:{node}'")
    return HostMemory(node)


def _find(wanted: HostMemory | str, name: str) -> Place:
    if isinstance(wanted, HostMemory):
        return wanted
    devices = cuda.devices()
    if not devices:
        raise cuda_errors.no_gpu_error()
    for device in devices:
        if wanted in (label(device), device.uuid, device.pci_bus_id):
            return device
    known = ", ".join(map(label, devices))
    raise ValueError(f"{name} must be a GPU that CUDA lists here ({known}), got {wanted!r}")
