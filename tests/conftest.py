import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import gpumicro as gm


def _why_no_gpu():
    try:
        return None if gm.devices() else "there is no NVIDIA GPU"
    except gm.GpumicroError as error:
        return str(error)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := _why_no_gpu()):
        pytest.skip(reason)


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
