"""What every result shares: comparison by value, strict JSON, and the way to its views."""

import dataclasses
import math
import os
from collections.abc import Mapping
from pathlib import Path
from types import FunctionType
from typing import Any, ClassVar, Protocol

from gpumicro.values import files
from gpumicro.values.files import PathLike

TYPE_KEY = "type"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Record:
    """The base of every result class."""

    _type: ClassVar[str | None] = None  # The tag by which a reader of the JSON knows the class.
    _derived: ClassVar[tuple[str, ...]] = ()  # The properties that to_dict() includes.

    def to_dict(self) -> dict[str, Any]:
        """Return the result as data that `json.dumps` takes. NaN and infinity become None."""
        names = (*self._derived, *(field.name for field in dataclasses.fields(self)))
        data = {name: plain(getattr(self, name)) for name in names}
        return {TYPE_KEY: self._type} | data if self._type else data

    def _repr_html_(self) -> str:
        return views().as_html(self)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash(repr(self))


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Tabular(Record):
    """A result that prints as a table."""

    def __str__(self) -> str:
        return views().as_text(self)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Pictured(Record):
    """A result that can be drawn."""

    def plot(self, ax: Any = None) -> Any:
        """Draw the result on `ax`, or on new axes. Return the matplotlib Figure."""
        return views().as_picture(self, ax)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Saveable(Record):
    """A result that can be the whole content of a file."""

    def save(self, path: PathLike) -> Path:
        """Write the result as JSON, which `load` opens.

        A path that ends in .html gets a page. "{host}" in the path stands for this machine's name.
        Return the path written.
        """
        from gpumicro.results import codec  # It imports the classes that derive from this one.

        target = files.for_host(path, os.uname().nodename)
        if target.suffix.lower() in files.OTHER_FORMATS:
            raise ValueError(f"the path must name a .json or .html file, got {target.suffix}")
        text = views().as_page(self) if files.is_page(target) else codec.loadable_text(self)
        files.write(target, text)
        return target


class Views(Protocol):
    def as_text(self, result: Record) -> str: ...
    def as_html(self, result: Record) -> str: ...
    def as_page(self, result: Record) -> str: ...
    def as_metrics(self, report: Any) -> str: ...
    def as_picture(self, result: Record, ax: Any) -> Any: ...


def views() -> Views:
    """Return the renderer. This is the only import from a higher layer, so it is made late."""
    from gpumicro.render import views

    return views


def plain(value: object) -> Any:
    """Return any value as JSON data. A value that JSON cannot hold becomes its text."""
    if isinstance(value, Record):
        return value.to_dict()
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
        listed = value.tolist()
        return str(value) if type(listed) is type(value) else plain(listed)  # As for a longdouble.
    return value.__name__ if isinstance(value, FunctionType) else str(value)
