import csv
import json
import os
import shutil
import subprocess
import sys

import pytest

from paths import REPOSITORY

EXAMPLES = REPOSITORY / "examples"


def run(name, *words):
    done = subprocess.run([sys.executable, EXAMPLES / name, *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(params=["wherever", pytest.param("on a GPU", marks=pytest.mark.gpu)])
def gpus(request, torch):
    if (request.param == "on a GPU") != torch.cuda.is_available():
        pytest.skip("the other case is this machine's")
    return torch.cuda.device_count()


def test_time_a_dot_product(gpus):
    printed = run("time_a_dot_product.py")
    assert "memory-bound, at least 2.762 ms" in printed
    assert ("achieved" in printed) == bool(gpus)
    assert ("gpumicro" in printed) == bool(gpus)


def test_model_latencies(gpus, tmp_path):
    assert "per item" in run("model_latencies.py", tmp_path / "a.csv")
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))
    assert [row["reason"] for row in rows] == [""] * (12 if gpus else 6)


def test_check_a_copy(gpus):
    assert run("check_a_copy.py").count(": ok: 64 MiB") == (gpus + 1) ** 2


def test_is_it_normal():
    assert "10.80 tokens/s: normal" in run("is_it_normal.py")


@pytest.mark.machine
def test_what_fills_the_memory(tmp_path):
    pytest.importorskip("matplotlib")
    run("what_fills_the_memory.py", tmp_path / "a.png")
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_memory_levels(tmp_path):
    pytest.importorskip("matplotlib")
    run("memory_levels.py", tmp_path / "a.png")
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_the_performance_test_passes_or_fails_by_its_baselines(gpus, tmp_path):
    shutil.copy(EXAMPLES / "test_performance.py", tmp_path)

    def run_pytest(**variables):
        words = [sys.executable, "-m", "pytest", "-q"]
        environment = os.environ | {"OMP_NUM_THREADS": "1"} | variables
        return subprocess.run(words, cwd=tmp_path, env=environment, capture_output=True, text=True)

    def scale_baseline(name, factor):
        def scaled(fields):
            if "samples_s" in fields:
                fields["samples_s"] = [factor * seconds for seconds in fields["samples_s"]]
            return fields

        path = tmp_path / "baselines" / name
        path.write_text(json.dumps(json.loads(path.read_text(), object_hook=scaled)))

    assert run_pytest(SAVE_BASELINES="1").returncode == 0
    scale_baseline("one_size.json", 100)
    scale_baseline("several_sizes.json", 0.01)
    printed = run_pytest().stdout
    assert "1 failed, 1 passed" in printed
    assert "test_several_sizes" in printed
    assert "below-baseline" in printed
