"""What a survey, doctor or check_p2p finds."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from gpumicro.results import names
from gpumicro.results.bandwidth import Bandwidth
from gpumicro.results.device import Device
from gpumicro.results.finding import Finding
from gpumicro.results.latency import Latency
from gpumicro.results.record import Record
from gpumicro.results.snapshot import Snapshot
from gpumicro.results.units import counted, show
from gpumicro.results.verification import Verification

Status = Literal["ok", "unsupported", "corrupt", "failed", "timed-out", "unusable", "not-run"]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Row(Record):
    """One measurement of `device`, or of its link to `peer`; or the reason that there is none.

    The fields from `src` to `initiator` say what was tried. The route "driver" is the driver's own
    copy with peer access off. `code` is the number of a CUDA error.
    """

    device: str
    name: str
    peer: str | None = None
    src: str | None = None
    dst: str | None = None
    route: Literal["local", "direct", "staged", "driver", "loopback"] = "local"
    engine: str | None = None
    initiator: str | None = None
    status: Status
    result: Bandwidth | Latency | None = None
    reason: str | None = None
    code: int | None = None
    verification: Verification | None = None

    def __repr__(self) -> str:
        return f"<Row {self.device} {self.name}: {self.result or f'{self.status}: {self.reason}'}>"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Report(Record):
    """True if nothing failed, and everything asked for was checked.

    `gpu_problem` says why CUDA cannot use the NVIDIA hardware that is present.
    """

    _derived = ("status", "ok")

    findings: tuple[Finding, ...]
    unchecked: tuple[str, ...]
    devices: tuple[Device, ...]
    host: str
    gpu_problem: str | None
    results: tuple[Row, ...]
    snapshot: Snapshot

    @property
    def status(self) -> Literal["pass", "fail", "inconclusive"]:
        if any(finding.severity == "error" for finding in self.findings):
            return "fail"
        return "inconclusive" if self.unchecked else "pass"

    @property
    def ok(self) -> bool:
        return self.status == "pass"

    def safe(self, src: object, dst: object, engine: str | None = None) -> bool:
        """Whether the direct path from `src` to `dst` was verified: by one engine, or by both."""
        if engine not in (None, "ce", "sm", "tma"):
            raise ValueError(f"engine must be None, 'ce', 'sm' or 'tma', got {show(engine)}")
        ends = (names.label(end, name, self.devices) for end, name in ((src, "src"), (dst, "dst")))
        return is_verified(self.results, *ends, engine=engine)

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        measured = sum(row.status == "ok" for row in self.results)
        parts = [counted(len(self.devices), "GPU"), f"{measured} of {len(self.results)} measured"]
        parts += [finding.code for finding in self.findings if finding.severity != "info"]
        return f"<Report {self.status}: {', '.join(parts)}>"


def is_verified(rows: Iterable[Row], src: str, dst: str, *, engine: str | None = None) -> bool:
    """Between GPUs, that takes both pushes and pulls."""
    engines = [engine] if engine else ["ce", "sm"]
    tried = [
        r for r in rows if (r.src, r.dst, r.route) == (src, dst, "direct") and r.engine in engines
    ]
    ways = {(row.engine, row.initiator) for row in tried}
    needed = len(engines) * (1 if "cpu" in (src[:3], dst[:3]) else 2)
    return len(ways) == needed and all(row.status == "ok" for row in tried)
