"""Sets each figure of a report beside what is usual for it, or beside an earlier report's."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import median, median_high
from typing import NamedTuple

from gpumicro.reports.summary import Figure, FigureKey, Summary, TriedPath, involves_gpus
from gpumicro.results.comparing import noise
from gpumicro.results.comparison import Difference
from gpumicro.values import labels

_MOST_ERROR = 0.4  # Without this cap, an erratic link would excuse its own slowness.
# One model's memory size differs a little between machines. ECC on GDDR takes 6%, and slows it too.
_SIZE_SLACK = 0.02
_DEVIATIONS = 6  # So many median absolute deviations are about four standard deviations.


class Compared(NamedTuple):
    """A difference, with the key of the figure that it is about."""

    key: FigureKey
    difference: Difference


class Usual(NamedTuple):
    """What is usual for a group of figures."""

    speed: float
    tolerance: float  # The share by which a figure may be slower and still be normal.
    error: float
    members: int


# For each group of figures, what is usual on GPUs of each range of memory sizes.
UsualByGroup = dict[str, list[tuple[range, Usual]]]


def usual_in(reports: Iterable[Summary]) -> UsualByGroup:
    groups: defaultdict[str, list[Figure]] = defaultdict(list)
    for report in reports:
        for figure in report.figures.values():
            groups[figure.group].append(figure)
    return {
        group: [
            (sizes, _usual([figure for figure in figures if figure.memory_bytes in sizes]))
            for sizes in _size_ranges({figure.memory_bytes for figure in figures})
        ]
        for group, figures in groups.items()
    }


def compare_with_usual(
    report: Summary, usual_by_group: UsualByGroup, against: str, least_members: int
) -> list[Compared]:
    """Compare each figure whose group has enough members. `against` names the group for people."""
    return [
        _compare(report.name, key, figure, against, usual)
        for key, figure in report.figures.items()
        for sizes, usual in usual_by_group.get(figure.group, ())
        if figure.memory_bytes in sizes and usual.members >= least_members
    ]


def compare_with_earlier(earlier: Summary, later: Summary) -> list[Compared]:
    """Compare each figure that both reports have, and that both took in the same way."""
    compared = []
    for key, now in later.figures.items():
        before = earlier.figures.get(key)
        if before and (before.unit, before.setting) == (now.unit, now.setting):
            usual = Usual(before.speed, now.drift, before.error, members=1)
            compared.append(_compare(later.name, key, now, earlier.name, usual))
    return compared


def lost_paths(reports: Sequence[Summary], references: Sequence[Summary]) -> dict[str, list[str]]:
    """Return each report's paths that were not direct, though they are on half of its hardware."""
    # For each kind of hardware and each path: the references where it is direct, less the others.
    balances: defaultdict[str, dict[TriedPath, int]] = defaultdict(dict)
    for reference in references:
        balance = balances[reference.hardware]
        for path, is_direct in reference.paths.items():
            balance[path] = balance.get(path, 0) + (1 if is_direct else -1)
    by_report = {}
    for report in filter(_is_complete, reports):
        balance = balances[report.hardware]
        lost = [
            path
            for path, is_direct in report.paths.items()
            if not is_direct and balance.get(path, -1) >= 0
        ]
        # A single pair says more than a total over all GPUs does.
        shown = [path for path in lost if labels.ALL_GPUS not in (path.src, path.dst)] or lost
        if shown:
            by_report[report.name] = [labels.path(path.src, path.dst) for path in shown]
    return by_report


def missing_figures(reports: Sequence[Summary], references: Sequence[Summary]) -> dict[str, str]:
    """Return, for each report, the title of a GPU's figure that it lacks but should have.

    It should have those that every reference with the same hardware and kind of check has.
    """
    expected: dict[tuple[str, str], dict[FigureKey, str]] = {}
    for reference in references:
        if reference.kind != "measurement":
            own = {k: figure.title for k, figure in reference.figures.items() if involves_gpus(k)}
            so_far = expected.get((reference.hardware, reference.kind), own)
            common = {key: title for key, title in so_far.items() if key in own}
            expected[reference.hardware, reference.kind] = common
    missing: dict[str, str] = {}
    for report in filter(_is_complete, reports):
        for key, title in expected.get((report.hardware, report.kind), {}).items():
            if key not in report.figures:
                missing.setdefault(report.name, title)
    return missing


def _is_complete(report: Summary) -> bool:
    """Whether nothing failed or was left out. Other reports already say why they lack a figure."""
    return not (report.unchecked or report.errors)


def _size_ranges(sizes: set[int]) -> list[range]:
    """Group memory sizes that are nearly the same."""
    ranges: list[range] = []
    for size in sorted(sizes):
        slack = int(size * _SIZE_SLACK)
        start = size - slack
        if ranges and start < ranges[-1].stop:
            start = ranges.pop().start
        ranges.append(range(start, size + slack + 1))
    return ranges


def _usual(group: Sequence[Figure]) -> Usual:
    speeds = [figure.speed for figure in group]
    middle = median_high(speeds)
    spread = _DEVIATIONS * median(abs(speed / middle - 1) for speed in speeds)
    # In a group of two, or one that is half faulty, the fault itself makes the spread. So cap it.
    drift = group[0].drift
    tolerance = drift + min(spread, drift / 2)
    return Usual(middle, tolerance, median(figure.error for figure in group), len(group))


def _compare(subject: str, key: FigureKey, figure: Figure, against: str, usual: Usual) -> Compared:
    error = noise.as_slowdown(math.hypot(figure.error, usual.error))
    difference = Difference(
        subject=subject,
        figure=figure.title,
        against=against,
        unit=figure.unit,
        value=figure.value,
        reference=usual.speed if figure.unit == "GB/s" else 1 / usual.speed,
        noise=max(usual.tolerance, min(error, 2 * figure.drift, _MOST_ERROR)),
    )
    return Compared(key, difference)
