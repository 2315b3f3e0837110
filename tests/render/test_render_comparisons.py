"""Comparisons of results and of sweeps, as tables and as pictures."""

import dataclasses
import io

import pytest
from made_up_kernels import (
    AWKWARD_NAMES,
    compared_sweeps,
    difference,
    paired,
    slower_finding,
    swept,
    timed,
)

import gpumicro as gm
from gpumicro.render import comparison
from paths import SAVED_REPORTS

PAIRED = paired({"new": 1.05, "again": 1.002})
UNPAIRED = gm.compare(old=timed(100), new=timed(200), again=timed(100.1))
FAILED = paired({"new": 0.9}, findings=(slower_finding("new is slower than old."),))
UNSURE = paired({"new": 1.0}, unchecked=("new is too noisy", "so is old"))


def lines(result):
    return [" ".join(line.split()) for line in str(result).splitlines()]


def drawn(result):
    pytest.importorskip("matplotlib")
    picture = result.plot()
    picture.savefig(io.BytesIO())
    return picture.axes[0]


def xs(ax, marker):
    return [list(line.get_xdata()) for line in ax.lines if line.get_marker() == marker]


def words(ax):
    return "\n".join(text.get_text() for text in ax.texts)


def test_a_paired_table_has_each_interval_and_shows_a_tie_as_one():
    assert "new 95.24 µs 1.050x 1.046 to 1.054 1.0% faster" in lines(PAIRED)
    assert "again 99.8 µs 1.002x 0.998 to 1.006 1.0% tie" in lines(PAIRED)
    assert "old 100 µs 1.000x" in lines(PAIRED)
    assert "1.046 to 1.054</td>" in PAIRED._repr_html_()


def test_an_allowance_for_noise_is_not_called_an_interval():
    (table,) = comparison.tables(UNPAIRED)
    assert table.rows[1][table.headings.index("noise")] == f"{UNPAIRED['new'].noise:.1%}"
    ax = drawn(UNPAIRED)
    assert xs(ax, "|") == []
    assert len(ax.patches) == 2
    for shown in (str(UNPAIRED), UNPAIRED._repr_html_(), words(ax)):
        assert "interval" not in shown


@pytest.mark.parametrize(
    ("result", "start"),
    [
        (PAIRED, "PASS: no candidate is slower than old."),
        (FAILED, "FAIL: new is slower than old."),
        (UNSURE, "INCONCLUSIVE, not checked: new is too noisy"),
        (dataclasses.replace(FAILED, has_baseline=True, timings={}), "FAIL: "),
        (compared_sweeps({"n=1": 1.0}), "PASS: no point is slower"),
    ],
)
def test_the_status_comes_first_in_every_view(result, start):
    assert str(result).startswith(start)
    page = result._repr_html_()
    assert page.index(start) < page.index("<table>")
    assert drawn(result).get_title("left").startswith(start)


def test_the_advice_and_every_gap_are_shown():
    assert "Profile both." in str(FAILED)
    assert "so is old" in str(UNSURE)


def test_results_that_were_only_set_side_by_side_get_no_pass():
    assert UNPAIRED["new"].verdict == "slower"
    for shown in (str(UNPAIRED), UNPAIRED._repr_html_(), drawn(UNPAIRED).get_title("left")):
        assert "PASS" not in shown


def test_the_picture_has_each_speed_its_interval_and_the_band_of_a_tie():
    ax = drawn(PAIRED)
    assert xs(ax, "o") == [[1], [pytest.approx(1.05)], [pytest.approx(1.002)]]
    assert xs(ax, "|") == [pytest.approx([1.046, 1.054]), pytest.approx([0.998, 1.006])]
    band = ax.patches[0]
    assert (band.get_x(), band.get_x() + band.get_width()) == pytest.approx((0.99, 1 / 0.99))
    assert "1.002x, tie" in words(ax)


def test_with_too_few_samples_there_is_no_band_and_no_verdict():
    differences = difference("old", 1, noise=None), difference("new", 1.2, noise=None)
    result = gm.Comparison(kind="results", subjects=("old", "new"), differences=differences)
    assert "new 83.33 µs 1.200x - unknown" in lines(result)
    assert len(drawn(result).patches) == 0


def test_two_sweeps_have_a_row_for_each_point():
    result = compared_sweeps({"size=1 MiB": 1.0, "size=4 MiB": 0.8})
    assert "size=1 MiB 100 µs 100 µs 1.000x 1.0% tie" in lines(result)
    assert "size=4 MiB 100 µs 125 µs 0.800x 1.0% slower" in lines(result)
    names = [label.get_text() for label in drawn(result).get_yticklabels()]
    assert names == ["size=1 MiB", "size=4 MiB"]


def test_a_slower_point_of_real_sweeps_is_given_once_and_a_failed_point_has_its_reason():
    old = swept(lambda n: timed(100), n=[1, 2, 3])
    same, slower = swept(lambda n: timed(100 * n), n=[1, 2]).points
    new = gm.Sweep(points=(same, slower, gm.Point(parameters={"n": 3}, reason="no room")))
    result = gm.compare(baseline=old, new=new)
    for shown in (str(result), result._repr_html_()):
        assert shown.count("0.500x") == 1
        assert "n=3: no room" in shown
    assert drawn(result).get_title("left").startswith("FAIL")


def test_a_slower_point_is_never_among_those_left_out():
    result = compared_sweeps({f"n={n}": 2.0 for n in range(100)} | {"n=last": 0.98})
    (table,) = comparison.tables(result)
    assert len(table.rows) == comparison.MOST_CHANGES
    assert table.rows[-1][0] == "n=last"
    assert table.title == "101 points (faster: 100, slower: 1)"
    assert drawn(result).get_yticklabels()[-1].get_text() == "n=last"


def test_a_comparison_of_reports_draws_its_figures():
    survey = gm.load(SAVED_REPORTS / "v1-survey-h100.json")
    result = gm.compare(survey, survey)
    names = [label.get_text() for label in drawn(result).get_yticklabels()]
    assert names == [each.figure for each in result.differences]


def test_a_comparison_with_no_figures_cannot_be_plotted():
    with pytest.raises(ValueError, match="compared no figures"):
        drawn(gm.Comparison(kind="fleet", subjects=("a", "b")))


def test_awkward_names_stay_text(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    summary = f"{AWKWARD_NAMES[0]} is slower."
    result = paired(dict.fromkeys(AWKWARD_NAMES, 0.1), findings=(slower_finding(summary),))
    assert "[b]x[/b]" in str(result)
    assert "\x1b" not in str(result)
    assert str(result).count("0.096 to 0.104") == len(AWKWARD_NAMES)
    assert "<script>" not in result._repr_html_()
    assert drawn(result).get_yticklabels()[1].get_text() == r"\$\bad{\$"
