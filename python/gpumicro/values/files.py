"""Paths that callers give, and writing files safely."""

import csv
import io
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeGuard

from gpumicro.values import os_errors
from gpumicro.values.wording import show

PathLike = str | os.PathLike[str]

HOST = "{host}"
# Whoever saves to one of these suffixes expects that format, and not JSON.
OTHER_FORMATS = (".csv", ".prom", ".png", ".svg", ".pdf", ".md", ".xlsx")
_FORMULA = ("=", "+", "-", "@")


def as_path(path: object) -> Path:
    """Return a path that a caller gave, with the home folder in place of a leading "~"."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be the path of a file, got {show(path)}")
    return Path(os.path.expanduser(path))


def names_a_file(value: object, suffix: str) -> TypeGuard[PathLike]:
    """Whether an argument that may be a name or a path is a path, even that of a missing file."""
    if isinstance(value, str):
        return value.endswith(suffix) or os.sep in value or os.path.isfile(value)
    return isinstance(value, os.PathLike)


def as_target(path: object) -> Path:
    """Return the path of a file to write. "out/" is refused, or a file "out" would be made."""
    if isinstance(path, str) and path.endswith(os.sep):
        raise ValueError(f"the path must name a file, got the folder {show(path)}")
    target = as_path(path)
    if os.fspath(target).startswith("~") and len(target.parts) > 1 and not target.parent.is_dir():
        raise ValueError(f"the path starts with {show(target.parts[0])}, but there is no such user")
    return target


def for_host(path: object, host: str) -> Path:
    """Return the path of a file to write, with the host's name in place of "{host}"."""
    return Path(str(as_target(path)).replace(HOST, re.sub(r"^\.|[^\w.-]", "_", host)))


def is_page(path: Path) -> bool:
    return path.suffix.lower() in (".html", ".htm")


def is_metrics(path: Path) -> bool:
    return path.suffix.lower() == ".prom"


def write(path: Path, text: str) -> None:
    """Write a file whole or not at all, so that no reader sees half of it. Make missing folders."""
    data = text.encode(errors="backslashreplace")
    try:
        if path.exists() and not path.is_file():  # /dev/stdout, for one, must not be replaced.
            path.write_bytes(data)
        else:
            _replace(path.resolve(), data)
    except OSError as error:
        if not os_errors.is_from_system(error):
            raise
        raise OSError(error.errno, error.strerror, str(path)) from None


def _replace(target: Path, data: bytes) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".gpumicro-{os.urandom(6).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        with os_errors.ignored():
            shutil.copymode(target, draft)
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def to_csv(records: Sequence[Mapping[str, object]], path: PathLike | None) -> str:
    """Return the records as CSV, and also write that to `path` if one is given."""

    def cell(value: object) -> object:
        if isinstance(value, str) and value.lstrip().startswith(_FORMULA):
            return f"'{value}"  # A spreadsheet would otherwise run it as a formula.
        return value

    out = io.StringIO()
    writer = csv.writer(out)
    if records:
        writer.writerow(map(cell, records[0]))
    writer.writerows(map(cell, record.values()) for record in records)
    if path is not None:
        write(as_target(path), out.getvalue())
    return out.getvalue()
