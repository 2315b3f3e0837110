"""What a survey finds."""

from dataclasses import dataclass
from typing import Literal

from gpumicro.results.bandwidth import Bandwidth
from gpumicro.results.device import Device
from gpumicro.results.latency import Latency
from gpumicro.results.matrix import FAULTS
from gpumicro.results.record import Record
from gpumicro.results.units import counted
from gpumicro.results.verification import Verification

Status = Literal["ok", "corrupt", "failed", "timed-out", "unusable", "not-run"]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Row(Record):
    """One measurement of `device`, or of its link to `peer`; or the reason that there is none."""

    device: str
    name: str
    peer: str | None = None
    status: Status
    result: Bandwidth | Latency | None = None
    reason: str | None = None
    verification: Verification | None = None

    def __repr__(self) -> str:
        return f"<Row {self.device} {self.name}: {self.result or f'{self.status}: {self.reason}'}>"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Report(Record):
    """True if everything asked for was measured, and its data was right.

    `gpu_problem` says why CUDA cannot use the NVIDIA hardware that is present.
    """

    _derived = ("status", "ok", "unchecked")

    devices: tuple[Device, ...]
    host: str
    gpu_problem: str | None
    results: tuple[Row, ...]

    @property
    def unchecked(self) -> tuple[str, ...]:
        """What could not be measured, each with its reason."""
        rows = [row for row in self.results if row.status in ("unusable", "not-run")]
        gpus = [f"GPUs: {self.gpu_problem}"] if self.gpu_problem else []
        return (*gpus, *(f"{row.device} {row.name}: {row.reason}" for row in rows))

    @property
    def status(self) -> Literal["pass", "fail", "inconclusive"]:
        if any(row.status in FAULTS for row in self.results):
            return "fail"
        return "inconclusive" if self.unchecked else "pass"

    @property
    def ok(self) -> bool:
        return self.status == "pass"

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        measured = sum(row.status == "ok" for row in self.results)
        return (
            f"<Report {self.status}: {counted(len(self.devices), 'GPU')},"
            f" {measured} of {len(self.results)} measured>"
        )
