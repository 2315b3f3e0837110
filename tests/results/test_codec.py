import copy
import dataclasses
import json
import random
import types
import typing

import pytest

import gpumicro as gm
from example_results import BAD, COPY, FIELDS, GOOD, TIMES
from gpumicro.results.codec import Mismatch, decode, encode
from gpumicro.results.record import Record

# Fields for which not every value of their type is valid.
_CONSTRAINED = {
    (gm.Latency, "samples_s"): lambda rng: [rng.uniform(1e-9, 9) for _ in range(rng.randint(1, 4))],
    (gm.Latency, "items"): lambda rng: rng.randint(1, 3),
    (gm.Latency, "steady_s"): lambda rng: rng.choice([None, 2e-5]),
    (gm.Latency, "ceiling"): lambda rng: rng.choice([None, COPY]),
    (gm.Bandwidth, "verification"): lambda rng: GOOD,
    (gm.Dot, "verification"): lambda rng: GOOD,
    (gm.Soak, "verification"): lambda rng: GOOD,
    (gm.Soak, "bad_transfers"): lambda rng: 0,
    (gm.BadWord, "expected"): lambda rng: rng.getrandbits(64),
    (gm.BadWord, "found"): lambda rng: rng.choice([0, 2**64 - 1]),
}
_SCALARS = {
    bool: [True, False],
    int: [0, 1, -1, 4096, 2**64],
    float: [0.0, 0.1, -2.5, 1e-300, 1e20],
    str: ["", "cuda:0", "type", 'a "quoted"\nµs'],
}


def random_value(hint, rng):
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if hint is types.NoneType:
        return None
    if hint in _SCALARS:
        return rng.choice(_SCALARS[hint])
    if origin is typing.Literal:
        return rng.choice(arguments)
    if origin in (typing.Union, types.UnionType):
        if gm.Latency in arguments:  # A field for any kind of result takes a Dot too.
            arguments += (gm.Dot,)
        return random_value(rng.choice(arguments), rng)
    if origin is tuple:
        length = rng.randrange(4) if arguments[1] is ... else len(arguments)
        return tuple(random_value(arguments[0], rng) for _ in range(length))
    if origin is list:  # The arrays of one result must have one length.
        return [rng.uniform(1, 9) for _ in range(3)]
    if origin is dict:
        return {key: random_value(arguments[1], rng) for key in rng.sample("abc", rng.randrange(3))}
    return random_record(hint, rng)


def random_record(cls, rng):
    """Return a result made from its fields' types, so that any new field is covered too."""
    stand_ins = {"NDArray": list, "np": types.SimpleNamespace(float64=float)}
    hints = typing.get_type_hints(cls, localns=stand_ins | {"Bandwidth": gm.Bandwidth})
    values = {}
    for field in dataclasses.fields(cls):
        if field.default is not dataclasses.MISSING and rng.random() < 0.3:
            continue
        if constrained := _CONSTRAINED.get((cls, field.name)):
            values[field.name] = constrained(rng)
        else:
            values[field.name] = random_value(hints[field.name], rng)
    return cls(**values)


def exactly(value):
    """Return every field with its type. Comparing results would take a list for a tuple."""
    if isinstance(value, Record):
        fields = dataclasses.fields(value)
        return type(value), {field.name: exactly(getattr(value, field.name)) for field in fields}
    if isinstance(value, tuple):
        return tuple(map(exactly, value))
    if hasattr(value, "tolist"):
        return type(value), value.tolist()
    return type(value), value


def through_json(data):
    return json.loads(json.dumps(data, allow_nan=False))


@pytest.mark.parametrize("seed", range(40))
def test_any_report_comes_back_as_it_was(seed):
    report = random_record(gm.Report, random.Random(seed))
    data = through_json(encode(report))
    untouched = copy.deepcopy(data)
    assert exactly(decode(gm.Report, data)) == exactly(report)
    assert data == untouched


@pytest.mark.parametrize("result", [None, TIMES, COPY, gm.Dot(**FIELDS, value=1.5, n=1, dtype="")])
def test_what_to_dict_gives_can_be_decoded_too(result):
    row = gm.Row(device="cpu", name="", status="ok", result=result, verification=BAD)
    assert exactly(decode(gm.Row, through_json(row.to_dict()))) == exactly(row)


def test_defaults_and_derived_values_are_not_saved():
    assert set(encode(TIMES)) == {"type", "device", "method", "samples_s"}


def test_a_field_of_a_later_release_is_skipped():
    assert vars(decode(gm.Verification, encode(GOOD) | {"later": [1]})).keys() <= vars(GOOD).keys()


def test_absent_fields_do_not_share_one_mutable_default():
    first, second = (decode(gm.Verification, encode(GOOD)) for _ in range(2))
    assert first.kinds == {}
    assert first.kinds is not second.kinds


class TestOneWrongRowOfMany:
    """All the rows are decoded together, so finding the one at fault takes a second look."""

    ROWS = 50

    @pytest.fixture
    def data(self):
        link = gm.Link(kind="pcie", width=16)
        result = dataclasses.replace(COPY, latency=dataclasses.replace(TIMES, link=link))
        full = gm.Row(device="cpu", name="", status="ok", result=result, verification=BAD)
        others = [
            gm.Row(device="cpu", name="", status="failed"),
            gm.Row(device="cpu", name="", status="ok", result=TIMES),
        ]
        rows = [full] * self.ROWS
        rows[1:3] = rows[20:22] = others  # So that a row's place among its like is not its index.
        report = dataclasses.replace(
            random_record(gm.Report, random.Random(0)), results=tuple(rows)
        )
        return through_json(encode(report))

    @pytest.mark.parametrize("index", [0, 37, ROWS - 1])
    @pytest.mark.parametrize(
        ("keys", "wrong", "where"),
        [
            (["status"], "fine", ".status"),
            (["device"], 7, ".device"),
            (["transfers"], True, ".transfers"),
            (["code"], 1 << 100, ".code"),
            (["options"], {"size": 1}, ".options.size"),
            (["result"], [], ".result"),
            (["result", "type"], "speed", ".result.type"),
            (["result", "peak_gbps"], float("nan"), ".result.peak_gbps"),
            (["result", "latency", "samples_s"], [], ".result.latency.samples_s"),
            (["result", "latency", "samples_s", 1], 0, ".result.latency.samples_s"),
            (["result", "latency", "items"], 0, ".result.latency"),
            (["result", "latency", "warnings"], ["a", None], ".result.latency.warnings[1]"),
            (["result", "latency", "link", "width"], "16", ".result.latency.link.width"),
            (["verification", "examples", 0, "found"], "zz", ".verification.examples[0].found"),
        ],
    )
    def test_a_wrong_value_is_named_by_its_index_and_keys(self, data, index, keys, wrong, where):
        holder = data["results"][index]
        for key in keys[:-1]:
            holder = holder[key]
        holder[keys[-1]] = wrong
        with pytest.raises(Mismatch) as raised:
            decode(gm.Report, data)
        assert raised.value.where == f".results[{index}]{where}"
        assert str(raised.value).startswith(f"results[{index}]{where} ")

    def test_a_missing_key_is_named_with_its_row(self, data):
        del data["results"][37]["result"]["size"]
        with pytest.raises(Mismatch, match="'size'") as raised:
            decode(gm.Report, data)
        assert raised.value.where == ".results[37].result"

    def test_of_two_wrong_rows_the_first_is_named(self, data):
        data["results"][9]["status"] = data["results"][37]["device"] = None
        with pytest.raises(Mismatch) as raised:
            decode(gm.Report, data)
        assert raised.value.where == ".results[9].status"
