"""One case, measured between every source and destination."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from gpumicro.results.bandwidth import Bandwidth
from gpumicro.results.device import Device
from gpumicro.results.latency import Latency
from gpumicro.results.record import Pictured, Record, Saveable, Tabular
from gpumicro.results.verification import Verification
from gpumicro.values import labels, names
from gpumicro.values.statuses import FAULTS
from gpumicro.values.units import format_rate, format_time
from gpumicro.values.wording import show

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Status = Literal["ok", "unsupported", "corrupt", "failed", "timed-out", "not-run"]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Cell(Record):
    """The figure for data going from `src` to `dst`, or the reason that there is none.

    In a bidirectional case, `reverse` is the other direction in the same run.
    """

    _derived = ("total_gbps",)

    src: str
    dst: str
    status: Status
    result: Bandwidth | Latency | None = None
    reverse: Bandwidth | None = None
    reason: str | None = None
    verification: Verification | None = None

    @property
    def total_gbps(self) -> float | None:
        if self.reverse is None or not isinstance(self.result, Bandwidth):
            return None
        return self.result.gbps + self.reverse.gbps

    def __repr__(self) -> str:
        path = labels.path(self.src, self.dst)
        if self.result is None:
            return f"<Cell {path} {self.status}: {self.reason}>"
        total = f", {format_rate(self.total_gbps)} both ways" if self.total_gbps else ""
        loopback = " (loopback)" if self.result.route == "loopback" else ""
        return f"<Cell {path}{loopback}: {_text(self.result)}{total}>"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Matrix(Pictured, Saveable, Tabular):
    """The result of `matrix`. `rows` are the sources, and `columns` the destinations.

    Each is a label: "cuda:0", "cpu", or "all" for every GPU together.
    """

    _type = "matrix"

    case: str
    unit: Literal["GB/s", "s"]
    devices: tuple[Device, ...]
    rows: tuple[str, ...]
    columns: tuple[str, ...]
    cells: tuple[tuple[Cell, ...], ...]

    def at(self, i: int, j: int) -> Cell:
        """Return the cell in row i and column j."""
        return self.cells[i][j]

    def __getitem__(self, key: tuple[object, object]) -> Cell:
        """Return the cell for a source and a destination.

        A GPU that is listed twice has several such cells. The first one that applies is returned.
        """
        if not (isinstance(key, tuple) and len(key) == 2):
            raise TypeError(f"a cell is named as m[src, dst], got {show(key)}")
        rows = self._positions(key[0], "src", self.rows)
        columns = self._positions(key[1], "dst", self.columns)
        cells = [self.cells[i][j] for i in rows for j in columns]
        return next((cell for cell in cells if cell.status != "unsupported"), cells[0])

    __iter__ = None  # Otherwise Python would iterate by calling m[0], m[1] and so on.

    def to_numpy(self) -> NDArray[np.float64]:
        """Return the figures, in `unit`. A cell that has none is NaN."""
        import numpy as np

        return np.array([[figure(cell.result) for cell in row] for row in self.cells], np.float64)

    def _positions(self, place: object, argument: str, side: tuple[str, ...]) -> list[int]:
        if isinstance(place, str) and place == labels.ALL_GPUS:
            wanted = place
        else:
            wanted = names.label(place, argument, self.devices)
        if not self.devices and side == (labels.ALL_GPUS,):
            return [0]  # The deadline passed before the GPUs were listed.
        if wanted not in side:
            raise KeyError(f"{argument} must be one of {', '.join(side)}, got {wanted}")
        return [position for position, label in enumerate(side) if label == wanted]

    def __repr__(self) -> str:
        cells = cells_of(self)
        counts = Counter(cell.status for cell in cells)
        parts = [
            f"{n} {status.upper() if status in FAULTS else status}" for status, n in counts.items()
        ]
        if results := sorted((cell.result for cell in cells if cell.result), key=figure):
            parts.append(" to ".join(dict.fromkeys(map(_text, (results[0], results[-1])))))
        if any(result.route == "loopback" for result in results):
            parts.append("loopback")
        return f"<Matrix {self.case} {len(self.rows)}x{len(self.columns)}: {', '.join(parts)}>"


def cells_of(matrix: Matrix) -> list[Cell]:
    """Return every cell, row by row."""
    return [cell for row in matrix.cells for cell in row]


def is_unsupported(matrix: Matrix) -> bool:
    return all(cell.status == "unsupported" for cell in cells_of(matrix))


def figure(result: Bandwidth | Latency | None) -> float:
    """Return the GB/s of a Bandwidth, the seconds of a Latency, or NaN for no result."""
    if result is None:
        return float("nan")
    return result.gbps if isinstance(result, Bandwidth) else result.median_s


def _text(result: Bandwidth | Latency) -> str:
    return (format_rate if isinstance(result, Bandwidth) else format_time)(figure(result))
