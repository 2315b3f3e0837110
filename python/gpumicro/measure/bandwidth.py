"""The bandwidth of reading and of writing."""

from gpumicro.engine import placements, verify
from gpumicro.engine.access import MemoryAccess, open_access
from gpumicro.engine.backend import PAST_CACHE
from gpumicro.engine.bandwidths import verified_bandwidth
from gpumicro.engine.gpu import GpuBackend, time_work
from gpumicro.engine.options import Options
from gpumicro.engine.restraint import Restraint
from gpumicro.engine.sampler import Sample
from gpumicro.engine.variants import Variant
from gpumicro.measure import levels
from gpumicro.measure.read_patterns import ReadPattern
from gpumicro.results.bandwidth import Bandwidth
from gpumicro.system import places
from gpumicro.values import arguments
from gpumicro.values.units import Size


def read(
    device: object = 0,
    *,
    size: Size | None = None,
    pattern: str = "coalesced",
    stride_bytes: Size | None = None,
    access_bytes: Size | None = None,
    row_bytes: Size | None = None,
    memory: object = None,
    cold: bool = True,
    samples: int | None = None,
    max_time_s: float | None = None,
    stream: object = None,
    level: str | None = None,
    sms: int | None = None,
    in_flight_bytes: Size | None = None,
) -> Bandwidth:
    """Measure how fast a GPU, or "cpu", reads a buffer of `size` bytes.

    The buffer is in `memory`: by default the device's own, or else a peer's or pinned host memory.
    With `cold=False` it is read over and over, so a size that fits in the cache measures the cache.

    `pattern` says which bytes are read. Only those are counted.
      "coalesced"  Every byte, in order.
      "strided"    The first `access_bytes` (default 8) of every `stride_bytes` (default 128).
      "random"     Every byte, `access_bytes` (default 32) at a time, in a shuffled order.
      "gather"     Every row of `row_bytes` (default 512), through a shuffled index in memory.

    `level` is "shared", "l1" or "l2", to measure that level of a GPU's memory in place of DRAM.
    `sms` is the number of SMs to use. `in_flight_bytes` is the most that each SM may have requested
    and not yet received.
    """
    read_pattern = ReadPattern.parse(
        pattern, stride_bytes=stride_bytes, access_bytes=access_bytes, row_bytes=row_bytes
    )
    restraint = Restraint.parse(sms, in_flight_bytes)
    options = Options.parse(size, cold, samples, max_time_s, stream, restraint)
    read_pattern.check_size(options.size)
    if level is not None:
        arguments.choice("level", level, ("shared", "l1", "l2"))
    is_on_chip = level in ("shared", "l1")
    if pattern != "coalesced" and (restraint or is_on_chip):
        given = f"level={level!r}" if is_on_chip else "sms or in_flight_bytes"
        raise ValueError(f"pattern must be 'coalesced' with {given}, got {pattern!r}")
    if is_on_chip and in_flight_bytes is not None:
        raise ValueError(f"in_flight_bytes applies only to DRAM and L2, got level={level!r}")
    reader, owner = places.resolve_pair(device, memory)
    if level:
        options = levels.options_for(level, reader, owner, options)
    with open_access(reader, owner, options) as access:
        if level and is_on_chip:
            return levels.read_on_chip(access, level, options)
        return measure_read(access, read_pattern, options)


def measure_read(
    access: MemoryAccess, pattern: ReadPattern, options: Options, *, as_ceiling: bool = False
) -> Bandwidth:
    """With `as_ceiling`, make only one pass over the buffer, and do not warn of a short sample."""
    reader, owner = access.device, access.memory
    default_size = access.default_size
    size = owner.fit(options.size, copies=pattern.footprint, default=pattern.cap(default_size))
    span = owner.allocate(size)
    walk = pattern.walk(reader, span)
    passes = 1 if options.cold or as_ceiling else levels.passes_over(size, default_size)

    def refill() -> tuple[int, int]:
        """Fill the buffer anew. Return the seed, and the checksum that a correct read gives."""
        seed = verify.fresh_seed(span.size)
        owner.native.fill(span, seed)
        access.flush_remote_cache()
        return seed, reader.native.expected_checksum(walk, seed) * passes % (1 << 64)

    # Across a link every sample gets new data, so that a stale copy in a cache cannot pass.
    filled_once = None if access.crosses_link else refill()

    def trial(variant: Variant, gated: bool) -> Sample:
        seed, checksum = filled_once or refill()
        sample = reader.read(walk, passes, options.cold, variant, gated)
        if sample.words[0] != checksum:
            what = f"A read by {variant} {_where(access, 'from')} gave a wrong checksum"
            verify.fail_read(reader, owner, span, seed, what, "checksum")
        return sample

    variants = access.variants(pattern.name, size, passes)
    state = f"{pattern}; {options.cache_state}"
    winner, latency = access.measure(
        trial, variants, state=state, passes=passes, warns_if_short=not as_ceiling
    )
    fits_in_cache = pattern.cached_bytes(size) < PAST_CACHE * reader.cache_bytes
    is_cached = fits_in_cache and not (options.cold or access.crosses_link)
    return verified_bandwidth(
        "read",
        winner.engine,
        latency,
        size=size,
        nbytes=pattern.nbytes(size),
        convention="bytes read",
        peak_gbps=None if is_cached else access.peak_gbps(latency),
        checked_by="checksum",
    )


def write(
    device: object = 0,
    *,
    size: Size | None = None,
    memory: object = None,
    cold: bool = True,
    samples: int | None = None,
    max_time_s: float | None = None,
    stream: object = None,
    level: str | None = None,
    sms: int | None = None,
) -> Bandwidth:
    """Measure how fast a GPU, or "cpu", writes `size` bytes, in the steady state.

    The buffer is in `memory`: by default the device's own, or else a peer's or pinned host memory.
    `cold=False` lets a buffer that fits in the cache stay there.

    `level="l2"` measures a GPU's L2, by writing a buffer there over and over. `sms` is the number
    of SMs to use.
    """
    options = Options.parse(size, cold, samples, max_time_s, stream, Restraint.parse(sms))
    if level is not None:
        arguments.choice("level", level, ("l2",))
    writer, owner = places.resolve_pair(device, memory)
    if level:
        options = levels.options_for(level, writer, owner, options)
    with open_access(writer, owner, options) as access:
        return measure_write(access, options, is_of_l2=bool(level))


def measure_write(
    access: MemoryAccess, options: Options, *, is_of_l2: bool = False, as_ceiling: bool = False
) -> Bandwidth:
    writer, owner = access.device, access.memory
    size = owner.fit(options.size, default=access.default_size)
    spans = placements.allocate(owner, size) if as_ceiling else [owner.allocate(size)]
    fits_in_cache = is_of_l2 or (size <= writer.cache_bytes and not access.crosses_link)
    steady = options.cold or not (fits_in_cache or access.crosses_link)
    passes = levels.passes_over(size, access.default_size) if is_of_l2 else 1

    def trial(variant: Variant, gated: bool) -> Sample:
        span, seed = spans[variant.placement], verify.fresh_seed(size)
        owner.native.clear(span)
        access.flush_remote_cache()
        if is_of_l2 and isinstance(writer, GpuBackend):
            sample = time_work(
                writer.native.write(span, seed, passes, False, variant.shape()), gated
            )
        else:
            sample = writer.write(span, seed, steady, variant, gated)
        verify.require_pattern(owner, span, seed, f"A write by {variant} {_where(access, 'to')}")
        return sample

    variants = access.variants("l2-write" if is_of_l2 else "write", size, passes)
    winner, latency = access.measure(
        trial,
        placements.on_each(variants, spans),
        state=write_state(steady),
        passes=passes,
        steady=steady,
        outbound=True,
        warns_if_short=not as_ceiling,
    )
    return verified_bandwidth(
        "write",
        winner.engine,
        latency,
        size=size,
        nbytes=size,
        convention="bytes written",
        peak_gbps=None if fits_in_cache else access.peak_gbps(latency),
    )


def write_state(steady: bool) -> str:
    """Describe the cache in a measurement that writes. docs/method.md explains the steady state."""
    return "cold cache, steady state" if steady else "warm cache"


def _where(access: MemoryAccess, preposition: str) -> str:
    if access.is_remote:
        return f"on {access.device.label} {preposition} {access.memory.label}"
    return f"on {access.device.label}"
