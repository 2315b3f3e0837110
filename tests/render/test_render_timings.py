"""One timing and sweeps of timings, as tables and as pictures."""

import dataclasses
import io
import itertools

import pytest
from made_up_kernels import AWKWARD_NAMES, MIB, swept, timed
from made_up_matrices import rate

import gpumicro as gm
from gpumicro.render import measurement, sweep
from gpumicro.render.parts.tables import as_entry
from made_up_timings import kernel

STEADY = timed(
    40,
    nbytes=10**8,
    read_bytes=64 * MIB,
    write_bytes=32 * MIB,
    steady_s=48e-6,
    ceiling=dataclasses.replace(kernel(40), nbytes=10**8),
)


def column(result, heading):
    table = sweep.table(result)
    position = table.headings.index(heading)
    return [as_entry(row[position]).text if position < len(row) else "" for row in table.rows]


def drawn(result, inches=None):
    figures = pytest.importorskip("matplotlib.figure")
    picture = result.plot(figures.Figure(inches).add_subplot() if inches else None)
    picture.savefig(io.BytesIO())
    return picture.axes[0]


def tick_labels(ax):
    return [label.get_text() for label in ax.get_xticklabels()]


def test_a_timings_table_has_its_steady_time_and_its_ceiling():
    details = {name.text: value for name, value in measurement.table(STEADY).rows}
    assert details["steady"].startswith("48 µs net (50 µs and 2000 GB/s with the floor)")
    assert details["ceiling"].startswith("37 µs net (40 µs and 2500 GB/s with the floor)")
    assert details["ceiling"].endswith("reads 64 MiB and writes 32 MiB")
    assert details["reached"].startswith("80.0%")
    plain = {name.text for name, _ in measurement.table(timed(40, nbytes=10**8)).rows}
    assert plain.isdisjoint({"steady", "ceiling", "reached"})


@pytest.mark.parametrize(
    ("name", "values", "bytes_for_each", "shown"),
    [
        ("size", [1024, 4 * MIB], None, ["1 KiB", "4 MiB"]),
        ("size", [1024, 4096], 2, ["1 KiB", "4 KiB"]),
        ("read_bytes", [1024, 4096], None, ["1 KiB", "4 KiB"]),
        ("batch", [1024, 4 * MIB], 1, ["1024", "4194304"]),
        ("block_size", [1024, 4096], None, ["1024", "4096"]),
        ("size", [1024, 4096], None, ["1024", "4096"]),  # It may be the side of a matrix.
        ("size", [1024, 4 * MIB], 12, ["1024", "4194304"]),  # It counts elements.
    ],
)
def test_only_sizes_are_shown_as_sizes(name, values, bytes_for_each, shown):
    def run(**point):
        return timed(1000, nbytes=bytes_for_each and bytes_for_each * point[name])

    result = swept(run, **{name: values})
    assert column(result, name) == shown
    assert tick_labels(drawn(result)) == shown


def test_sizes_that_would_round_to_the_same_text_stay_exact():
    result = swept(lambda nbytes: timed(10), nbytes=[MIB, MIB + 1])
    assert column(result, "nbytes") == ["1048576", "1048577"]


def test_timings_with_bytes_show_their_bandwidth():
    result = swept(lambda micros: timed(micros, nbytes=10**8), micros=[50, 100])
    assert column(result, "bandwidth") == ["2000 GB/s", "1000 GB/s"]
    ax = drawn(result)
    assert ax.get_ylabel() == "GB/s"
    assert list(ax.lines[0].get_ydata()) == pytest.approx([2000, 1000])
    assert [text.get_text() for text in ax.texts] == ["peak, 3350 GB/s"]


def test_compute_bound_timings_are_drawn_in_tflops():
    result = swept(lambda micros: timed(micros, nbytes=10**8, flops=1e11), micros=[200, 400])
    assert column(result, "compute") == ["500 TFLOP/s", "250 TFLOP/s"]
    ax = drawn(result)
    assert ax.get_ylabel() == "TFLOP/s"
    assert list(ax.lines[0].get_ydata()) == pytest.approx([500, 250])


def test_rates_come_from_the_steady_time_and_stand_beside_the_ceiling():
    result = swept(lambda block: STEADY, block=[1, 2])
    assert column(result, "steady") == ["48 µs"] * 2
    assert column(result, "bandwidth") == ["2000 GB/s"] * 2
    assert column(result, "of ceiling") == ["80.0%"] * 2
    curve, ceiling, *_ = drawn(result).lines
    assert list(curve.get_ydata()) == pytest.approx([2000, 2000])
    assert list(ceiling.get_ydata()) == pytest.approx([2500, 2500])


def test_rates_come_from_the_median_if_a_point_has_no_steady_time():
    result = swept(lambda k: [STEADY, timed(40, nbytes=10**8)][k], k=[0, 1])
    assert column(result, "steady") == ["48 µs", "-"]
    assert column(result, "bandwidth") == ["2500 GB/s"] * 2


def test_the_best_and_its_ties_are_marked():
    result = swept(lambda block: timed({1: 100.2, 2: 100, 4: 150}[block]), block=[1, 2, 4])
    assert column(result, "") == ["tie", "best", ""]
    (rings,) = (line for line in drawn(result).lines if line.get_label() == "tied for the best")
    assert list(rings.get_xdata()) == [1, 2]
    assert column(swept(lambda gbps: rate(gbps), gbps=[10, 20]), "") == ["", "best"]


def test_the_smallest_of_different_jobs_is_not_marked_as_the_best():
    result = swept(lambda size: timed(size / MIB, nbytes=size), size=[MIB, 4 * MIB])
    assert "best" not in str(result)
    assert drawn(result).get_legend() is None


def test_a_repeated_warning_is_given_once_even_if_its_figures_differ():
    def run(n):
        warnings = [f"it took {n}.5 {'µs' if n % 2 else 'ms'} to return"] if n else ["another"]
        return timed(10 + n, warnings=tuple(warnings))

    first, second, *_ = sweep.table(swept(run, n=range(9))).notes
    assert first == "n=0: another"
    assert second == (
        "n=1; n=2; n=3 and 5 more (with the figures of the first): it took 1.5 µs to return"
    )


def test_a_failed_point_keeps_its_place():
    before, after = swept(lambda n: timed(n), n=[10, 30]).points
    result = gm.Sweep(points=(before, gm.Point(parameters={"n": 20}, reason="no room"), after))
    assert column(result, "median") == ["10 µs", "FAILED", "30 µs"]
    assert "n=20: no room" in str(result)
    assert list(drawn(result).lines[0].get_xdata()) == [10, 30]


@pytest.mark.parametrize(("columns", "has_spread"), [(80, False), (140, True)])
def test_a_narrow_terminal_loses_the_spread_and_keeps_the_rates(monkeypatch, columns, has_spread):
    monkeypatch.setenv("COLUMNS", str(columns))
    timing = dataclasses.replace(STEADY, flops=1e8)
    headings, row, *_ = str(swept(lambda **_: timing, BLOCK_M=[1, 2], warps=[4, 8])).splitlines()
    assert ("mean" in headings) == has_spread
    assert "2000 GB/s" in row
    assert "80.0%" in row


@pytest.mark.parametrize(
    "axis",
    [
        {"read_bytes": [1 << power for power in range(10, 34)]},
        {"batch": [1, 2, 3, 4, 1000, 1001, 10**6]},
        {"m": range(128, 8193, 128)},
    ],
)
@pytest.mark.parametrize("inches", [None, (3.5, 3)])
def test_ticks_do_not_overlap(axis, inches):
    labels = drawn(swept(lambda **_: timed(10), **axis), inches).get_xticklabels()
    boxes = [label.get_window_extent() for label in labels]
    assert len(boxes) >= 3
    assert not any(left.overlaps(right) for left, right in itertools.pairwise(boxes))


def test_awkward_names_stay_text_on_the_axis_and_in_the_legend():
    result = swept(lambda **_: timed(10), _kind=AWKWARD_NAMES, name=AWKWARD_NAMES)
    ax = drawn(result)
    assert tick_labels(ax)[:3] == [r"\$\bad{\$", "[b]x[/b]", "<script>"]
    assert ax.get_legend().texts[0].get_text() == r"_kind=\$\bad{\$"
    assert "[b]x[/b]" in str(result)
    assert "<script>" not in result._repr_html_()
