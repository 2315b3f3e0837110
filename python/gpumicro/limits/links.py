"""Which link joins two places, and the most that it can carry."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gpumicro.results.link import Link

# GB/s a lane, each way: the signalling rate less the line code (8b/10b, 128b/130b, flits).
_LANE_GBPS = {1: 0.25, 2: 0.5, 3: 128 / 130, 4: 256 / 130, 5: 512 / 130, 6: 8 * 242 / 256}

SWITCH, UNKNOWN = "switch", "unknown"


def pcie(generation: int, width: int) -> Link | None:
    if generation not in _LANE_GBPS or width < 1:
        return None
    gbps = _LANE_GBPS[generation] * width
    return Link(kind="pcie", generation=generation, width=width, gbps=gbps)


@dataclass(frozen=True)
class Ports:
    """A GPU's connections. `nvlinks` counts them by far end: a PCI address, SWITCH or UNKNOWN."""

    address: str
    pcie: Link | None = None
    nvlinks: Mapping[str, int] = field(default_factory=dict)
    nvlink_gbps: float | None = None  # of one link, each way

    def towards(self, other: "Ports | None") -> tuple[str, Link | None]:
        """The port that leads to another GPU, or with None to the host."""
        if other is None:
            return "pcie", self.pcie
        if UNKNOWN in self.nvlinks or UNKNOWN in other.nvlinks:
            return UNKNOWN, None
        switched = SWITCH in self.nvlinks and SWITCH in other.nvlinks
        port = SWITCH if switched else other.address
        if not (count := self.nvlinks.get(port)):
            return "pcie", self.pcie
        gbps = self.nvlink_gbps and count * self.nvlink_gbps
        return port, Link(kind="nvlink", width=count, gbps=gbps)


Ends = tuple[Ports | None, Ports | None]  # source and destination; None is the host


def between(src: Ports | None, dst: Ports | None) -> Link | None:
    """The narrower of the two ends; None unless both are known, and agree on the kind."""
    ends = [near.towards(far)[1] for near, far in ((src, dst), (dst, src)) if near]
    known = [link for link in ends if link]
    if len(known) < len(ends) or len({link.kind for link in known}) != 1:
        return None
    return min(known, key=lambda link: (link.gbps or 0, link.width))


def together_gbps(flows: Sequence[Ends]) -> float | None:
    """The limit of simultaneous flows: those that leave or enter by one port share it."""
    each = [link.gbps for ends in flows if (link := between(*ends)) and link.gbps]
    if len(each) < len(flows):
        return None
    limits = [sum(each)]
    for side in (flows, [(dst, src) for src, dst in flows]):
        ports = {}
        for near, far in side:
            if near:
                port, link = near.towards(far)
                ports[near.address, port] = (link and link.gbps) or 0.0
        if ports:
            limits.append(sum(ports.values()))
    return min(limits)
