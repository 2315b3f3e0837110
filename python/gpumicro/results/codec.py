"""Converts results to and from the JSON data of a saved file, by the types of their fields.

docs/reports.md describes the format.

A fleet's reports hold millions of objects. For speed, every decoder therefore takes a whole list of
values of one type, such as the `status` of every row, and checks them all at once.
"""

import dataclasses
import functools
import itertools
import json
import math
import types
import typing
from collections.abc import Callable
from operator import itemgetter
from typing import Any, Literal, NoReturn, TypeVar, cast

from gpumicro.results.bandwidth import Bandwidth, Dot
from gpumicro.results.link import Link
from gpumicro.results.record import TYPE_KEY, Record, plain
from gpumicro.results.verification import Verification
from gpumicro.values import parameters
from gpumicro.values.units import MIB, format_size
from gpumicro.values.wording import show

FORMAT = "gpumicro-report"
VERSION = 2  # docs/development.md says which changes need a new version.
HEADER: dict[str, Any] = {"format": FORMAT, "version": VERSION}
MOST_BYTES = 128 * MIB  # This is twice the size of doctor's report of 72 GPUs.

R = TypeVar("R", bound=Record)

# Returns a result for each value. A decoder that only checks its values returns the same list.
_Decoder = Callable[[list[Any]], list[Any]]

_LARGEST = 1 << 100
_HEXADECIMAL_FIELDS = ("expected", "found")  # BadWord.to_dict says why they are text.


class Mismatch(ValueError):
    """Some data does not fit its field. `where` leads to it from the outermost object."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem)
        self.where = ""

    def __str__(self) -> str:
        return f"{self.where.lstrip('.') or 'it'} {self.args[0]}"


def encode(value: object) -> Any:
    """Return what `to_dict` does, without the derived values and the fields at their defaults."""
    if isinstance(value, tuple):
        return [encode(item) for item in value]
    if isinstance(value, dict):
        return {str(key): encode(item) for key, item in value.items()}
    if not isinstance(value, Record):
        return plain(value)
    data: dict[str, Any] = {TYPE_KEY: value._type} if value._type else {}
    for name, default in _defaults(cast(Any, type(value))).items():
        item = getattr(value, name)
        if name in _HEXADECIMAL_FIELDS:
            data[name] = f"{item:#018x}"
        elif name == "parameters":
            data[name] = encode(parameters.storable(item))
        elif type(item) is not type(default) or item != default:
            data[name] = encode(item)
    return data


def decode(cls: type[R], data: object, *, strict: bool = False) -> R:
    """Build a result from what `encode` or `to_dict` gave, or raise Mismatch.

    Derived values are skipped. So are unknown keys, which a later release may have added, unless
    `strict` is set.
    """
    return cast(R, _decoder(cast(Any, cls), strict)([data])[0])


def as_text(data: dict[str, Any]) -> str:
    return json.dumps(data, separators=(",", ":"), allow_nan=False) + "\n"


def loadable_text(result: Record) -> str:
    """Return the text of a result's file. Raise ValueError if that could not be opened again."""
    data = HEADER | encode(result)
    try:
        decode(type(result), data)
    except Mismatch as mismatch:
        raise ValueError(f"the result cannot be saved: {mismatch}") from None
    text = as_text(data)
    if len(text) > MOST_BYTES:
        raise ValueError(
            f"a saved result must be at most {format_size(MOST_BYTES)}, got"
            f" {format_size(len(text))}: take fewer samples or points"
        )
    return text


@functools.cache
def _defaults(cls: Any) -> dict[str, object]:
    """Return the default of each field, or dataclasses.MISSING where it has none."""
    return {
        field.name: field.default if _has_no_factory(field) else cast(Any, field).default_factory()
        for field in dataclasses.fields(cls)
    }


def _has_no_factory(field: "dataclasses.Field[Any]") -> bool:
    return field.default_factory is dataclasses.MISSING


@functools.cache
def _decoder(hint: Any, strict: bool) -> _Decoder:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if hint in _SCALARS:
        return _SCALARS[hint]
    if origin is Literal:
        return _literal(arguments)
    if origin in (typing.Union, types.UnionType):
        return _union(arguments, strict)
    if origin is tuple:
        length = None if arguments[1] is ... else len(arguments)
        return _tuple(_decoder(arguments[0], strict), length)
    if origin is list:  # It stands for a numpy array.
        return _arrays
    if origin is dict:
        return _mapping(_decoder(arguments[1], strict))
    return _record(hint, strict)


def _refuse(wanted: str, value: object) -> NoReturn:
    raise Mismatch(f"must be {wanted}, got {show(value)}")


def _require_types(values: list[Any], allowed: set[type], wanted: str) -> list[Any]:
    if not set(map(type, values)) <= allowed:
        _refuse(wanted, next(value for value in values if type(value) not in allowed))
    return values


def _numbers(values: list[Any], allowed: set[type], wanted: str) -> list[Any]:
    for value in set(_require_types(values, allowed, wanted)):
        if not abs(value) < _LARGEST:  # This refuses NaN too.
            _refuse(wanted, value)
    return values


_SCALARS: dict[type, _Decoder] = {
    str: lambda values: _require_types(values, {str}, "text"),
    bool: lambda values: _require_types(values, {bool}, "true or false"),
    int: lambda values: _numbers(values, {int}, "a whole number"),
    float: lambda values: _numbers(values, {int, float}, "a number"),
}


def _samples(values: list[Any]) -> list[Any]:
    wanted = "a list of times above 0"
    times = list(itertools.chain.from_iterable(_require_types(values, {list}, wanted)))
    _numbers(times, {int, float}, wanted)
    if not all(values) or min(times, default=1) <= 1e-15 or max(times, default=0) >= 1e12:
        raise Mismatch(f"must be {wanted}")
    return values


def _arrays(values: list[Any]) -> list[Any]:
    """A gap in a series is NaN, which is saved as null."""
    wanted = "a list of numbers"
    items = itertools.chain.from_iterable(_require_types(values, {list}, wanted))
    _numbers([item for item in items if item is not None], {int, float}, wanted)
    return values


def _ceilings(values: list[Any], strict: bool) -> list[Any]:
    """A Latency can hold a Bandwidth, which holds a Latency. So this decoder is looked up late."""
    for value in values:
        latency = value.get("latency") if isinstance(value, dict) else None
        if isinstance(latency, dict) and latency.get("ceiling") is not None:
            raise Mismatch("cannot have a ceiling of its own")
    return _decoder(cast(Any, Bandwidth | None), strict)(values)


def _parameters(values: list[Any]) -> list[Any]:
    return list(map(parameters.storable, _require_types(values, {dict}, "an object")))


def _dot_products(values: list[Any]) -> list[Any]:
    """A dot product can be any float. One that is not finite is saved as null."""
    _require_types(values, {int, float, types.NoneType}, "a number")
    return [math.nan if value is None else value for value in values]


def _hexadecimal(values: list[Any]) -> list[Any]:
    words = []
    for text in _require_types(values, {str}, "a word in hexadecimal"):
        try:
            words.append(int(text[:18], 16))
        except ValueError:
            _refuse("a word in hexadecimal", text)
    return words


def _literal(options: tuple[str, ...]) -> _Decoder:
    wanted = f"one of {', '.join(options)}"

    def decode_literals(values: list[Any]) -> list[Any]:
        if unknown := set(_require_types(values, {str}, wanted)).difference(options):
            _refuse(wanted, min(unknown))
        return values

    return decode_literals


def _union(members: tuple[Any, ...], strict: bool) -> _Decoder:
    classes = [member for member in members if member is not types.NoneType]
    decode_members = _decoder(classes[0], strict) if len(classes) == 1 else _tagged(classes, strict)
    if len(classes) == len(members):
        return decode_members

    def decode_optionals(values: list[Any]) -> list[Any]:
        if None not in values:
            return decode_members(values)
        decoded = iter(decode_members([value for value in values if value is not None]))
        return [None if value is None else next(decoded) for value in values]

    return decode_optionals


def _tagged(classes: list[type[Record]], strict: bool) -> _Decoder:
    """Return a decoder that picks one of the classes, or a subclass, by each value's type tag."""
    by_tag: dict[str, _Decoder] = {}
    for cls in classes:
        for candidate in (cls, *cls.__subclasses__()):
            by_tag.setdefault(str(candidate._type), _decoder(cast(Any, candidate), strict))
    check_tags = _literal(tuple(by_tag))

    def decode_tagged(values: list[Any]) -> list[Any]:
        tags = [value.get(TYPE_KEY) for value in _require_types(values, {dict}, "an object")]
        _decode_at(TYPE_KEY, check_tags, tags)
        decoded = {
            tag: iter(by_tag[tag]([value for value in values if value[TYPE_KEY] == tag]))
            for tag in set(tags)
        }
        return [next(decoded[tag]) for tag in tags]

    return decode_tagged


def _tuple(decode_items: _Decoder, length: int | None) -> _Decoder:
    wanted = f"a list of {length}" if length else "a list"

    def decode_tuples(values: list[Any]) -> list[Any]:
        for value in _require_types(values, {list}, wanted):
            if length not in (None, len(value)):
                _refuse(wanted, value)
        try:
            items = iter(decode_items(list(itertools.chain.from_iterable(values))))
        except Mismatch:
            for value in values:  # Go through them one at a time, to learn which is at fault.
                for index, item in enumerate(value):
                    _decode_at(index, decode_items, [item])
            raise
        return [tuple(itertools.islice(items, len(value))) for value in values]

    return decode_tuples


def _mapping(decode_items: _Decoder) -> _Decoder:
    def decode_mappings(values: list[Any]) -> list[Any]:
        return [
            {key: _decode_at(key, decode_items, [item])[0] for key, item in value.items()}
            for value in _require_types(values, {dict}, "an object")
        ]

    return decode_mappings


def _record(cls: Any, strict: bool) -> _Decoder:
    # The annotation of an array names numpy, which its module imports only for type checkers.
    stand_ins = {"NDArray": list, "np": types.SimpleNamespace(float64=float)}
    hints = typing.get_type_hints(cls, localns=stand_ins | {"Bandwidth": Bandwidth})
    special: dict[str, _Decoder] = {"samples_s": _samples, "parameters": _parameters}
    if cls is Dot:
        special["value"] = _dot_products
    special["ceiling"] = functools.partial(_ceilings, strict=strict)
    special |= dict.fromkeys(_HEXADECIMAL_FIELDS, _hexadecimal)
    fields = dataclasses.fields(cls)
    decoders = {f.name: special.get(f.name) or _decoder(hints[f.name], strict) for f in fields}
    required = {name for name, default in _defaults(cls).items() if default is dataclasses.MISSING}
    factories = {f.name: cast(Any, f).default_factory for f in fields if not _has_no_factory(f)}

    def decode_records(values: list[Any]) -> list[Any]:
        objects = list(map(dict, _require_types(values, {dict}, "an object")))  # These are copies.
        for key in sorted(required.union(*objects)):
            try:
                holders, column = objects, list(map(itemgetter(key), objects))
            except KeyError:
                if key in required:
                    raise Mismatch(f"lacks {key!r}") from None
                holders = [each for each in objects if key in each]
                column = list(map(itemgetter(key), holders))
            if key not in decoders:
                if key == TYPE_KEY and cls._type:
                    _decode_at(key, _literal((cls._type,)), column)
                elif strict and key not in cls._derived:
                    raise Mismatch(f"has the unknown field {show(key)}")
                for holder in holders:
                    del holder[key]
            elif (decoded := _decode_at(key, decoders[key], column)) is not column:
                for holder, item in zip(holders, decoded, strict=True):
                    holder[key] = item
        for name, factory in factories.items():
            for each in objects:
                each.setdefault(name, factory())
        return _instances(cls, objects)

    def decode_each_run_once(values: list[Any]) -> list[Any]:
        """Neighbouring rows often have equal links and verifications, which can share an object."""
        runs = [list(run) for _, run in itertools.groupby(values)]
        records = decode_records([run[0] for run in runs])
        return [record for record, run in zip(records, runs, strict=True) for _ in run]

    return decode_each_run_once if cls in (Link, Verification) else decode_records


def _instances(cls: Any, fields_of_each: list[dict[str, Any]]) -> list[Any]:
    """Make objects of a class without its __init__, as pickle does. That is slow if it is frozen.

    A field that is absent falls back on the class's attribute, which is the field's default.
    """
    records = list(map(object.__new__, [cls] * len(fields_of_each)))
    for record, fields in zip(records, fields_of_each, strict=True):
        object.__setattr__(record, "__dict__", fields)
    if hasattr(cls, "__post_init__"):
        try:
            for record in records:
                record.__post_init__()
        except ValueError as error:
            raise Mismatch(f"is not valid: {error}") from None
    return records


def _decode_at(key: str | int, decoder: _Decoder, values: list[Any]) -> list[Any]:
    """Decode the values of one key or index, and name that in any Mismatch."""
    try:
        return decoder(values)
    except Mismatch as mismatch:
        step = f"[{key}]" if isinstance(key, int) else f".{key[:40]}"
        mismatch.where = step + mismatch.where
        raise
