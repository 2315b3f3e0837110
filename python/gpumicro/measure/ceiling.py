"""The least time in which a kernel can read and write given numbers of bytes."""

from dataclasses import replace

from gpumicro import _core
from gpumicro.engine import placements, verify
from gpumicro.engine.access import MemoryAccess, open_access
from gpumicro.engine.bandwidths import BYTES_READ_AND_WRITTEN, verified_bandwidth
from gpumicro.engine.gpu import GpuBackend, time_work
from gpumicro.engine.options import Options
from gpumicro.engine.sampler import Sample
from gpumicro.engine.variants import Variant
from gpumicro.measure.bandwidth import measure_read, measure_write, write_state
from gpumicro.measure.read_patterns import ReadPattern
from gpumicro.results.bandwidth import Bandwidth
from gpumicro.system import places
from gpumicro.values.units import Size, format_size, parse_size

_VECTOR_BYTES = 16
_WARP_BYTES = 512  # Each stream of a fold starts on a multiple of this.


def ceiling(
    device: object = 0,
    *,
    read_bytes: Size = 0,
    write_bytes: Size = 0,
    cold: bool = True,
    samples: int | None = None,
    max_time_s: float | None = None,
    stream: object = None,
) -> Bandwidth:
    """Measure the fastest kernel that reads `read_bytes` and writes `write_bytes` on a GPU.

    That is the least time in which any kernel with this traffic can be expected to run. It is taken
    in the steady state, so the kernel pays for all that it writes. With `cold=False`, traffic that
    fits in L2 stays there.
    """
    reads = parse_size(read_bytes, "read_bytes", least=0)
    writes = parse_size(write_bytes, "write_bytes", least=0)
    if not reads + writes:
        raise ValueError("a ceiling needs some bytes to read or to write, got none")
    options = Options.parse(reads + writes, cold, samples, max_time_s, stream)
    gpu = places.resolve_gpu(device, "ceiling")
    with open_access(gpu, gpu, options) as access:
        if not writes:
            result = measure_read(access, ReadPattern(), options, as_ceiling=True)
        elif not reads:
            result = measure_write(access, options, as_ceiling=True)
        else:
            result = _Mix(access, reads, writes).measure()
    return replace(result, operation="ceiling")


class _Mix:
    """Measures traffic with both reads and writes. docs/method.md describes the kernels."""

    def __init__(self, access: MemoryAccess, reads: int, writes: int) -> None:
        assert isinstance(access.device, GpuBackend)
        self._access, self._gpu = access, access.device
        self._gpu.require(reads + writes)
        self._source = self._gpu.allocate(reads)
        self._destinations = placements.allocate(self._gpu, writes)
        self._seed_and_checksum: tuple[int, int] | None = None  # Of the source, for a spread.
        self._period = min(reads, writes) // _WARP_BYTES * _WARP_BYTES
        self._fits_in_cache = reads + writes <= self._gpu.cache_bytes
        self._is_steady = access.session.options.cold or not self._fits_in_cache

    def measure(self) -> Bandwidth:
        reads, writes = self._source.size, self._destinations[0].size
        traffic = f"{format_size(reads)} read and {format_size(writes)} written"
        state = f"{traffic}; {write_state(self._is_steady)}"
        winner, latency = self._access.measure(
            self._trial, self._variants(), state=state, steady=self._is_steady, warns_if_short=False
        )
        return verified_bandwidth(
            "ceiling",
            winner.engine,
            latency,
            size=reads + writes,
            nbytes=reads + writes,
            payload_bytes=max(reads, writes),
            checked_bytes=reads + writes,
            convention=BYTES_READ_AND_WRITTEN,
            peak_gbps=None if self._fits_in_cache else self._gpu.peak_gbps,
        )

    def _variants(self) -> list[Variant]:
        reads, writes = self._source.size, self._destinations[0].size
        variants = self._gpu.variants("copy", reads) if reads == writes else []
        most_streams = _core.MOST_FOLD_STREAMS
        are_whole_vectors = reads % _VECTOR_BYTES == writes % _VECTOR_BYTES == 0
        if are_whole_vectors and max(reads, writes) <= most_streams * self._period:
            streams = max(-(-reads // self._period), 2)
            folds = self._gpu.variants("fold", reads + writes)
            variants += [fold for fold in folds if fold.unroll * streams <= most_streams]
        variants += self._gpu.variants("spread", reads + writes)
        return placements.on_each(variants, self._destinations)

    def _trial(self, variant: Variant, gated: bool) -> Sample:
        to = self._destinations[variant.placement]
        self._gpu.native.clear(to)
        if variant.mixing != "spread":  # The others fill the source in their own ways.
            self._seed_and_checksum = None
        run = {"fold": self._fold, "spread": self._spread, None: self._copy}[variant.mixing]
        return run(variant, to, verify.fresh_seed(to.size), gated)

    def _copy(self, variant: Variant, to: _core.Span, seed: int, gated: bool) -> Sample:
        self._gpu.native.fill(self._source, seed)
        sample = self._gpu.copy(to, self._source, self._is_steady, variant, gated)
        verify.require_pattern(self._gpu, to, seed, self._name(variant))
        return sample

    def _fold(self, variant: Variant, to: _core.Span, seed: int, gated: bool) -> Sample:
        fold = _core.Fold(to, self._source, self._period)
        self._gpu.native.fill_fold_source(fold, seed)
        sample = time_work(self._gpu.native.fold(fold, self._is_steady, variant.shape()), gated)
        for start in range(0, to.size, self._period):
            stream = _core.Span(to.address + start, min(self._period, to.size - start))
            what = self._name(variant) + (
                f", in the part that starts at byte {start}," if start else ""
            )
            verify.require_pattern(self._gpu, stream, seed, what)
        return sample

    def _spread(self, variant: Variant, to: _core.Span, seed: int, gated: bool) -> Sample:
        gpu, source = self._gpu, self._source
        self._seed_and_checksum = self._seed_and_checksum or self._fill_source()
        source_seed, checksum = self._seed_and_checksum
        work = gpu.native.spread(to, source, seed, self._is_steady, variant.shape())
        sample = time_work(work, gated)
        if sample.words[0] != checksum:
            what = f"{self._name(variant)} gave a wrong checksum"
            verify.fail_read(gpu, gpu, source, source_seed, what, "checksum")
        verify.require_pattern(gpu, to, seed, self._name(variant))
        return sample

    def _fill_source(self) -> tuple[int, int]:
        """Fill the source, and return its seed and its checksum.

        A spread does not refill it for each sample, because a read just after a fill is slower.
        """
        seed = verify.fresh_seed(self._source.size)
        walk = ReadPattern().walk(self._gpu, self._source)
        self._gpu.native.fill(self._source, seed)
        return seed, self._gpu.native.expected_checksum(walk, seed)

    def _name(self, variant: Variant) -> str:
        return f"A mix of reads and writes by {variant} on {self._gpu.label}"
