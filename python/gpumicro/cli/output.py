"""What a command prints, and the status that it exits with."""

import contextlib
import json
import sys
from collections.abc import Callable, Iterable, Iterator

import typer
from rich.console import Console, RenderableType
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from gpumicro.diagnose.reports import status_of
from gpumicro.measure.runner import Lost
from gpumicro.render import parts, terminal
from gpumicro.results.errors import CorruptionError, GpumicroError
from gpumicro.results.record import plain

FAULT, BAD_INPUT, NO_GPU, INCONCLUSIVE, INTERRUPTED = 1, 2, 3, 4, 130
BY_VERDICT = {"pass": 0, "fail": FAULT, "inconclusive": INCONCLUSIVE}
_BY_SEVERITY: dict[str, int] = {
    "corrupt": FAULT,
    "failed": FAULT,
    "timed-out": FAULT,
    "unusable": NO_GPU,
    "not-run": INCONCLUSIVE,
}


def exit_status(statuses: Iterable[str]) -> int:
    seen = set(statuses)
    return next((code for status, code in _BY_SEVERITY.items() if status in seen), 0)


def show(
    result: object, render: Callable[[int], RenderableType], as_json: bool, *, least_width: int = 80
) -> None:
    """`render` is given the width. A narrower terminal wraps the lines, and so cuts no figure."""
    if as_json:
        print(json.dumps(plain(result), indent=2, allow_nan=False))
    else:
        console = Console(highlight=False)
        console.width = max(console.width, least_width)
        with console.capture() as captured:
            console.print(render(console.width))
        print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def complain(words: str) -> None:
    Console(stderr=True, highlight=False).print(parts.text(words), soft_wrap=True)


@contextlib.contextmanager
def expected_errors() -> Iterator[None]:
    """Ends the command with a message, not a traceback."""
    try:
        yield
    except KeyboardInterrupt:
        raise typer.Exit(INTERRUPTED) from None
    except (GpumicroError, Lost, ValueError) as error:
        complain(f"gpumicro: {error}")
        if isinstance(error, CorruptionError):
            Console(stderr=True).print(terminal.damage(error.verification))
        status = status_of(error) if isinstance(error, GpumicroError | Lost) else "not-run"
        # A single measurement that cannot be run was asked for wrongly.
        raise typer.Exit(BAD_INPUT if status == "not-run" else exit_status([status])) from None


@contextlib.contextmanager
def progress_bar(first: str) -> Iterator[Callable[[int, int, str], None]]:
    """On stderr, if that is a terminal. It is drawn between measurements, never during one."""
    if not sys.stderr.isatty():
        yield lambda done, total, name: None
        return
    with Progress(
        TextColumn("{task.description:<24}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(first, total=1)
        yield lambda done, total, name: bar.update(
            task, completed=done, total=total, description=name, refresh=True
        )
