"""gm.time on the host, and on a simulated GPU, whose empty kernel takes 2 µs."""

import asyncio
import functools
import hashlib
import json
import os
import pickle
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

import gpumicro as gm

machine = pytest.mark.machine
BUSY_THREADS = "busy threads"


def warnings_of(result):
    return " ".join(result.warnings)


def keep_busy(_):
    until = time.thread_time() + 0.06
    while time.thread_time() < until:
        hashlib.sha256(bytes(1 << 20))


class TestOnTheHost:
    def test_setup_runs_before_every_call_and_is_not_timed(self):
        order = []
        timing = gm.time(
            lambda: (order.append("fn"), time.sleep(0.001)),
            setup=lambda: (order.append("setup"), time.sleep(0.1)),
            device="cpu",
            samples=3,
        )
        assert order == ["setup", "fn"] * (len(order) // 2)
        assert 0.001 <= timing.min_s < 0.1
        assert len(timing.samples_s) == 3

    def test_counts_give_rates_from_the_raw_time(self):
        timing = gm.time(lambda: sum(range(999)), device="cpu", items=4, nbytes="1 GB", flops=1e12)
        assert timing.per_item_s == timing.median_s / 4
        assert [timing.gbps, timing.tflops] == pytest.approx([1 / timing.median_s] * 2)
        assert timing.net_s == timing.median_s - timing.floor_s
        assert timing.roofline is None
        assert pickle.loads(pickle.dumps(timing)) == timing
        assert json.loads(json.dumps(timing.to_dict()))["conditions"]["clock"] == "wall"

    @pytest.mark.parametrize(("count", "words"), [(19, "p5_s and p99_s rest"), (99, "p99_s rests")])
    def test_a_percentile_from_too_few_samples_is_said(self, count, words):
        timing = gm.time(int, device="cpu", samples=count)
        assert words in timing.warnings[timing.warning_codes.index("few-samples")]
        assert "few-samples" not in gm.time(int, device="cpu", samples=100).warning_codes

    def test_a_slow_second_call_is_left_out_too(self):
        pauses = [0.2, 0]
        timing = gm.time(lambda: time.sleep(pauses.pop() if pauses else 0), device="cpu")
        assert timing.samples_s.max() < 0.2
        assert "compiled on first use" in warnings_of(timing)

    def test_a_slow_start_that_outlasts_the_warm_up_is_left_out_too(self):
        pauses = [0.1] * 4
        timing = gm.time(lambda: pauses and time.sleep(pauses.pop()), device="cpu")
        assert timing.samples_s.max() < 0.1
        assert len(timing.samples_s) >= 100
        assert "compiled on first use" in warnings_of(timing)

    @pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it takes two CPUs")
    @pytest.mark.parametrize("fails", [False, True])
    def test_every_thread_is_pinned_and_then_set_free(self, fails):
        own, stop = os.sched_getaffinity(0), threading.Event()
        old, new = (threading.Thread(target=stop.wait) for _ in range(2))
        old.start()
        os.sched_setaffinity(old.native_id, {min(own)})
        seen = []

        def fn():
            if new.ident is None:
                new.start()
            seen.extend(os.sched_getaffinity(t) for t in (0, old.native_id, new.native_id))
            if fails:
                raise KeyError

        try:
            if fails:
                with pytest.raises(KeyError):
                    gm.time(fn, device="cpu", cpus=[max(own)])
            else:
                timing = gm.time(fn, device="cpu", cpus=str(max(own)), samples=1)
                assert timing.conditions.cpus == (max(own),)
            assert all(mask == {max(own)} for mask in seen)
            after = [os.sched_getaffinity(t) for t in (0, old.native_id, new.native_id)]
            assert after == [own, {min(own)}, own]
        finally:
            stop.set()

    @pytest.mark.parametrize("threads", [1, 2])
    def test_more_busy_threads_than_cpus_are_warned_of(self, threads):
        start_up = functools.cache(keep_busy)  # on the calling thread, in the first call alone
        with ThreadPoolExecutor(threads) as pool:
            timing = gm.time(
                lambda: (start_up(0), list(pool.map(keep_busy, range(threads)))),
                device="cpu",
                cpus=[max(os.sched_getaffinity(0))],
                samples=2,
            )
        if threads == 1:
            assert BUSY_THREADS not in warnings_of(timing)
        else:
            assert f"2 {BUSY_THREADS} shared 1 CPU" in warnings_of(timing)

    def test_threads_that_are_busy_only_in_a_slow_start_are_not_warned_of(self):
        rounds = iter([2] * 4)
        with ThreadPoolExecutor(2) as pool:
            timing = gm.time(
                lambda: list(pool.map(keep_busy, range(next(rounds, 0)))),
                device="cpu",
                cpus=[max(os.sched_getaffinity(0))],
            )
        assert "slow start" in timing.method
        assert BUSY_THREADS not in warnings_of(timing)

    def test_a_call_that_waits_its_turn_pins_nothing_until_then(self):
        own, begun = os.sched_getaffinity(0), threading.Event()
        if len(own) < 2:
            pytest.skip("it takes two CPUs")

        def measure(cpu):
            seen = set()

            def look():
                begun.set()
                time.sleep(0.005)
                seen.update(os.sched_getaffinity(0))

            gm.time(look, device="cpu", cpus=[cpu], samples=20)
            return seen

        with ThreadPoolExecutor(1) as pool:
            first = pool.submit(measure, min(own))
            assert begun.wait(10)
            assert measure(max(own)) == {max(own)}
            assert first.result() == {min(own)}
        assert os.sched_getaffinity(0) == own

    @pytest.mark.parametrize(
        ("given", "error", "words"),
        [
            ({"fn": 3.0}, TypeError, "fn must be a function"),
            ({"setup": "x"}, TypeError, "setup must be"),
            ({"clock": "gpu"}, ValueError, "'auto', 'wall'"),
            ({"items": 0}, ValueError, "items"),
            ({"flops": float("nan")}, ValueError, "flops"),
            ({"nbytes": -1}, ValueError, "nbytes"),
            ({"read_bytes": -1}, ValueError, "read_bytes"),
            ({"write_bytes": 0}, ValueError, "above 0"),
            ({"read_bytes": 8, "write_bytes": 4, "nbytes": 8}, ValueError, "read_bytes plus"),
            ({"dtype": "int3", "flops": 1}, ValueError, "dtype"),
            ({"cpus": 2}, TypeError, "list CPU numbers"),
            ({"cpus": "3-1"}, ValueError, "list CPU numbers"),
            ({"cpus": []}, ValueError, "at least one"),
            ({"cpus": [min(os.sched_getaffinity(0)), 8000]}, ValueError, "can run on"),
            ({"stream": 0}, ValueError, "stream must be None"),
            ({"fn": lambda: (x for x in "ab")}, TypeError, "generator"),
            ({"fn": lambda: gm.read("cpu")}, gm.UnsupportedError, "directly"),
            ({"setup": lambda: asyncio.sleep(0)}, TypeError, "setup must do its work"),
            ({"setup": gm.release}, gm.UnsupportedError, "directly"),
        ],
    )
    def test_a_wrong_argument_is_named(self, given, error, words):
        own = os.sched_getaffinity(0)
        with pytest.raises(error, match=words):
            gm.time(**{"fn": int, "device": "cpu"} | given)
        assert os.sched_getaffinity(0) == own


@machine(gpus=2)
def test_the_floor_is_taken_off_on_the_gpu_given_and_the_current_one_stays(sim, cuda):
    stream, current = cuda(1), set()
    sim.runtime.sim_set_device(0)

    def fn():
        current.add(sim.count("current_device"))
        stream.launch(50e-6)

    timing = gm.time(fn, device=1, stream=stream, nbytes=26_000, setup=lambda: stream.launch(1))
    assert (timing.device, timing.conditions.clock) == ("cuda:1", "events")
    assert (timing.net_s, timing.floor_s) == pytest.approx((50e-6, 2e-6), rel=1e-3)
    assert timing.roofline.efficiency == pytest.approx(timing.gbps / gm.devices()[1].peak_gbps)
    assert current == {1}
    assert sim.count("current_device") == 0


@machine(gpus=2)
def test_what_the_gate_cannot_time_goes_to_the_wall_clock_with_its_reason(cuda):
    elsewhere, side, own = cuda(1), cuda(), cuda()
    calls = []

    def waits_now_and_then():
        calls.append(own.launch(1e-5))
        if len(calls) % 20 == 0:
            own.wait()

    for fn, why in (
        (lambda: (own.launch(1e-5), own.wait()), "waits for the GPU"),
        (waits_now_and_then, "waits for the GPU"),
        (lambda: side.launch(1e-5), "no work on the timed stream"),
        (lambda: elsewhere.launch(1e-5), "no work on the timed stream"),
    ):
        timing = gm.time(fn, stream=own)
        assert "wall clock" in timing.method
        assert why in timing.warnings[0]
        assert "roofline are those of cuda:0" in timing.warnings[-1]


@machine()
def test_an_exception_at_any_call_comes_through_with_the_gate_open(sim, cuda):
    stream = cuda()
    for last in range(1, 30):
        calls = []

        def fn(calls=calls, last=last):
            calls.append(stream.launch(1e-5))
            if len(calls) == last:
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            gm.time(fn, stream=stream)
    stream.wait()
    assert sim.count("gate_time_outs") == 0
    assert gm.read(samples=1).verification


@machine(gpus=2)
def test_cupy_12_gives_its_stream_on_the_gpu_that_is_timed(sim, cuda, monkeypatch):
    own = [cuda(0), cuda(1)]
    sim.runtime.sim_set_device(0)
    api = SimpleNamespace(get_current_stream=lambda: own[sim.count("current_device")])
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=api))
    timing = gm.time(lambda: own[1].launch(50e-6), device=1)
    assert timing.net_s == pytest.approx(50e-6, rel=1e-3)
    assert sim.count("current_device") == 0
