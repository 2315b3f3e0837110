"""The survey's time, and whether measuring side by side changes its figures.

Run it on an idle machine: python benchmarks/survey.py. It exits 1 if a target is missed.
`--first-release FOLDER` names where the first release is installed, as by pip install --target.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator

import gpumicro as gm
from gpumicro.checks import survey
from gpumicro.system.places import HostMemory
from targets import Row, report

ROUNDS = 3


def start_to_exit_s(folder: str | None) -> float:
    environment = dict(os.environ) | ({"PYTHONPATH": folder} if folder else {})
    command = [sys.executable, "-m", "gpumicro"]
    start = time.perf_counter()
    subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def times(first_release: str | None) -> Iterator[Row]:
    folders = [None, first_release] if first_release else [None]
    rounds = [[start_to_exit_s(folder) for folder in folders] for _ in range(ROUNDS)]
    now_s, *first_s = map(statistics.median, zip(*rounds, strict=True))
    yield Row("gpumicro, start to exit", now_s, " s", most=5)
    for seconds in first_s:
        yield Row(
            "· over the first release's", now_s / seconds, "x", most=0.6, note=f"{seconds:.2f} s"
        )


def figure(result: gm.Bandwidth | gm.Latency) -> float:
    return result.gbps if isinstance(result, gm.Bandwidth) else result.median_s * 1e9


def figures() -> Iterator[Row]:
    steps = [*survey.memory_steps(gm.devices()[0]), *survey.memory_steps(HostMemory())]
    together: dict[str, list[float]] = {step.title: [] for step in steps}
    alone: dict[str, list[float]] = {step.title: [] for step in steps}
    for _ in range(ROUNDS):
        results = {(row.device, row.role): row.result for row in gm.survey().results}
        for step in steps:
            together[step.title].append(figure(results[step.row.device, step.row.role]))
            alone[step.title].append(figure(step.job()))
    for step in steps:
        own, reference = (statistics.median(each[step.title]) for each in (together, alone))
        most = 10 if step.row.device == "cpu" else 0.3
        note = f"{own:.1f}; alone {min(alone[step.title]):.1f} to {max(alone[step.title]):.1f}"
        yield Row(f"{step.title}, change", 100 * (own / reference - 1), "%", -most, most, note)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-release", metavar="FOLDER")
    sys.exit(report(times(parser.parse_args().first_release), figures()))
