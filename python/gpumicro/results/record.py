"""What every result shares: comparison by value, and strict JSON."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, ClassVar


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Record:
    _derived: ClassVar[tuple[str, ...]] = ()  # properties that to_dict() includes

    def to_dict(self) -> dict[str, Any]:
        """The result as plain data that `json.dumps` takes. NaN and infinity become None."""
        names = (*self._derived, *(field.name for field in dataclasses.fields(self)))
        return {name: plain(getattr(self, name)) for name in names}

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash(repr(self))


def plain(value: object) -> Any:
    """Any value as JSON data. What JSON has no form for becomes its text."""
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
        return plain(value.tolist())
    return str(value)
