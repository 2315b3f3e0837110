"""Single results against a baseline, their allowances, and the conditions that make them unlike."""

import json
from dataclasses import replace

import pytest

import gpumicro as gm
from gpumicro.results.comparing import noise
from made_up_timings import call, kernel, steady_call
from paths import SAVED_REPORTS, SAVED_RESULTS

REPORT = SAVED_REPORTS / "v2-survey-simulated.json"
WALL = {"clock": "wall"}


def codes(comparison):
    return [(finding.code, finding.severity) for finding in comparison.findings]


class TestBaseline:
    def test_a_slower_result_fails(self):
        comparison = gm.compare(baseline=call(100), same=call(101), new=call(177))
        assert not comparison.ok
        assert codes(comparison) == [("below-baseline", "error")]
        assert "0.565x" in comparison.findings[0].evidence
        assert "same" not in comparison.findings[0].summary
        assert repr(comparison).startswith("<Comparison fail: ")

    @pytest.mark.parametrize("microseconds", [50, 100, 101])
    def test_a_result_that_is_no_slower_passes(self, microseconds):
        assert gm.compare(baseline=call(100), new=call(microseconds)).ok

    def test_without_a_baseline_nothing_fails(self):
        assert gm.compare(old=call(100), new=call(177), few=call(99, count=2, conditions=WALL)).ok

    @pytest.mark.parametrize(
        ("microseconds", "status"), [(30, "pass"), (100, "inconclusive"), (300, "fail")]
    )
    def test_few_samples_can_show_only_a_large_difference(self, microseconds, status):
        assert gm.compare(baseline=call(100), new=call(microseconds, count=2)).status == status

    def test_few_samples_are_judged_per_item(self):
        batch = call(1500, count=2, items=10)
        assert gm.compare(baseline=call(100), new=batch)["new"].verdict == "unknown"

    def test_samples_that_could_hide_a_slowdown_do_not_pass(self):
        comparison = gm.compare(baseline=call(100), new=call(140, count=5, spread=0.9))
        assert comparison["new"].within_noise
        assert comparison.status == "inconclusive"

    @pytest.mark.parametrize("microseconds", [50, 100, 200])
    @pytest.mark.parametrize(
        "unlike", [WALL, {"cold": False}, {"gpu": "H200"}, {"gpu": None}], ids=str
    )
    def test_unlike_conditions_neither_pass_nor_fail(self, unlike, microseconds):
        comparison = gm.compare(baseline=call(100), new=call(microseconds, conditions=unlike))
        assert comparison.status == "inconclusive"
        assert "not checked" in repr(comparison)

    def test_one_unlike_result_does_not_hide_another_that_is_slower(self):
        comparison = gm.compare(baseline=call(100), a=call(100, conditions=WALL), b=call(200))
        assert comparison.status == "fail"
        assert len(comparison.unchecked) == 1

    @pytest.mark.parametrize(("cpus", "status"), [((2, 3), "pass"), ((0,), "inconclusive")])
    def test_other_cpus_matter_only_if_their_number_differs(self, cpus, status):
        old, new = (call(100, conditions=WALL | {"cpus": own}) for own in [(0, 1), cpus])
        assert gm.compare(baseline=old, new=new).status == status

    def test_the_latency_of_a_load_is_no_rival_for_a_call(self):
        load = call(0.5, floor_s=None, size=4096)
        assert gm.compare(baseline=call(100), new=load).status == "inconclusive"


def on_host(microseconds):
    result = kernel(microseconds, clock="wall", gpu=None)
    return replace(result, latency=replace(result.latency, device="cpu", floor_s=None))


class TestAllowances:
    @pytest.mark.parametrize(
        ("make", "microseconds", "share"),
        [
            (call, 1000, noise.CALL_BY_EVENTS),
            (call, 5, noise.CALL_ON_GPU_S / 5e-6),
            (lambda t: call(t, conditions=WALL), 1000, noise.CALL_BY_WALL_CLOCK),
            (lambda t: call(t, throttled_by=("power-cap",)), 1000, noise.CALL_WHILE_THROTTLED),
            (kernel, 1000, noise.OWN_ON_GPU),
            (kernel, 5, noise.TIMER_S / 5e-6),
            (on_host, 1000, noise.OWN_WITH_HOST),
        ],
    )
    def test_each_kind_of_result_has_its_own(self, make, microseconds, share):
        def verdict(factor):
            return gm.compare(a=make(microseconds), b=make(microseconds * factor))["b"].verdict

        assert verdict(1 + 0.9 * share) == "same"
        assert verdict(1 + 1.1 * share) == "slower"

    @pytest.mark.parametrize("ratio", [0.94, 1.08])
    def test_the_drift_of_a_gemm_at_the_power_cap_is_covered(self, ratio):
        capped = call(1500 / ratio, throttled_by=("power-cap",))
        assert gm.compare(a=call(1500), b=capped)["b"].verdict == "same"

    def test_only_timed_calls_point_to_time_paired_and_only_once(self):
        def mentions(*results):
            return sum("time_paired" in warning for warning in gm.compare(*results).warnings)

        assert mentions(call(10), call(11), call(12)) == 1
        assert mentions(kernel(10), kernel(11)) == 0
        assert mentions(kernel(10), call(11)) == 0


class TestCacheStates:
    def test_a_call_that_may_leave_its_output_in_l2_is_unlike_a_copy(self):
        copy, mine = kernel(25, steady=True), call(21, nbytes=kernel(1).nbytes)
        (warning,) = gm.compare(copy=copy, mine=mine).warnings
        assert "write_bytes=" in warning
        assert gm.compare(baseline=copy, mine=mine).status == "inconclusive"

    def test_what_writes_nothing_is_like_a_copy(self):
        copy = kernel(25, steady=True)
        assert gm.compare(baseline=copy, new=call(21, nbytes=copy.nbytes, write_bytes=0)).ok
        assert gm.compare(baseline=copy, new=kernel(21)).ok

    def test_many_warm_passes_are_unlike_one_warm_call(self):
        mine = call(5, nbytes=kernel(1).nbytes, conditions={"cold": False})
        assert len(gm.compare(read=kernel(9, cold=False, passes=64), mine=mine).warnings) == 1
        assert not gm.compare(baseline=kernel(9, cold=False, passes=64), mine=mine).ok
        assert gm.compare(baseline=kernel(9, cold=False), mine=mine).ok

    def test_the_timers_error_is_shared_among_the_passes_of_a_sample(self):
        old, new = (kernel(us, cold=False, passes=1000) for us in (0.01, 0.011))
        assert gm.compare(baseline=old, new=new).status == "fail"

    def test_a_pass_is_printed_only_if_there_was_a_baseline(self):
        assert str(gm.compare(baseline=call(9), new=call(9))).startswith("PASS")
        assert "PASS" not in str(gm.compare(old=call(9), new=call(9)))

    def test_many_warm_passes_have_no_steady_cost(self):
        comparison = gm.compare(read=kernel(9, cold=False, passes=64), mine=steady_call(9, 8))
        assert comparison["mine"].figure == "rate"

    def test_a_steady_cost_is_compared_with_a_copys_median(self):
        comparison = gm.compare(baseline=kernel(27, steady=True), mine=steady_call(21, 50))
        assert comparison["mine"].ratio == pytest.approx(27 / 50)
        assert comparison["mine"].net_ratio == pytest.approx((27 - 3) / (50 - 3))
        assert comparison.warnings == ()
        assert comparison.status == "fail"

    def test_steady_costs_are_compared_only_if_every_result_has_one(self):
        a, b = steady_call(20, 30), steady_call(25, 24)
        assert gm.compare(a=a, b=b)["b"].ratio == pytest.approx(30 / 24)
        assert gm.compare(a=a, b=b, c=call(9))["b"].ratio == pytest.approx(20 / 25)


class TestFiles:
    @pytest.fixture
    def old(self, tmp_path):
        return str(call(100).save(tmp_path / "old.json"))

    @pytest.fixture
    def slow(self, tmp_path):
        return str(call(200).save(tmp_path / "slow.json"))

    def test_files_and_results_can_be_mixed(self, old, slow):
        assert gm.compare(baseline=old, new=call(200))["new"].ratio == pytest.approx(0.5)
        assert gm.compare(old, slow, old).subjects == (old, slow, f"{old} (2)")

    def test_the_command_exits_by_the_verdict(self, old, slow, command, tmp_path):
        by_wall_clock = str(call(100, conditions=WALL).save(tmp_path / "wall.json"))
        assert command("compare", "--baseline", slow, old).exit_code == 0
        assert command("compare", "--baseline", old, slow).exit_code == 1
        assert command("compare", "--baseline", old, by_wall_clock).exit_code == 4
        side_by_side = command("compare", old, slow)
        assert side_by_side.exit_code == 0
        assert "--baseline" in side_by_side.stderr

    @pytest.mark.parametrize("suffix", ["json", "csv", "html"])
    def test_the_command_prints_and_saves_the_figures(self, old, slow, command, tmp_path, suffix):
        path = tmp_path / f"out.{suffix}"
        done = command("compare", "--baseline", old, slow, "--json", "-o", str(path))
        assert json.loads(done.stdout)["status"] == "fail"
        assert "0.5" in path.read_text()

    def test_the_command_does_not_overwrite_a_result(self, old, slow, command):
        assert command("compare", old, slow, "-o", old).exit_code == 2
        assert gm.load(old) == call(100)

    def test_what_cannot_be_compared_is_refused(self, old, command, tmp_path):
        (cut := tmp_path / "cut.json").write_text(call(1).save(cut).read_text()[:200])
        for other, words in [
            (REPORT, "holds a Report"),
            (SAVED_RESULTS / "v2-matrix-simulated.json", "holds a Matrix"),
            (SAVED_RESULTS / "v2-sweep-simulated.json", "only with a sweep"),
            (cut, "damaged result"),
            (tmp_path / "absent.json", "No such file"),
        ]:
            done = command("compare", "--baseline", old, str(other))
            assert done.exit_code == 2
            assert words in done.stderr
        assert "No such file" in command("compare", "--baseline", "absent.json", old).stderr
        assert command("compare", old).exit_code == 2

    def test_a_result_among_reports_fails_the_comparison(self, old, slow, tmp_path):
        gm.load(REPORT).save(tmp_path / "report.json")
        for comparison in (
            gm.compare(tmp_path),
            gm.compare(REPORT, old),
            gm.compare(old, slow, expect_gpus=1),
        ):
            (damage,) = [each for each in comparison.findings if each.code == "report-damaged"]
            assert "saved result or sweep" in damage.evidence
            assert comparison.status == "fail"

    def test_a_result_is_no_baseline_for_reports_and_names_no_gpu(self, old):
        with pytest.raises(gm.ReportError, match="saved result or sweep"):
            gm.compare(gm.load(REPORT), baseline=old)
        with pytest.raises(gm.ReportError, match="must be a report"):
            gm.explain(old, gpu=old)

    def test_a_result_in_a_subfolder_is_not_a_report_that_was_left_out(self, tmp_path):
        for host in "abc":
            replace(gm.load(REPORT), host=host).save(tmp_path / "{host}.json")
        call(1).save(tmp_path / "timings/a.json")
        assert gm.compare(tmp_path).ok
