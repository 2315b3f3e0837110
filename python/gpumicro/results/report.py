"""What a survey, doctor, check_p2p or soak finds."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal

from gpumicro.results import codec
from gpumicro.results.bandwidth import Bandwidth
from gpumicro.results.device import Device
from gpumicro.results.finding import Finding, Judged, notable
from gpumicro.results.jobs import Check, NcclRun, Workload, unjudged_workloads
from gpumicro.results.latency import Latency
from gpumicro.results.matrix import Matrix, cells_of
from gpumicro.results.over_time.counters import CounterChange
from gpumicro.results.over_time.sensors import Sensors
from gpumicro.results.over_time.soak import Soak
from gpumicro.results.pairs import PairVerdicts
from gpumicro.results.record import Pictured, Record, Tabular, views
from gpumicro.results.snapshot import Snapshot
from gpumicro.results.verification import Verification
from gpumicro.values import files, labels, names
from gpumicro.values.files import PathLike
from gpumicro.values.roles import CORRECTNESS_ONLY, Role
from gpumicro.values.statuses import Status
from gpumicro.values.wording import counted, show

Route = Literal["local", "direct", "staged", "driver", "loopback"]
PeerMapping = Literal["peer", "ipc", "vmm"]
Symptom = Literal["refused", "early-flag", "lost-flag"]
Kind = Literal["survey", "doctor", "check_p2p", "links", "measurement", "soak"]
Ends = frozenset[str | None]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Row(Record):
    """One measurement of `device`, or of its link to `peer`; or the reason why there is none.

    `role` says what the row is for, and `name` says it for people. The fields from `src` to
    `options` say what was tried. The route "driver" is cudaMemcpy between GPUs with P2P off.
    `transfers` counts the verified transfers behind the row. `code` is the number of a CUDA error.
    A probe that is too small to have a rate has a `verification` and no `result`. A soak's row
    keeps its `result` even if it failed.

    `symptom` tells apart failures of one status: a mapping that was refused, a flag that overtook
    its data, and one that never came. `concurrent` says that other pairs were probed meanwhile.
    `round_trip_s` is the mean time of data, a flag and its answer.
    """

    device: str
    name: str
    role: Role | None = None
    peer: str | None = None
    src: str | None = None
    dst: str | None = None
    route: Route = "local"
    engine: str | None = None
    initiator: str | None = None
    mapping: PeerMapping | None = None
    options: dict[str, str] | None = None
    status: Status
    transfers: int = 0
    result: Bandwidth | Latency | Soak | None = None
    reason: str | None = None
    code: int | None = None
    verification: Verification | None = None
    symptom: Symptom | None = None
    concurrent: bool = False
    round_trip_s: float | None = None

    def __repr__(self) -> str:
        if self.result and self.status == "ok":
            outcome = str(self.result)
        elif self.status == "ok":
            outcome = str(self.verification)
        else:
            outcome = f"{self.status}: {self.reason}"
        return f"<Row {self.device} {self.name}: {outcome}>"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Report(Judged, Pictured, Tabular):
    """The result of checking a machine. It is true if nothing failed and nothing was left out.

    `gpu_problem` says why CUDA cannot use the NVIDIA hardware that is present. `whole_machine` says
    that the caller did not choose the devices. Only doctor and check_p2p judge `workloads`, and
    list their `checks`. doctor and soak follow the error `counters`, and soak the `sensors` too.
    """

    _type = "report"
    _derived = ("format", "version", "status", "ok", "env")

    kind: Kind
    host: str
    created: str
    gpumicro_version: str
    whole_machine: bool
    findings: tuple[Finding, ...]
    unchecked: tuple[str, ...]
    devices: tuple[Device, ...]
    gpu_problem: str | None
    results: tuple[Row, ...]
    matrices: tuple[Matrix, ...] = ()
    snapshot: Snapshot
    nccl_runs: tuple[NcclRun, ...] = ()
    workloads: dict[str, Workload] = field(default_factory=unjudged_workloads)
    checks: tuple[Check, ...] = ()
    counters: tuple[CounterChange, ...] = ()
    sensors: tuple[Sensors, ...] = ()
    expected_gpus: int | None = None

    format: ClassVar[str] = codec.FORMAT
    version: ClassVar[int] = codec.VERSION

    @property
    def env(self) -> dict[str, str]:
        """The environment variables that keep a job on verified paths. A sound machine has none."""
        return {name: value for job in self.workloads.values() for name, value in job.env.items()}

    def safe(self, src: object, dst: object, engine: str | None = None) -> bool:
        """Whether the direct path from `src` to `dst` was verified: by one engine, or by all."""
        if engine not in (None, "ce", "sm", "tma"):
            raise ValueError(f"engine must be None, 'ce', 'sm' or 'tma', got {show(engine)}")
        path = names.label(src, "src", self.devices), names.label(dst, "dst", self.devices)
        return PairVerdicts(self.results, self.snapshot)[path].is_safe(engine)

    def save(self, path: PathLike) -> Path:
        """Write the report as JSON, which `load` opens.

        A path that ends in .html gets a page, and one that ends in .prom gets metrics for
        Prometheus. "{host}" in the path stands for the host's name. Return the path written.
        """
        target = files.for_host(path, self.host)
        if files.is_page(target):
            files.write(target, views().as_page(self))
        elif files.is_metrics(target):
            files.write(target, views().as_metrics(self))
        else:
            files.write(target, codec.as_text(saved_form(self)))
        return target

    def __repr__(self) -> str:
        statuses: list[str] = [row.status for row in self.results]
        for matrix in self.matrices:
            statuses += [cell.status for cell in cells_of(matrix) if cell.status != "unsupported"]
        measured = f"{statuses.count('ok')} of {len(statuses)} measured"
        parts = [counted(len(self.devices), "GPU"), measured]
        parts += [finding.code for finding in notable(self.findings)]
        return f"<Report {self.status}: {', '.join(parts)}>"


def soak_of(row: Row) -> Soak | None:
    return row.result if isinstance(row.result, Soak) else None


def measurement_of(row: Row) -> Bandwidth | Latency | None:
    """Return the row's result if that is made of timed samples, as all but a soak's are."""
    return None if isinstance(row.result, Soak) else row.result


def has_meaningful_speed(row: Row) -> bool:
    """Whether the row's speed is worth showing and comparing.

    Some probes are too short for that, and those that go through the host only repeat the speed of
    the host link. Pairs that were probed at the same time may have shared a link.
    """
    if row.role == "large-probe":
        return row.route not in ("staged", "driver") and not row.concurrent
    return row.role not in CORRECTNESS_ONLY


def ends_of(row: Row) -> Ends:
    """Return the row's source and destination in no order, so that both directions match."""
    return frozenset((row.src, row.dst))


def is_between_gpus(row: Row) -> bool:
    """Whether it is a copy from one GPU to another, by any route."""
    return labels.is_gpu(row.peer)


def is_p2p(row: Row) -> bool:
    """Whether it is a direct copy from one GPU to another."""
    return row.route == "direct" and is_between_gpus(row)


def is_p2p_or_loopback(row: Row) -> bool:
    """Whether it is a direct copy between GPUs, even if one GPU stood at both ends."""
    return is_p2p(row) or row.route == "loopback"


def saved_form(report: Report) -> dict[str, Any]:
    """Return the JSON data of a report's file."""
    return codec.HEADER | {"status": report.status} | dict(codec.encode(report))
