"""`gpumicro show`."""

from typing import Annotated

import typer
from typer import Argument, Option

import gpumicro
from gpumicro.cli import exits, output, saving
from gpumicro.cli.options import Json, Markdown, output_option, require_one_format
from gpumicro.render import verdicts
from gpumicro.results.matrix import Matrix, cells_of, is_unsupported
from gpumicro.results.record import Record
from gpumicro.results.report import Report
from gpumicro.results.sweep import Sweep
from gpumicro.values import files


def show(
    file: Annotated[str, Argument(metavar="FILE", hidden=True)],
    rejudge: Annotated[
        bool, Option("--rejudge", help="Recompute the findings with this version's rules.")
    ] = False,
    output_path: Annotated[
        str | None,
        output_option(
            "Save the report again: as JSON, as a web page (.html) or as metrics (.prom)."
        ),
    ] = None,
    as_json: Json = False,
    as_markdown: Markdown = False,
) -> None:
    """Show a report that was saved with -o, or a result that was saved from Python."""
    with exits.on_expected_errors():
        require_one_format(as_json, as_markdown)
        if output_path is not None:
            saving.require_writable(files.as_target(output_path))
        saved = gpumicro.load(file, rejudge=rejudge)
        if as_markdown and not isinstance(saved, Report):
            raise ValueError(f"--markdown needs a report, got a saved {type(saved).__name__}")
        if output_path is not None:
            saved_path = saved.save(output_path)
            output.print_message(f"Saved {saved_path}.")
    if isinstance(saved, Report):
        output.print_report(saved, as_json, as_markdown, heading=verdicts.origin(saved))
    else:
        output.print_result(saved, as_json)
    raise typer.Exit(_exit_status(saved))


def _exit_status(saved: Record) -> int:
    if isinstance(saved, Report):
        return exits.BY_VERDICT[saved.status]
    if isinstance(saved, Matrix):
        if is_unsupported(saved):
            return exits.INCONCLUSIVE
        return exits.for_worst(cell.status for cell in cells_of(saved))
    if isinstance(saved, Sweep):
        failed = [point for point in saved.points if point.result is None]
        if any(point.verification is not None for point in failed):
            return exits.FAULT
        if failed or not saved.points:
            return exits.INCONCLUSIVE
    return exits.PASS
