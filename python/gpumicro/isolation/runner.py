"""Runs jobs in a worker process, so that a hang, a crash or a dead context costs only one job."""

import contextlib
import copy
import math
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any, Literal, TypeVar, cast

from gpumicro.isolation import heartbeat, interruption
from gpumicro.isolation.awake_clock import AwakeClock
from gpumicro.isolation.heartbeat import Heartbeat
from gpumicro.isolation.worker_handle import WorkerHandle
from gpumicro.results.errors import CudaError, GpumicroError
from gpumicro.values import arguments, os_errors

T = TypeVar("T")
LostStatus = Literal["failed", "timed-out", "not-run"]

_DYING_S = 5.0  # How long a worker may take to exit.
_DYING_PAST_DEADLINE_S = 1.0  # How long past the deadline, or past a signal, that wait may go on.

# One hang may use up only this share of the timeout, so that the other jobs still get to run.
_PATIENCE_SHARE = 0.25
_LEAST_PATIENCE_S = 2.0

_INTERRUPTED = "it was interrupted"


class Lost(Exception):
    """A job gave no answer. `status` is what its row or cell should show."""

    def __init__(self, status: LostStatus, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class JobValueError(ValueError):
    """A ValueError that a job raised. Any other may be from the caller's own signal handler."""


# What a job in a worker process can raise. Each costs only its own cell or row.
JOB_ERRORS = (GpumicroError, Lost, JobValueError)


class Runner(contextlib.AbstractContextManager["Runner"]):
    """Starts a worker when one is needed, and another after one is lost. Use it from one thread.

    A signal that the command line has caught acts as the deadline does, so that what was measured
    can be shown. With `wind_up`, so does a KeyboardInterrupt. Without `detect_hangs`, a job may go
    for any time without a heartbeat.

    `queues` is how many streams of a GPU can run side by side in the worker. Each queue is set up
    when the GPU is opened, which takes time. None leaves it to the user's setting, or CUDA's 8.
    """

    def __init__(
        self,
        timeout_s: object,
        *,
        wind_up: bool = False,
        detect_hangs: bool = True,
        queues: int | None = 32,
    ) -> None:
        self._queues = queues
        self._wind_up = wind_up
        self._detect_hangs = detect_hangs
        self._timeout_s = (
            math.inf if timeout_s is None else arguments.duration("timeout_s", timeout_s)
        )
        self._deadline = time.monotonic() + self._timeout_s
        self._past_deadline = f"the deadline of {self._timeout_s:g} s passed"
        self._worker: WorkerHandle | None = None
        self._keyboard_interrupt = threading.Event()  # Siblings share it.
        self._awake = AwakeClock()  # A worker that was suspended with this process has not hung.
        self._patience_s = self._hung_at = math.inf
        self._answer: object = None

    @property
    def left_s(self) -> float:
        """The time until the deadline."""
        return self._deadline - time.monotonic()

    @property
    def interrupted(self) -> bool:
        return self._keyboard_interrupt.is_set() or interruption.is_requested()

    @property
    def why_cut_off(self) -> str | None:
        """The reason why no more jobs will be run, or None if they will."""
        if self.interrupted:
            return _INTERRUPTED
        if self.left_s <= 0:
            return self._past_deadline
        return None

    def __exit__(self, *_: object) -> None:
        self.stop()

    def sibling(self, queues: int | None = None) -> "Runner":
        """Return a runner with a worker of its own. It shares this one's deadline and Ctrl-C."""
        sibling = copy.copy(self)
        sibling._worker, sibling._queues = None, queues
        return sibling

    def start_early(self) -> None:
        """Start the worker now. If that fails, the first job tries again and says why."""
        with contextlib.suppress(Lost):
            self._stop_if_cut_off()
            self._worker = self._worker or self._start_worker()

    def call(self, job: Callable[[], T]) -> T:
        """Run the job in the worker, and return its result. Raise the job's own error, or Lost."""
        with self.winding_up():
            self.submit(job)
            while not self.poll(interruption.CHECK_INTERVAL_S):
                pass
            return cast(T, self.take())
        raise self._give_up("not-run", _INTERRUPTED)

    @contextlib.contextmanager
    def winding_up(self) -> Iterator[None]:
        """With `wind_up`, turn a KeyboardInterrupt into the end of the run."""
        try:
            yield
        except KeyboardInterrupt:
            if not self._wind_up:
                raise
            self._keyboard_interrupt.set()

    def submit(self, job: Callable[[], object]) -> None:
        """Start a job, or raise Lost. Then call `poll` until it is true, and then `take`."""
        self._stop_if_cut_off()
        self._worker = self._worker or self._start_worker()
        latest = heartbeat.WORKING if self._worker.has_started else heartbeat.STARTING
        self._worker.channel.post(job)
        # Results need numpy. Importing it here overlaps with the start of the worker.
        import numpy  # noqa: F401

        self._expect_after(latest)

    def poll(self, wait_s: float) -> bool:
        """Follow the heartbeats for at most this long. Return whether the answer has come."""
        worker = self._worker
        assert worker
        # Look for a message once more after the time is up, before calling the worker hung.
        is_last_look = self._awake.read() >= self._hung_at
        if not worker.channel.has_message():
            self._stop_if_cut_off()
            worker.channel.exchange(min(wait_s, self.left_s))
        while worker.channel.has_message():
            worker.has_started = True
            message = worker.channel.take()
            if not isinstance(message, Heartbeat):
                self._answer = message
                return True
            self._expect_after(message)
            is_last_look = False
        if worker.channel.is_closed:
            worker.wait_for_exit(self._time_for_dying())
            status: LostStatus = "failed" if worker.may_have_died_of_a_gpu() else "not-run"
            raise self._give_up(status, worker.describe_exit())
        if is_last_look:
            raise self._give_up(
                "timed-out" if worker.has_started else "not-run",
                f"the worker process made no progress for {self._patience_s:.0f} s, and was"
                " stopped",
            )
        return False

    def take(self) -> Any:
        """Return the result of the job that `poll` saw end, or raise its error."""
        answer, self._answer = self._answer, None
        if isinstance(answer, CudaError):
            self.stop()  # Any CUDA error may have ruined the context, even one that is not fatal.
            # Only the worker's context was ruined, so the error is not fatal to this process.
            raise CudaError(answer.args[0], answer.code, answer.device, fatal=False)
        if isinstance(answer, GpumicroError):
            raise answer
        if isinstance(answer, ValueError):
            raise JobValueError(str(answer))
        return answer

    def fileno(self) -> int:
        """Return the socket on which a submitted job's messages come."""
        assert self._worker
        return self._worker.channel.fileno()

    def kill(self) -> None:
        """Kill the worker without waiting for it. `stop` must follow."""
        if self._worker:
            self._worker.kill()

    def stop(self) -> str:
        """End the worker. Return "", or if it does not end in time, warn and return the warning."""
        worker, self._worker = self._worker, None
        if worker is None:
            return ""
        worker.kill()
        waited_s = self._time_for_dying()
        if worker.wait_for_exit(waited_s):
            return ""
        stuck = f"worker process {worker.process.pid} "
        if waited_s < _DYING_S:
            stuck += "was killed but has not ended yet, and may be stuck in the driver"
        else:
            stuck += "is stuck in the driver and cannot be killed"
        warnings.warn(f"gpumicro: {stuck}", RuntimeWarning, stacklevel=2)
        return stuck

    def _start_worker(self) -> WorkerHandle:
        try:
            return WorkerHandle(self._queues)
        except OSError as error:
            if not os_errors.is_from_system(error):
                raise
            raise Lost("not-run", f"no worker process could be started: {error}") from None

    def _expect_after(self, latest: Heartbeat) -> None:
        self._patience_s = self._patience(latest)
        self._hung_at = self._awake.read() + self._patience_s

    def _stop_if_cut_off(self) -> None:
        if reason := self.why_cut_off:
            raise self._give_up("not-run", reason)

    def _patience(self, latest: Heartbeat) -> float:
        """Return how many seconds to wait for the next heartbeat.

        A short timeout shortens the fixed part of the wait, but not the time for moving data.
        """
        if not self._detect_hangs:
            return math.inf
        if latest.starting:
            return latest.seconds
        moving_data_s = latest.seconds - heartbeat.WORKING.seconds
        fixed_s = max(_PATIENCE_SHARE * self._timeout_s, _LEAST_PATIENCE_S)
        return min(latest.seconds, moving_data_s + fixed_s)

    def _time_for_dying(self) -> float:
        left_s = 0.0 if self.interrupted else max(self.left_s, 0.0)
        return min(_DYING_S, left_s + _DYING_PAST_DEADLINE_S)

    def _give_up(self, status: LostStatus, reason: str) -> Lost:
        """End the worker, and return the error for the job that it was running."""
        if stuck := self.stop():
            reason += f"; {stuck}"
        return Lost(status, reason)
