"""Counts, lists and callers' values, as they are written in messages."""

import numbers
from collections import Counter
from collections.abc import Iterable

_MOST_LISTED = 8
_LONGEST_VALUE = 60


def show(value: object) -> str:
    """Return a caller's value for an error message: short, and with no control characters."""
    if isinstance(value, int) and value.bit_length() > 128:
        return f"a number of {value.bit_length()} bits"
    if value is None or isinstance(value, str | numbers.Number):
        text = repr(value)
        if len(text) > _LONGEST_VALUE:
            return f"{text[: _LONGEST_VALUE - 3]}..."
        return text
    return f"an object of type {type(value).__name__}"


def counted(number: int, noun: str, plural: str | None = None) -> str:
    """Return the number with its noun, as in "1 GPU" or "1,024 GPUs"."""
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {plural or noun + 's'}"


def listed(names: Iterable[str]) -> str:
    """Join the first few distinct names with commas, and say how many more there are."""
    distinct = list(dict.fromkeys(names))
    text = ", ".join(distinct[:_MOST_LISTED])
    if len(distinct) > _MOST_LISTED:
        text += f" and {len(distinct) - _MOST_LISTED} more"
    return text


def numbered(names: Iterable[str]) -> list[str]:
    """Return the names, with a number after each repeat, as in "a", "a (2)". No two are equal."""
    uses: Counter[str] = Counter()
    distinct: dict[str, None] = {}
    for name in names:
        candidate = name
        while candidate in distinct:
            uses[name] += 1
            candidate = f"{name} ({uses[name] + 1})"
        distinct[candidate] = None
    return list(distinct)


def capitalized(text: str) -> str:
    """Raise the first letter. Unlike str.capitalize, this leaves "GPU" as it is."""
    return text[:1].upper() + text[1:]
