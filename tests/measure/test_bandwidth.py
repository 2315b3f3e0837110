import random

import pytest

import gpumicro as gm
from gpumicro.engine import cpu, gpu, turns, variants
from gpumicro.engine.variants import Variant
from gpumicro.measure.read_patterns import ReadPattern
from gpumicro.system import places
from reference_pattern import documented_pattern

SIZES = [1, 17, 4096, 32_769, 3_000_001]


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("cold", [True, False])
@pytest.mark.parametrize(("function", "times"), [(gm.read, 1), (gm.write, 1), (gm.copy, 2)])
def test_any_size_is_used_to_the_byte(place, function, times, size, cold):
    result = function(place, size=size, cold=cold, samples=2)
    assert (result.size, result.verification.checked_bytes, result.device) == (size, size, place)
    assert len(result.latency.samples_s) == 2
    assert result.gbps == pytest.approx(times * size / result.latency.median_s / 1e9)
    assert result.payload_gbps == pytest.approx(result.gbps / times)


@pytest.mark.parametrize(
    ("options", "size", "nbytes"),
    [
        ({"pattern": "strided"}, 1280, 80),
        ({"pattern": "strided"}, 1283, 83),
        ({"pattern": "strided", "stride_bytes": 4}, 1001, 1001),
        ({"pattern": "strided", "stride_bytes": "1K", "access_bytes": 48}, 2100, 144),
        ({"pattern": "strided", "stride_bytes": "1G"}, 100, 8),
        ({"pattern": "random"}, 1001, 1001),
        ({"pattern": "gather", "row_bytes": 1536}, 100_000, 100_000),
    ],
)
def test_patterns_count_only_the_bytes_asked_for(place, options, size, nbytes):
    result = gm.read(place, size=size, samples=1, **options)
    assert (result.nbytes, result.verification.checked_bytes) == (nbytes, nbytes)


def test_every_pattern_gives_the_checksum_of_its_own_bytes(place):
    """Against a checksum made here, so that a fault shared by both native sums would show."""
    rng = random.Random(5)
    for _ in range(40):
        size, width = rng.randrange(1, 5000), rng.choice([1, 2, 3, 4, 6, 8, 12, 16, 48, 100, 512])
        pattern = rng.choice(["coalesced", "strided", "random", "gather"])
        gap = rng.choice([0, 1, 16])
        access = ReadPattern(pattern, width, width + gap if pattern == "strided" else width)
        expected = sum(
            (int(byte) << 8 * (offset % 4)) * ((2 * (offset // 4) + 1) * 0x9E3779B1 % 2**32)
            for offset, byte in enumerate(documented_pattern(9, size))
            if offset % access.stride < width
        )
        with turns.take(places.resolve(place)) as backend:
            span = backend.allocate(size)
            backend.native.fill(span, 9)
            walk = access.walk(backend, span)
            sample = backend.read(walk, 1, False, Variant(unroll=4), False)
            assert sample.words[0] == backend.native.expected_checksum(walk, 9) == expected % 2**64


@pytest.mark.parametrize("function", [gm.read, gm.write, gm.copy, gm.latency])
def test_a_size_past_free_memory_is_refused_and_the_next_call_works(place, function):
    for size in ("900TiB", 10**400):
        with pytest.raises(gm.OutOfMemoryError, match="free"):
            function(place, size=size)
    assert function(place, size=4096, samples=1).verification


def test_a_default_size_shrinks_with_a_warning_but_never_into_the_cache(
    place, monkeypatch, change_settings
):
    if place == "cpu":
        backend_class = cpu.CpuBackend
        change_settings(host_cache_bytes=4 << 20)
    else:
        backend_class = gpu.GpuBackend
        monkeypatch.setattr(backend_class, "cache_bytes", 4 << 20)
    monkeypatch.setattr(backend_class, "free_bytes", lambda _: 100 << 20)
    result = gm.copy(place, samples=1)
    assert 16 << 20 <= result.size < 50 << 20
    assert "was cut" in result.warnings[0]
    monkeypatch.setattr(backend_class, "free_bytes", lambda _: 30 << 20)
    with pytest.raises(gm.OutOfMemoryError):
        gm.copy(place)


@pytest.mark.machine
def test_the_method_counts_only_the_variants_that_were_tried():
    assert f"fastest of {len(variants.BY_JOB['copy'])}" in gm.copy().method
    assert "fastest of" not in gm.copy(size=4096, max_time_s=1e-9).method


def test_the_host_has_no_gpu_engines():
    with pytest.raises(gm.UnsupportedError, match="no 'ce' engine"):
        gm.copy("cpu", size=64, engine="ce")


def test_a_numa_node_is_a_place(first_node):
    assert gm.read(first_node, size="1MiB", samples=1).device == "cpu:0"


@pytest.mark.gpu
@pytest.mark.parametrize("engine", ["ce", "sm", "tma"])
@pytest.mark.parametrize("size", SIZES)
def test_each_engine_copies_any_size(engine, size):
    if engine == "tma" and gm.devices()[0].compute_capability < (9, 0):
        with pytest.raises(gm.UnsupportedError, match=r"9\.0"):
            gm.copy(size=size, engine=engine)
    else:
        assert gm.copy(size=size, engine=engine, samples=1).engine == engine


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("function", "options"),
    [
        (gm.read, {}),
        (gm.read, {"pattern": "strided"}),
        (gm.read, {"pattern": "random"}),
        (gm.read, {"pattern": "gather"}),
        (gm.write, {}),
        (gm.copy, {}),
    ],
)
def test_sizes_above_4_gib(function, options):
    size = (4 << 30) + 33_333
    if gm.devices()[0].memory_bytes < 3 * size:
        pytest.skip("the GPU is too small")
    assert function(size=size, samples=1, **options).size == size


@pytest.mark.gpu
def test_what_a_cache_serves_has_no_share_of_the_peak():
    assert gm.read(size="1MiB", cold=False, samples=1).fraction_of_peak is None
    assert gm.write(size="1MiB", samples=1).fraction_of_peak is None
    strided = gm.read(size=20 * gm.devices()[0].l2_bytes, pattern="strided", cold=False, samples=1)
    assert strided.peak_gbps == gm.devices()[0].peak_gbps
    assert gm.read(size="1MiB", samples=1).peak_gbps == gm.devices()[0].peak_gbps


@pytest.mark.gpu
def test_rows_that_force_narrow_loads_get_a_warning():
    assert "only 4 bytes" in gm.read(size=9999, pattern="gather", row_bytes=516).warnings[0]


@pytest.mark.machine
def test_the_conditions_record_the_passes_and_the_steady_state():
    def state(result):
        return result.latency.conditions.passes > 1, result.latency.conditions.steady

    small = {"size": 4096, "samples": 1}
    assert state(gm.read(**small)) == (False, False)
    assert state(gm.read(**small, cold=False)) == (True, False)
    assert state(gm.write(**small)) == (False, True)
    assert state(gm.write(**small, cold=False)) == (False, False)
    assert state(gm.write("cpu", **small)) == (False, False)
    assert state(gm.copy(**small)) == (False, True)
    assert state(gm.copy(**small, cold=False)) == (False, False)
    assert state(gm.ceiling(read_bytes=8192, write_bytes=4096, samples=1)) == (False, True)
