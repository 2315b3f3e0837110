"""doctor on a real GPU. It always works in a worker process."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

import gpumicro as gm
from paths import TESTS

pytestmark = pytest.mark.gpu

_LOAD = """
import cupy
a = cupy.ones(1 << 28)
for turn in range(10**9):
    a *= 1.0
    if turn % 50 == 0:
        cupy.cuda.Device().synchronize()
        print(flush=True)
"""
# Gives the worker's first large local copy a source with one page mapped twice.
_ALIASING = """
import dataclasses
import aliasing
from gpumicro import _core
from gpumicro.engine.gpu import GpuBackend
from gpumicro.system import settings

settings.current = dataclasses.replace(settings.current, large_probe_bytes=aliasing.SIZE)
real, kept = GpuBackend.allocate, []

def allocate(backend, size):
    if kept or size != aliasing.SIZE:
        return real(backend, size)
    kept.append(aliasing.mapped_twice("cuda:0"))
    return _core.Span(kept[0].__enter__().address, size)

GpuBackend.allocate = allocate
"""


def serious(report):
    return [finding.code for finding in report.findings if finding.severity != "info"]


class TestInAWorker:
    @pytest.fixture(autouse=True)
    def _idle(self):
        time.sleep(1.5)  # NVML's load is that of the last second

    def test_a_healthy_gpu_has_no_error_or_warning(self):
        report = gm.doctor([0])
        assert report.status == "pass"
        assert serious(report) == []
        assert report.safe("cpu", 0)
        assert report.safe(0, "cpu", "sm")
        assert report.snapshot.gpus[0].name == gm.devices()[0].name

    def test_every_peer_probe_runs_in_loopback_and_vouches_for_no_link(self):
        report = gm.doctor([0, 0])
        assert {row.status for row in report.results} == {"ok"}
        assert {row.route for row in report.results} >= {"staged", "driver", "loopback"}
        assert {row.mapping for row in report.results} == {None, "ipc", "vmm"}
        assert report.nccl_runs[0].status in ("ok", "unsupported")
        assert serious(report) == []
        assert report.safe(0, 0) is False
        assert gm.check_p2p([0, 0]).status == "inconclusive"

    def test_another_processs_load_is_reported(self, cupy):
        with subprocess.Popen([sys.executable, "-c", _LOAD], stdout=subprocess.PIPE) as load:
            try:
                load.stdout.readline()
                time.sleep(1)
                report = gm.doctor([0])
            finally:
                load.kill()
        assert report.status == "pass"
        assert serious(report) == ["gpu-busy"]

    def test_a_page_mapped_twice_is_reported_and_the_later_probes_run(self, tmp_path, monkeypatch):
        (tmp_path / "sitecustomize.py").write_text(_ALIASING)
        folders = tmp_path, TESTS, Path(gm.__file__).parents[1]
        monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, folders)))
        report = gm.doctor([0])
        assert report.status == "fail"
        assert serious(report) == ["memory-corruption"]
        assert [row.status for row in report.results] == ["ok", "corrupt", *["ok"] * 12]
        assert report.results[1].verification.kinds == {"misplaced": 2 << 20}

    @pytest.mark.parametrize("left", [100 << 20, 2 << 30])
    def test_a_nearly_full_gpu_is_inconclusive(self, cupy, left):
        address = cupy.cuda.runtime.malloc(cupy.cuda.runtime.memGetInfo()[0] - left)
        try:
            report = gm.doctor([0])
        finally:
            cupy.cuda.runtime.free(address)
        assert report.status == "inconclusive"
        assert serious(report) == ["gpu-busy"]
