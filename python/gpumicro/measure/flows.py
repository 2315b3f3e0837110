"""The transfer engine: a list of flows, released together, each verified in every sample."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from gpumicro import _core
from gpumicro.measure import overlap, places, variants, verify
from gpumicro.measure.bench import Bench, bench
from gpumicro.measure.gpu_owner import GpuOwner
from gpumicro.measure.host_end import HostEnd
from gpumicro.measure.options import Options
from gpumicro.measure.overlap import Pace
from gpumicro.measure.places import Place
from gpumicro.measure.sampling import Timing
from gpumicro.measure.site import LINK_STEADINESS, link_between, link_size
from gpumicro.measure.transfers import Transfer, Transfers, merged
from gpumicro.measure.variants import Variant
from gpumicro.results.device import Device
from gpumicro.results.errors import CorruptionError, UnsupportedError

# each: every flow is timed by itself, under the load of the others. whole: all are timed as one.
# staged: each flow takes on the data of the one before, and all are timed as one.
Mode = Literal["each", "whole", "staged"]

_ATTEMPTS = 4  # at a sample in which the flows run together
_TOOK_TURNS = (
    "the flows did not run side by side throughout, as when they share one copy engine, so each is"
    " timed from the common start to the last finish"
)


class Flow(NamedTuple):
    src: Place
    dst: Place
    worker: Device


@dataclass(eq=False)
class _Leg:
    """A flow that is set up."""

    worker: GpuOwner
    src: GpuOwner | HostEnd
    dst: GpuOwner | HostEnd
    source: _core.Span = field(init=False)
    destination: _core.Span = field(init=False)
    spare: _core.Span = field(init=False)
    seed: int = 0
    damage: CorruptionError | None = None

    def check(self, variant: Variant) -> None:
        if found := verify.check(self.dst, self.destination, self.seed):
            return
        how = "pushed" if self.worker is self.src else "pulled"
        sound = verify.check(self.src, self.source, self.seed)
        remark = "" if sound else f", and {self.src.name} finds the source wrong too"
        self.damage = CorruptionError(
            f"A copy {self.src.name} -> {self.dst.name} {how} by {variant} left wrong"
            f" data{remark}. {found}",
            found,
        )


def run(
    flows: Sequence[Flow],
    engine: str,
    options: Options,
    mode: Mode,
    *,
    pinned: bool = True,
    near: bool = True,
) -> Transfers:
    """Flows that have no peer access are left out. Wrong data raises, but in the mode "each"."""
    used = [place for flow in flows for place in (flow.worker, flow.src, flow.dst)]
    with bench(used, options) as held:
        legs = [_connect(held, flow, pinned, near) for flow in flows]
        ready = [leg for leg in legs if isinstance(leg, _Leg)]
        if not ready:
            raise next(leg for leg in legs if isinstance(leg, UnsupportedError))
        rig = _Rig(held, ready, "whole" if mode == "each" and len(ready) == 1 else mode)
        candidates = rig.candidates(engine)
        rig.allocate()
        try:
            # A copy of pageable memory holds up the thread that queues it, so it cannot be gated.
            found = held.sample(rig.trial, candidates, LINK_STEADINESS, gated=rig.pinned)
        except CorruptionError:
            if rig.mode != "each":
                raise
            errors = [leg.damage if isinstance(leg, _Leg) else leg for leg in legs]
            return Transfers(
                [Transfer(*_labels(f), error=e) for f, e in zip(flows, errors, strict=True)]
            )

        owners = dict.fromkeys(end for leg in ready for end in (leg.src, leg.dst))
        ports = {end: end.ports() for end in owners if isinstance(end, GpuOwner)}
        times = dict(zip(ready, zip(*(t.parts for t in found.timings), strict=True), strict=True))

        def outcome(flow: Flow, leg: _Leg | UnsupportedError) -> Transfer:
            src, dst, worker = _labels(flow)
            if isinstance(leg, UnsupportedError):
                return Transfer(src, dst, worker, error=leg)
            ends = [ports[end] if isinstance(end, GpuOwner) else None for end in (leg.src, leg.dst)]
            return Transfer(src, dst, worker, (ends[0], ends[1]), times[leg], leg.damage)

        took_turns = found.winner in rig.took_turns
        method = [found.choice, rig.describe(), *(str(o) for o in owners if isinstance(o, HostEnd))]
        method += [options.cache_state, ready[0].worker.timer(found.gated)]
        return Transfers(
            flows=[outcome(flow, leg) for flow, leg in zip(flows, legs, strict=True)],
            size=rig.size,
            engine=found.winner.engine,
            method="; ".join(method),
            warnings=(*found.rate_warnings, *[_TOOK_TURNS] * took_turns),
            own_times=rig.mode == "each",
            staged=mode == "staged",
        )


def _labels(flow: Flow) -> tuple[str, str, str]:
    return places.label(flow.src), places.label(flow.dst), places.label(flow.worker)


def _connect(held: Bench, flow: Flow, pinned: bool, near: bool) -> _Leg | UnsupportedError:
    try:
        src, dst = (held.reach(flow.worker, end, pinned=pinned, near=near) for end in flow[:2])
    except UnsupportedError as refusal:
        return refusal
    return _Leg(held.gpu(flow.worker), src, dst)


class _Rig:
    """The buffers of a run, and one sample of it."""

    def __init__(self, held: Bench, legs: list[_Leg], mode: Mode) -> None:
        self.bench, self.legs, self.mode = held, legs, mode
        self.took_turns: set[Variant] = set()
        self._pieces: dict[Variant, list[int]] = {}
        if mode == "staged":
            legs[1].src = legs[0].dst
        self._ends = Counter(end for leg in legs for end in (leg.src, leg.dst))
        self.pinned = all(end.pinned for end in self._ends if isinstance(end, HostEnd))
        self.size = self._fit()

    def _fit(self) -> int:
        links = (link_between(leg.src, leg.dst) for leg in self.legs if leg.src is not leg.dst)
        fast = len(self.legs) <= 2 and all(link and link.kind == "nvlink" for link in links)
        default = min(link_size(leg.worker, fast=fast) for leg in self.legs)
        ends = self._ends.copy()
        if self.mode == "staged":
            ends[self.legs[0].dst] -= 1
        on_host = sum(count for end, count in ends.items() if isinstance(end, HostEnd))
        extra = 1 + (self.mode == "each") / overlap.PIECES / 2
        return min(
            end.fit(
                self.bench.options.size,
                copies=(on_host if isinstance(end, HostEnd) else count) * extra,
                default=default,
            )
            for end, count in ends.items()
        )

    def candidates(self, engine: str) -> list[Variant]:
        if not self.pinned and engine not in ("auto", "ce"):
            raise UnsupportedError(f"pageable memory needs the engine 'ce', got {engine!r}")
        workers = Counter(leg.worker for leg in self.legs)
        oldest = min(gpu.native.architecture for gpu in workers)
        sharers = 1 if self.mode == "staged" else max(workers.values())
        sm_count = min(gpu.device.sm_count for gpu in workers)
        every = variants.across_link(oldest, sm_count, sharers)
        return variants.by_engine(every, engine if self.pinned else "ce")

    def allocate(self) -> None:
        # The spare piece follows the destination, on a boundary that every engine can take.
        gap, piece = -self.size % 256, -(-self.size // overlap.PIECES) * (self.mode == "each")
        for i, leg in enumerate(self.legs):
            relayed = self.mode == "staged" and i > 0
            leg.source = self.legs[i - 1].destination if relayed else leg.src.allocate(self.size)
            start = leg.dst.allocate(self.size + (gap + piece if piece else 0)).address
            leg.destination = _core.Span(start, self.size)
            leg.spare = _core.Span(start + self.size + gap, piece)
            self.bench.beat()

    def describe(self) -> str:
        if self.mode == "staged":
            return "one copy to the host, then one from it"
        pushed = {leg.worker is leg.src for leg in self.legs}
        how = "pushed and pulled" if len(pushed) > 1 else "pushed" if True in pushed else "pulled"
        if len(self.legs) == 1:
            return f"{how} by {self.legs[0].worker.name}"
        timed = "each timed under the others' load" if self.mode == "each" else "timed as one"
        return f"{len(self.legs)} flows at once, {how}, {timed}"

    def trial(self, variant: Variant, gated: bool) -> Timing:
        if self.mode == "each" and gated and variant not in self.took_turns:
            for _ in range(_ATTEMPTS):
                if timing := self._time_each(variant):
                    return timing
            self.took_turns.add(variant)
        sample = self._once(variant, gated, [0] * len(self.legs))
        return Timing(
            sample.seconds, sample.gate_timed_out, parts=[sample.seconds] * len(self.legs)
        )

    def _time_each(self, variant: Variant) -> Timing | None:
        """None if the flows did not run together. The next attempt learns from this one."""
        pieces = self._pieces.setdefault(variant, [1] * len(self.legs))
        sample = self._once(variant, True, pieces)
        paces = [Pace(*each) for each in zip(sample.timed, sample.busy, pieces, strict=True)]
        sound = [pace for pace, leg in zip(paces, self.legs, strict=True) if not leg.damage]
        slowest = max(pace.timed_s for pace in sound)
        late_s = sample.seconds - max(sample.busy)
        if sample.gate_timed_out or overlap.ran_together(sound, late_s):
            return Timing(slowest, sample.gate_timed_out, parts=sample.timed)
        self._pieces[variant] = [overlap.pieces_to_cover(pace, slowest) for pace in paces]
        return None

    def _once(self, variant: Variant, gated: bool, pieces: Sequence[int]) -> _core.Sample:
        staged = self.mode == "staged"
        for i, leg in enumerate(self.legs):
            if staged and i > 0:
                leg.seed = self.legs[0].seed
            else:
                leg.seed = verify.fresh_seed(self.size)
                leg.src.native.fill(leg.source, leg.seed)
            leg.dst.native.clear(leg.destination)
        if self.bench.options.cold:
            for end in self._ends:
                end.chill()
        engine, shape = getattr(_core.Engine, variant.engine), variant.shape()
        works = [
            leg.worker.native.transfer(leg.destination, leg.source, engine, shape, leg.spare, count)
            for leg, count in zip(self.legs, pieces, strict=True)
        ]
        sample = _core.sample(works, gated, in_turn=staged)
        for leg in self.legs:
            if not leg.damage:
                leg.check(variant)
            if staged and leg.damage:  # the next leg only passed on what this one left
                raise leg.damage
        damage = [(leg.src.name, leg.dst.name, leg.damage) for leg in self.legs if leg.damage]
        if damage and (self.mode == "whole" or len(damage) == len(self.legs)):
            raise merged(damage)
        return sample
