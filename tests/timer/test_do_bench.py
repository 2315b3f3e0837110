"""do_bench on a simulated GPU, whose empty kernel takes 2 µs."""

import itertools
import sys
from types import SimpleNamespace

import pytest

import gpumicro as gm

pytestmark = pytest.mark.machine()


@pytest.fixture
def stream(sim, cuda, monkeypatch):
    """A stream that is current in the caller's framework."""
    if sim is None:  # The test's body runs only in the simulator's process.
        return None
    own = cuda()
    api = SimpleNamespace(
        get_current_stream=lambda _device: own,
        runtime=SimpleNamespace(getDevice=lambda: 0, CUDARuntimeError=RuntimeError),
    )
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=api))
    return own


def test_it_answers_as_tritons_does_in_milliseconds(stream):
    lengths = itertools.cycle([98e-6, 98e-6, 98e-6, 198e-6])

    def bench(**options):
        return gm.do_bench(lambda: stream.launch(next(lengths)), **options)

    assert 0.11 < bench() < 0.15
    assert bench(return_mode="median") == pytest.approx(0.1, rel=1e-3)
    assert bench(return_mode="min") == pytest.approx(0.1, rel=1e-3)
    assert bench(return_mode="max") == pytest.approx(0.2, rel=1e-3)
    assert {round(each, 3) for each in bench(return_mode="all")} == {0.1, 0.2}
    assert bench(quantiles=(0.5, 0, 1)) == pytest.approx([0.1, 0.1, 0.2], rel=1e-3)
    assert bench(quantiles=[1]) == pytest.approx(0.2, rel=1e-3)


def test_gradients_are_dropped_before_each_call(stream):
    tensor, seen = SimpleNamespace(grad=1), set()

    def backward():
        seen.add(tensor.grad)
        tensor.grad = 1
        stream.launch(1e-5)

    gm.do_bench(backward, grad_to_none=[tensor])
    assert seen == {None}


@pytest.mark.parametrize("tunes_at", [1, 40])
def test_an_autotuner_may_call_it_inside_a_timing(stream, tunes_at):
    calls, tuned = itertools.count(1), []

    def autotuned():
        if next(calls) == tunes_at:
            tuned.extend(gm.do_bench(lambda s=s: stream.launch(s)) for s in (8e-6, 18e-6))
        stream.launch(48e-6)

    timing = gm.time(autotuned, samples=100)
    assert tuned == pytest.approx([0.01, 0.02], rel=1e-3)
    assert timing.samples_s == pytest.approx([50e-6] * 100, rel=1e-3)


def test_it_warns_if_the_time_includes_the_launch(stream):
    with pytest.warns(RuntimeWarning, match="wall clock"):
        gm.do_bench(lambda: (stream.launch(1e-5), stream.wait()))


def test_other_measurements_stay_refused_inside_timed_code(stream):
    with pytest.raises(gm.UnsupportedError):
        gm.time(lambda: (gm.do_bench(lambda: stream.launch(0)), gm.read()))
    with pytest.raises(gm.UnsupportedError):
        gm.do_bench(gm.read)


@pytest.mark.parametrize(
    ("given", "error"),
    [
        ({"return_mode": "mode"}, ValueError),
        ({"quantiles": [50]}, ValueError),
        ({"quantiles": 0.5}, TypeError),
        ({"rep": -1}, ValueError),
        ({"warmup": "25"}, TypeError),
    ],
)
def test_a_wrong_argument_is_named(given, error):
    with pytest.raises(error, match=next(iter(given))):
        gm.do_bench(int, **given)
