"""The findings of a comparison. Their `devices` are hosts."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from gpumicro.reports.figures import Compared
from gpumicro.reports.summary import Summary, gpus_of
from gpumicro.results.finding import Finding, notable
from gpumicro.rules.codes import Code
from gpumicro.rules.conclusion import Conclusion, next_step
from gpumicro.values import labels
from gpumicro.values.units import format_figure
from gpumicro.values.wording import listed

# With up to so many slow hosts, several figures of each are shown. With more, only the worst is.
_FEW_HOSTS = 8
_MOST_FIGURES = 4

_SLOWER_THAN = {
    Code.REGRESSION: "before",
    Code.OUTLIER: "others with the same hardware",
    Code.BELOW_BASELINE: "the baseline",
}
# The start of the summary, which the names follow, and the advice.
_MISSING = {
    Code.REPORT_MISSING: (
        "There is no report from",
        "check that the node is up, and read its job's log.",
    ),
    Code.REPORT_DAMAGED: (
        "A report cannot be read:",
        "move the file away. If it was that node's latest report, measure the node again.",
    ),
    Code.GPUS_MISSING: (
        "Too few GPUs were measured on",
        "check that the job was given every GPU, and ran without -d. Then run nvidia-smi -L there.",
    ),
    Code.PEER_ACCESS_LOST: (
        "Some GPUs have lost P2P on",
        "compare the output of nvidia-smi topo -p2p r on that node and on a healthy one.",
    ),
}


def missing(code: Code, reasons: Mapping[str, str]) -> Iterator[Finding]:
    """Yield the finding that something is missing, if there are `reasons` for any host or file."""
    if reasons:
        start, advice = _MISSING[code]
        lines = [_one_line(f"{name}: {why}") for name, why in reasons.items()]
        summary = f"{start} {listed(reasons)}."
        yield Conclusion(
            code, "error", list(reasons), summary, lines, [next_step(advice)]
        ).as_finding()


def from_reports(reports: Sequence[Summary]) -> Iterator[Finding]:
    """Yield the reports' own errors and warnings, each once, with a line for each host."""
    groups: defaultdict[tuple[str, str], dict[str, Finding]] = defaultdict(dict)
    for report in reports:
        for finding in notable(report.findings):
            groups[finding.code, finding.severity].setdefault(report.name, finding)
    for by_host in groups.values():
        first = next(iter(by_host.values()))
        yield replace(
            first,
            devices=tuple(by_host),
            summary=f"{first.code} was found on {listed(by_host)}.",
            evidence="\n".join(_one_line(f"{name}: {f.summary}") for name, f in by_host.items()),
            advice=str(
                next_step("run gpumicro show on that host's report, for the evidence and fix.")
            ),
        )


def slow(code: Code, figures: Sequence[Compared]) -> Iterator[Finding]:
    """Yield the finding that hosts are slow, if any figure is slower by more than the noise."""
    by_host: defaultdict[str, list[Compared]] = defaultdict(list)
    for compared in figures:
        if compared.difference.ratio < 1 and not compared.difference.within_noise:
            by_host[compared.difference.subject].append(compared)
    if not by_host:
        return
    most = _MOST_FIGURES if len(by_host) <= _FEW_HOSTS else 1
    lines, subjects = [], []
    for host, slow_figures in by_host.items():
        subjects.append(_host_and_gpus(host, slow_figures))
        worst_first = sorted((each.difference for each in slow_figures), key=lambda d: d.ratio)
        lines += [
            f"{host}, {d.figure}: {format_figure(d.value, d.unit)}, against"
            f" {format_figure(d.reference, d.unit)} ({d.ratio - 1:+.0%})."
            for d in worst_first[:most]
        ]
        if len(worst_first) > most:
            lines[-1] += f" In all, {len(worst_first)} figures of {subjects[-1]} are slow."
    verb = "is" if len(subjects) == 1 else "are"
    yield Conclusion(
        code,
        "error",
        list(by_host),
        f"{listed(subjects)} {verb} slower than {_SLOWER_THAN[code]}.",
        list(map(_one_line, lines)),
        [
            next_step(
                "measure it again when it is idle. If it is still slow, run gpumicro doctor there."
            )
        ],
    ).as_finding()


def _host_and_gpus(host: str, slow_figures: Sequence[Compared]) -> str:
    """Name the host, and the GPUs that are in every slow figure, or failing that in any."""
    counts = Counter(gpu for compared in slow_figures for gpu in gpus_of(compared.key))
    gpus = [gpu for gpu, count in counts.items() if count == len(slow_figures)] or list(counts)
    return f"{host} {labels.gpu_list(labels.in_order(gpus))}" if gpus else host


def _one_line(text: str) -> str:
    return " ".join(text.splitlines())
