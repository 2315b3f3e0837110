import csv
import json
from dataclasses import replace

import pytest

import gpumicro as gm
from example_results import BAD
from made_up_timings import call, sweep_of

OLD = sweep_of({"1MiB": call(100), "2MiB": call(200)}, dtype="float32")


def new_sweep(second):
    return sweep_of({"1MiB": call(100), "2MiB": second}, dtype="float32")


def codes(comparison):
    return [finding.code for finding in comparison.findings]


def test_points_are_matched_by_their_parameters_in_any_order_or_spelling():
    points = [
        gm.Point(parameters={"dtype": "float32", "size": size}, result=call(microseconds))
        for size, microseconds in [(2 << 20, 100), ("1 MiB", 100)]
    ]
    comparison = gm.compare(baseline=OLD, new=gm.Sweep(points=tuple(points)))
    assert comparison.kind == "sweeps"
    assert comparison.subjects == ("baseline", "new")
    ratios = {each.figure: each.ratio for each in comparison.differences}
    assert ratios == pytest.approx({"size=1 MiB": 1, "size=2 MiB": 2})
    assert comparison.ok


def test_a_slower_point_fails_with_or_without_a_baseline():
    slow = new_sweep(call(400))
    comparison = gm.compare(baseline=OLD, new=slow)
    assert codes(comparison) == ["below-baseline"]
    assert comparison["size=2MiB"].verdict == "slower"
    assert "size=1MiB" not in comparison.findings[0].evidence
    assert repr(comparison).startswith("<Comparison fail: 2 points")
    assert codes(gm.compare(OLD, slow)) == ["regression"]


def test_a_point_that_used_to_work_fails():
    comparison = gm.compare(OLD, new_sweep("out of\nmemory"))
    assert codes(comparison) == ["point-failed"]
    assert comparison.findings[0].evidence == "size=2MiB: out of memory"


def test_wrong_data_fails_even_if_it_is_not_new():
    point = gm.Point(parameters={}, reason="wrong", verification=BAD)
    sweep = gm.Sweep(points=(point,))
    assert codes(gm.compare(sweep, sweep)) == ["point-failed"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (OLD, replace(OLD, points=OLD.points[:1])),
        (replace(OLD, points=OLD.points[:1]), OLD),
        (new_sweep("no memory"), OLD),
        (new_sweep("no memory"), new_sweep("no memory")),
        (OLD, new_sweep(call(200, count=2))),
        (OLD, new_sweep(call(900, conditions={"clock": "wall"}))),
    ],
    ids=["missing", "extra", "failed-before", "failed-in-both", "few-samples", "other-clock"],
)
def test_a_point_that_cannot_be_judged_is_named_and_does_not_pass(old, new):
    comparison = gm.compare(baseline=old, new=new)
    assert comparison.status == "inconclusive"
    (gap,) = comparison.unchecked
    assert gap.startswith("(size=2MiB): ")


def test_sweeps_with_no_point_in_common_do_not_pass():
    other = sweep_of({"1MiB": call(100), "2MiB": call(200)}, dtype="float16")
    comparison = gm.compare(OLD, other)
    assert comparison.differences == ()
    assert "dtype=float16" in comparison.unchecked[1]
    assert not gm.compare(gm.Sweep(points=()), gm.Sweep(points=())).ok


def test_points_that_cannot_be_told_apart_are_matched_in_order():
    def measured(*times):
        return gm.sweep(lambda fn: call(fn()), fn=[lambda time=time: time for time in times])

    comparison = gm.compare(measured(100, 200), measured(100, 100))
    assert [each.figure for each in comparison.differences] == ["fn=<lambda>", "fn=<lambda> (2)"]
    assert [each.verdict for each in comparison.differences] == ["same", "faster"]


def test_a_note_is_given_once_and_there_are_never_many():
    alike = sweep_of({size: call(9, warnings=("busy",)) for size in range(40)})
    warnings = gm.compare(a=alike, b=alike).warnings
    assert warnings[:2] == ("every point: a: busy", "every point: b: busy")
    assert len(warnings) == 3  # The last one points to time_paired.
    varied = sweep_of({size: call(9, warnings=(f"busy {size}",)) for size in range(40)})
    assert len(gm.compare(varied, varied).warnings) < 20


@pytest.mark.parametrize("given", [[OLD], [OLD] * 3, [OLD, call(1)]])
def test_only_two_sweeps_can_be_compared(given):
    with pytest.raises(ValueError, match="got"):
        gm.compare(*given)


def test_the_command_compares_saved_sweeps(command, tmp_path):
    old, slow, failed = (
        str(sweep.save(tmp_path / f"{number}.json"))
        for number, sweep in enumerate([OLD, new_sweep(call(400)), new_sweep("no memory")])
    )
    assert command("compare", old, old).exit_code == 0
    assert command("compare", old, slow).exit_code == 1
    assert command("compare", failed, old).exit_code == 4
    done = command("compare", "--baseline", old, slow, "--json", "-o", str(tmp_path / "a.csv"))
    assert json.loads(done.stdout)["findings"][0]["code"] == "below-baseline"
    rows = csv.DictReader((tmp_path / "a.csv").read_text().splitlines())
    assert {row["figure"]: row["verdict"] for row in rows} == {
        "size=1MiB": "same",
        "size=2MiB": "slower",
    }


def test_a_parameter_stays_text(command, tmp_path):
    attack = "<script>[red]\x1b[2J"
    old, slow = (
        str(sweep_of({attack: call(time)}).save(tmp_path / f"{time}.json")) for time in (10, 90)
    )
    done = command("compare", old, slow, "-o", str(tmp_path / "a.html"))
    assert "[red]" in done.stdout
    assert "\x1b" not in done.stdout
    assert "<script" not in (tmp_path / "a.html").read_text()
