"""Single results in files of their own. Those in reports/results/ are promises: never edit them."""

import enum
import functools
import json
import math
import os
import socket
from dataclasses import replace

import numpy as np
import pytest

import gpumicro as gm
from example_results import BAD, COPY, FIELDS
from gpumicro.results import codec
from json_trees import changed, leaves
from made_up_timings import call, steady_call, sweep_of
from paths import SAVED_RESULTS

FILES = sorted(SAVED_RESULTS.glob("v*.json"))
every_file = pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
MATRIX = gm.load(SAVED_RESULTS / "v2-matrix-simulated.json")


def test_there_is_a_file_of_each_class():
    classes = {type(gm.load(path)) for path in FILES}
    assert classes == {gm.Latency, gm.Bandwidth, gm.Dot, gm.Sweep, gm.Matrix}


@every_file
def test_a_file_opens_whole(path):
    loaded = dict(leaves(gm.load(path).to_dict()))
    for where, value in leaves(json.loads(path.read_text())):
        if where not in (("format",), ("version",)) and not isinstance(value, dict | list):
            assert loaded[where] == value


@every_file
def test_a_file_can_be_shown_and_saved_again(path, command, tmp_path):
    result = gm.load(path)
    done = command("show", str(path), "--json", "-o", str(tmp_path / "again.json"))
    assert json.loads(done.stdout) == result.to_dict()
    assert gm.load(tmp_path / "again.json") == result
    assert command("show", str(path), "-o", str(tmp_path / "a.html")).stdout.strip()
    assert "<table" in (tmp_path / "a.html").read_text()
    (tmp_path / "printed.json").write_text(done.stdout)
    with pytest.raises(gm.ReportError, match="what --json prints"):
        gm.load(tmp_path / "printed.json")


@every_file
def test_any_wrong_value_is_refused_or_can_be_shown_and_compared(path, tmp_path):
    data, file, outcomes = json.loads(path.read_text()), tmp_path / "a.json", set()
    by_kind = {tuple(k for k in where if isinstance(k, str)): where for where, _ in leaves(data)}
    for where in list(by_kind.values())[1:]:
        for value in (None, 0, -1, "x", [], {}, 1e300):
            file.write_text(json.dumps(changed(data, where, value)))
            try:
                result = gm.load(file)
            except gm.ReportError:
                outcomes.add("refused")
                continue
            outcomes.add("opened")
            assert str(result), where
            assert result._repr_html_(), where
            if not isinstance(result, gm.Matrix):
                assert str(gm.compare(baseline=path, new=file)), where
    assert outcomes == {"refused", "opened"}


def test_a_timing_keeps_its_ceiling(tmp_path):
    timing = steady_call(20, 25, ceiling=COPY, ceiling_s=20e-6)
    assert gm.load(timing.save(tmp_path / "a.json")) == timing


@pytest.mark.parametrize("value", [math.nan, 1e300])
def test_a_dot_product_may_have_any_value(value, tmp_path):
    dot = gm.Dot(**FIELDS, value=value, n=1, dtype="float64")
    assert gm.load(dot.save(tmp_path / "a.json")) == dot


class Layout(enum.IntEnum):
    ROWS = 1


class Model:
    pass


def endless_list():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: "1MiB", "1MiB"),
        (lambda: None, None),
        (lambda: np.int64(3), 3),
        (lambda: np.True_, True),
        (lambda: math.inf, "inf"),
        (lambda: [1, (np.float32(0.5), "a")], (1, (0.5, "a"))),
        (lambda: {"b", "a"}, ("a", "b")),
        (lambda: {"warps": (4,)}, {"warps": (4,)}),
        (lambda: np.float32, "float32"),
        (lambda: np.dtype("float32"), "float32"),
        (lambda: math.sqrt, "sqrt"),
        (lambda: functools.partial(round, ndigits=2), "round(ndigits=2)"),
        (lambda: Layout.ROWS, "Layout.ROWS"),
        (Model, f"<{__name__}.Model object>"),
        (lambda: np.random.default_rng().random((64, 64)), "float64[64, 64]"),
        (endless_list, (((((((("...",),),),),),),),)),
    ],
)
def test_any_parameter_comes_back_and_matches_a_fresh_one(make, expected, tmp_path):
    first, second = (gm.sweep(lambda x: call(10), x=[make()]) for _ in range(2))
    loaded = gm.load(first.save(tmp_path / "a.json"))
    value = loaded.points[0].parameters["x"]
    assert value == expected
    assert type(value) is type(expected)
    assert gm.compare(baseline=loaded, new=second).ok


def test_a_tensor_is_saved_as_its_type_and_shape(torch, tmp_path):
    def measured(length):
        return gm.sweep(lambda **_: call(10), x=torch.randn(length), dtype=[torch.bfloat16])

    path = measured(8).save(tmp_path / "a.json")
    expected = {"x": "torch.float32[8]", "dtype": "torch.bfloat16"}
    assert gm.load(path).points[0].parameters == expected
    assert gm.compare(baseline=path, new=measured(8)).ok
    assert not gm.compare(baseline=path, new=measured(9)).ok


def test_the_path_follows_the_conventions_of_a_reports(tmp_path):
    assert COPY.save(tmp_path / "new/{host}.json").stem == socket.gethostname()
    assert COPY.save(tmp_path / "a.HTML").read_text().startswith("<!doctype html")
    for name in ("a.csv", "a.prom", "a.png", "folder/"):
        with pytest.raises(ValueError, match="must name a"):
            COPY.save(f"{tmp_path}/{name}")
    assert sorted(os.listdir(tmp_path)) == ["a.HTML", "new"]


def test_a_failed_save_leaves_the_old_file_and_no_other(tmp_path, monkeypatch):
    path = COPY.save(tmp_path / "a.json")

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"a\.json"):
        call(1).save(path)
    with pytest.raises(ValueError, match="samples_s"):
        call(math.nan).save(path)
    monkeypatch.setattr(codec, "MOST_BYTES", 1000)
    with pytest.raises(ValueError, match="at most 1000 bytes"):
        call(1, count=1000).save(path)
    assert os.listdir(tmp_path) == ["a.json"]
    assert gm.load(path) == COPY


def with_first_cell(**fields):
    first, *others = MATRIX.cells
    return replace(MATRIX, cells=((replace(first[0], **fields), *first[1:]), *others))


def sweep_with(**fields):
    return gm.Sweep(points=(*sweep_of({1: call(1)}).points, gm.Point(**fields)))


@pytest.mark.parametrize(
    ("result", "words"),
    [
        (call(1, verification=BAD), "data was wrong"),
        (sweep_with(parameters={"size": 2}, result=call(1), verification=BAD), "data was wrong"),
        (sweep_with(parameters={"size": 2}), "either a result or a reason"),
        (sweep_with(parameters={"n": 2}, result=call(1)), "other parameters"),
        (with_first_cell(status="ok", result=COPY, verification=BAD), "data was wrong"),
        (with_first_cell(status="ok", result=None), "no figure"),
        (replace(MATRIX, cells=MATRIX.cells[:1]), "another shape"),
    ],
)
def test_a_result_that_contradicts_itself_is_damaged(result, words, tmp_path):
    (path := tmp_path / "a.json").write_text(json.dumps(codec.HEADER | codec.encode(result)))
    with pytest.raises(gm.ReportError, match=f"damaged result.*{words}"):
        gm.load(path)


@pytest.mark.parametrize(
    ("header", "words"),
    [
        ({"version": 1}, "damaged"),
        ({"version": 99, "type": "hologram"}, "upgrade gpumicro"),
        ({"type": "hologram"}, "type must be one of .* got 'hologram'"),
    ],
)
def test_another_version_or_type_is_refused(header, words, tmp_path):
    path = COPY.save(tmp_path / "a.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | header))
    with pytest.raises(gm.ReportError, match=words):
        gm.load(path)


@pytest.mark.parametrize(
    ("result", "status"),
    [
        (COPY, 0),
        (MATRIX, 0),
        (sweep_of({1: COPY}), 0),
        (sweep_of({1: COPY, 2: "no memory"}), 4),
        (sweep_with(parameters={"size": 2}, reason="wrong", verification=BAD), 1),
        (with_first_cell(status="corrupt", reason="wrong", verification=BAD), 1),
        (with_first_cell(status="not-run", reason="no time"), 4),
    ],
)
def test_show_exits_0_only_if_everything_was_measured(result, status, command, tmp_path):
    assert command("show", str(result.save(tmp_path / "a.json"))).exit_code == status


def test_show_refuses_the_formats_that_need_a_report(command, tmp_path):
    path = str(COPY.save(tmp_path / "a.json"))
    assert command("show", path, "--markdown").exit_code == 2
    assert command("show", path, "-o", str(tmp_path / "a.prom")).exit_code == 2
