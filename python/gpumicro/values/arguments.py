"""Checks of plain arguments. Each refusal says what was wanted and what arrived."""

import numbers
from collections.abc import Iterable
from typing import cast

from gpumicro.values.wording import show

_HUGE = 1e100
_MOST_GPUS = 1024


def choice(name: str, value: object, options: Iterable[str]) -> str:
    options = tuple(options)
    if isinstance(value, str) and value in options:
        return value
    message = f"{name} must be one of {', '.join(map(repr, options))}, got {show(value)}"
    if isinstance(value, str):
        raise ValueError(message)
    raise TypeError(message)


def integer(name: str, value: object, least: int, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, got {show(value)}")
    if not least <= int(value) <= most:
        raise ValueError(f"{name} must be from {least} to {most:,}, got {show(value)}")
    return int(value)


def gpu_count(name: str, value: object) -> int | None:
    return None if value is None else integer(name, value, 1, _MOST_GPUS)


def flag(name: str, value: object) -> bool:
    if not (isinstance(value, bool) or getattr(value, "dtype", None) == "bool"):
        raise TypeError(f"{name} must be True or False, got {show(value)}")
    return bool(value)


def duration(name: str, value: object) -> float:
    return amount(name, value, "seconds")


def amount(name: str, value: object, unit: str, *, or_zero: bool = False) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number of {unit}, got {show(value)}")
    number = cast(float, value)
    if not (0 < number < _HUGE or (or_zero and number == 0)):
        least = "from 0 up" if or_zero else "above 0"
        raise ValueError(f"{name} must be a finite number of {unit} {least}, got {show(value)}")
    return float(value)


def share(name: str, value: object) -> float:
    message = f"{name} must be from 0 to below 1, such as 0.01 for 1%, got {show(value)}"
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(message)
    if not 0 <= cast(float, value) < 1:
        raise ValueError(message)
    return float(value)


def dtype_name(dtype: object, options: Iterable[str]) -> str:
    """Return the name of a dtype that was given by name, or as a type of torch, numpy or cupy."""
    name = getattr(dtype, "__name__", None) or str(dtype)
    return choice("dtype", name.removeprefix("torch."), options)
