"""Many named kernels on one roofline."""

import dataclasses
import io
import itertools
import subprocess
import sys

import pytest
from made_up_kernels import AWKWARD_NAMES, H100, mostly_on_the_host, timed
from made_up_matrices import rate

import gpumicro as gm
from made_up_timings import kernel
from paths import SAVED_REPORTS

Figure = pytest.importorskip("matplotlib.figure").Figure
Text = pytest.importorskip("matplotlib.text").Text

GEMM = timed(200, nbytes=10**8, flops=1e11)
COPY = timed(100, nbytes=268_000_000)


def drawn(kernels, ax=None):
    """Return the plot and the list beside it. With no plot, the list fills the axes."""
    picture = gm.plot_roofline(kernels, ax=ax)
    picture.savefig(io.BytesIO())
    outer = ax or picture.axes[0]
    return outer.child_axes or (None, outer)


def points(plot):
    return [tuple(line.get_xydata()[0]) for line in plot.lines if line.get_marker() == "o"]


def shares(listing):
    return [bar.get_width() for bar in listing.patches]


def words(ax):
    return "\n".join(text.get_text() for text in ax.texts)


def overlaps(texts):
    boxes = [Text.get_window_extent(text) for text in texts]
    return sum(first.overlaps(second) for first, second in itertools.combinations(boxes, 2))


def test_a_kernel_with_no_flops_has_a_bar_and_no_point():
    plot, listing = drawn({"gemm": GEMM, "copy": COPY})
    assert points(plot) == [pytest.approx((1000, 500))]
    assert shares(listing) == pytest.approx([500 / 989, 0.8], rel=1e-3)
    assert "no flops, 2680 GB/s, 80%" in words(listing)


def test_with_no_flops_at_all_there_is_only_the_list():
    plot, listing = drawn({"copy": COPY, "ours": rate(3000, peak_gbps=3352, route="local")})
    assert plot is None
    assert shares(listing) == pytest.approx([0.8, 3000 / 3352])


def test_each_dtype_has_its_own_roof_and_colour():
    plot, listing = drawn(
        {"bf16": GEMM, "fp8": timed(100, nbytes=10**8, flops=1e11, dtype="float8")}
    )
    _, fp8_roof, bf16_roof, bf16, fp8 = plot.lines
    assert (bf16_roof.get_ydata()[0], fp8_roof.get_ydata()[0]) == pytest.approx((989, 1979), abs=1)
    assert bf16.get_color() == bf16_roof.get_color() != fp8.get_color() == fp8_roof.get_color()
    assert "bfloat16" in bf16_roof.get_label()
    assert shares(listing) == pytest.approx([500 / 989, 1000 / 1979], rel=1e-3)


def test_a_timing_is_drawn_by_its_steady_time():
    plot, listing = drawn({"gemm": dataclasses.replace(GEMM, steady_s=248e-6, ceiling=kernel(50))})
    assert points(plot) == [pytest.approx((1000, 400))]
    assert "400 TFLOP/s steady, 40% (20% of ceiling)" in words(listing)


def test_a_time_that_was_mostly_the_hosts_has_no_point_and_no_share():
    on_host = dataclasses.replace(mostly_on_the_host(GEMM), steady_s=1e-3)
    plot, listing = drawn({"jax": on_host, "gemm": GEMM})
    assert len(points(plot)) == 1
    assert shares(listing)[0] == 0
    assert "mostly the host's" in words(listing)


def test_a_dot_is_measured_and_a_bare_roofline_sits_on_its_roof():
    dot = gm.load(SAVED_REPORTS / "v1-dot-h100.json").results[0].result
    plan = gm.roofline(nbytes=10**9, flops=1e10, dtype="bfloat16", device=H100)
    plot, listing = drawn({"dot": dot, "plan": plan})
    assert points(plot) == [pytest.approx((0.5, dot.tflops)), pytest.approx((10, 33.5))]
    assert shares(listing) == pytest.approx([dot.fraction_of_peak, 0])
    assert "not measured" in words(listing)


def test_a_share_is_a_lower_bound_if_the_compute_peak_is_unknown():
    roofline = gm.roofline(nbytes=10**9, flops=1e9, measured_s=2e-3, peak_gbps=1000)
    plot, listing = drawn({"x": roofline})
    assert points(plot) == [pytest.approx((1, 0.5))]
    assert "at least 50%" in words(listing)


def test_a_share_above_the_roof_is_explained():
    assert "Above 100%" in words(drawn({"warm": timed(50, nbytes=268_000_000)})[1])
    assert "Above 100%" not in words(drawn({"cold": COPY})[1])


@pytest.mark.parametrize("count", [8, 30])
def test_the_labels_of_kernels_in_one_spot_do_not_collide(count):
    kernel = timed(50, nbytes=10**8, flops=1e9)
    plot, listing = drawn({f"kernel_{number}": kernel for number in range(count)})
    assert [label.get_visible() for label in plot.texts] == [True] * count
    assert overlaps(plot.texts) == 0
    assert overlaps(listing.texts) == 0


def test_awkward_names_stay_text_and_fit_on_the_callers_axes():
    ax = Figure(figsize=(8, 4)).add_subplot()
    kernels = dict.fromkeys(AWKWARD_NAMES, GEMM) | {"jax": mostly_on_the_host(GEMM)}
    plot, listing = drawn(kernels, ax)
    assert plot.figure is ax.figure
    assert r"\$\bad{\$" in words(listing)
    assert "\x1b" not in words(listing)
    assert overlaps(listing.texts) == 0


A100_GEMM = timed(500, nbytes=10**8, flops=1e11, gpu="A100-SXM4-40GB")


@pytest.mark.parametrize(
    ("kernels", "error", "message"),
    [
        ([GEMM], TypeError, "dict of results by name"),
        ({}, ValueError, "1 to 100 results, got 0"),
        (dict.fromkeys(range(101), GEMM), ValueError, "1 to 100 results, got 101"),
        ({"x": 1.5}, TypeError, "'x' must be a result"),
        ({"x": timed(10)}, ValueError, "'x' has no roofline"),
        ({"x": rate(20, src="cpu", dst="cuda:0")}, ValueError, "within one GPU"),
        ({"x": dataclasses.replace(COPY, device="cpu")}, ValueError, "within one GPU"),
        ({"x": GEMM, "y": A100_GEMM}, ValueError, "one model of GPU"),
        ({"x": GEMM, "y": A100_GEMM.roofline}, ValueError, "one memory peak"),
        ({"x": mostly_on_the_host(GEMM)}, ValueError, "for 'x', its time was mostly the host's"),
        ({"x": rate(20, route="local")}, ValueError, "for 'x', its roof is unknown"),
    ],
)
def test_what_cannot_be_drawn_is_refused(kernels, error, message):
    with pytest.raises(error, match=message):
        gm.plot_roofline(kernels)


def test_an_array_of_axes_is_refused():
    with pytest.raises(TypeError, match="ax must be one matplotlib Axes"):
        gm.plot_roofline({"gemm": GEMM}, ax=Figure().subplots(2))


def test_without_matplotlib_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    for draw in (lambda: gm.plot_roofline({"gemm": GEMM}), GEMM.plot):
        with pytest.raises(gm.UnsupportedError, match="pip install matplotlib"):
            draw()


def test_importing_the_function_imports_neither_matplotlib_nor_rich():
    script = "import sys; from gpumicro import plot_roofline; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"matplotlib", "rich"}.isdisjoint(modules)
