"""`gpumicro` with no command, which surveys the machine."""

from typing import Annotated

import typer
from typer import Option

import gpumicro
from gpumicro.checks.survey import QUEUES, examine
from gpumicro.cli import exits, output
from gpumicro.cli.options import PLACE_HELP, Json, Output, Timeout, device_option
from gpumicro.cli.saving import Destination
from gpumicro.cli.verdict import Brief, Ending, FailOn
from gpumicro.isolation.runner import Runner
from gpumicro.results.report import Report


def survey(
    context: typer.Context,
    devices: Annotated[
        list[str] | None,
        device_option("PLACE", f"Survey only this place: {PLACE_HELP}. Can be repeated."),
    ] = None,
    as_json: Json = False,
    version: Annotated[bool, Option("--version", help="Print the version.")] = False,
    timeout_s: Timeout = None,
    output_path: Output = None,
    fail_on: FailOn = None,
    is_brief: Brief = False,
) -> None:
    """Measure memory and link bandwidth and latency, and verify the data.

    With no command, survey every GPU, its links and host memory.

    Exit status: 0 pass, 1 a fault was found, 2 bad usage, 3 no usable GPU, 4 inconclusive.
    """
    if version:
        print(f"gpumicro {gpumicro.__version__}")
        raise typer.Exit(exits.PASS)
    if context.invoked_subcommand:
        if devices or as_json or output_path or fail_on or is_brief or timeout_s is not None:
            context.fail(f"Put the options after '{context.invoked_subcommand}'.")
        return
    with exits.on_expected_errors():
        ending = Ending(as_json, False, is_brief, fail_on)
    destination = Destination(output_path)
    with (
        destination.saving_failures("survey"),
        output.progress_bar() as progress,
        Runner(timeout_s, wind_up=True, queues=QUEUES) as runner,
    ):
        report = examine(runner, devices or None, progress)
    ending.finish(report, exit_status(report), runner, destination)


def exit_status(report: Report) -> int:
    worst = exits.for_worst(row.status for row in report.results)
    if worst == exits.FAULT:
        return exits.FAULT
    if worst == exits.NO_GPU or report.gpu_problem:
        return exits.NO_GPU
    return exits.BY_VERDICT[report.status]
