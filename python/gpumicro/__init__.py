"""Verified memory bandwidth and latency measurements for NVIDIA GPUs and their hosts.

The names in `__all__` are the public API. The subpackages are private.
"""

import importlib

from gpumicro.values.version import VERSION as _VERSION

TYPE_CHECKING = False  # Type checkers know this name. Importing it from typing would be slow.
if TYPE_CHECKING:
    from gpumicro.checks.doctor import check_p2p, doctor
    from gpumicro.checks.matrix import matrix
    from gpumicro.checks.snapshot import snapshot
    from gpumicro.checks.survey import survey
    from gpumicro.engine.turns import flush_l2, release
    from gpumicro.fleet.job import check_fleet
    from gpumicro.measure.bandwidth import read, write
    from gpumicro.measure.ceiling import ceiling
    from gpumicro.measure.copy import copy
    from gpumicro.measure.dot import dot
    from gpumicro.measure.latency import latency
    from gpumicro.measure.pattern import check_pattern, clear_pattern, fill_pattern
    from gpumicro.measure.roofline import roofline
    from gpumicro.measure.sweep import sweep
    from gpumicro.pastes.explain import explain
    from gpumicro.render.plots.kernels import plot_roofline
    from gpumicro.reports.compare import compare
    from gpumicro.reports.loading import load
    from gpumicro.results.bandwidth import Bandwidth, Dot
    from gpumicro.results.comparison import Comparison, Difference, FactChange
    from gpumicro.results.conditions import Conditions
    from gpumicro.results.device import Device
    from gpumicro.results.errors import (
        CorruptionError,
        CudaError,
        GpumicroError,
        NoDeviceError,
        OutOfMemoryError,
        ReportError,
        UnsupportedError,
    )
    from gpumicro.results.explanation import Explanation, LinkTest, ModelRow
    from gpumicro.results.finding import Finding
    from gpumicro.results.jobs import Check, NcclRun, Workload
    from gpumicro.results.latency import Latency
    from gpumicro.results.link import Link
    from gpumicro.results.matrix import Cell, Matrix
    from gpumicro.results.over_time.counters import CounterChange
    from gpumicro.results.over_time.sensors import Sensors
    from gpumicro.results.over_time.soak import Soak
    from gpumicro.results.report import Report, Row
    from gpumicro.results.roofline import Roofline
    from gpumicro.results.snapshot import GpuFacts, LogLine, PciNode, Snapshot
    from gpumicro.results.sweep import Point, Sweep
    from gpumicro.results.verification import BadRange, BadWord, Verification
    from gpumicro.soaking.run import soak
    from gpumicro.system.cuda import devices
    from gpumicro.timer.like_triton import do_bench
    from gpumicro.timer.paired import time_paired
    from gpumicro.timer.timing import time
    from gpumicro.values.cases import cases
else:
    # Each name is imported on first use. That keeps the import quick, and lets the command line
    # catch Ctrl-C before anything slow has begun.
    _NAMES_BY_MODULE = {
        "checks.doctor": ("check_p2p", "doctor"),
        "checks.matrix": ("matrix",),
        "checks.snapshot": ("snapshot",),
        "checks.survey": ("survey",),
        "engine.turns": ("flush_l2", "release"),
        "fleet.job": ("check_fleet",),
        "measure.bandwidth": ("read", "write"),
        "measure.ceiling": ("ceiling",),
        "measure.copy": ("copy",),
        "measure.dot": ("dot",),
        "measure.latency": ("latency",),
        "measure.pattern": ("check_pattern", "clear_pattern", "fill_pattern"),
        "measure.roofline": ("roofline",),
        "measure.sweep": ("sweep",),
        "pastes.explain": ("explain",),
        "render.plots.kernels": ("plot_roofline",),
        "reports.compare": ("compare",),
        "reports.loading": ("load",),
        "results.bandwidth": ("Bandwidth", "Dot"),
        "results.comparison": ("Comparison", "Difference", "FactChange"),
        "results.conditions": ("Conditions",),
        "results.device": ("Device",),
        "results.errors": (
            "CorruptionError",
            "CudaError",
            "GpumicroError",
            "NoDeviceError",
            "OutOfMemoryError",
            "ReportError",
            "UnsupportedError",
        ),
        "results.explanation": ("Explanation", "LinkTest", "ModelRow"),
        "results.finding": ("Finding",),
        "results.jobs": ("Check", "NcclRun", "Workload"),
        "results.latency": ("Latency",),
        "results.link": ("Link",),
        "results.matrix": ("Cell", "Matrix"),
        "results.over_time.counters": ("CounterChange",),
        "results.over_time.sensors": ("Sensors",),
        "results.over_time.soak": ("Soak",),
        "results.report": ("Report", "Row"),
        "results.roofline": ("Roofline",),
        "results.snapshot": ("GpuFacts", "LogLine", "PciNode", "Snapshot"),
        "results.sweep": ("Point", "Sweep"),
        "results.verification": ("BadRange", "BadWord", "Verification"),
        "soaking.run": ("soak",),
        "system.cuda": ("devices",),
        "timer.like_triton": ("do_bench",),
        "timer.paired": ("time_paired",),
        "timer.timing": ("time",),
        "values.cases": ("cases",),
    }

    def __getattr__(name: str) -> object:
        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                globals()[name] = getattr(importlib.import_module(f"gpumicro.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module 'gpumicro' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]


__version__ = _VERSION

__all__ = [
    "BadRange",
    "BadWord",
    "Bandwidth",
    "Cell",
    "Check",
    "Comparison",
    "Conditions",
    "CorruptionError",
    "CounterChange",
    "CudaError",
    "Device",
    "Difference",
    "Dot",
    "Explanation",
    "FactChange",
    "Finding",
    "GpuFacts",
    "GpumicroError",
    "Latency",
    "Link",
    "LinkTest",
    "LogLine",
    "Matrix",
    "ModelRow",
    "NcclRun",
    "NoDeviceError",
    "OutOfMemoryError",
    "PciNode",
    "Point",
    "Report",
    "ReportError",
    "Roofline",
    "Row",
    "Sensors",
    "Snapshot",
    "Soak",
    "Sweep",
    "UnsupportedError",
    "Verification",
    "Workload",
    "cases",
    "ceiling",
    "check_fleet",
    "check_p2p",
    "check_pattern",
    "clear_pattern",
    "compare",
    "copy",
    "devices",
    "do_bench",
    "doctor",
    "dot",
    "explain",
    "fill_pattern",
    "flush_l2",
    "latency",
    "load",
    "matrix",
    "plot_roofline",
    "read",
    "release",
    "roofline",
    "snapshot",
    "soak",
    "survey",
    "sweep",
    "time",
    "time_paired",
    "write",
]
