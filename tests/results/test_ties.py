import pytest

from made_up_timings import call, kernel, steady_call, sweep_of


def tied(sweep):
    return [point.parameters["size"] for point in sweep.ties]


def test_the_best_comes_first_and_then_those_within_its_noise():
    sweep = sweep_of({"near": call(101), "far": call(150), "failed": "why", "best": call(100)})
    assert tied(sweep) == ["best", "near"]
    assert sweep.ties[0] is sweep.best
    assert [row["tied_for_best"] for row in sweep.to_records()] == [True, False, False, True]


def test_gpumicros_own_kernels_are_told_apart_more_finely():
    assert tied(sweep_of({1: kernel(1000), 2: kernel(1005), 3: kernel(1020)})) == [1, 2]


def test_too_few_samples_show_no_tie():
    assert tied(sweep_of({1: call(100, count=2), 2: call(100, count=2)})) == [1]


def test_a_sweep_with_no_result_has_no_ties():
    assert sweep_of({1: "why"}).ties == ()


def test_a_time_does_not_tie_with_a_bandwidth():
    assert tied(sweep_of({1: call(100), 2: kernel(100)})) == [2]


def test_steady_costs_rank_the_points_if_all_have_one():
    points = {1: steady_call(20, 40, ceiling=kernel(20)), 2: steady_call(30, 25)}
    assert tied(sweep_of(points)) == [2]
    assert tied(sweep_of(points | {3: call(90, nbytes=points[1].nbytes)})) == [1]
    first = sweep_of(points).to_records()[0]
    assert (first["steady_s"], first["fraction_of_ceiling"]) == pytest.approx((37e-6, 0.5))
    assert "steady_s" not in sweep_of({1: call(9)}).to_records()[0]


def test_each_amount_of_work_has_its_own_best():
    small = {"a": call(10, nbytes=1), "b": call(20, nbytes=1)}
    large = {"c": call(400, nbytes=9), "d": call(300, nbytes=9), "e": call(301, nbytes=9)}
    assert tied(sweep_of(small | large | {"alone": call(5, nbytes=2)})) == ["a", "d", "e"]
