import contextlib
import ctypes
import dataclasses
import functools
import json
import os
import platform
import signal
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import numpy as np
import pytest

import gpumicro as gm
import processes
from gpumicro.system import host, settings
from sim import build, machine
from sim.fork_server import ForkServer

_MOST_XDIST_WORKERS = 8  # Each takes up to 2 GB, and more would only wait for the slowest test.
_IS_SIMULATED = "GPUMICRO_SIM_MACHINE" in os.environ
_INHERITED_PROCESSES = processes.descendants(os.getpid())  # As in `pytest > >(tee log)`.
_TIME_LIMIT_S = pytest.StashKey[float]()

_build_simulator = functools.cache(build.module)
_fork_server = ForkServer()


def pytest_configure(config):
    # A script's background jobs start with SIGINT ignored, and pass that on to their children.
    # With a handler here, the children start with the default, and so install their own.
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:  # nohup does the same with SIGHUP.
        signal.signal(signal.SIGHUP, lambda *_: None)
    # The tests start hundreds of interpreters. With no bytecode cache, each would compile gpumicro.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    sys.dont_write_bytecode = False
    processes.adopt_orphans()
    config.add_cleanup(_fork_server.stop)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Give `-n auto` the cores, but none with a GPU, whose tests would disturb each other."""
    if _why_no_gpu() is None:
        return 0
    return min(len(host.usable_cpus()), _MOST_XDIST_WORKERS)


def pytest_collection_finish(session):
    """Build the simulator before any test's time limit runs. On a cold cache it takes a minute."""
    if session.config.option.collectonly or _IS_SIMULATED:
        return
    for item in session.items:
        if item.get_closest_marker("machine") or "simulated_extension" in item.fixturenames:
            # If this fails, each test that needs it tries again, and fails with the error.
            with contextlib.suppress(OSError, ImportError, subprocess.CalledProcessError):
                _build_simulator()
            return


@pytest.hookimpl(wrapper=True)
def pytest_timeout_set_timer(item, settings):
    """Kill a test's processes as its time limit strikes, before it can unwind and wait for them."""
    item.stash[_TIME_LIMIT_S] = settings.timeout
    other_handler = signal.getsignal(signal.SIGALRM)
    result = yield
    fail_the_test = signal.getsignal(signal.SIGALRM)

    def on_alarm(number, frame):
        __tracebackhide__ = True
        try:
            fail_the_test(number, frame)  # Under a debugger, this returns.
        except BaseException:
            processes.kill_descendants(os.getpid(), spared=_INHERITED_PROCESSES)
            raise

    if fail_the_test is not other_handler:
        signal.signal(signal.SIGALRM, on_alarm)
    return result


def _why_no_gpu():
    try:
        return None if gm.devices() else "there is no NVIDIA GPU"
    except gm.GpumicroError as error:
        return str(error)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := _why_no_gpu()):
        pytest.skip(reason)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Hand a test marked `machine` to the fork server, and report how it went there."""
    marker = pyfuncitem.get_closest_marker("machine")
    if marker is None or _IS_SIMULATED:
        return None
    keys = json.loads(machine.find(marker.args[0]).read_text()) if marker.args else {}
    with tempfile.TemporaryDirectory() as folder:
        description, log = Path(folder, "machine.json"), Path(folder, "pytest.log")
        description.write_text(json.dumps(keys | marker.kwargs))
        log.touch()
        environment = os.environ | machine.environment(description, folder, _build_simulator())
        environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        environment.pop("PYTEST_ADDOPTS", None)
        arguments = _arguments_for_fork(pyfuncitem, Path(folder, "tmp"))
        try:
            outcome = _fork_server.run(arguments, environment, pyfuncitem.config.rootpath, log)
        except pytest.fail.Exception as time_limit:
            message = f"{time_limit}\n{log.read_text(errors='replace')}"
            raise pytest.fail.Exception(message, pytrace=False) from None
        output = log.read_text(errors="replace")
    if outcome.verdict == "failed":
        pytest.fail(f"{outcome.reason}\n{output}", pytrace=False)
    if outcome.verdict == "skipped":
        pytest.skip(outcome.reason)
    return True


def _arguments_for_fork(item, temporary_folder):
    arguments = ["-q", "-p", "no:cacheprovider", f"--basetemp={temporary_folder}"]
    # The time limit is kept here, since a fork that hangs in C++ cannot act on a signal. Just
    # before it strikes, the fork writes out where it is.
    arguments += ["-p", "pytest_timeout", "--timeout=0", "-o", "required_plugins="]
    if limit_s := item.stash.get(_TIME_LIMIT_S, None):
        arguments += ["-o", f"faulthandler_timeout={0.8 * limit_s}"]
    return [*arguments, item.nodeid]


@pytest.fixture
def simulated_extension():
    """The path of the simulator's build of `gpumicro._core`."""
    return _build_simulator()


@pytest.fixture
def sim():
    """In a test marked `machine`: tests/sim/process.py."""
    return sys.modules.get("sim.process")


@pytest.fixture
def change_settings(monkeypatch):
    """Replaces fields of `system.settings.current`, in this process and for this test."""

    def change(**fields):
        monkeypatch.setattr(settings, "current", dataclasses.replace(settings.current, **fields))

    return change


@pytest.fixture
def command():
    """Runs `gpumicro` in this process, on a terminal of 80 columns."""
    from typer.testing import CliRunner

    from gpumicro.cli.app import app

    return lambda *words: CliRunner().invoke(
        app, words, env={"COLUMNS": "80"}, catch_exceptions=False
    )


@pytest.fixture(params=["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def place(request):
    return request.param


@pytest.fixture
def first_node():
    """The place "cpu:0". Whether to skip is asked of Linux, so that no bug can cause a skip."""
    nodes = Path("/sys/devices/system/node/has_memory")
    if not nodes.exists() or not nodes.read_text().startswith("0"):
        pytest.skip("this host shows no NUMA node 0 with memory")
    mbind = {"x86_64": 237, "aarch64": 235}[platform.machine()]
    no_pages = [ctypes.c_long(0)] * 6
    if ctypes.CDLL(None).syscall(ctypes.c_long(mbind), *no_pages) != 0:
        pytest.skip("this process may not call mbind")
    return "cpu:0"


@pytest.fixture
def xp(place):
    """The array library for the place."""
    return np if place == "cpu" else pytest.importorskip("cupy")


class _TorchOnFirstUse:
    def __getattr__(self, name):
        return getattr(pytest.importorskip("torch"), name)


@pytest.fixture
def torch():
    # The import takes seconds, and most simulated tests need torch only in the processes that they
    # start. If it is missing, the pytest that forks them has already skipped them.
    if _IS_SIMULATED:
        return _TorchOnFirstUse()
    return pytest.importorskip("torch")


@pytest.fixture
def torch_cuda(torch):
    if not torch.cuda.is_available():
        pytest.skip("this torch has no CUDA")
    return torch


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture
def python():
    """Runs a script, which must succeed, in a fresh interpreter, and returns what it printed."""

    def run(script, **env):
        done = subprocess.run(
            [sys.executable, "-c", textwrap.dedent(script)],
            capture_output=True,
            text=True,
            env=os.environ | env,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run


@pytest.fixture
def cuda(sim):
    """A caller's own CUDA code."""

    class Stream:
        def __init__(self, device=0):
            self.pointer = ctypes.c_void_p()
            sim.runtime.sim_set_device(device)
            sim.runtime.sim_create_stream(ctypes.byref(self.pointer))
            self.cuda_stream = self.pointer.value

        def launch(self, seconds):
            sim.runtime.sim_launch(self.pointer, ctypes.c_double(seconds))

        def wait(self):
            sim.runtime.sim_synchronize(self.pointer)

    return Stream
