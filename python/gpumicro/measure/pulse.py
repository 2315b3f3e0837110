"""Signs of life, by which a parent tells a child process that is slow from one that hangs."""

from collections.abc import Callable
from typing import NamedTuple


class Pulse(NamedTuple):
    """The longest that the next sign should take."""

    seconds: float
    starting: bool = False


# Opening a GPU can take many seconds on a large machine, and more if the driver must compile PTX.
STARTING = Pulse(120.0, starting=True)
WORKING = Pulse(10.0)
_SLOWEST_GBPS = 0.2  # over the buffers at both ends: half the rate of one lane of PCIe 1.0

listener: Callable[[Pulse], None] | None = None


def send(pulse: Pulse = WORKING) -> None:
    if listener:
        listener(pulse)


def holding(nbytes: int) -> Pulse:
    return Pulse(WORKING.seconds + nbytes / _SLOWEST_GBPS / 1e9)
