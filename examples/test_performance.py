"""A performance test for pytest, which fails if a function has become slower than its baseline.

Save the baselines once, on the kind of machine that will run the test. Then run it as usual:

    SAVE_BASELINES=1 pytest test_performance.py
    pytest test_performance.py
"""

import os
from pathlib import Path

import torch

import gpumicro as gm

BASELINES = Path(__file__).with_name("baselines")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def softmax(x: torch.Tensor) -> torch.Tensor:
    """This stands for the code whose speed you want to keep."""
    return torch.softmax(x, dim=-1)


def time_softmax(rows: int) -> gm.Latency:
    x = torch.randn(rows, 1024, device=DEVICE)
    return gm.time(lambda: softmax(x), device=DEVICE)


def require_no_slowdown(result: gm.Latency | gm.Sweep, name: str) -> None:
    baseline = BASELINES / f"{name}.json"
    if os.environ.get("SAVE_BASELINES") == "1":
        result.save(baseline)
    else:
        assert baseline.exists(), "There is no baseline yet. Run once with SAVE_BASELINES=1."
        comparison = gm.compare(baseline=baseline, new=result)
        assert comparison.ok, str(comparison)


def test_one_size() -> None:
    require_no_slowdown(time_softmax(rows=1024), "one_size")


def test_several_sizes() -> None:
    require_no_slowdown(gm.sweep(time_softmax, rows=[256, 4096]), "several_sizes")
