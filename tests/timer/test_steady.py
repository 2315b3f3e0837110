"""steady_s, the ceiling and the roofline's share, on a simulated GPU with a floor of 2 µs."""

import time

import pytest

import gpumicro as gm

pytestmark = pytest.mark.machine()
MIB = 1 << 20


def at_the_pins_s(nbytes):
    return nbytes / gm.devices()[0].peak_gbps / 1e9


@pytest.fixture
def writer(sim, cuda):
    """Makes a function that takes longer if L2 holds unwritten data, as one that writes does."""

    def make(clean_s, steady_s):
        stream, seen = cuda(), [sim.count("dirtyings")]

        def fn():
            seen.append(sim.count("dirtyings"))
            stream.launch(steady_s if seen[-1] > seen[-2] else clean_s)

        return {"fn": fn, "stream": stream}

    return make


def test_the_steady_time_pays_for_the_writes_and_the_median_does_not(writer):
    pins_s = at_the_pins_s(2 * MIB)
    timing = gm.time(**writer(1.5 * pins_s, 2 * pins_s), read_bytes=MIB, write_bytes="1MiB")
    assert timing.net_s == pytest.approx(1.5 * pins_s, rel=1e-3)
    assert timing.steady_s == pytest.approx(2 * pins_s, rel=1e-3)
    assert timing.roofline.measured_s == timing.steady_s + timing.floor_s
    assert (timing.read_bytes, timing.write_bytes, timing.nbytes) == (MIB, MIB, 2 * MIB)
    assert timing.warnings == ()


@pytest.mark.parametrize(("reads", "writes"), [(MIB, 0), (0, MIB), (MIB, MIB // 2)])
@pytest.mark.parametrize("cold", [True, False])
def test_work_that_takes_twice_the_ceilings_time_reaches_half_of_it(cuda, reads, writes, cold):
    traffic = {"read_bytes": reads, "write_bytes": writes, "cold": cold}
    ceiling_s, stream = gm.ceiling(**traffic).latency.median_s, cuda()
    timing = gm.time(lambda: stream.launch(2 * ceiling_s - 2e-6), stream=stream, **traffic)
    assert timing.fraction_of_ceiling == pytest.approx(0.5, rel=0.01)
    assert (timing.ceiling.nbytes, timing.ceiling.latency.conditions.cold) == (reads + writes, cold)


def test_work_that_only_reads_is_sampled_once(sim, writer):
    timing = gm.time(**writer(1e-2, 1), read_bytes=MIB)
    assert timing.steady_s == timing.net_s
    assert sim.count("dirtyings") == 0


def test_a_kernel_as_quick_as_an_empty_one_still_has_a_steady_time(writer):
    timing = gm.time(**writer(0, 0), write_bytes=4)
    assert timing.steady_s == pytest.approx(0, abs=1e-8)
    assert timing.roofline.efficiency < 0.01
    assert "steady" in repr(timing)
    assert timing.fraction_of_ceiling == pytest.approx(timing.ceiling.latency.median_s / 2e-6, 0.01)


def test_a_cold_rate_above_the_pins_is_always_warned_of(writer):
    pins_s = at_the_pins_s(64 * MIB)
    (warning,) = gm.time(**writer(0.9 * pins_s, 0), nbytes=64 * MIB).warnings[-1:]
    assert "above the pin rate" in warning
    assert "write_bytes=" in warning
    pins_s = at_the_pins_s(MIB)
    (warning,) = gm.time(**writer(0.9 * pins_s, 2 * pins_s), write_bytes=MIB).warnings
    assert "use steady_s" in warning


@pytest.mark.parametrize(
    ("times_l2", "cold", "is_warned"), [(1, True, 1), (1, False, 0), (20, True, 0)]
)
def test_output_that_may_stay_in_l2_is_warned_of(writer, times_l2, cold, is_warned):
    nbytes = times_l2 * gm.devices()[0].l2_bytes
    timing = gm.time(**writer(2 * at_the_pins_s(nbytes), 0), nbytes=nbytes, cold=cold, samples=100)
    assert ["in L2" in warning for warning in timing.warnings] == [True] * is_warned


def test_work_that_beats_the_ceiling_is_doubted(writer):
    traffic = {"read_bytes": 24 * MIB, "write_bytes": MIB}
    at_the_pins = at_the_pins_s(25 * MIB)
    timing = gm.time(**writer(at_the_pins, at_the_pins), **traffic, samples=5)
    assert timing.fraction_of_ceiling > 1.02
    assert "faster than the ceiling" in timing.warnings[-1]


def test_a_short_kernel_that_just_passes_the_ceiling_is_not_doubted(writer):
    seconds = gm.ceiling(write_bytes=4 * MIB).latency.median_s - 2e-6 - 0.2e-6
    timing = gm.time(**writer(seconds, seconds), write_bytes=4 * MIB, samples=100)
    assert timing.fraction_of_ceiling > 1.02
    assert not any("faster than the ceiling" in warning for warning in timing.warnings)


def test_counts_that_cannot_be_right_get_one_warning(writer):
    timing = gm.time(**writer(1e-6, 1e-6), read_bytes=8 * MIB, write_bytes=MIB, samples=100)
    (warning,) = timing.warnings
    assert "below the bound" in warning


def test_the_timing_is_kept_if_the_ceiling_does_not_fit(writer):
    timing = gm.time(**writer(1e-5, 2e-5), read_bytes="1TiB", write_bytes=8)
    assert timing.steady_s == pytest.approx(2e-5, rel=1e-3)
    assert (timing.ceiling, timing.fraction_of_ceiling) == (None, None)
    assert any("no ceiling" in warning for warning in timing.warnings)


def test_a_time_that_is_mostly_the_hosts_gives_no_share_of_any_limit(cuda):
    stream = cuda()
    timing = gm.time(lambda: time.sleep(0.002), stream=stream, read_bytes=64, samples=5)
    assert timing.conditions.clock == "wall"
    assert (timing.steady_s, timing.fraction_of_ceiling) == (None, None)
    assert timing.roofline.efficiency is None
    assert timing.roofline.time_s == pytest.approx(at_the_pins_s(64))
