"""Whether a report holds the evidence for its verdict. One that was edited or cut down may not."""

from collections.abc import Iterator
from dataclasses import replace

from gpumicro.checks.reporting import poor_coverage
from gpumicro.results.bandwidth import Bandwidth
from gpumicro.results.latency import Latency, timing_of
from gpumicro.results.matrix import Cell, Matrix, cells_of
from gpumicro.results.over_time.soak import Soak
from gpumicro.results.report import Report, Row
from gpumicro.results.sweep import Point, Sweep
from gpumicro.results.verification import Verification
from gpumicro.values import labels
from gpumicro.values.statuses import UNTESTED
from gpumicro.values.wording import counted, listed, show


def contradiction(report: Report) -> str | None:
    """Return the first row or cell that is marked as correct though its data was not, if any."""
    for row in report.results:
        if row.status == "ok" and _had_wrong_data(row):
            return f"{show(f'{row.device} {row.name}')} is marked as ok, but its data was wrong"
    return next(filter(None, map(_contradiction_in_matrix, report.matrices)), None)


def contradiction_in_result(result: Bandwidth | Latency | Sweep | Matrix) -> str | None:
    """Return why a result that was saved by itself cannot be as it was measured, if so."""
    if isinstance(result, Matrix):
        if any(map(_lacks_proof, cells_of(result))):
            return "a cell is marked as ok, but has no figure"
        return _contradiction_in_matrix(result)
    if not isinstance(result, Sweep):
        return "it has a figure, but its data was wrong" if _any_wrong(_checks(result)) else None
    for index, point in enumerate(result.points):
        if point.parameters.keys() != result.points[0].parameters.keys():
            return f"points[{index}] has other parameters than the first point"
        if (point.result is None) == (point.reason is None):
            return f"points[{index}] must have either a result or a reason"
        if point.result and _had_wrong_data(point):
            return f"points[{index}] has a figure, but its data was wrong"
    return None


def without_unearned_pass(report: Report) -> Report:
    """Return the report. If it would pass with results missing, those are listed as unchecked."""
    if report.ok and (gaps := tuple(_gaps(report))):
        return replace(report, unchecked=gaps)
    return report


def _contradiction_in_matrix(matrix: Matrix) -> str | None:
    for cell in cells_of(matrix):
        if cell.status == "ok" and _had_wrong_data(cell):
            title = f"{labels.path(cell.src, cell.dst)} {matrix.case}"
            return f"{show(title)} is marked as ok, but its data was wrong"
    return None


def _had_wrong_data(entry: Row | Cell | Point) -> bool:
    verifications = [entry.verification]
    if isinstance(entry.result, Soak):
        verifications.append(entry.result.verification)
    elif entry.result is not None:
        verifications += _checks(entry.result)
    return _any_wrong(verifications)


def _checks(result: Bandwidth | Latency) -> list[Verification | None]:
    return [result.verification, timing_of(result).verification]


def _any_wrong(verifications: list[Verification | None]) -> bool:
    return any(each is not None and (each.bad_bytes or not each.ok) for each in verifications)


def _gaps(report: Report) -> Iterator[str]:
    entries: list[Row | Cell] = [*report.results]
    entries += [cell for matrix in report.matrices for cell in cells_of(matrix)]
    if not entries:
        yield "everything: the report holds no results"
        return
    if not_run := sum(entry.status in UNTESTED for entry in entries):
        yield f"{counted(not_run, 'result')} that the report lists as not run"
    if unproven := sum(map(_lacks_proof, entries)):
        yield f"{counted(unproven, 'result')} with neither a figure nor a verification"
    if report.kind == "soak":
        yield from _missing_from_soak(report)
        yield from poor_coverage(report.results)
    elif report.kind in ("doctor", "check_p2p", "survey"):
        measured = {row.device for row in report.results}
        gpus = [labels.gpu(device.index) for device in report.devices]
        if absent := [gpu for gpu in gpus if gpu not in measured]:
            yield f"{listed(absent)}: the report holds no results from there"
        elif report.kind != "survey" and (paths := _untried_paths(report, gpus)):
            yield f"{listed(paths)}: the report holds no copy on that path"


def _missing_from_soak(report: Report) -> Iterator[str]:
    """Each part that a soak ran has rows for every GPU."""
    gpus = [labels.gpu(device.index) for device in report.devices]
    for role in dict.fromkeys(row.role for row in report.results):
        loaded = {row.device for row in report.results if row.role == role}
        if absent := [gpu for gpu in gpus if gpu not in loaded]:
            yield f"{listed(absent)}: the report holds no {role} from there"


def _lacks_proof(entry: Row | Cell) -> bool:
    if isinstance(entry.result, Soak):
        return not (entry.result.transfers and entry.result.checked_bytes)
    return entry.status == "ok" and entry.result is None and entry.verification is None


def _untried_paths(report: Report, gpus: list[str]) -> list[str]:
    """Return the paths between GPUs that have no row. doctor and check_p2p give each path some."""
    tried = {(row.src, row.dst) for row in report.results}
    pairs = [(src, dst) for src in gpus for dst in gpus if src != dst]
    return [labels.path(*pair) for pair in pairs if pair not in tried]
