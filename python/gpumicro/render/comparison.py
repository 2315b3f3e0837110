"""The result of `compare`, as tables and for a terminal."""

import dataclasses
import heapq
from collections import Counter
from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType

from gpumicro.render import findings, verdicts
from gpumicro.render.parts import terminal
from gpumicro.render.parts.tables import Entry, Table, TableRow
from gpumicro.render.parts.terminal import blank_line, text
from gpumicro.results.comparison import Comparison, Difference
from gpumicro.results.finding import Finding
from gpumicro.rules.codes import Code
from gpumicro.values.units import format_figure
from gpumicro.values.wording import counted, listed

MOST_CHANGES = 40
_MOST_COMPARED = 16
_FACTS_TITLE = "Differences in hardware and software"
_VERDICTS = {
    "same": Entry("tie", "dim"),
    "faster": Entry("faster", "green"),
    "slower": Entry("slower", "red"),
    "unknown": Entry("unknown", "yellow"),
}


def for_terminal(comparison: Comparison) -> RenderableType:
    parts: list[RenderableType] = []
    if verdicts.has_verdict(comparison):
        parts += [verdicts.for_terminal(comparison), blank_line()]
    if comparison.kind in ("pair", "sweeps"):
        before, after = comparison.subjects
        parts += [text(f"Before: {before}. After: {after}.", "dim"), blank_line()]
    shown_findings = findings_beside_tables(comparison)
    if comparison.kind == "pair":
        # The table of changes already says all that this finding does.
        shown_findings = [each for each in shown_findings if each.code != Code.REGRESSION.text]
    drawn = [part for table in tables(comparison) for part in (terminal.table(table), blank_line())]
    if has_figures_first(comparison):
        parts += [*drawn, *findings.for_terminal(shown_findings)]
    else:
        parts += [*findings.for_terminal(shown_findings), *drawn]
    parts += terminal.flagged("not checked", verdicts.other_unchecked(comparison))
    parts += terminal.flagged("note", comparison.warnings)
    return Group(*parts)


def has_figures_first(comparison: Comparison) -> bool:
    """Whether the tables go above the findings. For reports, the findings matter more."""
    return comparison.kind in ("results", "sweeps")


def findings_beside_tables(comparison: Comparison) -> list[Finding]:
    """Return the findings, without the evidence that only repeats the rows of the table above."""
    if not has_figures_first(comparison):
        return list(comparison.findings)
    slowdowns = Code.REGRESSION.text, Code.BELOW_BASELINE.text
    return [
        dataclasses.replace(each, evidence="") if each.code in slowdowns else each
        for each in comparison.findings
    ]


def is_reference(comparison: Comparison, difference: Difference) -> bool:
    """Whether this is the first of some named results, which is compared with itself."""
    return comparison.kind == "results" and difference is comparison.differences[0]


def row_names(comparison: Comparison, differences: Sequence[Difference]) -> list[str]:
    """Return the words that tell each of these differences from the comparison's others."""
    if comparison.kind == "results":
        return [difference.subject for difference in differences]
    has_many_subjects = len({difference.subject for difference in comparison.differences}) > 1
    has_many_references = len({difference.against for difference in comparison.differences}) > 1
    names = []
    for difference in differences:
        words = [difference.figure]
        if has_many_subjects:
            words.insert(0, difference.subject)
        if has_many_references:
            words.append(f"against {difference.against}")
        names.append(", ".join(words))
    return names


def most_changed(differences: Sequence[Difference]) -> list[Difference]:
    """Return as many as can be shown, in their own order. The slower ones are chosen first."""

    def interest(position: int) -> tuple[bool, bool, float]:
        each = differences[position]
        return each.verdict == "slower", not each.within_noise, max(each.ratio, 1 / each.ratio)

    positions = heapq.nlargest(MOST_CHANGES, range(len(differences)), key=interest)
    return [differences[position] for position in sorted(positions)]


def verdict(difference: Difference) -> Entry:
    return _VERDICTS[difference.verdict]


def tables(comparison: Comparison) -> Iterator[Table]:
    if has_figures_first(comparison):
        if comparison.differences:
            yield (_results_table if comparison.kind == "results" else _sweeps_table)(comparison)
        return
    # A fleet has no table of changes, because its findings list the slow figures.
    if comparison.kind == "pair":
        changes = [change for change in comparison.differences if not change.within_noise]
        if changes:
            yield _changes_table(changes)
    if comparison.ok and comparison.differences:
        yield _compared_table(comparison)
    if comparison.facts:
        yield _facts_table(comparison)


def _results_table(comparison: Comparison) -> Table:
    """Return the table of named results, each compared with the first."""
    first, *others = differences = comparison.differences
    columns = {"speed": [_speed(each.ratio) for each in differences]}
    if any(each.interval for each in others):
        columns["99% interval"] = [_interval(each) for each in differences]
    if any(each.net_ratio for each in others):
        columns["net speed"] = [_speed(each.net_ratio) for each in differences]
    columns["noise"] = ["", *map(_noise, others)]
    outcomes = ["", *map(verdict, others)]
    rows: list[TableRow] = [
        [each.subject, format_figure(each.value, each.unit), *cells, outcome]
        for each, outcome, *cells in zip(differences, outcomes, *columns.values(), strict=True)
    ]
    return Table("", ["", first.figure, *columns, ""], rows, notes=_verdict_notes(others))


def _sweeps_table(comparison: Comparison) -> Table:
    """Return the table of two sweeps, with a row for each point that they share."""
    differences = comparison.differences
    shown = most_changed(differences)
    rows: list[TableRow] = [
        [
            each.figure,
            format_figure(each.reference, each.unit),
            format_figure(each.value, each.unit),
            _speed(each.ratio),
            _noise(each),
            verdict(each),
        ]
        for each in shown
    ]
    counts = Counter(verdict(each).text for each in differences)
    tally = ", ".join(f"{words}: {count:,}" for words, count in counts.most_common())
    notes = _verdict_notes(shown)
    if len(shown) < len(differences):
        notes.append(f"These {len(shown)} are slower or changed the most. to_csv() gives them all.")
    title = f"{counted(len(differences), 'point')} ({tally})"
    return Table(title, ["", "before", "after", "speed", "noise", ""], rows, notes=notes)


def _speed(ratio: float | None) -> str:
    return f"{ratio:.3f}x" if ratio else "-"


def _interval(difference: Difference) -> str:
    if difference.interval is None:
        return ""
    slowest, fastest = difference.interval
    return f"{slowest:.3f} to {fastest:.3f}"


def _noise(difference: Difference) -> str:
    return "-" if difference.noise is None else f"{difference.noise:.1%}"


def _verdict_notes(differences: Sequence[Difference]) -> list[str]:
    notes = []
    if any(each.within_noise for each in differences):
        notes.append("A tie is a difference that is within the noise.")
    if any(each.noise is None for each in differences):
        notes.append("A verdict is unknown if there were too few samples to tell.")
    return notes


def _changes_table(changes: Sequence[Difference]) -> Table:
    worst_first = sorted(changes, key=lambda change: change.ratio)
    rows: list[TableRow] = [
        [
            change.figure,
            format_figure(change.reference, change.unit),
            format_figure(change.value, change.unit),
            Entry(f"{change.ratio - 1:+.1%}", "red" if change.ratio < 1 else "green"),
        ]
        for change in worst_first[:MOST_CHANGES]
    ]
    notes = []
    if len(changes) > MOST_CHANGES:
        notes.append(f"and {len(changes) - MOST_CHANGES} more; -o FILE.csv saves them all")
    headings = ["", "before", "after", "speed"]
    return Table("Changes larger than the noise", headings, rows, notes=notes)


def _compared_table(comparison: Comparison) -> Table:
    """Show what a pass rests on: the figures that came closest to being called slower."""

    def margin(difference: Difference) -> float:
        return (1 - difference.ratio) / (difference.noise or 1)

    differences = comparison.differences
    closest = heapq.nlargest(_MOST_COMPARED, differences, key=margin)
    rows: list[TableRow] = [
        [
            name,
            format_figure(each.reference, each.unit),
            format_figure(each.value, each.unit),
            f"{each.ratio - 1:+.1%}",
            f"-{each.noise or 0:.0%}",
        ]
        for name, each in zip(row_names(comparison, closest), closest, strict=True)
    ]
    title, notes = f"Compared: {counted(len(differences), 'figure')}", []
    if len(differences) > len(rows):
        notes.append("These came closest to their limits; -o FILE.csv saves them all")
    return Table(title, ["", "reference", "measured", "speed", "limit"], rows, notes=notes)


def _facts_table(comparison: Comparison) -> Table:
    hosts_by_change: dict[tuple[str, str, str], list[str]] = {}
    for change in comparison.facts:
        key = change.fact, change.reference, change.value
        hosts_by_change.setdefault(key, []).append(change.subject)

    if comparison.kind == "pair":
        headings = ["", "before", "after"]
        rows = [[change.fact, change.reference, change.value] for change in comparison.facts]
    elif comparison.kind == "rerun":
        headings = ["", "before", "after", "hosts"]
        rows = [
            [fact, before, after, listed(hosts)]
            for (fact, before, after), hosts in hosts_by_change.items()
        ]
    else:
        headings = ["", "value", "usual value", "hosts"]
        rows = [
            [fact, value, usual, ", ".join(hosts)]
            for (fact, usual, value), hosts in hosts_by_change.items()
        ]
    return Table(_FACTS_TITLE, headings, rows, text_columns=len(headings))
