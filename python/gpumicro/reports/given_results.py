"""The arguments of `compare` when they are single results or sweeps, as objects or as files."""

import os
from collections.abc import Sequence

from gpumicro.reports import loading, single_results, sweeps
from gpumicro.reports.gathering import Named, is_folder
from gpumicro.results.bandwidth import Bandwidth
from gpumicro.results.comparison import Comparison
from gpumicro.results.errors import ReportError
from gpumicro.results.latency import Latency
from gpumicro.results.sweep import Sweep
from gpumicro.values import files, os_errors
from gpumicro.values.wording import numbered, show


def has_result(given: Sequence[Named]) -> bool:
    return any(isinstance(item, Bandwidth | Latency | Sweep) for _, item in given)


def are_saved_results(given: Sequence[Named]) -> bool:
    """Whether they are all files, and the first that can be read holds a result, not a report."""
    paths = [item for _, item in given if isinstance(item, str | os.PathLike)]
    if len(paths) < len(given) or any(map(is_folder, paths)):
        return False
    for path in map(files.as_path, paths):
        if os.path.isfile(path):  # A pipe can be read only once.
            with os_errors.ignored():
                if (holds_result := loading.holds_result(path)) is not None:
                    return holds_result
    return False


def compare(given: Sequence[Named], *, has_baseline: bool) -> Comparison:
    """Compare each with the first, which is the baseline if there is one."""
    names = numbered(_name(named, position) for position, named in enumerate(given, 1))
    results: dict[str, Bandwidth | Latency] = {}
    grids: dict[str, Sweep] = {}
    for name, (_, item) in zip(names, given, strict=True):
        result = _result(name, item)
        if isinstance(result, Sweep):
            grids[name] = result
        else:
            results[name] = result
    if results and grids:
        raise ValueError(
            f"a sweep can be compared only with a sweep, got the sweep {show(next(iter(grids)))}"
            f" and the single result {show(next(iter(results)))}"
        )
    if grids:
        if len(grids) != 2:
            raise ValueError(f"compare needs two sweeps, got {len(grids)}")
        return sweeps.compare(grids, has_baseline=has_baseline)
    if len(results) < 2:
        raise ValueError("compare needs at least two results, got one")
    return single_results.compare(results, has_baseline=has_baseline)


def _name(named: Named, position: int) -> str:
    keyword, item = named
    if keyword:
        return keyword
    return os.fspath(item) if isinstance(item, str | os.PathLike) else f"#{position}"


def _result(name: str, item: object) -> Bandwidth | Latency | Sweep:
    if isinstance(item, Bandwidth | Latency | Sweep):
        return item
    if not isinstance(item, str | os.PathLike):
        raise TypeError(
            f"{name} must be a Bandwidth, a Latency, a Sweep or the file of one, got {show(item)}"
        )
    saved = loading.load(item)
    if isinstance(saved, Bandwidth | Latency | Sweep):
        return saved
    raise ReportError(
        f"{item} holds a {type(saved).__name__}, which cannot be compared with single results or"
        " sweeps. To compare machines, give only reports, as -o saves them"
    )
