"""Verified memory bandwidth and latency measurements for NVIDIA GPUs and their hosts.

The names in `__all__` are the public API. The subpackages are private.
"""

from gpumicro.measure.bandwidth import copy, read, write
from gpumicro.measure.dot import dot
from gpumicro.measure.latency import latency
from gpumicro.measure.pattern import check_pattern, clear_pattern, fill_pattern
from gpumicro.measure.sweep import sweep
from gpumicro.measure.turns import flush_l2, release
from gpumicro.results.bandwidth import Bandwidth, Dot
from gpumicro.results.device import Device
from gpumicro.results.errors import (
    CorruptionError,
    CudaError,
    GpumicroError,
    NoDeviceError,
    OutOfMemoryError,
    UnsupportedError,
)
from gpumicro.results.latency import Latency
from gpumicro.results.sweep import Point, Sweep
from gpumicro.results.verification import BadRange, BadWord, Verification
from gpumicro.system.cuda import devices

__version__ = "0.1.0"

__all__ = [
    "BadRange",
    "BadWord",
    "Bandwidth",
    "CorruptionError",
    "CudaError",
    "Device",
    "Dot",
    "GpumicroError",
    "Latency",
    "NoDeviceError",
    "OutOfMemoryError",
    "Point",
    "Sweep",
    "UnsupportedError",
    "Verification",
    "check_pattern",
    "clear_pattern",
    "copy",
    "devices",
    "dot",
    "fill_pattern",
    "flush_l2",
    "latency",
    "read",
    "release",
    "sweep",
    "write",
]
