"""The one reader of saved reports and results."""

import dataclasses
import json
import re
from typing import IO, Any

from gpumicro import rules
from gpumicro.reports import evidence
from gpumicro.reports.upgrade import upgrade, with_roles
from gpumicro.results import codec
from gpumicro.results.bandwidth import Bandwidth, Dot
from gpumicro.results.codec import FORMAT, MOST_BYTES, VERSION
from gpumicro.results.errors import CorruptionError, ReportError
from gpumicro.results.latency import Latency
from gpumicro.results.matrix import Matrix
from gpumicro.results.record import TYPE_KEY
from gpumicro.results.report import Report
from gpumicro.results.sweep import Sweep
from gpumicro.values import arguments, files
from gpumicro.values.cases import BY_NAME
from gpumicro.values.files import PathLike
from gpumicro.values.units import MIB, format_size
from gpumicro.values.wording import show

_Result = Latency | Bandwidth | Sweep | Matrix

_RESULT_CLASSES: dict[str, type[_Result]] = {
    str(cls._type): cls for cls in (Latency, Bandwidth, Dot, Sweep, Matrix)
}
_FIRST_VERSION_WITH_RESULTS = 2
_START_OF_RESULT = re.compile(
    rf'{{\s*"format":\s*"{FORMAT}",\s*"version":\s*\d+,\s*"type":\s*"(?!report")'.encode()
)
_HEAD_BYTES = 4096
_BEFORE_JSON = b"\xef\xbb\xbf\xff\xfe \t\r\n"  # Byte order marks and white space.


class Unreadable(Exception):
    """Why some data is no usable report. The message goes after the file's name: "is empty"."""


def load(path: PathLike, *, rejudge: bool = False) -> Any:
    """Open a file that `save` or `-o` wrote. This needs no GPU.

    Return what it holds: a Report, Latency, Bandwidth, Dot, Sweep or Matrix. With `rejudge`, a
    report's findings are worked out again, by this release's rules.
    """
    rejudge = arguments.flag("rejudge", rejudge)
    try:
        data = _read_json(path)
        if _is_of_a_result(data):
            return _result_from_data(data)
        report = from_data(data)
        return evidence.without_unearned_pass(_rejudged(report) if rejudge else report)
    except Unreadable as reason:
        raise ReportError(f"{path} {reason}") from None


def from_file(path: PathLike) -> Report:
    """Return the report in a file, or raise Unreadable or OSError."""
    return from_data(_read_json(path))


def from_data(data: dict[str, Any]) -> Report:
    """Return the report in JSON data of any version up to this one, or raise Unreadable."""
    if _is_of_a_result(data):
        raise Unreadable("is a saved result or sweep, and not the report of a machine")
    version = _version(data, "report", least=1)
    try:
        # Only the current version can still gain fields. In an older one, an unknown key is damage.
        report = codec.decode(Report, upgrade(data), strict=version < VERSION)
    except (codec.Mismatch, CorruptionError) as error:
        raise damaged(str(error)) from None
    for matrix in report.matrices:
        if not _has_known_shape(matrix):
            raise damaged(f"its matrix {show(matrix.case)} is of no known case or shape")
    if data.get("status", report.status) != report.status:
        raise damaged(f"its status is {show(data['status'])}, which does not fit its findings")
    if contradiction := evidence.contradiction(report):
        raise damaged(contradiction)
    return report


def holds_result(path: PathLike) -> bool | None:
    """Return True for the file of a single result, False for a report, and None for any other."""
    try:
        return _is_of_a_result(_read_json(path))
    except Unreadable:
        return None


def starts_as_saved(path: PathLike) -> bool:
    """Whether a file starts as a saved report or result does, in any encoding."""
    return FORMAT.encode() in _head_of(path)


def starts_as_report(path: PathLike) -> bool:
    head = _head_of(path)
    return FORMAT.encode() in head and not _START_OF_RESULT.match(head)


def _head_of(path: PathLike) -> bytes:
    with open(files.as_path(path), "rb") as file:
        return _as_ascii(file.read(_HEAD_BYTES))


def _as_ascii(start: bytes) -> bytes:
    return start.replace(b"\0", b"").lstrip(_BEFORE_JSON)


def _is_of_a_result(data: dict[str, Any]) -> bool:
    """Only a report has a snapshot. So one whose tag is wrong is a damaged report."""
    return data.get(TYPE_KEY, Report._type) != Report._type and "snapshot" not in data


def _result_from_data(data: dict[str, Any]) -> _Result:
    _version(data, "result", least=_FIRST_VERSION_WITH_RESULTS)
    tag = data[TYPE_KEY]
    if not (isinstance(tag, str) and tag in _RESULT_CLASSES):
        raise damaged(
            f"type must be one of {', '.join(_RESULT_CLASSES)}, got {show(tag)}", "result"
        )
    try:
        result = codec.decode(_RESULT_CLASSES[tag], data)
    except (codec.Mismatch, CorruptionError) as error:
        raise damaged(str(error), "result") from None
    if isinstance(result, Matrix) and not _has_known_shape(result):
        raise damaged(f"its case {show(result.case)} is unknown, or has another shape", "result")
    if contradiction := evidence.contradiction_in_result(result):
        raise damaged(contradiction, "result")
    return result


def _version(data: dict[str, Any], noun: str, *, least: int) -> int:
    version = data.get("version")
    if type(version) is not int or version < least:
        raise damaged(f"its version is {show(version)}", noun)
    if version > VERSION:
        raise Unreadable(
            f"has format version {show(version)}, and this gpumicro reads up to {VERSION}:"
            " upgrade gpumicro"
        )
    return version


def _read_json(path: PathLike) -> dict[str, Any]:
    source = files.as_path(path)
    with open(source, "rb") as file:
        if source.stat().st_size > MOST_BYTES:
            raise _too_large()
        start = file.read(_HEAD_BYTES)
        # Look at the start, in any encoding, so that a large file of another kind is not read.
        head = _as_ascii(start)
        if not head.startswith(b"{"):
            raise _not_a_report(head)
        content = start + _read_rest(file)
    if len(content) > MOST_BYTES:
        raise _too_large()
    try:
        data: dict[str, Any] = json.loads(content)
    except (ValueError, RecursionError) as error:
        if FORMAT.encode() in head:
            noun = "result" if _START_OF_RESULT.match(head) else "report"
            raise damaged(f"its JSON is cut short or garbled ({error})", noun) from None
        raise _not_a_report(head) from None
    if data.get("format") != FORMAT:
        raise _not_a_report(head)
    return data


def _read_rest(file: IO[bytes]) -> bytes:
    """Read until just past the limit, at most. A pipe has no size that could be asked for."""
    pieces: list[bytes] = []
    while len(pieces) * MIB <= MOST_BYTES and (piece := file.read(MIB)):
        pieces.append(piece)
    return b"".join(pieces)


def _has_known_shape(matrix: Matrix) -> bool:
    case = BY_NAME.get(matrix.case)
    height, width = len(matrix.rows), len(matrix.columns)
    if case is None or height == 0 or width == 0:
        return False
    rows, columns = case.sides(max(height, width))
    is_full = [len(cells) for cells in matrix.cells] == [width] * height
    return is_full and (len(rows), len(columns)) == (height, width)


def _rejudged(report: Report) -> Report:
    try:
        judged = rules.judged(with_roles(report))
    except (LookupError, ValueError, ArithmeticError, StopIteration):
        raise damaged("its results do not fit its facts") from None
    if not report.checks:  # It has no verdicts on jobs, and lacks the probes to give any.
        return dataclasses.replace(report, findings=judged.findings)
    return dataclasses.replace(judged, results=report.results)


def damaged(why: str, noun: str = "report") -> Unreadable:
    return Unreadable(f"is a damaged {noun}: {why}")


def _too_large() -> Unreadable:
    return Unreadable(f"is over {format_size(MOST_BYTES)}, which is the limit for a report")


def _not_a_report(head: bytes) -> Unreadable:
    """Say what the file is instead, if its start shows that."""
    message = "is not a gpumicro report"
    if not head:
        message += ": it is empty"
    elif head.lower().startswith(b"<!doctype html"):
        message += ": it is a page, which cannot be loaded; save the report as .json too"
    elif re.match(rb'\{\s*("type":\s*"\w+",\s*)?"(gbps|median_s|matrices|points|case)":', head):
        message += ": it is what --json prints; save a report with -o, or a result with its save()"
    elif any(word in head for word in (b"nvbandwidth", b"model_type", b"t/s")):
        message += ": try gpumicro explain"
    return Unreadable(message)
