"""Results, or reports, set side by side."""

import dataclasses
from collections import Counter
from dataclasses import dataclass
from typing import Any, Literal

from gpumicro.results.finding import Finding, Judged, notable
from gpumicro.results.latency import Latency
from gpumicro.results.record import Pictured, Record, Tabular
from gpumicro.values import files
from gpumicro.values.files import PathLike
from gpumicro.values.wording import counted, show


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Difference(Record):
    """One figure of `subject` compared with that of `against`. Each is a result or a host.

    `noise` is the share by which chance alone could make either one slower. It is None if there
    were too few samples to tell. `interval` is the range in which the true `ratio` lies, with 99%
    confidence. Only `time_paired` gives one.
    """

    _derived = ("ratio", "verdict", "within_noise")

    subject: str
    figure: str
    against: str
    unit: Literal["GB/s", "s"]
    value: float
    reference: float
    noise: float | None
    net_ratio: float | None = None
    interval: tuple[float, float] | None = None

    @property
    def ratio(self) -> float:
        """The ratio of the speeds. Whatever the unit, above 1 means that the subject is faster."""
        return self.value / self.reference if self.unit == "GB/s" else self.reference / self.value

    @property
    def within_noise(self) -> bool:
        return self.noise is not None and min(self.ratio, 1 / self.ratio) >= 1 - self.noise

    @property
    def verdict(self) -> Literal["same", "faster", "slower", "unknown"]:
        if self.noise is None:
            return "unknown"
        if self.within_noise:
            return "same"
        return "faster" if self.ratio > 1 else "slower"

    def __str__(self) -> str:
        words = {"same": "within the noise", "unknown": "too few samples to tell"}
        verdict = words.get(self.verdict, self.verdict)
        return f"{self.subject} is {self.ratio:.3g}x as fast as {self.against} ({verdict})"

    def __repr__(self) -> str:
        return f"<Difference {self.figure}: {self}>"


@dataclass(frozen=True, eq=False, kw_only=True)
class FactChange(Record):
    """A fact of `subject` that has changed, or that differs from most machines of its kind."""

    subject: str
    fact: str
    value: str
    reference: str


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison(Judged, Pictured, Tabular):
    """The result of `compare` or `time_paired`.

    It is true if nothing failed and everything could be checked. `timings` has the samples of each
    candidate of `time_paired`. `has_baseline` says that single results had to match the first.
    """

    _derived = ("status", "ok")

    kind: Literal["results", "sweeps", "pair", "fleet", "rerun"]
    subjects: tuple[str, ...]
    differences: tuple[Difference, ...] = ()
    facts: tuple[FactChange, ...] = ()
    findings: tuple[Finding, ...] = ()
    unchecked: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    has_baseline: bool = False
    timings: dict[str, Latency] = dataclasses.field(default_factory=dict)

    def __getitem__(self, name: str) -> Difference:
        """Return the difference for one of the named results, or for one point of two sweeps."""
        by_name = {d.subject: d for d in self.differences if self.kind == "results"}
        by_name |= {d.figure: d for d in self.differences if self.kind == "sweeps"}
        if name not in by_name:
            like = f", such as {show(next(iter(by_name)))}" if by_name else ""
            raise KeyError(f"name must be that of a result or a point{like}, got {show(name)}")
        return by_name[name]

    __iter__ = None  # Otherwise Python would iterate by calling c[0], c[1] and so on.

    def to_records(self) -> list[dict[str, Any]]:
        """Return a flat dict for each difference."""
        names = [*(field.name for field in dataclasses.fields(Difference)), "ratio", "verdict"]
        return [{name: getattr(d, name) for name in names} for d in self.differences]

    def to_csv(self, path: PathLike | None = None) -> str:
        """Return the records as CSV, and also write that to `path` if one is given."""
        return files.to_csv(self.to_records(), path)

    def __repr__(self) -> str:
        if self.kind == "results":
            parts = [str(difference) for difference in self.differences[1:]]
            parts += [f"not checked: {gap}" for gap in self.unchecked]
            status = "" if self.ok else f"{self.status}: "
            return f"<Comparison {status}{'; '.join(parts)}>"
        if self.kind == "sweeps":
            verdicts = Counter(difference.verdict for difference in self.differences)
            parts = [f"{counted(len(self.differences), 'point')} compared"]
            parts += [f"{count} {verdict}" for verdict, count in verdicts.items()]
        else:
            parts = [counted(len(self.subjects), "report")]
            parts.append(counted(len(self.differences), "figure"))
        parts += [finding.code for finding in notable(self.findings)]
        return f"<Comparison {self.status}: {', '.join(parts)}>"
