"""The parameters of a sweep: which of them vary, which are sizes, and how they are written."""

from typing import Any

from gpumicro.results.latency import Latency
from gpumicro.results.sweep import Sweep
from gpumicro.values import parameters
from gpumicro.values.units import MIB, format_size

_LONGEST_VALUE = 40
_MOST_BUFFERS = 3  # A kernel such as an addition moves this many buffers of its size.


def varying(sweep: Sweep) -> list[str]:
    """Return the parameters that take more than one value, or all of them if none does."""
    if not sweep.points:
        return []
    names = list(dict.fromkeys(name for point in sweep.points for name in point.parameters))
    return [name for name in names if len(set(map(str, values(sweep, name)))) > 1] or names


def values(sweep: Sweep, name: str) -> list[Any]:
    """Return the value of a parameter at each point."""
    given = ({name: point.parameters.get(name, "")} for point in sweep.points)
    return [parameters.storable(each)[name] for each in given]


def counts_bytes(sweep: Sweep, name: str) -> bool:
    """Whether a parameter is a size in bytes.

    A caller's own `size` may count elements or rows. It is taken for bytes only if the traffic of
    the timing fits that or, where the traffic is unknown, if it is too large to be a dimension.
    """
    if name != "size":
        return parameters.is_size(name)
    results = zip(values(sweep, name), (point.result for point in sweep.points), strict=True)
    measured = [(size, result) for size, result in results if type(size) is int and result]
    if not measured:
        return any(type(size) is str for size in values(sweep, name))
    size, result = max(measured, key=lambda pair: pair[0])
    if size == result.size:
        return True
    if isinstance(result, Latency) and result.nbytes:
        return 1 <= round(result.nbytes / max(size, 1)) <= _MOST_BUFFERS
    return size >= MIB


def texts(sweep: Sweep, name: str) -> list[str]:
    """Return the value of a parameter at each point as text, with sizes as in "4 MiB"."""
    given = values(sweep, name)
    exact = [str(value) for value in given]
    if counts_bytes(sweep, name):
        sizes = [format_size(value) if type(value) is int else str(value) for value in given]
        if len(set(sizes)) == len(set(exact)):  # Rounding must not make two sizes look the same.
            exact = sizes
    return list(map(_shortened, exact))


def point_names(sweep: Sweep) -> list[str]:
    """Name each point by the parameters that vary, as in "size=4 MiB, cold=False"."""
    columns = {name: texts(sweep, name) for name in varying(sweep)}
    return [
        ", ".join(f"{name}={columns[name][at]}" for name in columns if name in point.parameters)
        for at, point in enumerate(sweep.points)
    ]


def _shortened(text: str) -> str:
    text = " ".join(text.split())
    if len(text) <= _LONGEST_VALUE:
        return text
    kept = _LONGEST_VALUE // 2
    return f"{text[: kept - 1]}…{text[-kept:]}"
