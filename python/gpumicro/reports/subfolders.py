"""The reports in subfolders, which `compare` does not read, and so must name."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpumicro.reports import loading
from gpumicro.values import os_errors
from gpumicro.values.wording import counted, listed


def reports_in(folder: Path) -> Iterator[Path]:
    """Yield the reports at any depth below the folder's own files. Hidden ones are skipped."""
    visited = {os.path.realpath(folder)}
    for subfolder in sorted(folder.glob("[!.]*")):
        for parent, children, names in os.walk(subfolder, followlinks=True):
            if os.path.realpath(parent) in visited:  # A link may lead back to a folder above it.
                children.clear()
                continue
            visited.add(os.path.realpath(parent))
            children[:] = sorted(name for name in children if not name.startswith("."))
            paths = (Path(parent, name) for name in names if not name.startswith("."))
            yield from filter(_may_be_report, paths)


def left_out(given: Sequence[Path]) -> Iterator[str]:
    """Yield a line for `unchecked` if any report in a subfolder was not given in its own right."""
    read = {os.path.realpath(path) for path in given}
    folders = [path for path in given if os.path.isdir(path)]
    skipped = {
        path: str(path.parent)
        for folder in folders
        for path in reports_in(folder)
        if read.isdisjoint(map(os.path.realpath, (path, path.parent)))
    }
    if skipped:
        yield (
            f"{counted(len(skipped), 'report')} in subfolders ({listed(skipped.values())}): give"
            " those folders too, or move them away"
        )


def _may_be_report(path: Path) -> bool:
    if path.suffix.lower() != ".json" or not os.path.isfile(path):
        return False
    with os_errors.ignored():
        return loading.starts_as_report(path)
    return True
