"""ceiling, level=, sms= and in_flight_bytes=, on a simulated GPU and on a real one."""

import json
import random
from dataclasses import replace

import pytest

import gpumicro as gm
from gpumicro.engine import variants, verify
from gpumicro.engine.access import open_access
from gpumicro.engine.options import Options
from gpumicro.engine.restraint import Restraint
from gpumicro.engine.session import Session
from gpumicro.measure.ceiling import _Mix
from gpumicro.measure.read_patterns import ReadPattern
from gpumicro.values.units import GIB, KIB, MIB

machine = pytest.mark.machine
on_both = pytest.mark.parametrize(
    "where", [pytest.param("simulated", marks=machine), pytest.param("real", marks=pytest.mark.gpu)]
)


def one_gpu():
    return open_access(gm.devices()[0], gm.devices()[0], Options.parse())


@on_both
def test_any_traffic_is_moved_to_the_byte(where):
    for reads, writes in [(4096, 0), (0, 4097), (1, 1), (8193, 4096), (5, 70_001), (MIB, 3)]:
        result = gm.ceiling(read_bytes=reads, write_bytes=writes, samples=2)
        assert result.operation == "ceiling"
        assert not any("below its ceiling" in warning for warning in result.warnings)
        assert result.nbytes == result.size == result.verification.checked_bytes == reads + writes


@on_both
def test_every_variant_of_a_mix_is_right_at_any_ratio(where):
    rng, tried = random.Random(3), set()
    sizes = [(64 * KIB, 64 * KIB), (8 * 4096, 4096), (4096, 8 * 4096), (8 * 4096 + 16, 4096)]
    sizes += [(16 * rng.randrange(32, 4400), 16 * rng.randrange(32, 1300)) for _ in range(8)]
    sizes += [(rng.randrange(1, 20_000), rng.randrange(1, 70_000)) for _ in range(4)]
    for reads, writes in sizes:
        with one_gpu() as access:
            mix = _Mix(access, reads, writes)
            for variant in mix._variants():
                mix._trial(variant, False)  # It raises if any byte is wrong.
                tried.add(variant)
    for job in ("copy", "fold", "spread"):
        assert tried >= set(variants.for_gpu(job, 80, is_small=True))


@pytest.mark.parametrize("mixing", ["fold", "spread"])
@pytest.mark.parametrize(
    "access",
    [
        pytest.param(access, marks=machine(faults=[{"paths": [[0, 0]], "access": access} | fault]))
        for access, fault in [
            ("read", {"kind": "flips", "after": 12_000, "length": 1}),
            ("write", {"kind": "flips", "after": 4000, "length": 1}),
        ]
    ],
)
def test_one_wrong_byte_in_either_buffer_is_caught(mixing, access):
    with one_gpu() as opened, pytest.raises(gm.CorruptionError):
        _Mix(opened, 12_352, 4096)._trial(variants.BY_JOB[mixing][0], False)


@pytest.mark.parametrize("reads", [0, 4096])
@machine
def test_a_small_ceiling_writes_to_the_quickest_of_several_buffers(monkeypatch, reads):
    real_check, written, real_sample = verify.require_pattern, [], Session.sample

    def check(owner, span, *others):
        written.append(span.address)
        real_check(owner, span, *others)

    def sample(session, trial, *others):
        def by_buffer(variant, gated):
            return trial(variant, gated)._replace(seconds=5e-6 if variant.placement == 2 else 6e-6)

        return real_sample(session, by_buffer, *others)

    monkeypatch.setattr(verify, "require_pattern", check)
    monkeypatch.setattr(Session, "sample", sample)
    assert gm.ceiling(read_bytes=reads, write_bytes=4096).latency.median_s == 5e-6
    assert len(set(written)) == 4
    assert written[-1] == list(dict.fromkeys(written))[2]


@machine
def test_the_floor_is_that_of_an_empty_kernel():
    for result in (gm.read(), gm.write(), gm.copy(), gm.ceiling(read_bytes=MIB, write_bytes=KIB)):
        assert result.floor_s == pytest.approx(2e-6, rel=0.01)
        assert result.net_s == max(result.latency.median_s - result.floor_s, 0)
    assert gm.read(size="1MiB", cold=False).floor_s < 1e-6  # It is shared by all the passes.
    assert gm.read("cpu").net_s is None


@machine
def test_a_warm_ceiling_is_one_call_and_has_no_limit():
    result = gm.ceiling(read_bytes=4096, cold=False)
    assert result.floor_s == pytest.approx(2e-6, rel=0.01)
    assert result.peak_gbps is None


@on_both
@pytest.mark.parametrize("level", ["shared", "l1"])
def test_each_sm_reads_the_whole_buffer_on_chip(where, level):
    sm_count = gm.devices()[0].sm_count
    for size, sms in [(None, None), (1, 1), (17, 2), (16 * KIB - 1, None)]:
        result = gm.read(level=level, size=size, sms=sms, samples=2)
        assert result.nbytes == (size or 16 * KIB) * (sms or sm_count)
        assert not result.above_limit


@machine
def test_the_on_chip_limit_follows_the_clock_that_the_kernel_saw():
    assert gm.read(level="shared").fraction_of_peak == pytest.approx(125 / 128, rel=1e-3)


@machine(faults=[{"kind": "flips", "paths": [[0, 0]], "access": "read", "length": 1}])
def test_a_wrong_bit_on_chip_is_caught():
    with pytest.raises(gm.CorruptionError):
        gm.read(level="l1")


@on_both
def test_l2_is_measured_warm_and_has_no_limit(where):
    for function in (gm.read, gm.write):
        for size, sms in [(None, None), (None, 7), (100_001, None), (100_001, 3)]:
            result = function(level="l2", size=size, sms=sms, samples=2)
            assert not result.latency.conditions.cold
            if size:  # The simulated L2 is smaller than the least default size.
                assert (result.nbytes, result.peak_gbps) == (size, None)


@machine
def test_the_passes_of_an_l2_write_are_all_counted():
    assert gm.write(level="l2").gbps == pytest.approx(900, rel=1e-3)


@on_both
def test_a_few_sms_move_any_size(where):
    for size in (1, 17, 16 * KIB, 3_000_001):
        options = {"size": size, "sms": 3, "samples": 1}
        results = [gm.read(**options), gm.write(**options), gm.copy(**options)]
        results += [gm.copy("cpu", 0, **options), gm.write(memory="cpu", **options)]
        results += [gm.read(in_flight_bytes=each, **options) for each in (512, "24KiB", "128KiB")]
        assert all(each.nbytes >= size and "on 3 SMs" in each.method for each in results)


@machine
def test_a_buffer_that_is_too_small_for_the_sms_gets_a_warning():
    for function in (gm.read, gm.write, gm.copy):
        assert function(size="1MiB", sms=1).warnings == ()
        assert len(function(size="1MiB", sms=100).warnings) == 1


@machine(gpus=2)
def test_a_limit_is_shown_though_the_gpus_clocks_differ_a_little(command, tmp_path):
    path = gm.survey([0, 1]).save(tmp_path / "a.json")
    path.write_text(path.read_text().replace('"peak_gbps":16896.0', '"peak_gbps":16896.3', 1))
    assert "16896.3" in path.read_text()
    lines = [line.split() for line in command("show", str(path)).stdout.splitlines()]
    assert ["shared", "read,", "GB/s", "16500", "16500", "16896"] in lines


@machine
def test_a_sweep_draws_the_bytes_that_were_swept():
    pytest.importorskip("matplotlib")
    sweep = gm.sweep(gm.ceiling, read_bytes="1MiB", write_bytes=["16KiB", "1MiB"], samples=1)
    assert list(sweep.plot().axes[0].lines[0].get_xdata()) == [16 * KIB, MIB]


@machine
def test_every_variant_keeps_exactly_the_given_bytes_in_flight():
    with one_gpu() as access:
        for size in (512, 3 * KIB, 48 * KIB, 128 * KIB):
            shapes = Restraint.parse(None, size).variants("coalesced", access.device, GIB)
            assert {16 * each.threads * each.unroll for each in shapes} == {size}
            assert {each.blocks for each in shapes} == {gm.devices()[0].sm_count}


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["coalesced", "strided", "random", "gather"])
def test_every_variant_of_a_read_gives_the_right_checksum(name):
    rng = random.Random(7)
    for width in (1, 6, 12, 16, 40, 512, 8208, 131_088, 16 * MIB):
        stride = width + 16 if name == "strided" else width
        pattern = ReadPattern() if name == "coalesced" else ReadPattern(name, width, stride)
        with one_gpu() as access:
            gpu = access.device
            span = gpu.allocate(rng.randrange(1, 3 * stride + 300_000))
            gpu.native.fill(span, 9)
            walk = pattern.walk(gpu, span)
            expected = 3 * gpu.native.expected_checksum(walk, 9) % 2**64
            for variant in gpu.variants(name, span.size):
                assert gpu.read(walk, 3, False, variant, False).words == [expected], variant


@pytest.mark.gpu
def test_a_mix_above_4_gib():
    if gm.devices()[0].memory_bytes < 16 * GIB:
        pytest.skip("the GPU is too small")
    with one_gpu() as access:
        mix = _Mix(access, 9 * GIB + 16, 4 * GIB + 33_344)
        for mixing in ("fold", "spread"):
            assert mix._trial(replace(variants.BY_JOB[mixing][0], threads=256), False).seconds > 0


@pytest.mark.parametrize(
    ("function", "options", "error"),
    [
        (gm.ceiling, {}, ValueError),
        (gm.ceiling, {"read_bytes": -1, "write_bytes": 9}, ValueError),
        (gm.ceiling, {"read_bytes": "900TiB", "write_bytes": 1}, gm.OutOfMemoryError),
        (gm.ceiling, {"device": "cpu", "read_bytes": 9}, ValueError),
        (gm.read, {"level": "l3"}, ValueError),
        (gm.write, {"level": "shared"}, ValueError),
        (gm.read, {"level": "l1", "size": 16 * KIB + 1}, ValueError),
        (gm.write, {"level": "l2", "size": "32MiB"}, ValueError),
        (gm.read, {"level": "l2", "device": "cpu"}, gm.UnsupportedError),
        (gm.read, {"level": "l2", "memory": "cpu"}, gm.UnsupportedError),
        (gm.read, {"level": "l1", "pattern": "gather"}, ValueError),
        (gm.read, {"level": "l1", "in_flight_bytes": 512}, ValueError),
        (gm.read, {"sms": 0}, ValueError),
        (gm.read, {"sms": 1.5}, TypeError),
        (gm.write, {"sms": 999}, ValueError),
        (gm.copy, {"sms": 999, "dst": "cpu"}, ValueError),
        (gm.read, {"sms": 1, "device": "cpu"}, gm.UnsupportedError),
        (gm.read, {"sms": 1, "pattern": "random"}, ValueError),
        (gm.copy, {"sms": 1, "engine": "ce"}, ValueError),
        (gm.copy, {"sms": 1, "dst": "cpu", "pinned": False}, gm.UnsupportedError),
        (gm.read, {"in_flight_bytes": 1000}, ValueError),
        (gm.read, {"in_flight_bytes": "1MiB"}, ValueError),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
@machine
def test_a_bad_argument_is_refused(function, options, error):
    with pytest.raises(error):
        function(**options)


@machine
def test_the_command_saves_a_report_that_compares_only_with_the_same_traffic(command, tmp_path):
    paths = [str(tmp_path / name) for name in ("a.json", "b.json", "c.json")]
    for path, written in zip(paths, ("1MiB", "1024KiB", "2MiB"), strict=True):
        done = command("ceiling", "--read", "2MiB", "--write", written, "--json", "-o", path)
    assert json.loads(done.stdout)["nbytes"] == 4 * MIB
    assert gm.compare(paths[0], paths[1]).ok
    assert gm.compare(paths[0], paths[2]).status == "inconclusive"


@machine
def test_a_baseline_from_before_the_survey_had_these_levels_is_still_good():
    report = gm.survey(0)
    new_roles = {"shared-read", "l1-read", "l2-write"}
    assert new_roles <= {row.role for row in report.results}

    def without(roles):
        return replace(report, results=tuple(r for r in report.results if r.role not in roles))

    assert gm.compare(report, baseline=without(new_roles)).ok
    assert not gm.compare(report, baseline=without({"l2-read"})).ok
