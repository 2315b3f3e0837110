"""Borrows the memory of a caller's array, through DLPack or an array interface. It never copies."""

import math
import sys
from dataclasses import dataclass
from typing import Any

from gpumicro import _core
from gpumicro.interop import dlpack
from gpumicro.interop.dlpack import Layout
from gpumicro.results.device import Device
from gpumicro.system import cuda, places
from gpumicro.system.places import HostMemory, Place
from gpumicro.values.wording import show


@dataclass(frozen=True)
class Array:
    """A contiguous array. Its memory stays valid as long as this object lives."""

    place: Place
    layout: Layout

    @property
    def length(self) -> int:
        return math.prod(self.layout.shape)

    @property
    def span(self) -> _core.Span:
        return _core.Span(self.layout.address, self.length * self.layout.itemsize)


def borrow(array: Any, name: str, *, writing: bool = False) -> Array:
    """Return the array's memory. `name` is the caller's argument, for error messages.

    This waits for work on every other GPU. Work on the array's own GPU is waited for later, when a
    measurement's turn on that GPU begins.
    """
    if getattr(array, "requires_grad", False):
        if writing:
            raise ValueError(f"{name} must be writable, got a tensor that requires grad")
        array = array.detach()
    if hasattr(array, "is_neg") and array.is_neg():
        raise ValueError(f"{name} must hold its values, got a negated view: call resolve_neg()")
    place, layout = _locate(array, name)
    if not _is_contiguous(layout):
        raise ValueError(
            f"{name} must be contiguous in C order, got shape {layout.shape} with strides of"
            f" {layout.strides} bytes"
        )
    if writing and layout.read_only:
        raise ValueError(f"{name} must be writable, got a read-only array")
    borrowed = Array(place, layout)
    if borrowed.span.size and not layout.address:
        raise ValueError(f"{name} must have memory, got an array with a null address")
    _wait_for_other_gpus(place)
    return borrowed


def _wait_for_other_gpus(place: Place) -> None:
    """Wait for each other GPU that is in use, since it may still be copying to or from `place`."""
    if cuda.was_forked():
        return
    own_index = place.index if isinstance(place, Device) else None
    for index in _core.active_devices():
        if index != own_index:
            with cuda.public_errors():
                _core.wait_until_idle(index)


def _locate(array: Any, name: str) -> tuple[Place, Layout]:
    # numpy's own interface covers more types than its DLPack does.
    if hasattr(array, "__dlpack__") and not hasattr(array, "__array_interface__"):
        try:
            return _by_torch(array) if _is_plain_cuda_tensor(array) else _by_dlpack(array, name)
        except (BufferError, RuntimeError, TypeError, ValueError) as refusal:
            raise ValueError(f"{name} must be a plain host or CUDA array: {refusal}") from None
    if interface := getattr(array, "__cuda_array_interface__", None):
        return _by_cuda_interface(array, interface, name)
    return HostMemory(), _by_numpy(array, name)


def _is_plain_cuda_tensor(array: Any) -> bool:
    torch = sys.modules.get("torch")
    if torch is None or type(array) is not torch.Tensor or not array.is_cuda:
        return False
    is_special = array.is_conj() or array.is_quantized or array.is_nested
    return array.layout is torch.strided and not is_special


def _by_torch(tensor: Any) -> tuple[Device, Layout]:
    """DLPack would take ten times as long, which shows in the rate of `check_pattern`."""
    itemsize = tensor.element_size()
    layout = Layout(
        address=tensor.data_ptr(),
        shape=tuple(tensor.shape),
        strides=tuple(step * itemsize for step in tensor.stride()),
        dtype=str(tensor.dtype).removeprefix("torch."),
        itemsize=itemsize,
        read_only=False,
        keeps_alive=tensor,
    )
    return places.gpu_at(tensor.get_device()), layout


def _by_dlpack(array: Any, name: str) -> tuple[Place, Layout]:
    device_type, index = array.__dlpack_device__()
    framework = type(array).__module__.partition(".")[0]
    if device_type in (dlpack.CPU, dlpack.CUDA_HOST):
        place: Place = HostMemory()
        layout = dlpack.export(array, None)
    elif device_type in (dlpack.CUDA, dlpack.CUDA_MANAGED):
        place = gpu = places.gpu_at(index)
        # torch and cupy have queued all their work already, and the measurement waits for it. So
        # they need not record an event.
        stream = dlpack.NO_SYNCHRONIZATION if framework in ("torch", "cupy") else None
        with cuda.public_errors():
            layout = _core.call_on_device(gpu.index, lambda: _export(array, gpu.index, stream))
    else:
        raise BufferError(f"it is on DLPack's device type {device_type}")
    if framework.startswith("jax"):  # Its arrays are immutable, but its capsules do not say so.
        layout = layout._replace(read_only=True)
    return place, layout


def _export(array: Any, index: int, stream: int | None) -> Layout:
    # torch refuses unless the tensor's device is current, and may track that apart from CUDA.
    torch = sys.modules.get("torch")
    if torch and isinstance(array, torch.Tensor) and torch.cuda.current_device() != index:
        with torch.cuda.device(index):
            return dlpack.export(array, stream)
    return dlpack.export(array, stream)


def _by_cuda_interface(array: Any, interface: dict[str, Any], name: str) -> tuple[Device, Layout]:
    import numpy as np

    if interface.get("mask") is not None:
        raise ValueError(f"{name} must have no mask, got a masked array")
    address, read_only = interface["data"]
    dtype = np.dtype(interface["typestr"])
    shape, strides = tuple(interface["shape"]), interface.get("strides")
    layout = Layout(address or 0, shape, strides, str(dtype), dtype.itemsize, read_only, array)
    cuda.devices()  # The driver must have started before it is asked about an address.
    index = _core.device_of_address(address) if address else 0
    if index < 0:
        raise ValueError(f"{name} must be in CUDA memory, got the unknown address {address:#x}")
    return places.gpu_at(index), layout


def _by_numpy(array: Any, name: str) -> Layout:
    import numpy as np

    refusal = TypeError(
        f"{name} must be an array (torch, cupy, numpy, or any with DLPack, an array interface or"
        f" the buffer protocol), got {show(array)}"
    )
    if isinstance(array, np.generic):  # This is a scalar, which numpy would copy.
        raise refusal
    if isinstance(array, np.ndarray) and hasattr(array, "mask"):
        raise ValueError(f"{name} must have no mask, got a masked array")
    try:
        view = np.asarray(array if hasattr(array, "__array_interface__") else memoryview(array))
    except TypeError:
        raise refusal from None
    if view.dtype.hasobject:
        raise TypeError(f"{name} must hold plain data, got dtype {view.dtype}")
    return Layout(
        address=view.ctypes.data,
        shape=view.shape,
        strides=view.strides,
        dtype=str(view.dtype),
        itemsize=view.itemsize,
        read_only=not view.flags.writeable,
        keeps_alive=view,
    )


def _is_contiguous(layout: Layout) -> bool:
    if layout.strides is None or 0 in layout.shape:
        return True
    expected_stride = layout.itemsize
    for extent, stride in zip(layout.shape[::-1], layout.strides[::-1], strict=True):
        if extent > 1 and stride != expected_stride:
            return False
        expected_stride *= extent
    return True
