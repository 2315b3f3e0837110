"""Plots of every kind of result."""

import io

import pytest
from made_up_matrices import matrix_of

import gpumicro as gm
from gpumicro.values.roles import CORRECTNESS_ONLY
from paths import SAVED_REPORTS

pytest.importorskip("matplotlib")


def drawn(result):
    picture = result.plot()
    picture.savefig(io.BytesIO())
    return picture.axes[0]


def annotations(ax):
    return [text.get_text() for text in ax.texts]


@pytest.mark.machine
def test_curves_against_size_mark_the_caches():
    sizes = [1 << 12, 1 << 16, 1 << 20]
    sweep = gm.sweep(gm.latency, size=["4K", "64K", "1M"], samples=1)
    ax = drawn(sweep)
    assert list(ax.lines[0].get_xdata()) == sizes
    assert list(ax.lines[0].get_ydata()) == [point.result.median_s for point in sweep.points]
    assert annotations(ax) == ["L1, 256 KiB", "L2, 64 KiB"]
    ax = drawn(gm.sweep(gm.copy, size=sizes, engine=["ce", "sm"], samples=1))
    assert [text.get_text() for text in ax.get_legend().texts] == ["engine=ce", "engine=sm"]
    assert annotations(ax) == ["peak, 1000 GB/s", "half of L2, 32 KiB"]


def test_the_heat_map_marks_failed_cells():
    matrix = gm.load(SAVED_REPORTS / "v1-links-simulated.json").matrices[0]
    ax = drawn(matrix)
    statuses = [cell.status for row in matrix.cells for cell in row]
    marked = [text == "BAD" for text in annotations(ax)]
    assert marked == [status == "corrupt" for status in statuses]
    assert len(ax.patches) == statuses.count("corrupt") + statuses.count("failed") > 0


@pytest.mark.parametrize("name", ["doctor-simulated", "links-simulated", "survey-simulated"])
def test_a_report_of_several_gpus_is_a_heat_map(name):
    ax = drawn(gm.load(SAVED_REPORTS / f"v1-{name}.json"))
    assert len(ax.images) == 1
    assert "GB/s" in ax.get_title("left")


@pytest.mark.parametrize(
    "name", ["dot-h100", "read-simulated", "survey-h100", "throttled-simulated"]
)
def test_a_report_of_one_gpu_has_a_bar_for_each_share_of_a_limit(name):
    report = gm.load(SAVED_REPORTS / f"v1-{name}.json")
    results = [row.result for row in report.results if row.role not in CORRECTNESS_ONLY]
    shares = [result.fraction_of_peak for result in results if isinstance(result, gm.Bandwidth)]
    ax = drawn(report)
    assert [bar.get_width() for bar in ax.patches] == [100 * share for share in shares if share]
    assert "GB/s" in annotations(ax)[0]


def test_a_report_with_no_bandwidth_cannot_be_plotted():
    with pytest.raises(ValueError, match="no bandwidth"):
        gm.load(SAVED_REPORTS / "v1-failure-simulated.json").plot()


def test_a_heat_map_of_latencies_is_in_ns_even_if_every_cell_failed():
    matrix = matrix_of("device_to_device_latency_sm", lambda src, dst: "failed")
    _, colour_bar = drawn(matrix).figure.axes
    assert colour_bar.get_ylabel() == "ns"


def test_the_roofline_has_the_best_and_the_measured_point():
    peaks = {"peak_gbps": 1000, "peak_tflops": 100}
    _, best, measured = drawn(gm.roofline(nbytes=10**9, flops=2e9, measured_s=0.002, **peaks)).lines
    assert best.get_xydata().tolist() == [[2, 2]]
    assert measured.get_xydata().tolist() == [[2, 1]]


@pytest.mark.parametrize("samples", [[1e-3], [1e-3] * 50, [1e-6] * 200 + [1.1e-6, 5]])
def test_the_histogram_holds_every_sample(samples):
    ax = drawn(gm.Latency(device="cpu", method="", samples_s=samples))
    assert sum(bar.get_height() for bar in ax.patches) == len(samples)


@pytest.mark.parametrize("huge", [2**63 - 1, 2**64, 1e308, -(2**64), 10**400])
@pytest.mark.parametrize("name", ["seed", "tile_bytes"])
def test_a_parameter_of_any_magnitude_can_be_drawn(name, huge):
    timing = gm.time(int, device="cpu")
    sweep = gm.sweep(lambda **_: timing, **{name: [1, huge]})
    assert len(drawn(sweep).lines[0].get_xdata()) == 2


def test_a_callers_text_is_not_read_as_mathematics_or_markup():
    sweep = gm.sweep(lambda name: gm.time(int, device="cpu"), name=["$\\bad{$", "<b>"])
    assert len(drawn(sweep).lines[0].get_xdata()) == 2
    assert "&lt;b&gt;</td>" in sweep._repr_html_()
