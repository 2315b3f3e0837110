"""A diagnosis: the verdict, then the map of pairs, then the findings."""

from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from gpumicro.render import parts
from gpumicro.render.parts import indented, text
from gpumicro.results.bandwidth import Bandwidth
from gpumicro.results.finding import Finding
from gpumicro.results.report import Report, Row
from gpumicro.results.units import counted

MAP_TITLE = "Direct copies, row -> column: GB/s where every probe was verified"
_COLOURS = {"error": "red", "warning": "yellow", "info": "blue"}
_WORST_FIRST = ("corrupt", "timed-out", "failed", "unusable", "not-run", "unsupported")


def verdict(report: Report) -> str:
    if report.status == "fail":
        return f"FAIL: {report.findings[0].summary}"
    warnings = sum(finding.severity == "warning" for finding in report.findings)
    but = f", with {counted(warnings, 'warning')}" * (warnings > 0)
    if report.status == "inconclusive":
        return f"INCONCLUSIVE{but}, not checked: {report.unchecked[0]}"
    verified = sum(row.status == "ok" for row in report.results)
    return (
        f"PASS{but}: {counted(verified, 'probe')} verified on"
        f" {counted(len(report.devices), 'GPU')}."
    )


def pair_map(report: Report, width: int) -> list[Text]:
    """Empty with fewer than two GPUs."""
    by_path: dict[tuple[str | None, str | None], list[Row]] = {}
    for row in report.results:
        if row.route == "direct" and (row.peer or "").startswith("cuda"):
            by_path.setdefault((row.src, row.dst), []).append(row)
    if not by_path:
        return []
    cells = dict(
        zip(by_path, parts.figures([_outcome(rows) for rows in by_path.values()]), strict=True)
    )
    return parts.pair_grid([f"cuda:{device.index}" for device in report.devices], cells, width)


def _outcome(rows: Sequence[Row]) -> tuple[str, Bandwidth | None]:
    statuses = {row.status for row in rows}
    if worst := next((status for status in _WORST_FIRST if status in statuses), None):
        return worst, None
    rates = [row.result for row in rows if isinstance(row.result, Bandwidth)]
    return "ok", max(rates, key=lambda rate: (rate.size, rate.gbps))


def findings(found: Sequence[Finding]) -> Iterator[RenderableType]:
    for finding in found:
        head = text(f"{finding.severity} {finding.code}", f"bold {_COLOURS[finding.severity]}")
        yield Text.assemble(head, text(f" ({finding.confidence})", "dim"))
        yield indented(text(finding.summary, "bold"))
        table = parts.two_columns()
        for mark, lines in (("-", finding.evidence), (">", finding.advice)):
            for line in lines.splitlines():
                table.add_row(text(mark, "dim"), text(line))
        yield from (indented(table), Text())


def diagnosis(report: Report, width: int) -> RenderableType:
    colour = {"pass": "green", "fail": "red", "inconclusive": "yellow"}[report.status]
    shown: list[RenderableType] = [text(verdict(report), f"bold {colour}"), Text()]
    if lines := pair_map(report, width):
        shown += [text(MAP_TITLE, "bold"), *lines, Text()]
    shown += findings(report.findings)
    if rest := report.unchecked[report.status == "inconclusive" :]:
        shown += [text("Not checked", "bold"), *(indented(text(line)) for line in rest), Text()]
    return Group(*shown, *(text(line, "dim") for line in machine(report)))


def machine(report: Report) -> Iterator[str]:
    facts = report.snapshot
    kinds = {"virtual machine": facts.virtual_machine, "container": facts.container}
    about = [
        report.host,
        f"Linux {facts.kernel or 'unknown'}",
        f"driver {facts.driver_version or 'unknown'}",
    ]
    yield ", ".join([*about, *(kind for kind, applies in kinds.items() if applies)])
    for gpu in facts.gpus:
        name = " ".join(dict.fromkeys([gpu.label, gpu.address, gpu.name or "GPU"]))
        yield f"{name}, IOMMU {gpu.iommu or 'unknown'}"
