"""The public `compare`, which picks the kind of comparison by what it is given."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from gpumicro.reports import fleet, folders, given_results, hosts, subfolders
from gpumicro.reports.fleet import Expected
from gpumicro.reports.gathering import Gathered, Named, gather, is_folder, unify_hosts
from gpumicro.results.comparison import Comparison
from gpumicro.results.errors import ReportError
from gpumicro.values import arguments, files


def compare(
    *reports: object,
    baseline: object = None,
    expect_gpus: int | None = None,
    expect_hosts: object = None,
    **named_results: object,
) -> Comparison:
    """Compare results, sweeps or reports. This needs no GPU.

    Each result, as in `compare(torch=a, ours=b)`, gets its ratio to the first one. With `baseline`,
    the comparison fails if any is slower than that. Two sweeps are compared point by point, and the
    second must not be slower. A result or a sweep may be given as the file that `save` wrote.

    A report is a Report, a file or a folder of files. Given two reports, or two folders with the
    same hosts, it says what changed. Given more, or one folder, it says which hosts stand out among
    those with the same hardware. `baseline` is a report, or a folder, that all should match.
    `expect_gpus` is each host's number of GPUs. `expect_hosts` is a count, names or a host file.
    """
    given: list[Named] = [(None, item) for item in _flatten(reports)]
    given += named_results.items()
    with_baseline = given if baseline is None else [("baseline", baseline), *given]
    needs_reports = expect_gpus is not None or expect_hosts is not None
    has_result = given_results.has_result(with_baseline)
    if has_result and needs_reports:
        raise TypeError("expect_gpus and expect_hosts are for reports, got single results")
    if has_result or (not needs_reports and given_results.are_saved_results(with_baseline)):
        return given_results.compare(with_baseline, has_baseline=baseline is not None)
    if not given:
        raise TypeError("compare needs results, reports, or a folder of reports, got nothing")
    with folders.no_garbage_collection():
        expected = expectations(baseline, expect_gpus, expect_hosts)
        comparison = _of_reports(given, expected)
    # This goes first, because the verdict line names the first thing that was not checked.
    left_out = subfolders.left_out([*_paths(given), *expected.baseline_paths])
    return replace(comparison, unchecked=(*left_out, *comparison.unchecked))


def expectations(baseline: object, expect_gpus: object, expect_hosts: object) -> Expected:
    """Check these three arguments of `compare`, and read the baseline."""
    gpus = arguments.gpu_count("expect_gpus", expect_gpus)
    given: list[Named] = []
    if baseline is not None:
        given = [(None, item) for item in _flatten([baseline])]
    base = gather(given)
    if problems := base.missing | base.damaged:
        name, why = next(iter(problems.items()))
        raise ReportError(f"the baseline cannot be used: {name}: {why}")
    if given and not base.reports:
        raise ReportError("the baseline cannot be used: its reports are all in subfolders")
    expected_hosts = None if expect_hosts is None else hosts.parse(expect_hosts)
    return Expected(base.reports, gpus, expected_hosts, _paths(given))


def _paths(given: Iterable[Named]) -> list[Path]:
    return [files.as_path(item) for _, item in given if isinstance(item, str | os.PathLike)]


def _of_reports(given: list[Named], expected: Expected) -> Comparison:
    are_folders = [is_folder(item) for _, item in given]
    if are_folders == [True, True]:
        return _of_two_folders(gather(given[:1]), gather(given[1:]), expected)
    gathered = gather(given)
    unify_hosts(gathered.reports, expected.named_hosts)
    if are_folders == [False, False] and len(gathered.reports) == 2 and not expected.baseline:
        first, second = gathered.reports
        if expected.hosts is None or first.host == second.host:
            return fleet.of_pair(gathered, expected)
    return fleet.of_fleet(gathered, expected)


def _of_two_folders(first: Gathered, second: Gathered, expected: Expected) -> Comparison:
    """The folders are before and after if a host is in both. Otherwise they are one fleet."""
    unify_hosts(first.reports + second.reports, expected.named_hosts)
    if {report.host for report in first.reports} & {report.host for report in second.reports}:
        return fleet.of_rerun(first, second, expected)
    both = Gathered(
        first.reports + second.reports,
        first.missing | second.missing,
        first.damaged | second.damaged,
    )
    comparison = fleet.of_fleet(both, expected)
    if expected.baseline:
        return comparison
    note = (
        "no host is in both folders, so they count as one fleet; to compare before and after, give"
        " the first as the baseline"
    )
    return replace(comparison, warnings=(*comparison.warnings, note))


def _flatten(items: Iterable[object]) -> Iterator[object]:
    """Yield the items, but in place of each list among them, its own items."""
    for item in items:
        if isinstance(item, Iterable) and not isinstance(item, str | bytes | dict):
            yield from item
        else:
            yield item
