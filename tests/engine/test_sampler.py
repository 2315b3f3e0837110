"""The sampling loop, on scripted times and a clock that only they advance."""

import itertools
import random
from collections import Counter

import pytest

from gpumicro.engine.sampler import Sample, Sampler
from gpumicro.engine.stopping import Budget, Stability

STABILITY = Stability(least_samples=11, tolerance=0.0005, noisy=0.02, jitter_s=1e-6, patience_s=1)


def run(times, *, samples=None, max_time_s=None, timed_out=(), watch=set):
    """`times` maps each variant to an iterator of seconds."""
    now, calls, timed_out = [0.0], [], iter(timed_out)

    def trial(variant, gated):
        calls.append((variant, gated))
        now[0] += (seconds := next(times[variant]))
        return Sample(seconds, gated and next(timed_out, False))

    sampler = Sampler(trial, Budget(samples, max_time_s), STABILITY, watch, lambda: now[0])
    winner, taken = sampler.run(list(times))
    return winner, [sample.seconds for sample in taken], sampler.warnings, calls


def around(seconds, spread):
    rng = random.Random(0)
    return (seconds * (1 + rng.uniform(-spread, spread)) for _ in itertools.count())


def test_the_warm_up_is_ungated_and_not_counted():
    _, samples, warnings, calls = run({"a": itertools.chain([9.0], itertools.repeat(1e-3))})
    assert (samples, warnings) == ([1e-3] * 11, [])
    assert calls == [("a", False)] + [("a", True)] * 11


def test_more_spread_takes_more_samples():
    _, samples, warnings, _ = run({"a": around(1e-3, 0.004)})
    assert 50 < len(samples) < 500
    assert not warnings


def test_noise_ends_at_the_time_limit_with_a_warning():
    _, samples, warnings, _ = run({"a": around(1e-3, 0.3)}, max_time_s=0.1)
    assert sum(samples) == pytest.approx(0.1, abs=0.003)
    assert warnings[0].startswith("noisy")


def test_by_default_noise_ends_soon_but_not_before_the_least_samples():
    assert sum(run({"a": around(1e-3, 0.3)})[1]) == pytest.approx(1, abs=0.11)
    assert len(run({"a": around(5.0, 0.3)})[1]) == 11


def test_a_given_count_is_taken_however_long_it_takes():
    assert len(run({"a": itertools.repeat(5.0)}, samples=40)[1]) == 40


def test_a_time_limit_that_cuts_the_work_short_says_so():
    times = {name: itertools.repeat(1.0) for name in "abc"}
    _, samples, warnings, _ = run(times, samples=40, max_time_s=0.1)
    assert len(samples) == 1
    assert warnings == [
        "max_time_s allowed trying only 1 of 3 variants",
        "max_time_s allowed only 1 sample",
    ]


def test_one_lucky_time_does_not_win_and_the_winning_times_are_not_reported():
    winner, samples, _, calls = run(
        {
            "slow": itertools.repeat(2e-3),
            "lucky": itertools.chain([1e-3, 0.995e-3], itertools.repeat(1.1e-3)),
            "fast": itertools.chain([1e-3] * 6, itertools.repeat(1.01e-3)),
        }
    )
    assert winner == "fast"
    assert set(samples) == {1.01e-3}
    assert Counter(variant for variant, _ in calls)["slow"] == 2


def test_the_fastest_of_many_short_variants_is_found_through_the_jitter():
    rng = random.Random(0)

    def trial(variant, _gated):
        return Sample(rng.gauss(5e-6 if variant == 77 else 5.15e-6, 0.08e-6))

    sampler = Sampler(trial, Budget(1, None), STABILITY, short_s=200e-6)
    assert sum(sampler.run(range(100))[0] == 77 for _ in range(100)) >= 85


def test_a_sample_whose_gate_timed_out_is_taken_again():
    times = {"a": itertools.chain([1e-3, 0.1], itertools.repeat(1e-3))}
    _, samples, warnings, _ = run(times, timed_out=[True])
    assert set(samples) == {1e-3}
    assert warnings == []


def test_a_gate_that_always_times_out_is_given_up_with_a_warning():
    _, _, warnings, calls = run({"a": itertools.repeat(1e-3)}, timed_out=itertools.repeat(True))
    assert sum(gated for _, gated in calls) == 2
    assert len(warnings) == 1
    assert "launch cost" in warnings[0]


def test_throttling_at_any_look_is_a_warning():
    looks = iter([set(), {"temperature"}])
    warnings = run({"a": itertools.repeat(0.01)}, watch=lambda: next(looks, set()))[2]
    (warning,) = warnings
    assert (warning.code, warning.throttled_by) == ("throttled", ("temperature",))
