"""Checks of plain arguments. Each refusal says what was wanted and what arrived."""

import numbers
from collections.abc import Iterable

from gpumicro.results.units import show


def choice(name: str, value: object, options: Iterable[str]) -> str:
    options = tuple(options)
    if not (isinstance(value, str) and value in options):
        kind = ValueError if isinstance(value, str) else TypeError
        raise kind(f"{name} must be one of {', '.join(map(repr, options))}, got {show(value)}")
    return value


def integer(name: str, value: object, least: int, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, got {show(value)}")
    if not least <= int(value) <= most:
        raise ValueError(f"{name} must be from {least} to {most:,}, got {show(value)}")
    return int(value)


def flag(name: str, value: object) -> bool:
    if not (isinstance(value, bool) or getattr(value, "dtype", None) == "bool"):
        raise TypeError(f"{name} must be True or False, got {show(value)}")
    return bool(value)


def duration(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number of seconds, got {show(value)}")
    if not 0 < float(value) < float("inf"):
        raise ValueError(f"{name} must be a finite number of seconds above 0, got {show(value)}")
    return float(value)
