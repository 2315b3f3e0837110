"""The circumstances of a measurement."""

from dataclasses import dataclass
from typing import Literal

from gpumicro.results.record import Record


@dataclass(frozen=True, eq=False, kw_only=True)
class Conditions(Record):
    """The circumstances in which samples were taken, which can make two runs differ.

    `cache_bytes` has the size of each level, such as "L2". `cpus` are the CPUs that the host's work
    could run on. `launch_s` is how long a caller's function took to return. `launch_gap_s` is the
    pause between two queued kernels, which a timing's `steady_s` includes.

    Each sample is the mean of `passes` passes over the buffer, made in one launch. `steady` says
    that each sample began with as much unwritten data in L2 as it left there.
    """

    clock: Literal["events", "wall"]
    cold: bool
    gpu: str | None = None
    cache_bytes: dict[str, int] | None = None
    sm_clock_mhz: int | None = None
    memory_clock_mhz: int | None = None
    cpus: tuple[int, ...] | None = None
    launch_s: float | None = None
    first_call_s: float | None = None
    launch_gap_s: float | None = None
    passes: int = 1
    steady: bool = False
