import json
import os
import pty
import subprocess
import sys

import pytest
from typer.testing import CliRunner

import gpumicro as gm
from gpumicro.cli.app import app
from gpumicro.diagnose import survey
from gpumicro.measure.cpu_owner import CpuOwner
from gpumicro.measure.sampling import Timing
from gpumicro.system import cuda


def run(*arguments):
    return CliRunner().invoke(app, arguments, env={"COLUMNS": "80"}, catch_exceptions=False)


@pytest.fixture
def small_host(monkeypatch):
    """No GPU, and a host survey that is quick."""
    monkeypatch.setattr(cuda, "devices", list)
    monkeypatch.setattr(CpuOwner, "fit", lambda _, size, **options: size or 1 << 20)


def raiser(error):
    def fail(*_, **__):
        raise error

    return fail


def test_with_no_gpu_the_survey_measures_the_host(small_host):
    done = run()
    assert (done.exit_code, done.stderr) == (0, "")
    assert done.stdout.startswith("There is no NVIDIA GPU")
    assert done.stdout.count("GB/s") == 3
    assert max(map(len, done.stdout.splitlines())) <= 80


def test_an_unusable_gpu_says_why_and_exits_3(small_host, monkeypatch):
    monkeypatch.setattr(cuda, "devices", raiser(gm.NoDeviceError("[bold]old\x1b[2J", "no-driver")))
    done = run()
    assert done.exit_code == 3
    assert done.stdout.startswith(r"[bold]old\x1b[2J")


@pytest.mark.parametrize(
    ("error", "status", "code"),
    [
        (gm.CorruptionError("bad", gm.check_pattern(bytes(8), seed=1)), "corrupt", 1),
        (gm.CudaError("bad", 700), "failed", 1),
        (gm.CudaError("bad", 209), "unusable", 3),
        (gm.OutOfMemoryError("bad"), "not-run", 4),
    ],
)
def test_a_failure_costs_one_row_and_sets_the_status(small_host, monkeypatch, error, status, code):
    monkeypatch.setattr(survey, "latency", raiser(error))
    done = run("--json")
    assert done.exit_code == code
    assert [row["status"] for row in json.loads(done.stdout)["results"]] == ["ok"] * 3 + [status]
    assert "DRAM latency: bad" in run().stdout


@pytest.mark.parametrize("command", ["read", "write", "copy", "latency"])
def test_each_command_prints_text_or_json(place, command):
    arguments = (command, "-d", place, "--size", "1MiB", "--samples", "2")
    assert run(*arguments).stdout.startswith(f"{command} on {place}: ")
    done = run(*arguments, "--json")
    assert (done.exit_code, json.loads(done.stdout)["size"]) == (0, 1 << 20)


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (("read", "--size", "lots"), 2, "got 'lots'"),
        (("read", "-d", "cpu", "--size", "900TiB"), 2, "free"),
        (("copy", "-d", "cpu", "--engine", "tma"), 2, "no 'tma' engine"),
        (("--json", "read"), 2, "after 'read'"),
        (("-d", "\x1b[31m"), 2, r"\x1b[31m"),
        (("dot",), 3, "no NVIDIA GPU"),
    ],
)
def test_expected_errors_are_a_message_and_a_status(monkeypatch, arguments, code, words):
    monkeypatch.setattr(cuda, "devices", list)
    done = run(*arguments)
    assert (done.exit_code, done.stdout) == (code, "")
    assert words in done.stderr


def test_corruption_exits_1_with_the_damage(monkeypatch):
    monkeypatch.setattr(CpuOwner, "copy", lambda *_: Timing(1.0))
    done = run("copy", "-d", "cpu", "--size", "64")
    assert (done.exit_code, done.stdout) == (1, "")
    assert "bytes 0 to 64: untouched" in done.stderr


def test_progress_goes_to_a_terminal_and_leaves_stdout_alone():
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "gpumicro", "write", "-d", "cpu", "--size", "64", "--json"]
    env = os.environ | {"TERM": "xterm"}
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, env=env, check=True)
    os.close(terminal)
    assert b"write" in os.read(screen, 4096)
    os.close(screen)
    assert json.loads(done.stdout)["operation"] == "write"


@pytest.mark.gpu
def test_the_survey_of_a_gpu_has_every_ceiling():
    done = run("-d", "0", "--json")
    rows = {row["name"]: row["result"] for row in json.loads(done.stdout)["results"]}
    levels = [f"{level} latency" for level in ("L1", "L2", "DRAM")]
    links = ["from host", "to host", "host latency"]
    assert list(rows) == ["read", "write", "copy", "dot", "L2 read", *levels, *links]
    assert done.exit_code == 0
    assert all(result["verification"]["ok"] for result in rows.values())


@pytest.mark.gpu
def test_dot_prints_its_value():
    assert repr(gm.dot(n=99, samples=1).value) in run("dot", "-n", "99", "--samples", "1").stdout
