"""Waiting for the driver to finish clearing freed memory.

After any free on a GPU, by any process, the driver zeroes the memory in the background. On an H100
or H200 that takes 430 GB/s from whatever runs meanwhile, and so steadily that the samples look
sound. Nothing reports it, so a short read is timed against its time on the quiet GPU.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass

_SLOWER = 1.04  # clearing slows the probe by 19% on an H100, and its own noise is under 1%
_PAUSE_S = 0.002


def longest_clearing_s(free_bytes: int, peak_gbps: float | None) -> float:
    """How long clearing all the free memory could take, at a rate on the slow side."""
    gbps = min((peak_gbps or 1000) / 10, 400)
    return min(free_bytes / gbps / 1e9, 1.0)


@dataclass
class QuietLevel:
    """The probe's time on one GPU with nothing else moving. The first wait learns it."""

    clock: Callable[[], float] = time.monotonic
    sleep: Callable[[float], None] = time.sleep
    seconds: float = 0.0

    def wait(self, probe: Callable[[], float], deadline: float) -> None:
        """Returns when the probe is back at the level, or at the deadline, which sets a new one."""
        while True:
            late = self.clock() >= deadline
            now = min(probe() for _ in range(3 if late else 1))
            if now <= self.seconds * _SLOWER:
                self.seconds = min(self.seconds, now)
                return
            if late:
                self.seconds = now
                return
            self.sleep(_PAUSE_S)
