"""gm.time against a kernel of known length. The bounds are wide: benchmarks/ has the targets."""

import contextlib
import itertools
import os
import time

import pytest

import gpumicro as gm
from gpumicro import _core
from gpumicro.timer.clocks import EventClock

pytestmark = pytest.mark.gpu


@pytest.fixture
def ruler(cupy):
    import ruler

    return ruler


def warnings_of(result):
    return " ".join(result.warnings)


def assert_gated(result, microseconds):
    assert result.conditions.clock == "events", result.warnings
    assert result.net_s * 1e6 == pytest.approx(microseconds, abs=2, rel=0.02)


@pytest.mark.parametrize("cold", [True, False])
def test_the_net_time_is_the_kernels_own(ruler, cold):
    timing = gm.time(ruler.spin(50), cold=cold, items=10)
    assert_gated(timing, 50)
    assert timing.median_s == pytest.approx(timing.net_s + timing.floor_s)
    assert timing.per_item_s == timing.median_s / 10
    assert timing.conditions.cold is cold
    assert timing.conditions.sm_clock_mhz > 0


def test_an_empty_kernel_counts_as_work_on_the_stream(ruler):
    assert_gated(gm.time(ruler.spin(0)), 0)


def test_one_cpu_is_enough(ruler):
    timing = gm.time(ruler.spin(50), cpus=[max(os.sched_getaffinity(0))])
    assert_gated(timing, 50)
    assert "busy threads" not in warnings_of(timing)


def test_the_wall_clock_includes_the_launch(ruler):
    timing = gm.time(ruler.spin(200), clock="wall")
    assert timing.method.startswith("wall clock")
    assert timing.median_s > 200e-6
    assert timing.median_s > timing.conditions.launch_s > 0
    assert "timed by the wall clock" not in warnings_of(timing)


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("item", "waits for the GPU"),
        ("nonzero", "waits for the GPU"),
        ("pageable copy", "waits for the GPU"),
        ("3000 launches", "more launches"),
        ("another stream", "another stream"),
        ("both streams", "another stream"),
        ("another stream, joined", "another stream"),
    ],
)
@pytest.mark.parametrize("old_driver", [False, True])
def test_an_awkward_callable_is_timed_whole_by_the_wall_clock(
    ruler, torch_cuda, monkeypatch, name, why, old_driver
):
    time_once = EventClock._time_once

    def as_before_cuda_12_5(self, call, every_stream, hold_s):
        if every_stream:
            raise _core.CudaFailure(36, "name", "description", "cuCtxWaitEvent", 0)
        return time_once(self, call, False, hold_s)

    if old_driver:
        monkeypatch.setattr(EventClock, "_time_once", as_before_cuda_12_5)
        assert_gated(gm.time(ruler.spin(100), samples=5), 100)
    timing = gm.time(ruler.awkward(torch_cuda)[name], samples=5)
    assert timing.method.startswith("wall clock")
    assert why in timing.warnings[0]
    assert timing.min_s > 100e-6


def test_work_on_another_stream_in_only_some_calls_is_found(ruler, cupy):
    own, calls = ruler.spin(5), itertools.count()
    aside = ruler.spin(100, stream=cupy.cuda.Stream(non_blocking=True))
    timing = gm.time(lambda: (own(), next(calls) % 3 == 0 and aside()))
    assert "another stream" in warnings_of(timing)
    assert timing.p99_s > 100e-6


def test_many_idle_streams_are_not_taken_for_work_elsewhere(ruler, cupy):
    streams = [cupy.cuda.Stream(non_blocking=i % 2) for i in range(130)]
    for stream in streams:
        ruler.spin(1, stream=stream)()
    for _ in range(12):
        ruler.spin(1, stream=cupy.cuda.Stream())()
    clocks = [gm.time(ruler.spin(5), samples=5).conditions.clock for _ in range(50)]
    assert clocks == ["events"] * 50
    own, aside = ruler.spin(0), ruler.spin(25, stream=streams[1])
    assert "another stream" in warnings_of(gm.time(lambda: (aside(), own()), samples=5))


def test_work_that_forks_and_joins_is_gated_whole(ruler, cupy):
    side, main = cupy.cuda.Stream(non_blocking=True), cupy.cuda.get_current_stream()
    aside = ruler.spin(300, stream=side)

    def fork_and_join():
        side.wait_event(main.record())
        aside()
        main.wait_event(side.record())

    timing = gm.time(fork_and_join)
    assert timing.conditions.clock == "events", timing.warnings
    assert timing.median_s > 300e-6


def test_compiling_on_first_use_is_left_out_and_warnings_of(ruler):
    fn, pause = ruler.uncompiled(20), [0.1]
    timing = gm.time(lambda: (pause and time.sleep(pause.pop()), fn()))
    assert_gated(timing, 20)
    assert "compiled on first use" in warnings_of(timing)
    assert "slow start" in timing.method
    assert timing.conditions.first_call_s > 0.1


def test_a_slow_launch_is_warnings_of(ruler):
    fn = ruler.spin(10)
    timing = gm.time(lambda: (time.sleep(0.002), fn()), samples=10)
    assert_gated(timing, 10)
    assert "to queue this work" in warnings_of(timing)


@pytest.mark.parametrize("given", [True, False])
@pytest.mark.parametrize("framework", ["torch", "cupy"])
def test_the_stream_is_the_one_given_or_the_current_one(ruler, torch_cuda, cupy, framework, given):
    torch = torch_cuda
    x = torch.ones(1 << 20, device="cuda")
    if framework == "torch":
        stream = torch.cuda.Stream()
        fn, current = lambda: x.add_(1), torch.cuda.stream(stream)
    else:
        fn, current = ruler.spin(20), (stream := cupy.cuda.Stream(non_blocking=True))
    with contextlib.nullcontext() if given else current:
        timing = gm.time(fn, stream=stream if given else None)
    assert timing.conditions.clock == "events", timing.warnings
    assert torch.cuda.current_stream().cuda_stream == cupy.cuda.get_current_stream().ptr == 0


def test_setup_is_not_timed_on_any_stream(ruler, cupy):
    side = cupy.cuda.Stream(non_blocking=True)
    assert_gated(gm.time(ruler.spin(20), setup=ruler.spin(500, stream=side), samples=20), 20)


def test_cold_means_that_the_data_comes_from_memory(torch_cuda):
    x = torch_cuda.ones(gm.devices()[0].l2_bytes // 16, device="cuda")
    cold, warm = (gm.time(x.sum, cold=cold) for cold in (True, False))
    assert cold.median_s > warm.median_s


def test_an_exception_comes_through_with_the_gate_open(ruler, cupy):
    fn, calls = ruler.spin(5), []

    def fails_behind_the_gate():
        calls.append(fn())
        if len(calls) == 30:
            raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        gm.time(fails_behind_the_gate)
    assert cupy.cuda.get_current_stream().done
    assert_gated(gm.time(fn), 5)


def test_rates_and_the_roofline_come_from_the_raw_time(torch_cuda):
    a = torch_cuda.randn(1 << 28, device="cuda", dtype=torch_cuda.bfloat16)
    b = a.clone()
    timing = gm.time(lambda: a @ b, nbytes=2 * a.nbytes, flops=2 * len(a), dtype=a.dtype)
    assert timing.gbps == pytest.approx(2 * a.nbytes / timing.median_s / 1e9)
    assert timing.roofline.memory_s == 2 * a.nbytes / 1e9 / gm.devices()[0].peak_gbps
    assert 0.2 < timing.roofline.efficiency < 1
    ours = gm.dot(a, b)
    assert ours.roofline.time_s == timing.roofline.time_s
    assert ours.roofline.efficiency == pytest.approx(ours.fraction_of_peak)


def test_a_kernel_that_writes_costs_more_in_the_steady_state(torch_cuda):
    x = torch_cuda.randn(gm.devices()[0].l2_bytes // 8, device="cuda")
    out = torch_cuda.empty_like(x)
    timing = gm.time(lambda: torch_cuda.neg(x, out=out), read_bytes=x.nbytes, write_bytes=x.nbytes)
    assert timing.steady_s > 1.04 * timing.net_s  # An H200 gives 1.09, and an H100 more.
    assert 2 * x.nbytes / timing.steady_s / 1e9 < gm.devices()[0].peak_gbps
    assert timing.roofline.efficiency < 1
    assert 0.5 < timing.fraction_of_ceiling < 1.05
    assert not any("waited for the GPU" in warning for warning in timing.warnings)


def test_paired_timing_finds_the_slower_kernel_and_ties_the_equal_one(ruler):
    spins = {"old": ruler.spin(100), "equal": ruler.spin(100), "slower": ruler.spin(103)}
    comparison = gm.time_paired(spins)
    assert [each.verdict for each in comparison.differences] == ["same", "same", "slower"]
    assert comparison["slower"].net_ratio == pytest.approx(100 / 103, abs=0.003)


def test_triton_can_autotune_with_do_bench_inside_a_timing(torch_cuda):
    triton = pytest.importorskip("triton")
    import triton.language as tl

    globals()["tl"] = tl  # where triton looks for it
    configs = [triton.Config({"block": block}) for block in (2, 1024)]

    @triton.autotune(configs, key=[], do_bench=gm.do_bench)
    @triton.jit
    def fill(out, block: tl.constexpr):
        tl.store(out + tl.program_id(0) * block + tl.arange(0, block), 1.5)

    out = torch_cuda.empty(1 << 20, device="cuda")
    timing = gm.time(lambda: fill[lambda meta: (len(out) // meta["block"],)](out))
    assert fill.best_config.kwargs == {"block": 1024}
    assert timing.conditions.clock == "events"


def test_timing_on_the_cpu_says_that_it_leaves_gpu_work_out(ruler):
    assert "leaves work running" in warnings_of(gm.time(ruler.spin(1000), device="cpu", samples=5))
    assert "leaves work running" not in warnings_of(gm.time(lambda: None, device="cpu"))


def test_the_pattern_functions_can_be_timed(cupy):
    x = cupy.empty(1 << 20)
    timing = gm.time(lambda: gm.fill_pattern(x), setup=lambda: gm.clear_pattern(x), samples=5)
    assert timing.conditions.clock == "wall"


def test_a_triton_kernel_is_gated(torch_cuda):
    triton = pytest.importorskip("triton")
    import triton.language as tl

    globals()["tl"] = tl  # where triton looks for it

    @triton.jit
    def double(x, n: tl.constexpr):
        at = x + tl.program_id(0) * n + tl.arange(0, n)
        tl.store(at, 2 * tl.load(at))

    x = torch_cuda.zeros(1 << 20, device="cuda")
    assert gm.time(lambda: double[(1024,)](x, 1024)).conditions.clock == "events"


def test_jax_work_is_waited_for(python):
    pytest.importorskip("jaxlib")
    script = """
        import jax, gpumicro as gm
        x = jax.numpy.ones((4096, 4096))
        fn = jax.jit(lambda x: x @ x)
        timing = gm.time(lambda: fn(x), flops=2 * 4096**3, samples=5)
        print(timing.conditions.clock, timing.tflops < 3000, "XLA" in timing.warnings[0])
    """
    assert python(script, XLA_PYTHON_CLIENT_PREALLOCATE="false") == "wall True True"
