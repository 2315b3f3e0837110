"""The first line of a report, a comparison or an explanation: PASS, FAIL or INCONCLUSIVE."""

import math
from collections import Counter
from collections.abc import Sequence

from rich.text import Text

from gpumicro.render.parts.terminal import text
from gpumicro.results.comparison import Comparison
from gpumicro.results.explanation import Explanation, ModelRow
from gpumicro.results.finding import Verdict, notable
from gpumicro.results.matrix import cells_of
from gpumicro.results.report import Report, soak_of
from gpumicro.values.wording import counted, listed

WithVerdict = Report | Comparison | Explanation

STYLES: dict[Verdict, str] = {
    "pass": "bold green",
    "fail": "bold red",
    "inconclusive": "bold yellow",
}

_MOST_ERRORS_SHOWN = 3
_MISSED_SHARE = 0.05


def line(result: WithVerdict) -> str:
    if isinstance(result, Explanation):
        return f"{_status(result)}: {'; '.join(_explanation_clauses(result))}."
    if result.status == "fail":
        return _failed(result)
    if result.status == "inconclusive":
        return f"{_status(result)}, not checked: {result.unchecked[0]}"
    summary = _report_passed(result) if isinstance(result, Report) else _comparison_passed(result)
    return f"{_status(result)}: {summary}"


def has_verdict(comparison: Comparison) -> bool:
    """Whether to show the status. Results that were only set side by side did not earn a PASS."""
    return comparison.kind != "results" or not comparison.ok or comparison.has_baseline


def for_terminal(result: WithVerdict) -> Text:
    return text(line(result), STYLES[result.status])


def other_unchecked(result: WithVerdict) -> Sequence[str]:
    """Return the things that were not checked, without the one that the verdict line names."""
    if result.status == "inconclusive":
        return result.unchecked[1:]
    return result.unchecked


def origin(report: Report) -> str:
    """Return a line that says where, when and by what a report was made."""
    when = report.created.replace("T", " ").replace("Z", " UTC")
    return f"{report.host}, {when}: {report.kind} by gpumicro {report.gpumicro_version}"


def _status(result: WithVerdict) -> str:
    """Return the status in capitals, with the number of warnings if there are any."""
    status = result.status.upper()
    if warnings := sum(finding.severity == "warning" for finding in result.findings):
        return f"{status}, with {counted(warnings, 'warning')}"
    return status


def _failed(result: Report | Comparison) -> str:
    errors = [finding.summary for finding in result.findings if finding.severity == "error"]
    sentences = errors[:_MOST_ERRORS_SHOWN]
    if more := len(errors) - len(sentences):
        sentences.append(f"See {counted(more, 'more error')} below.")
    if isinstance(result, Report) and len(errors) > 1:  # A report has one finding for each kind.
        sentences.insert(0, f"{len(errors)} kinds of error.")
    return f"FAIL: {' '.join(sentences)}"


def _report_passed(report: Report) -> str:
    statuses: list[str] = [row.status for row in report.results]
    statuses += [cell.status for matrix in report.matrices for cell in cells_of(matrix)]
    noun = "probe" if report.kind in ("doctor", "check_p2p") else "figure"
    place = f"on {counted(len(report.devices), 'GPU')}" if report.devices else "in host memory"
    summary = f"{counted(statuses.count('ok'), noun)} verified {place}.{_sensitivity(report)}"
    if report.kind == "soak":
        summary = f"no wrong data {place}, in {_soak_totals(report)}."
    if report.whole_machine and not report.devices:
        summary += " There is no NVIDIA GPU on this machine."
    chosen = {device.index for device in report.devices}
    others = [gpu.label for gpu in report.snapshot.gpus if gpu.index not in chosen]
    if others and report.kind != "measurement":
        summary += f" Left out: {listed(others)}."
    return summary


def _soak_totals(report: Report) -> str:
    """Say what each part checked, and name those that did not run."""
    clauses, left_out = [], []
    subjects = {"memory-soak": "memory", "host-soak": "the host links", "peer-soak": "P2P"}
    if any(row.route == "loopback" for row in report.results):
        subjects["peer-soak"] = "P2P in loopback"
    for role, subject in subjects.items():
        soaks = [soak for row in report.results if row.role == role and (soak := soak_of(row))]
        total = sum(soak.transfers for soak in soaks)
        if soaks and role == "memory-soak":
            least = min(soak.coverage or 0 for soak in soaks)
            share = f"{'at least ' if len(soaks) > 1 else ''}{math.floor(100 * least)}%"
            clauses.append(f"{counted(total, 'sweep')} over {share} of the memory")
        elif soaks:
            clauses.append(f"{counted(total, 'transfer')} over {subject}")
        elif role != "peer-soak" or len(report.devices) > 1:
            left_out.append(subject)
    return ", ".join(clauses) + (f". Not loaded: {listed(left_out)}" if left_out else "")


def _sensitivity(report: Report) -> str:
    """Say how many transfers there were, and the rarest fault that they are likely to catch."""
    roles = ("small-probe", "mapping-probe")
    counts = [row.transfers for row in report.results if row.role in roles and row.status == "ok"]
    least = min(counts, default=0)
    rarest = int(1 / (1 - _MISSED_SHARE ** (1 / least))) if least else 0
    if rarest < 2:
        return ""
    # Atomics are counted in thousands at once, and would swamp the rest.
    total = sum(row.transfers for row in report.results if row.role != "atomic-probe")
    return (
        f" They made {total:,} transfers, at least {least} for each way of copying on each path."
        f" A fault that strikes 1 transfer of {rarest} would be caught 95 times in 100."
    )


def _comparison_passed(comparison: Comparison) -> str:
    first = comparison.subjects[0] if comparison.subjects else ""
    if comparison.kind == "results":
        summary = f"no candidate is slower than {first}."
    elif comparison.kind == "sweeps":
        summary = f"no point is slower than in {first}."
    else:
        summary = f"no errors and no slow results in {counted(len(comparison.subjects), 'report')}."
    if comparison.warnings:
        summary += f" See the {counted(len(comparison.warnings), 'note')} below."
    return summary


def _explanation_clauses(explanation: Explanation) -> list[str]:
    clauses = []
    if findings := notable(explanation.findings):
        clauses.append(findings[0].summary.rstrip("."))
    if explanation.rows:
        clauses.append(_decoding_tally(explanation.rows))
    if not clauses:
        clauses.append(_tests_tally(explanation))
    if explanation.unchecked and explanation.status != "fail":
        clauses.append(f"not checked: {explanation.unchecked[0]}")
    if explanation.warnings:
        clauses.append("part of the input could not be read")
    return clauses


def _tests_tally(explanation: Explanation) -> str:
    passed = sum(test.status == "passed" for test in explanation.tests)
    if not passed:
        return "no rule finds a fault"
    if explanation.unchecked:
        return f"{counted(passed, 'test')} passed"
    return f"{counted(passed, 'test')} passed, and no figure stands out"


def _decoding_tally(rows: Sequence[ModelRow]) -> str:
    counts = Counter(row.verdict for row in rows if not _has_prompt(row))
    if not counts:
        return f"{counted(len(rows), 'row')} of prompt processing, and none of decoding"
    tally = ", ".join(f"{verdict} in {count}" for verdict, count in counts.items())
    return f"decoding speed is {tally} of {counted(counts.total(), 'row')}"


def _has_prompt(row: ModelRow) -> bool:
    """Whether the test processes a prompt, which llama-bench's names show as in "pp512"."""
    return row.test.startswith("pp")
