import functools
import json
import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import numpy as np
import pytest

import gpumicro as gm
from sim import build, machine

simulated_module = functools.cache(build.module)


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
    """Runs a test marked `machine` again, under a pytest that is on that machine."""
    marker = pyfuncitem.get_closest_marker("machine")
    if marker is None or "GPUMICRO_SIM_MACHINE" in os.environ:
        return None
    keys = json.loads(machine.find(marker.args[0]).read_text()) if marker.args else {}
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "machine.json")).write_text(json.dumps(keys | marker.kwargs))
        done = subprocess.run(
            [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", pyfuncitem.nodeid],
            cwd=pyfuncitem.config.rootpath,
            env=os.environ
            | machine.environment(path, folder, simulated_module())
            | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
            capture_output=True,
            text=True,
            timeout=600,
        )
    if done.returncode != 0 or "1 passed" not in done.stdout:
        pytest.fail(done.stdout + done.stderr, pytrace=False)
    return True


@pytest.fixture
def sim():
    """In a test marked `machine`: tests/sim/process.py."""
    return sys.modules.get("sim.process")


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
def xp(place):
    """The array library for the place."""
    return np if place == "cpu" else pytest.importorskip("cupy")


@pytest.fixture
def torch():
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
            timeout=120,
            env=os.environ | env,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run
