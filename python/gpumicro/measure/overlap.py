"""Keeping simultaneous flows under each other's load, and checking that they were.

A flow that ends early would leave the others an idle link. So after its timed copy each flow goes
on copying pieces to a spare buffer, untimed, until the slowest is done.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

PIECES = 8  # a piece is this fraction of the timed copy
_MOST_PIECES = 16 * PIECES
_COVERED = 0.98  # of the slowest flow's time, for which every other must stay busy
_STALLED = 1.25  # a flow that takes this much longer than its own pace predicts was made to wait
_LAUNCH_S = 10e-6


class Pace(NamedTuple):
    """One flow in one sample."""

    timed_s: float
    busy_s: float
    pieces: int


def ran_together(flows: Sequence[Pace], late_s: float) -> bool:
    """`late_s` is by how much the whole run outlasted its longest flow."""
    slowest = max(flow.timed_s for flow in flows)
    started_together = late_s <= 0.05 * slowest + 5 * _LAUNCH_S
    return started_together and all(
        _COVERED * slowest
        <= flow.busy_s
        <= _STALLED * flow.timed_s * (1 + flow.pieces / PIECES) + flow.pieces * _LAUNCH_S
        for flow in flows
    )


def pieces_to_cover(flow: Pace, slowest_s: float) -> int:
    """How many pieces, at the flow's own pace, last a little longer than the slowest flow."""
    needed = math.ceil(PIECES * (1.03 * slowest_s / max(flow.timed_s, 1e-9) - 1))
    if flow.busy_s < _COVERED * slowest_s:  # its pieces went faster than its copy
        needed = max(needed, flow.pieces + 1 + flow.pieces // 2)
    return min(max(needed, 1), _MOST_PIECES)
