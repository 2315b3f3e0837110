"""Compares two sweeps, point by point."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from gpumicro.reports import single_results
from gpumicro.results.comparing import sweep_axes
from gpumicro.results.comparison import Comparison
from gpumicro.results.finding import Finding
from gpumicro.results.sweep import Point, Sweep
from gpumicro.rules.codes import Code
from gpumicro.rules.conclusion import Conclusion, next_step
from gpumicro.values import parameters
from gpumicro.values.wording import counted, listed, numbered

_MOST_NOTES = 16

# A point's parameters, and how many earlier points of its sweep have the same ones.
_Key = tuple[frozenset[tuple[str, str]], int]


class _Match(NamedTuple):
    """The points of the two sweeps that have the same parameters. One of them may be absent."""

    name: str
    old: Point | None
    new: Point | None


def compare(sweeps: Mapping[str, Sweep], *, has_baseline: bool) -> Comparison:
    """Compare the second sweep with the first. It passes if no point is slower, or left out."""
    (old_name, old_sweep), (new_name, new_sweep) = sweeps.items()
    matches = _match(old_sweep, new_sweep)
    differences, judged, pairs = [], [], []
    failures: dict[str, Point] = {}
    gaps: defaultdict[str, list[str]] = defaultdict(list)  # The names of the points, by reason.
    notes: defaultdict[str, list[str]] = defaultdict(list)
    for name, old, new in matches:
        if new and _is_new_failure(old, new):
            failures[name] = new
        elif old is None or new is None:
            gaps[f"only {old_name if old else new_name} has such a point"].append(name)
        elif old.result is None or new.result is None:
            gaps[f"it failed in {old_name if new.result else 'both sweeps'}"].append(name)
        else:
            pair = single_results.SideBySide({old_name: old.result, new_name: new.result})
            pairs.append((old.result, new.result))
            differences.append(replace(pair.difference(new_name), figure=name))
            if why := pair.why_no_verdict(new_name):
                gaps[why].append(name)
            else:
                judged.append(differences[-1])
            for warning in pair.warnings():
                notes[warning].append(name)

    slower = single_results.slowdowns(
        Code.BELOW_BASELINE if has_baseline else Code.REGRESSION, judged
    )
    unchecked = _lines(gaps, len(matches)) if matches else ["everything: the sweeps have no points"]
    warnings = _lines(notes, len(matches))
    if len(warnings) > _MOST_NOTES:
        warnings[_MOST_NOTES:] = [f"and {counted(len(warnings) - _MOST_NOTES, 'more note')}"]
    return Comparison(
        kind="sweeps",
        subjects=(old_name, new_name),
        differences=tuple(differences),
        findings=(*_failed_points(new_name, failures), *slower),
        unchecked=tuple(unchecked),
        warnings=(*warnings, *single_results.note_on_pairing(pairs)),
    )


def _match(old_sweep: Sweep, new_sweep: Sweep) -> list[_Match]:
    """Pair the points by their parameters, and name each pair by those that vary."""
    old, new = _by_key(old_sweep), _by_key(new_sweep)
    points = old | new
    every_point = Sweep(points=tuple(points.values()))
    names = numbered(name or "no parameters" for name in sweep_axes.point_names(every_point))
    return [
        _Match(name, old.get(key), new.get(key)) for name, key in zip(names, points, strict=True)
    ]


def _by_key(sweep: Sweep) -> dict[_Key, Point]:
    """Points that cannot be told apart, such as those of two lambdas, are matched in order."""
    seen: Counter[frozenset[tuple[str, str]]] = Counter()
    points = {}
    for point in sweep.points:
        settings = frozenset(parameters.as_keys(point.parameters).items())
        points[settings, seen[settings]] = point
        seen[settings] += 1
    return points


def _is_new_failure(old: Point | None, new: Point) -> bool:
    """Whether the point used to work and now fails. Wrong data counts even if it is not new."""
    if new.result is not None:
        return False
    return new.verification is not None or (old is not None and old.result is not None)


def _failed_points(sweep_name: str, failures: Mapping[str, Point]) -> Iterator[Finding]:
    if failures:
        summary = f"{counted(len(failures), 'point')} of {sweep_name} failed."
        evidence = [
            f"{name}: {' '.join((point.reason or 'no reason was saved').split())}"
            for name, point in failures.items()
        ]
        advice = next_step("call the function with those parameters, to see the whole error.")
        yield Conclusion(Code.POINT_FAILED, "error", [], summary, evidence, [advice]).as_finding()


def _lines(names_by_message: Mapping[str, Sequence[str]], point_count: int) -> list[str]:
    """Return each message once, after the points that it applies to."""
    lines = []
    for message, names in names_by_message.items():
        points = listed(f"({name})" for name in names)
        lines.append(f"{'every point' if len(names) == point_count else points}: {message}")
    return lines
