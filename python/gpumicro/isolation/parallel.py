"""Runs jobs in several workers at the same time, from one thread."""

import contextlib
import inspect
import math
import select
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from typing import Any, Final, TypeVar

from gpumicro.isolation import interruption
from gpumicro.isolation.runner import JOB_ERRORS, Lost, Runner

T = TypeVar("T")

# A script yields jobs, one at a time. Each yield gives that job's result, or raises its error.
Script = Generator[Callable[[], object] | None, Any, None]
# A script that yields this goes on when each of the others has done the same, or has ended.
WAIT_FOR_THE_OTHERS: Final = None
LONGEST_WAIT_S = 10.0  # No script waits for longer, because another worker may have hung.


@contextlib.contextmanager
def beside(runner: Runner, count: int) -> Iterator[list[Runner]]:
    """Give runners that share this one's deadline. Their workers start when they are needed."""
    runners = [runner.sibling() for _ in range(count)]
    try:
        yield runners
    finally:
        stop(runners)


def stop(runners: list[Runner]) -> None:
    """End all the workers. Each takes a while to give up its GPU, so they do that together."""
    for runner in runners:
        runner.kill()
    for runner in runners:
        runner.stop()


def call_each(
    jobs: Mapping[Runner, Callable[[], T]], *, until_error: bool = False
) -> dict[Runner, T | Exception]:
    """Run each runner's job, and return its result, or its error of the kinds in JOB_ERRORS.

    Jobs that wait for each other need `until_error`. The first error then ends the wait, and the
    caller must stop the runners that have given no answer.
    """
    answers: dict[Runner, T | Exception] = {}
    unsent = dict(jobs)
    while True:
        for runner in jobs:
            if runner in answers:
                continue
            try:
                if runner in unsent:
                    runner.submit(unsent.pop(runner))
                if runner.poll(0):
                    answers[runner] = runner.take()
            except JOB_ERRORS as error:
                answers[runner] = error
                if until_error:
                    return answers
        waiting = [runner for runner in jobs if runner not in answers]
        if not waiting:
            return answers
        _wait_for_any(waiting)


def start(runner: Runner, script: Script) -> None:
    """Start the first job of a script that never waits for others. `follow` must do the rest."""
    _advance(runner, script, None)


def follow(scripts: Mapping[Runner, Script], meanwhile: Callable[[], None] = lambda: None) -> None:
    """Run each runner's script at its own pace. Call `meanwhile` several times a second."""
    working = [
        runner
        for runner, script in scripts.items()
        if inspect.getgeneratorstate(script) == inspect.GEN_SUSPENDED
    ]
    resume_at = -math.inf
    while unfinished := [runner for runner in scripts if not _has_ended(scripts[runner])]:
        waiting = [runner for runner in unfinished if runner not in working]
        if not waiting:
            resume_at = time.monotonic() + LONGEST_WAIT_S
        elif not working or time.monotonic() >= resume_at:
            working += [runner for runner in waiting if _advance(runner, scripts[runner], None)]
            continue
        meanwhile()
        _wait_for_any(working)
        if working[0].why_cut_off:
            stop(working)
        working = [runner for runner in working if _goes_on(runner, scripts[runner])]


def _has_ended(script: Script) -> bool:
    return inspect.getgeneratorstate(script) == inspect.GEN_CLOSED


def _goes_on(runner: Runner, script: Script) -> bool:
    try:
        if reason := runner.why_cut_off:
            raise Lost("not-run", reason)
        if not runner.poll(0):
            return True
        answer = runner.take()
    except JOB_ERRORS as error:
        answer = error
    return _advance(runner, script, answer)


def _advance(runner: Runner, script: Script, answer: object) -> bool:
    """Give the script its answer, and start its next job. Return False if it ends or waits."""
    while True:
        try:
            job = script.throw(answer) if isinstance(answer, Exception) else script.send(answer)
        except StopIteration:
            return False
        if job is WAIT_FOR_THE_OTHERS:
            return False
        try:
            runner.submit(job)
            if not runner.poll(0):  # This also sends the job on its way.
                return True
            answer = runner.take()
        except JOB_ERRORS as error:
            answer = error


def _wait_for_any(runners: Sequence[Runner]) -> None:
    sockets = select.poll()
    for runner in runners:
        sockets.register(runner, select.POLLIN)
    with runners[0].winding_up():
        sockets.poll(interruption.CHECK_INTERVAL_S * 1000)
