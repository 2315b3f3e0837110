"""What `-o FILE` does, on one machine or on each node of a job."""

import contextlib
import os
import socket
from collections.abc import Callable, Iterator
from pathlib import Path

import typer

from gpumicro.checks import single, statuses
from gpumicro.cli import exits, output
from gpumicro.fleet import launchers
from gpumicro.isolation.runner import Lost
from gpumicro.render import views
from gpumicro.results.errors import GpumicroError
from gpumicro.results.finding import notable
from gpumicro.results.report import Report
from gpumicro.values import files, os_errors
from gpumicro.values.statuses import FAULTS


class Destination:
    """Where a command saves its report, if anywhere. Make it before anything is measured.

    Under a launcher, a path with "{host}" makes the first process on each node measure for the
    whole node. In every other process, making the Destination ends the command.
    """

    def __init__(self, path: str | None) -> None:
        self._path = path
        self._is_for_node = path is not None and files.HOST in path and launchers.is_launched()
        if self._is_for_node and not launchers.is_first_on_node():
            raise typer.Exit(exits.PASS)
        if path is not None:
            with exits.on_expected_errors():
                require_writable(files.for_host(path, socket.gethostname()))

    @property
    def wants_report(self) -> bool:
        return self._path is not None

    @contextlib.contextmanager
    def saving_failures(self, command: str) -> Iterator[None]:
        """End the command on an expected error, and save a report if that error is a fault.

        A measurement that was cut short is saved too. Otherwise an older file at the same path
        would go on saying that the machine is sound.
        """
        try:
            with exits.on_expected_errors():
                yield
        except typer.Exit as ending:
            error = ending.__cause__
            if isinstance(error, GpumicroError | Lost) and self._should_save(error):
                ending.exit_code = self.finish(single.of_failure(command, error), ending.exit_code)
            raise

    def _should_save(self, error: GpumicroError | Lost) -> bool:
        status = statuses.of_row(error)
        if status == "unusable":
            # That is a fault on a job's node. Elsewhere it is no reason to replace an older report.
            return self._is_for_node
        return self.wants_report and (status in FAULTS or isinstance(error, Lost))

    def save_draft(self, report: Report) -> None:
        """Save a report that is not final, in case the machine goes down before one that is."""
        assert self._path is not None
        target = files.for_host(self._path, report.host)
        if target.is_file() or not target.exists():  # A pipe must get only one report.
            with os_errors.ignored():  # The final save will report a full disk.
                report.save(self._path)

    def finish(
        self, report: Report, status: int, show: Callable[[Report], None] = lambda report: None
    ) -> int:
        """Save the report and show it, even if one of the two fails. Return the exit status."""
        if self._is_for_node and (gap := launchers.unseen_gpus(report)):
            output.print_message(f"gpumicro: {report.host} did not check {gap}.")
            report = launchers.with_unseen_gpus(report)
            if status == exits.PASS:
                status = exits.INCONCLUSIVE
        with exits.on_expected_errors():
            try:
                saved_path = None if self._path is None else report.save(self._path)
            finally:
                show(report)
        if saved_path:
            summary = [report.status, *(finding.code for finding in notable(report.findings))]
            output.print_message(f"Saved {saved_path}: {', '.join(summary)}.")
        if self._is_for_node and launchers.has_other_nodes():
            # If any process fails, mpirun and torchrun stop the nodes that are still measuring.
            return exits.PASS
        return status


def require_writable(path: Path, *, is_comparison: bool = False) -> None:
    """Refuse a path for -o that names the wrong format, or that cannot be written."""
    suffix = path.suffix.lower()
    own_format = ".csv" if is_comparison else ".prom"
    if suffix in files.OTHER_FORMATS and suffix != own_format:
        raise ValueError(f"-o must name a .json, .html or {own_format} file, got {suffix}")
    if files.is_metrics(path):
        views.require_metrics()
    if not _can_write(path):
        raise ValueError(f"-o must name a file that can be written, got {str(path)!r}")


def _can_write(path: Path) -> bool:
    if os.path.exists(path):
        return not path.is_dir() and os.access(path, os.W_OK)
    # Missing folders will be made, so what counts is the nearest one that exists.
    parent = next(filter(os.path.exists, path.absolute().parents))
    return parent.is_dir() and os.access(parent, os.W_OK)
