"""time_paired and its statistics, on made-up times and on a simulated GPU."""

import itertools
import math
import random

import pytest

import gpumicro as gm
from gpumicro.timer import ratios

machine = pytest.mark.machine


def made_up(rng, functions, rounds, placement, slowdown):
    """Return two candidates' times, with drift, noise, outliers and a bias for each function."""
    drift = list(itertools.accumulate(rng.gauss(0, 0.02) for _ in range(rounds)))

    def times(level):
        level += rng.gauss(0, placement)
        noise = (rng.gauss(0, 0.01) + (rng.random() < 0.03) for _ in drift)
        return [math.exp(level + slow + fast) for slow, fast in zip(drift, noise, strict=True)]

    return [times(0) for _ in range(functions)], [times(slowdown) for _ in range(functions)]


@pytest.mark.parametrize(
    ("functions", "rounds", "placement"), [(1, 10, 0), (1, 60, 0), (2, 30, 0.03), (4, 30, 0.03)]
)
def test_the_interval_holds_the_true_ratio_nearly_always(functions, rounds, placement):
    rng = random.Random(rounds)
    gains = [ratios.gain(*made_up(rng, functions, rounds, placement, 0.05)) for _ in range(1000)]
    assert sum(abs(gain.value + 0.05) > gain.error for gain in gains) <= 22


def test_drift_and_outliers_do_not_hide_two_percent():
    rng = random.Random(1)
    gains = [ratios.gain(*made_up(rng, 1, 100, 0, 0.02)) for _ in range(100)]
    assert all(-gain.value > max(gain.error, 0.01) for gain in gains)


def launching(stream, seconds):
    return lambda: stream.launch(seconds - 2e-6)


@machine()
def test_each_candidate_is_judged_against_the_first(cuda):
    stream = cuda()
    seconds = {"old": 100e-6, "tie": 100.8e-6, "fast": 50e-6, "slow": 102e-6}
    candidates = {name: launching(stream, each) for name, each in seconds.items()}
    comparison = gm.time_paired(candidates, stream=stream, items=10)
    assert [each.verdict for each in comparison.differences] == ["same", "same", "faster", "slower"]
    assert comparison["fast"].ratio == pytest.approx(2, rel=1e-3)
    assert comparison["fast"].net_ratio == pytest.approx(98 / 48, rel=1e-3)
    assert comparison["fast"].value == pytest.approx(5e-6, rel=1e-3)
    assert comparison["slow"].interval == pytest.approx((1 / 1.02, 1 / 1.02), rel=1e-3)
    assert comparison.timings["slow"].median_s == pytest.approx(102e-6, rel=1e-3)
    assert (comparison.status, comparison.findings[0].code) == ("fail", "regression")
    assert gm.time_paired(candidates, stream=stream, tolerance=0.03).ok


@machine()
def test_rounds_are_shuffled_so_that_drift_cancels(cuda):
    stream, calls, state = cuda(), [], random.getstate()

    def drifting(name):
        calls.append(name)
        stream.launch(1e-4 * 1.002 ** len(calls))

    candidates = {name: lambda name=name: drifting(name) for name in "ab"}
    comparison = gm.time_paired(candidates, stream=stream, samples=100)
    assert comparison["b"].verdict == "same"
    assert set(zip(calls[-200::2], calls[-199::2], strict=True)) == {("a", "b"), ("b", "a")}
    assert random.getstate() == state


@machine()
def test_a_difference_within_that_of_the_buffers_is_a_tie_and_a_wide_tie_does_not_pass(cuda):
    stream = cuda()

    def compared(old, new):
        both = {"old": old, "new": new}
        lists = {name: [launching(stream, us * 1e-6) for us in own] for name, own in both.items()}
        return gm.time_paired(lists, stream=stream)

    tie = compared([100, 102, 101, 99], [101, 103, 104, 100])
    assert (tie["new"].verdict, tie.status) == ("same", "pass")
    assert tie["new"].ratio < 0.99
    assert "could be" in tie.warnings[0]
    assert compared([100, 102, 101, 99], [111, 113, 114, 110]).status == "fail"
    wide = compared([100, 120], [130, 170])
    assert (wide["new"].verdict, wide.status) == ("unknown", "inconclusive")
    assert "more functions" in wide.unchecked[0]


@pytest.mark.parametrize(
    ("new_us", "traffic", "verdict"),
    [
        ([5.35] * 4, {}, "same"),
        ([5.35] * 4, {"read_bytes": 64}, "slower"),
        ([5.0, 5.5, 5.5, 5.5], {}, "same"),
        ([5.5] * 4, {}, "slower"),
        ([5.3, 5.3, 5.9, 5.9], {}, "unknown"),
    ],
)
@machine()
def test_a_short_kernel_ties_if_only_its_buffers_may_be_slower(cuda, new_us, traffic, verdict):
    stream = cuda()
    both = {"old": [5.0] * 4, "new": new_us}
    lists = {name: [launching(stream, us * 1e-6) for us in own] for name, own in both.items()}
    assert gm.time_paired(lists, stream=stream, **traffic)["new"].verdict == verdict


@machine()
def test_a_short_kernel_whose_own_samples_leave_doubt_does_not_pass(cuda):
    stream, lengths_us = cuda(), itertools.cycle([1, 1, 1, 1, 1.2, 1.3, 1.4, 1.5, 1.6, 1.7])
    both = {"old": launching(stream, 3e-6), "new": lambda: stream.launch(next(lengths_us) * 1e-6)}
    assert gm.time_paired(both, stream=stream, samples=10).status == "inconclusive"


@pytest.mark.parametrize(
    ("slow_ones", "status"),
    [(["new"], "inconclusive"), (["old"], "pass"), (["old", "new"], "pass")],
)
@machine()
def test_a_slow_path_that_is_seldom_taken_does_not_pass(cuda, slow_ones, status):
    stream = cuda()

    def function(name):
        lengths = itertools.cycle([1e-4] * 10 + [3e-3 if name in slow_ones else 1e-4])
        return lambda: stream.launch(next(lengths))

    candidates = {name: function(name) for name in ("old", "new")}
    comparison = gm.time_paired(candidates, stream=stream, max_time_s=5)
    assert (comparison["new"].verdict, comparison.status) == ("same", status)


@machine()
def test_the_steady_times_are_compared_if_the_traffic_is_given(sim, cuda):
    stream, seen = cuda(), [0]

    def kernel(steady_s):
        seen.append(sim.count("dirtyings"))
        stream.launch(steady_s if seen[-1] > seen[-2] else 1e-4)

    candidates = {"old": lambda: kernel(2e-4), "new": lambda: kernel(3e-4)}
    comparison = gm.time_paired(candidates, stream=stream, write_bytes=4096)
    assert comparison["new"].ratio == pytest.approx(202 / 302, rel=1e-3)
    assert comparison.timings["old"].ceiling is comparison.timings["new"].ceiling is not None


@machine()
def test_all_go_to_the_wall_clock_if_one_must(cuda):
    stream = cuda()
    candidates = {
        "plain": launching(stream, 1e-5),
        "waits": lambda: (stream.launch(0), stream.wait()),
    }
    comparison = gm.time_paired(candidates, stream=stream, samples=5)
    assert {timing.conditions.clock for timing in comparison.timings.values()} == {"wall"}
    assert sum("cannot time waits" in warning for warning in comparison.warnings) == 1


@pytest.mark.parametrize("budget", [{"samples": 1}, {"samples": 4}, {"max_time_s": 1e-9}])
def test_too_few_rounds_do_not_pass(budget):
    comparison = gm.time_paired({"a": int, "b": int}, device="cpu", **budget)
    assert (comparison["b"].verdict, comparison.status) == ("unknown", "inconclusive")


@pytest.mark.parametrize(
    ("candidates", "options", "error", "words"),
    [
        ([int, int], {}, TypeError, "must be a dict"),
        ({"a": int}, {}, ValueError, "at least two"),
        ({"a": int, 2: int}, {}, TypeError, "name"),
        ({"a": int, "b": 3}, {}, TypeError, "'b' must be a function"),
        ({"a": int, "b": []}, {}, ValueError, "must have a function"),
        ({"a": int, "b": [int] * 1000}, {}, ValueError, "at most 1,000"),
        ({"a": int, "b": int}, {"tolerance": 5}, ValueError, "below 1"),
        ({"a": int, "b": int}, {"tolerance": -0.1}, ValueError, "tolerance"),
        ({"a": int, "b": int}, {"rounds": 5}, TypeError, "'rounds'"),
    ],
)
def test_a_wrong_argument_is_named(candidates, options, error, words):
    with pytest.raises(error, match=words):
        gm.time_paired(candidates, device="cpu", **options)
