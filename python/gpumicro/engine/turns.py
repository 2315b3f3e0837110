"""Calls take turns: one at a time in a process, so that none is timed against another."""

import contextlib
import os
import threading
from collections.abc import Iterator

from gpumicro import _core
from gpumicro.engine.backend import Backend
from gpumicro.engine.cpu import CpuBackend
from gpumicro.engine.gpu import GpuBackend
from gpumicro.interop import streams
from gpumicro.interop.streams import Stream
from gpumicro.results.device import Device
from gpumicro.results.errors import UnsupportedError
from gpumicro.system import cuda, nvml, places
from gpumicro.system.places import HostMemory, Place
from gpumicro.values import labels

_turn = threading.RLock()
_timed_code = threading.local()
_this_thread = threading.local()


def _renew_turn() -> None:
    global _turn
    _turn = threading.RLock()  # The thread that held the lock does not exist after a fork.


os.register_at_fork(after_in_child=_renew_turn)


@contextlib.contextmanager
def turn() -> Iterator[None]:
    """Wait until no other thread is in gpumicro. Within, CUDA's errors become public ones."""
    with getattr(_this_thread, "turn", _turn), cuda.public_errors():
        yield


def give_this_thread_its_own() -> None:
    """Let this thread run beside others. It must use only GPUs that no other thread is using."""
    _this_thread.turn = threading.RLock()


@contextlib.contextmanager
def running_timed_code() -> Iterator[None]:
    """Mark the part of a turn in which `gpumicro.time` runs the caller's own code."""
    _timed_code.is_running = True
    try:
        yield
    finally:
        _timed_code.is_running = False


@contextlib.contextmanager
def interrupting_timed_code() -> Iterator[None]:
    """Let timed code take a timing of its own, as an autotuner does on a kernel's first call."""
    was_running = getattr(_timed_code, "is_running", False)
    _timed_code.is_running = False
    _timed_code.interruptions = interruptions() + 1
    try:
        yield
    finally:
        _timed_code.is_running = was_running


def interruptions() -> int:
    """Count the timings that this thread began so. The timer drops a sample if the count rose."""
    return getattr(_timed_code, "interruptions", 0)


def refuse_inside_timed_code() -> None:
    """Raise if timed code calls back into something that would use or free the timer's gate."""
    if getattr(_timed_code, "is_running", False):
        raise UnsupportedError(
            "The code that gpumicro.time runs cannot take a gpumicro measurement, or call release:"
            " call that directly."
        )


def take(place: Place, stream: Stream | None = None) -> contextlib.AbstractContextManager[Backend]:
    """Take a turn, and give the place's backend for as long as the turn lasts."""
    if isinstance(place, Device):
        return take_gpu(place, stream)
    if stream is not None:
        raise ValueError(f"stream must be None for {places.label(place)}, got a stream")
    return _take_cpu(place)


@contextlib.contextmanager
def take_gpu(
    gpu: Device, stream: Stream | None = None, *, wait: bool = True
) -> Iterator[GpuBackend]:
    """Do as `take` does, for a GPU. With `wait`, it first finishes all its queued work."""
    if stream and stream.device is not None and stream.device != gpu.index:
        raise ValueError(
            f"stream must belong to {labels.gpu(gpu.index)}, got a stream of"
            f" {labels.gpu(stream.device)}"
        )
    handle = stream.handle if stream else None
    with turn(), contextlib.closing(GpuBackend(gpu, handle)) as backend:
        if wait:
            backend.native.wait_until_idle()
        yield backend


@contextlib.contextmanager
def _take_cpu(memory: HostMemory) -> Iterator[CpuBackend]:
    with turn(), contextlib.closing(CpuBackend(memory)) as backend:
        yield backend


def flush_l2(device: object = 0, *, stream: object = None) -> None:
    """Leave the GPU's L2 cache cold and clean, by reading a buffer twice its size.

    With `stream`, the flush is queued there and the call returns at once. Without, it follows all
    work queued on the GPU, and is over when the call returns.
    """
    parsed = streams.parse(stream)
    with take_gpu(places.resolve_gpu(device, "flush_l2"), parsed, wait=parsed is None) as backend:
        backend.native.flush()


def release() -> None:
    """Free all that gpumicro holds. The next call sets up what it needs again.

    The CUDA context stays, since it is shared with the rest of the process.
    """
    refuse_inside_timed_code()
    with _turn:
        if not cuda.was_forked():
            _core.release()
            nvml.release()
