"""The survey measures the ceilings of every GPU, every link and host memory."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from gpumicro.checks import reporting, snapshot, spare_cpus, steps
from gpumicro.checks.snapshot import Examination
from gpumicro.checks.steps import Progress, Step, link_step, local_step
from gpumicro.isolation import parallel
from gpumicro.isolation.parallel import Script
from gpumicro.isolation.runner import JOB_ERRORS, Runner
from gpumicro.measure import levels
from gpumicro.measure.bandwidth import read, write
from gpumicro.measure.copy import copy
from gpumicro.measure.dot import dot
from gpumicro.measure.latency import latency
from gpumicro.results.device import Device
from gpumicro.results.errors import NoDeviceError
from gpumicro.results.report import Report, Route, Row
from gpumicro.results.snapshot import Snapshot
from gpumicro.system import cuda_errors, host, places
from gpumicro.system.places import HostMemory, Named, Place
from gpumicro.values.units import KIB

QUEUES = 4  # The survey makes one copy at a time, and each queue lengthens the worker's start.
_LINK_SAMPLES = 7  # They are few, because eight GPUs have 72 links.


def survey(devices: object = None, *, timeout_s: float | None = None) -> Report:
    """Measure each GPU's memory, its link to the host and to each peer, and host memory.

    `devices` lists the places to measure, by default all. The work is done in a worker process, so
    wrong data, a hang or a crash costs only one row. `timeout_s` is a deadline for the whole call;
    the rows that it cuts off are "not-run".
    """
    with Runner(timeout_s, queues=QUEUES) as runner:
        return examine(runner, devices)


def examine(runner: Runner, devices: object, progress: Progress = steps.no_progress) -> Report:
    """Do as `survey` does, in this runner's worker."""
    named = places.parse_list(devices)
    on_host = [place for place in dict.fromkeys(named or ()) if isinstance(place, HostMemory)]
    if named and set(on_host) == set(named):  # Leave the driver alone, as it may be broken.
        facts = snapshot.of_host()
        rows = _Survey(runner, progress).finish(on_host, facts)
        return reporting.report("survey", facts, (), rows, whole_machine=False, host_only=True)
    with parallel.beside(runner, 1) as (host_runner,):
        runner.start_early()
        work = _Survey(runner, progress)
        work.start_on_host(host_runner, on_host if named else [HostMemory()])
        examination = Examination(runner)
        targets = _targets(examination, named)
        rows = work.finish(targets, examination.snapshot)
        parallel.stop([runner, host_runner])
    facts = examination.after_probes()
    return reporting.report("survey", facts, _gpus(targets), rows, whole_machine=not named)


def _targets(examination: Examination, named: list[Named] | None) -> list[Place]:
    """Return the places to measure, when the caller has named a GPU or nothing at all."""
    facts = examination.snapshot
    if not named:
        return [*examination.devices, HostMemory()]
    if facts.cuda is None:  # The run was cut short before CUDA had listed the GPUs.
        return []
    if facts.cuda_problem:
        raise NoDeviceError(facts.cuda_problem, facts.cuda, facts.cuda_code)
    if facts.cuda != "ready":
        raise cuda_errors.no_gpu_error()
    return [
        places.among(examination.devices, name, "each of devices")
        if isinstance(name, str)
        else name
        for name in named
    ]


def _gpus(targets: Sequence[Place]) -> list[Device]:
    return [place for place in dict.fromkeys(targets) if isinstance(place, Device)]


class _Survey:
    """Measures the memories side by side, and then the links, one at a time."""

    def __init__(self, runner: Runner, progress: Progress) -> None:
        self._runner = runner
        self._progress = progress
        self._rows: dict[Row, Row] = {}  # By the step's own row, which has not been run.
        self._step_count = 0
        self._on_host: dict[Runner, Script] = {}
        self._host_has_company = True  # At first, that is the worker which starts CUDA.

    def start_on_host(self, runner: Runner, memories: Sequence[HostMemory]) -> None:
        """Start to measure host memory, if there are CPUs to spare. This need not wait for CUDA."""
        if not spare_cpus.count():
            return
        pairs = [(step, memory.node) for memory in memories for step in memory_steps(memory)]
        # CUDA's start keeps several CPUs busy. So latency, which needs only one, goes first.
        pairs.sort(key=lambda pair: pair[0].row.role != "dram-latency")
        self._step_count = len(pairs)
        own_steps = (
            spare_cpus.sparing(step, node) if self._host_has_company else step
            for step, node in pairs
        )
        self._on_host = {runner: self._script(own_steps)}
        parallel.start(runner, self._on_host[runner])

    def finish(self, targets: Sequence[Place], facts: Snapshot) -> list[Row]:
        gpus = _gpus(targets)
        plan: list[Step] = []
        for place in dict.fromkeys(targets):
            plan += memory_steps(place)
            if isinstance(place, Device):
                plan += _link_steps(place, gpus, facts)
        self._step_count = len(plan)
        self._measure_memories(gpus)
        for step in plan:
            if step.row not in self._rows:
                self._progress(len(self._rows), self._step_count, step.title)
                self._rows[step.row] = steps.run(self._runner, step)
        return [self._rows[step.row] for step in plan]

    def _measure_memories(self, gpus: Sequence[Device]) -> None:
        # A GPU with no pin rate is an integrated one, whose memory is the host's.
        if not (0 < len(gpus) <= spare_cpus.count() and all(gpu.peak_gbps for gpu in gpus)):
            self._host_has_company = False
            parallel.follow(self._on_host)
        # A worker spins while it waits for its GPU, so each needs a CPU.
        count = max(min(len(gpus), len(host.usable_cpus())), 1)
        with parallel.beside(self._runner, count - 1) as others:
            scripts = {
                runner: self._script(itertools.chain(*map(memory_steps, gpus[first::count])))
                for first, runner in enumerate([self._runner, *others])
            }
            parallel.follow(self._on_host | scripts)

    def _script(self, own_steps: Iterable[Step]) -> Script:
        for step in own_steps:
            self._progress(len(self._rows), self._step_count, step.title)
            try:
                self._rows[step.row] = steps.with_answer(step.row, (yield step.job))
            except JOB_ERRORS as error:
                self._rows[step.row] = steps.with_error(step.row, error)


def memory_steps(place: Place) -> Iterator[Step]:
    yield local_step(partial(read, place), place, "read", "read")
    yield local_step(partial(write, place), place, "write", "write")
    yield local_step(partial(copy, place), place, "copy", "copy")
    if isinstance(place, Device):
        past_l1 = max(levels.l2_size(place) // 4, 512 * KIB)
        yield local_step(partial(dot, device=place), place, "dot", "dot")
        yield local_step(partial(read, place, level="shared"), place, "shared-read", "shared read")
        yield local_step(partial(read, place, level="l1"), place, "l1-read", "L1 read")
        yield local_step(partial(read, place, level="l2"), place, "l2-read", "L2 read")
        yield local_step(partial(write, place, level="l2"), place, "l2-write", "L2 write")
        yield local_step(partial(latency, place, size=16 * KIB), place, "l1-latency", "L1 latency")
        yield local_step(partial(latency, place, size=past_l1), place, "l2-latency", "L2 latency")
    yield local_step(partial(latency, place), place, "dram-latency", "DRAM latency")


def _link_steps(gpu: Device, gpus: Sequence[Device], facts: Snapshot) -> Iterator[Step]:
    def copy_step(src: Place, dst: Place, route: Route, name: str) -> Step:
        job = partial(copy, src, dst, engine="ce", samples=_LINK_SAMPLES)
        initiator = "src" if src == gpu else "dst"
        return link_step(
            job, src, dst, route, "link-bandwidth", name, engine="ce", initiator=initiator
        )

    pinned = HostMemory()
    yield copy_step(pinned, gpu, "direct", "from host")
    yield copy_step(gpu, pinned, "direct", "to host")
    job = partial(latency, gpu, memory=pinned)
    yield link_step(job, pinned, gpu, "direct", "link-latency", "host latency", initiator="dst")
    for peer in gpus:
        if peer != gpu:
            has_p2p = steps.has_peer_access(facts, places.label(gpu), places.label(peer))
            yield copy_step(
                gpu, peer, "direct" if has_p2p else "staged", f"to {places.label(peer)}"
            )
