"""What the bare command finds."""

from dataclasses import dataclass
from typing import Literal

from gpumicro.results.bandwidth import Bandwidth
from gpumicro.results.device import Device
from gpumicro.results.latency import Latency
from gpumicro.results.record import Record
from gpumicro.results.verification import Verification

Status = Literal["ok", "corrupt", "failed", "unusable", "not-run"]


@dataclass(frozen=True, eq=False, kw_only=True)
class Ceiling(Record):
    """One measurement of one place, or the reason that there is none."""

    device: str
    name: str
    status: Status
    result: Bandwidth | Latency | None = None
    reason: str | None = None
    verification: Verification | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Survey(Record):
    """`gpu_problem` says why CUDA cannot use the NVIDIA hardware that is present."""

    devices: tuple[Device, ...]
    host: str
    gpu_problem: str | None
    results: tuple[Ceiling, ...]
