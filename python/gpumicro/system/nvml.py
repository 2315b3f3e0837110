"""Why a GPU's clocks are being held down, where NVML can say."""

import contextlib
import functools
from typing import Any

# Bits of nvmlClocksEventReasons. Idling and application clocks are no throttling, and are left out.
_POWER_CAP = 0x04
_REASONS = {
    _POWER_CAP: "its power cap",
    0x08: "a hardware slowdown",
    0x20: "its temperature",
    0x40: "its temperature",
    0x80: "the power supply's brake",
}


@functools.cache
def _library() -> Any:
    """pynvml, started; None where NVML is missing or refuses."""
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return None
    return pynvml


def throttle_reasons(pci_bus_id: str) -> set[str]:
    """What is slowing the GPU at this moment; empty if nothing is, or NVML cannot tell."""
    if (nvml := _library()) is None:
        return set()
    try:
        handle = nvml.nvmlDeviceGetHandleByPciBusId(pci_bus_id)
        bits = nvml.nvmlDeviceGetCurrentClocksEventReasons(handle)
        if bits == _POWER_CAP:  # this one flickers on while the clock stays up
            clock = nvml.nvmlDeviceGetClockInfo(handle, nvml.NVML_CLOCK_SM)
            if clock >= 0.95 * nvml.nvmlDeviceGetMaxClockInfo(handle, nvml.NVML_CLOCK_SM):
                return set()
    except nvml.NVMLError:
        return set()
    return {reason for bit, reason in _REASONS.items() if bits & bit}


def release() -> None:
    """Undoes gpumicro's start of NVML. NVML counts its users, so the caller's own stays open."""
    if _library.cache_info().currsize and (nvml := _library()) is not None:
        with contextlib.suppress(nvml.NVMLError):
            nvml.nvmlShutdown()
    _library.cache_clear()
