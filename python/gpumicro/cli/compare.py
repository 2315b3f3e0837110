"""`gpumicro compare`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import gpumicro
from gpumicro.cli import exits, output, saving
from gpumicro.cli.options import Json, output_option
from gpumicro.render import html
from gpumicro.reports import loading
from gpumicro.results.comparison import Comparison
from gpumicro.values import files


def compare(
    reports: Annotated[list[str], Argument(metavar="REPORT", hidden=True)],
    baseline: Annotated[
        str | None,
        Option(
            metavar="REPORT",
            help="The report of a healthy machine, or a folder of such reports. Every host should"
            " match it. Or a saved result or sweep, which no other may be slower than.",
        ),
    ] = None,
    expect_gpus: Annotated[
        int | None, Option(metavar="N", help="The number of GPUs that each host should have.")
    ] = None,
    expect_hosts: Annotated[
        str | None,
        Option(
            metavar="HOSTS",
            help="The hosts that should each have a report: a count, a host file, or names as in"
            " 'node[01-16],login'.",
        ),
    ] = None,
    output_path: Annotated[
        str | None,
        output_option("Save every compared figure (.csv or .json), or a web page (.html)."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Find what changed, or which machines stand out.

    To find what changed, give two reports or two folders: first before, then after. To find the
    machines that stand out, give the reports of a fleet, or their folder.

    Results and sweeps that were saved from Python can be compared too. A single result fails only
    if it is slower than --baseline.
    """
    with exits.on_expected_errors():
        if output_path is not None:
            inputs = [*reports, baseline] if baseline else reports
            _require_safe_output(files.as_target(output_path), inputs)
        comparison = gpumicro.compare(
            *reports, baseline=baseline, expect_gpus=expect_gpus, expect_hosts=expect_hosts
        )
        if output_path is not None:
            _save(comparison, files.as_target(output_path))
    output.print_result(comparison, as_json)
    has_slower = any(each.verdict == "slower" for each in comparison.differences)
    if comparison.kind == "results" and baseline is None and has_slower:
        output.print_message("To make a slower result fail, give the first file as --baseline.")
    raise typer.Exit(exits.BY_VERDICT[comparison.status])


def _require_safe_output(path: Path, inputs: Sequence[str]) -> None:
    """Refuse a path that would replace a report, or that the next run would take for one."""
    saving.require_writable(path, is_comparison=True)
    if path.is_file() and loading.starts_as_saved(path):
        raise ValueError(f"-o must not overwrite a report or a result, got {str(path)!r}")
    is_in_input_folder = path.resolve().parent in (files.as_path(name).resolve() for name in inputs)
    if path.suffix.lower() == ".json" and is_in_input_folder:
        raise ValueError(f"-o must not add a .json file to the reports' folder, got {str(path)!r}")


def _save(comparison: Comparison, path: Path) -> None:
    if path.suffix.lower() == ".csv":
        comparison.to_csv(path)
    elif files.is_page(path):
        files.write(path, html.page(comparison))
    else:
        files.write(path, json.dumps(comparison.to_dict()))
    output.print_message(f"Saved {path}.")
