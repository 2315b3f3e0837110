"""The time of a load that depends on the one before it."""

import dataclasses

from gpumicro import _core
from gpumicro.measure import places, streams, turns
from gpumicro.measure.owner import PAST_CACHE, Owner
from gpumicro.measure.sampling import Budget, Sampler, Timing, quartiles
from gpumicro.results.errors import CorruptionError
from gpumicro.results.latency import Latency
from gpumicro.results.units import MIB, Size, counted, format_size, parse_size
from gpumicro.results.verification import Verification

_LARGEST = _core.LINE_BYTES << 32
_TOLERANCE = 0.005  # each sample chases other lines, which differ in distance more than reads do


def latency(
    device: object = 0,
    *,
    size: Size | None = None,
    memory: object = None,
    samples: int | None = None,
    max_time_s: float | None = None,
    stream: object = None,
) -> Latency:
    """Measures one load's latency on a GPU or "cpu", by chasing pointers through `size` bytes.

    The size chooses the level: one that fits in a cache measures that cache, and the default
    measures memory.
    """
    import numpy as np

    asked = None if size is None else parse_size(size)
    budget, parsed = Budget.parse(samples, max_time_s), streams.parse(stream)
    with turns.take(places.local(device, memory), parsed) as owner:
        size = owner.fit(asked, default=max(256 * MIB, PAST_CACHE * owner.cache_bytes))
        if size > _LARGEST:
            raise ValueError(f"size must be at most {format_size(_LARGEST)}, got {size}")
        lines, steps = -(-size // _core.LINE_BYTES), owner.chase_steps
        span = owner.allocate(lines * _core.LINE_BYTES)
        owner.native.link(span)
        cycles: list[float] = []

        def trial(_variant: None, _gated: bool) -> Timing:
            chase = owner.native.chase(span, len(cycles) * steps, steps)
            _require_arrival(owner, chase, lines)
            cycles.append(chase.cycles / steps)
            return Timing(chase.nanoseconds * 1e-9 / steps)

        steadiness = dataclasses.replace(
            owner.steadiness,
            least_samples=5,
            tolerance=max(owner.steadiness.tolerance, _TOLERANCE),
            jitter_s=owner.steadiness.jitter_s / steps,
        )
        owner.settle()
        sampler = Sampler(trial, budget, steadiness, owner.throttle_reasons)
        _, times = sampler.run([None])
        return Latency(
            device=owner.name,
            samples_s=np.array(times),
            cycles=quartiles(cycles[-len(times) :])[1],
            size=size,
            method=f"one thread chasing {counted(lines, 'shuffled line')}; mean of {steps} loads",
            warnings=(*owner.warnings, *sampler.warnings),
            verification=Verification(ok=True, method="recomputed", checked_bytes=8 * lines),
        )


def _require_arrival(owner: Owner, chase: _core.Chase, lines: int) -> None:
    if chase.arrived:
        return
    verification = Verification(
        ok=False, method="recomputed", checked_bytes=8 * lines, bad_bytes=8 * chase.bad_links
    )
    what = (
        f"found {counted(chase.bad_links, 'wrong pointer')}" if chase.bad_links else "went astray"
    )
    raise CorruptionError(f"The pointer chase on {owner.name} {what}.", verification)
