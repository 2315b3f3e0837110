"""A sweep's parameters, which can be any of a caller's values, as they are saved and matched."""

import contextlib
import enum
import functools
import json
import math
import re
from collections.abc import Mapping, Set
from typing import Any

from gpumicro.values.units import parse_size

_DEEPEST = 8  # A list may even contain itself.
_LONGEST_ARRAY = 16  # A numpy array with more elements than this is data, and not a setting.
_ADDRESS = re.compile(r"(?: at )?\b0x[0-9a-f]{8,}\b")


def storable(parameters: Mapping[str, object]) -> dict[str, Any]:
    """Return the parameters as values that JSON can hold, and that are the same in every process.

    Numbers and text stay as they are, and a list becomes a tuple. A function or a class becomes its
    name, an array its type and shape, and anything else its text.
    """
    return {name: _storable(value, _DEEPEST) for name, value in parameters.items()}


def as_keys(parameters: Mapping[str, object]) -> dict[str, str]:
    """Return a text for each parameter. Two values have the same text if they mean the same."""
    keys = {}
    for name, value in storable(parameters).items():
        meaning = value
        if isinstance(value, str) and is_size(name):
            with contextlib.suppress(ValueError):  # The caller's sizes may be "small" and "large".
                meaning = parse_size(value, least=0)
        elif isinstance(value, float) and value.is_integer():
            meaning = int(value)
        keys[name] = json.dumps(meaning, sort_keys=True)
    return keys


def is_size(name: str) -> bool:
    """Whether a parameter's name says that it may be a size in bytes."""
    return name in ("size", "bytes", "nbytes") or name.endswith("_bytes")


def _storable(value: Any, depth: int) -> Any:
    if depth == 0:
        return "..."
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, Mapping):
        return {str(key): _storable(item, depth - 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return tuple(_storable(item, depth - 1) for item in value)
    if isinstance(value, Set):  # The order of a set differs from one process to the next.
        return tuple(sorted((_storable(item, depth - 1) for item in value), key=repr))
    if isinstance(value, functools.partial):
        arguments = [str(_storable(item, depth - 1)) for item in value.args]
        arguments += [f"{key}={_storable(item, depth - 1)}" for key, item in value.keywords.items()]
        return f"{_storable(value.func, depth - 1)}({', '.join(arguments)})"
    if isinstance(name := getattr(value, "__name__", None), str):
        return name
    if hasattr(value, "dtype") and isinstance(getattr(value, "shape", None), tuple):
        if type(value).__module__ == "numpy" and value.size <= _LONGEST_ARRAY:
            return _storable(value.tolist(), depth - 1)
        return f"{value.dtype}{list(value.shape)}"
    return _ADDRESS.sub("", str(value))
