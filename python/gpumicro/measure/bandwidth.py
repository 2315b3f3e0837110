"""read, write and copy."""

from gpumicro.measure import arguments, places, streams, turns, verify
from gpumicro.measure.owner import PAST_CACHE, Owner
from gpumicro.measure.sampling import Budget, Timing
from gpumicro.measure.variants import Variant
from gpumicro.measure.walks import Access
from gpumicro.results.bandwidth import Bandwidth
from gpumicro.results.errors import UnsupportedError
from gpumicro.results.units import Size, parse_size
from gpumicro.results.verification import Verification

_MOST_PASSES = 4096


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
) -> Bandwidth:
    """Measures how fast a GPU, or "cpu", reads a buffer of `size` bytes.

    `pattern` is "coalesced"; "strided" (`access_bytes`, by default 8, of every `stride_bytes`,
    128); "random" (`access_bytes`, 32, at a time); or "gather" (rows of `row_bytes`, 512, through
    an index). Only the bytes asked for are counted. With `cold=False` the buffer is read over and
    over, so a size that fits in the cache measures the cache.
    """
    access = Access.parse(
        pattern, stride_bytes=stride_bytes, access_bytes=access_bytes, row_bytes=row_bytes
    )
    asked = None if size is None else parse_size(size)
    access.limit(asked)
    cold = arguments.flag("cold", cold)
    budget, parsed = Budget.parse(samples, max_time_s), streams.parse(stream)
    with turns.take(places.local(device, memory), parsed) as owner:
        size = owner.fit(asked, copies=access.footprint, default=access.default_size(owner))
        span, seed = owner.allocate(size), verify.fresh_seed(size)
        owner.native.fill(span, seed)
        walk = access.walk(owner, span)
        # A warm sample repeats the buffer until it is as long as a default one.
        passes = 1 if cold else min(max(owner.default_size // size, 1), _MOST_PASSES)
        expected = owner.native.expected_checksum(walk, seed) * passes % (1 << 64)

        def trial(variant: Variant, gated: bool) -> Timing:
            timing = owner.read(walk, passes, cold, variant, gated)
            if timing.words[0] != expected:
                verify.fail_checksum(owner, span, seed, f"A read by {variant}")
            return timing

        state = f"{access}; {'cold' if cold else 'warm'} cache"
        candidates = owner.variants(access.pattern, size)
        winner, latency = owner.measure(trial, candidates, budget, state=state, passes=passes)
        nbytes = access.nbytes(size)
        cached = not cold and access.touched(size) < PAST_CACHE * owner.cache_bytes
        return Bandwidth(
            operation="read",
            engine=winner.engine,
            size=size,
            nbytes=nbytes,
            payload_bytes=nbytes,
            convention="bytes read",
            peak_gbps=None if cached else owner.peak_gbps,
            verification=Verification(ok=True, method="checksum", checked_bytes=nbytes),
            latency=latency,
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
) -> Bandwidth:
    """Measures how fast a GPU, or "cpu", writes `size` bytes, in the steady state.

    `cold=False` lets a buffer that fits in the cache stay there.
    """
    asked = None if size is None else parse_size(size)
    cold = arguments.flag("cold", cold)
    budget, parsed = Budget.parse(samples, max_time_s), streams.parse(stream)
    with turns.take(places.local(device, memory), parsed) as owner:
        span = owner.allocate(owner.fit(asked))
        fits = span.size <= owner.cache_bytes
        steady = cold or not fits

        def trial(variant: Variant, gated: bool) -> Timing:
            seed = verify.fresh_seed(span.size)
            owner.native.clear(span)
            timing = owner.write(span, seed, steady, variant, gated)
            verify.require_pattern(owner, span, seed, f"A write by {variant}")
            return timing

        candidates = owner.variants("write", span.size)
        winner, latency = owner.measure(trial, candidates, budget, state=_store_state(steady))
        return Bandwidth(
            operation="write",
            engine=winner.engine,
            size=span.size,
            nbytes=span.size,
            payload_bytes=span.size,
            convention="bytes written",
            peak_gbps=None if fits else owner.peak_gbps,
            verification=Verification(ok=True, method="pattern", checked_bytes=span.size),
            latency=latency,
        )


def copy(
    src: object = 0,
    dst: object = None,
    *,
    size: Size | None = None,
    engine: str = "auto",
    initiator: str | None = None,
    route: str = "auto",
    pinned: bool = True,
    cold: bool = True,
    samples: int | None = None,
    max_time_s: float | None = None,
    stream: object = None,
) -> Bandwidth:
    """Measures a copy of `size` bytes within one GPU's memory, or the host's.

    `engine` is "ce" (cudaMemcpyAsync), "sm", "tma", or "auto" for the fastest. `gbps` counts the
    bytes read and the bytes written; `payload_gbps` counts each once. `initiator`, `route` and
    `pinned` describe a copy between two places, and make no difference within one.
    """
    asked = None if size is None else parse_size(size)
    engine = arguments.choice("engine", engine, ("auto", "ce", "sm", "tma"))
    if initiator is not None:
        arguments.choice("initiator", initiator, ("src", "dst"))
    if arguments.choice("route", route, ("auto", "direct", "staged")) == "staged":
        raise UnsupportedError("gpumicro measures copies within one place, so none is staged")
    arguments.flag("pinned", pinned)
    cold = arguments.flag("cold", cold)
    budget, parsed = Budget.parse(samples, max_time_s), streams.parse(stream)
    with turns.take(places.local(src, dst, ("src", "dst")), parsed) as owner:
        size = owner.fit(asked, copies=2)
        candidates = _engines(owner, engine, size)
        source, destination = owner.allocate(size), owner.allocate(size)
        fits = 2 * size <= owner.cache_bytes
        steady = cold or not fits

        def trial(variant: Variant, gated: bool) -> Timing:
            seed = verify.fresh_seed(source.size)
            owner.native.fill(source, seed)
            owner.native.clear(destination)
            timing = owner.copy(destination, source, steady, variant, gated)
            verify.require_pattern(owner, destination, seed, f"A copy by {variant}")
            return timing

        winner, latency = owner.measure(trial, candidates, budget, state=_store_state(steady))
        return Bandwidth(
            operation="copy",
            engine=winner.engine,
            size=size,
            nbytes=2 * size,
            payload_bytes=size,
            convention="bytes read + bytes written",
            peak_gbps=None if fits else owner.peak_gbps,
            verification=Verification(ok=True, method="pattern", checked_bytes=size),
            latency=latency,
        )


def _engines(owner: Owner, engine: str, size: int) -> list[Variant]:
    every = owner.variants("copy", size)
    if chosen := [variant for variant in every if engine in ("auto", variant.engine)]:
        return chosen
    needs = "a GPU, and a build, of compute capability 9.0 or later" if engine == "tma" else "a GPU"
    raise UnsupportedError(f"{owner.name} has no {engine!r} engine: that needs {needs}")


def _store_state(steady: bool) -> str:
    return "cold cache, steady state" if steady else "warm cache"
