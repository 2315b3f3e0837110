"""Turns the JSON data of an older report into that of the current format, ahead of any reader.

Version 1 kept some of its meaning only in English: in the names of rows, and in the text of
warnings. That text is frozen, so it is matched here, and nowhere else. Do not update these phrases
when gpumicro's wording changes.

Data that is damaged is passed on as it is, for the reader to say what is wrong with it.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from gpumicro.results.codec import VERSION
from gpumicro.results.report import Report, Row
from gpumicro.values import labels
from gpumicro.values.roles import Role
from gpumicro.values.warning_codes import Throttle, WarningCode

Data = dict[str, Any]

_V1_ROLES: dict[str, Role] = {
    "read": "read",
    "write": "write",
    "copy": "copy",
    "dot": "dot",
    "latency": "latency",
    "L2 read": "l2-read",
    "L1 latency": "l1-latency",
    "L2 latency": "l2-latency",
    "DRAM latency": "dram-latency",
    "host latency": "link-latency",
    "kernel": "kernel-probe",
    "local copy": "memory-probe",
}
_V1_THROTTLES: dict[str, Throttle] = {
    "a hardware slowdown": "hardware-slowdown",
    "its power cap": "power-cap",
    "its temperature": "temperature",
    "the power supply's brake": "power-brake",
}
_V1_THROTTLED = "the GPU was throttled by "
_V1_FEW_SAMPLES = ("p99_s rests on only", "p5_s and p99_s rest on only")
_V1_NOT_SUPPORTED = "Not Supported"
_V1_SMALL_PROBE_TRANSFERS = 2  # A warm-up and one sample, whose time was not kept.


def upgrade(data: Data) -> Data:
    """Bring a report's data up to the current version, in place, and return it."""
    while data["version"] < VERSION:
        _UPGRADES[data["version"]](data)
        data["version"] += 1
    return data


def with_roles(report: Report) -> Report:
    """Give a role to each row that has none, if its name had a meaning in version 1.

    Such rows come from programs that were written for version 1, and that build their own.
    """
    if all(row.role for row in report.results):
        return report

    def with_role(row: Row) -> Row:
        role, options = _role_and_options(row.name, row.device, report.kind)
        return replace(row, role=role, options=options)

    rows = tuple(row if row.role else with_role(row) for row in report.results)
    return replace(report, results=rows)


def _from_version_1(report: Data) -> None:
    report["type"] = "report"
    for row in _objects(report.get("results")):
        _upgrade_result(row.get("result"))
        _upgrade_row(row, report.get("kind"))
    for matrix in _objects(report.get("matrices")):
        matrix["type"] = "matrix"
        for cells in _items(matrix.get("cells")):
            for cell in _objects(cells):
                _upgrade_result(cell.get("result"))
                _upgrade_result(cell.get("reverse"))
    if isinstance(snapshot := report.get("snapshot"), dict):
        for gpu in _objects(snapshot.get("gpus")):
            _upgrade_gpu(gpu)


_UPGRADES: dict[int, Callable[[Data], None]] = {1: _from_version_1}


def _upgrade_row(row: Data, kind: object) -> None:
    row["role"], row["options"] = _role_and_options(str(row.get("name")), row.get("device"), kind)
    is_between_gpus = all(labels.is_gpu(str(row.get(end))) for end in ("src", "dst"))
    if is_between_gpus and row.get("route") == "direct":
        row["mapping"] = "peer"
    result = row.get("result")
    if isinstance(result, dict) and isinstance(result.get("latency"), dict):
        row["transfers"] = len(_items(result["latency"].get("samples_s"))) + 1  # And the warm-up.
    elif result is None and row.get("status") == "ok":
        row["transfers"] = _V1_SMALL_PROBE_TRANSFERS


def _role_and_options(
    name: str, device: object, kind: object
) -> tuple[Role | None, dict[str, str] | None]:
    if kind != "measurement":
        return _role(name), None
    if device == "machine":
        return "command", None
    # The name is the function's, followed by its options: "read pattern=strided".
    function, *options = re.split(r" (?=\w+=)", name)
    return _V1_ROLES.get(function), dict(option.split("=", 1) for option in options) or None


def _role(name: str) -> Role | None:
    if name in _V1_ROLES:
        return _V1_ROLES[name]
    if name.endswith(", small"):
        return "small-probe"
    if name.endswith(", large"):
        return "large-probe"
    return "link-bandwidth" if name.startswith(("from ", "to ")) else None


def _upgrade_result(result: object) -> None:
    """Add the type tag, which version 1 left to be guessed, and the warnings' codes."""
    if not isinstance(result, dict):
        return
    if "samples_s" not in result:
        result["type"] = "dot" if "value" in result else "bandwidth"
        _upgrade_result(result.get("latency"))
        return
    result["type"] = "latency"
    warnings = list(map(str, _items(result.get("warnings"))))
    codes = list(map(_warning_code, warnings))
    if any(codes):
        result["warning_codes"] = codes
        throttled = (
            text for text, code in zip(warnings, codes, strict=True) if code == "throttled"
        )
        result["throttled_by"] = _throttles(" ".join(throttled))


def _warning_code(text: str) -> WarningCode | None:
    if text.startswith(_V1_THROTTLED):
        return "throttled"
    return "few-samples" if text.startswith(_V1_FEW_SAMPLES) else None


def _throttles(text: str) -> list[Throttle]:
    return sorted(cause for phrase, cause in _V1_THROTTLES.items() if phrase in text)


def _upgrade_gpu(gpu: Data) -> None:
    if gpu.get("throttle_reasons") is not None:
        gpu["throttled_by"] = _throttles(" ".join(map(str, _items(gpu["throttle_reasons"]))))
    unknown = gpu.get("unknown")
    if isinstance(unknown, dict):
        if "throttle_reasons" in unknown:
            unknown["throttled_by"] = unknown["throttle_reasons"]
        gpu["unsupported"] = [
            name for name, why in unknown.items() if _V1_NOT_SUPPORTED in str(why)
        ]


def _items(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _objects(value: object) -> Iterator[Data]:
    return (item for item in _items(value) if isinstance(item, dict))
