"""The real kernels and the real driver: across the host link, and as its own peer."""

import pytest

import aliasing
import gpumicro as gm
from gpumicro import _core
from gpumicro.engine import variants
from gpumicro.engine.host_endpoint import HostEndpoint
from gpumicro.engine.options import Options
from gpumicro.engine.variants import Variant
from gpumicro.system.places import HostMemory
from gpumicro.transfers import flows
from gpumicro.values.cases import Flow

pytestmark = pytest.mark.gpu

SIZES = [1, 15, 16, 4099, (3 << 20) + 13]
ENDS = [("cpu", "cuda:0"), ("cuda:0", "cpu")]


@pytest.fixture(params=["ce", "sm", "tma"])
def engine(request):
    if request.param == "tma" and gm.devices()[0].compute_capability < (9, 0):
        pytest.skip("this GPU has no TMA")
    return request.param


@pytest.mark.parametrize("size", [*SIZES, 40 << 20])
@pytest.mark.parametrize(("src", "dst"), ENDS)
def test_each_engine_copies_any_size_across_the_host_link(engine, src, dst, size):
    result = gm.copy(src, dst, size=size, engine=engine, samples=2)
    assert (result.src, result.dst, result.route, result.engine) == (src, dst, "direct", engine)
    assert result.nbytes == result.verification.checked_bytes == size
    assert not result.above_limit


@pytest.mark.parametrize("earlier", variants.BY_JOB["copy"], ids=str)
def test_no_local_copy_spoils_a_later_copy_across_the_link(monkeypatch, earlier):
    major, minor = gm.devices()[0].compute_capability
    if earlier not in variants.for_gpu("copy", 10 * major + minor):
        pytest.skip("this GPU lacks the variant")
    monkeypatch.setitem(variants.BY_JOB, "copy", (earlier,))
    monkeypatch.setitem(variants.FOR_SMALL_SIZES, "copy", ())
    assert gm.copy(size="1MiB", samples=1).engine == earlier.engine
    result = gm.copy("cpu", 0, size="1MiB", engine=earlier.engine, samples=1)
    assert result.verification.checked_bytes == 1 << 20


@pytest.mark.parametrize(("src", "dst"), ENDS)
def test_pageable_memory_is_copied_with_no_gate(src, dst):
    result = gm.copy(src, dst, size="8MiB", pinned=False, samples=2)
    assert "pageable" in result.method
    assert "no gate" in result.method


def test_a_staged_copy_cannot_beat_either_flow(engine):
    staged = gm.copy(0, 0, size="32MiB", route="staged", engine=engine, samples=3)
    assert staged.route == "staged"
    assert staged.nbytes == 32 << 20
    assert not staged.above_limit


@pytest.mark.parametrize("pattern", ["coalesced", "strided", "random", "gather"])
@pytest.mark.parametrize("cold", [True, False])
def test_every_pattern_reads_host_memory(pattern, cold):
    result = gm.read(memory="cpu", size=SIZES[-1], pattern=pattern, cold=cold, samples=1)
    assert result.src == "cpu"
    assert result.dst == "cuda:0"
    assert not result.above_limit


@pytest.mark.parametrize("size", SIZES)
def test_host_memory_is_written_and_chased(size):
    assert gm.write(memory="cpu", size=size, samples=1).dst == "cpu"
    assert gm.latency(memory="cpu", size=size, samples=1).src == "cpu"


def test_a_callers_stream_carries_a_host_copy(cupy):
    stream = cupy.cuda.Stream(non_blocking=True)
    assert gm.copy("cpu", 0, size=4096, stream=stream, samples=1).verification
    assert gm.copy(0, route="staged", size=4096, stream=stream, samples=1).verification


@pytest.mark.parametrize(
    "call",
    [
        lambda: gm.copy(0, "cpu", size=aliasing.SIZE, engine="ce"),
        lambda: gm.copy("cpu", 0, size=aliasing.SIZE, engine="sm"),
        lambda: gm.write(memory="cpu", size=aliasing.SIZE),
        lambda: gm.read(memory="cpu", size=aliasing.SIZE),
        lambda: gm.latency(memory="cpu", size=aliasing.SIZE),
    ],
)
def test_a_host_page_mapped_twice_gives_no_figure(monkeypatch, call):
    with aliasing.mapped_twice("cpu") as memory:
        monkeypatch.setattr(
            HostEndpoint, "_allocate_on_node", lambda *_: _core.Span(memory.address, aliasing.SIZE)
        )
        with pytest.raises(gm.CorruptionError) as raised:
            call()
    assert "misplaced" in raised.value.verification.kinds


@pytest.mark.parametrize("size", SIZES)
def test_both_directions_can_share_one_kernel(monkeypatch, size):
    gpu, host = gm.devices()[0], HostMemory()
    monkeypatch.setattr(variants, "across_link", lambda **_: [Variant(threads=64, both_ways=True)])
    both = [Flow(host, gpu, gpu), Flow(gpu, host, gpu)]
    outcome = flows.run(both, "sm", Options.parse(size, samples=2), "each")
    assert outcome.bandwidth([0]).gbps == outcome.bandwidth([1]).gbps > 0


def test_sm_flows_of_one_gpu_run_side_by_side_and_full_grids_are_caught(monkeypatch):
    gpu, host = gm.devices()[0], HostMemory()
    both = [Flow(host, gpu, gpu), Flow(gpu, host, gpu)]

    def took_turns():
        outcome = flows.run(both, "sm", Options.parse("128MiB", samples=3), "each")
        return any("flows" in warning for warning in outcome.warnings)

    assert not took_turns()
    monkeypatch.setattr(variants, "across_link", lambda **_: [Variant(threads=1024)])
    assert took_turns()
