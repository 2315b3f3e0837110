"""Arguments, to the API, to the screen."""

import io
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer import Option

import gpumicro
from gpumicro.cli import output
from gpumicro.diagnose.survey import survey
from gpumicro.render import terminal

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_PLACES = "0, cuda:0, a UUID or PCI address; or cpu, cpu:1 for host memory"


def _bytes(flag: str, help: str) -> Any:
    return Option(flag, metavar="SIZE", help=help)


Place = Annotated[str, Option("--device", "-d", metavar="PLACE", help=f"{_PLACES}.")]
Size = Annotated[
    str | None, _bytes("--size", "Bytes, or 512MiB, 4GB. By default, well past the caches.")
]
Cold = Annotated[bool, Option("--cold/--warm", help="Flush the cache before each sample, or not.")]
Samples = Annotated[
    int | None, Option(help="Take this many. By default, until the median is stable.")
]
MaxTime = Annotated[
    float | None, Option("--max-time", metavar="SECONDS", help="Stop sampling after this long.")
]
Json = Annotated[bool, Option("--json", help="Print JSON alone.")]


@app.callback(invoke_without_command=True)
def bare(
    context: typer.Context,
    device: Annotated[
        list[str] | None,
        Option("--device", "-d", metavar="PLACE", help=f"Survey only this: {_PLACES}. May repeat."),
    ] = None,
    as_json: Json = False,
    version: Annotated[bool, Option("--version", help="Print the version.")] = False,
) -> None:
    """Verified memory bandwidth and latency. With no command, surveys every GPU and the host.

    Exit status: 0 pass, 1 a fault was found, 2 bad usage, 3 no usable GPU, 4 inconclusive.
    """
    if version:
        print(f"gpumicro {gpumicro.__version__}")
        raise typer.Exit
    if context.invoked_subcommand:
        if device or as_json:
            context.fail(f"Put the options after '{context.invoked_subcommand}'.")
        return
    with output.expected_errors(), output.progress_bar("starting") as progress:
        found = survey(device or (), progress)
    output.show(found, terminal.survey(found, every_gpu=not device), as_json)
    statuses = [row.status for row in found.results]
    raise typer.Exit(output.exit_status([*statuses, "unusable" if found.gpu_problem else "ok"]))


def _measure(
    function: Callable[..., gpumicro.Bandwidth | gpumicro.Latency], as_json: bool, **options: object
) -> None:
    with output.expected_errors(), output.progress_bar(function.__name__):
        result = function(**options)
    output.show(result, terminal.measurement(result), as_json)


@app.command()
def read(
    device: Place = "0",
    size: Size = None,
    pattern: Annotated[str, Option(help="coalesced, strided, random or gather.")] = "coalesced",
    stride_bytes: Annotated[
        str | None, _bytes("--stride-bytes", "Strided: the step (128).")
    ] = None,
    access_bytes: Annotated[
        str | None, _bytes("--access-bytes", "Strided (8), random (32): each access.")
    ] = None,
    row_bytes: Annotated[str | None, _bytes("--row-bytes", "Gather: each row (512).")] = None,
    cold: Cold = True,
    samples: Samples = None,
    max_time_s: MaxTime = None,
    as_json: Json = False,
) -> None:
    """Measure read bandwidth."""
    _measure(gpumicro.read, **locals())


@app.command()
def write(
    device: Place = "0",
    size: Size = None,
    cold: Cold = True,
    samples: Samples = None,
    max_time_s: MaxTime = None,
    as_json: Json = False,
) -> None:
    """Measure write bandwidth."""
    _measure(gpumicro.write, **locals())


@app.command()
def copy(
    src: Place = "0",
    size: Size = None,
    engine: Annotated[str, Option(help="ce, sm, tma, or auto for the fastest.")] = "auto",
    cold: Cold = True,
    samples: Samples = None,
    max_time_s: MaxTime = None,
    as_json: Json = False,
) -> None:
    """Measure a copy within one memory (read + write)."""
    _measure(gpumicro.copy, **locals())


@app.command()
def dot(
    device: Annotated[str, Option("--device", "-d", metavar="GPU", help="The GPU.")] = "0",
    n: Annotated[int | None, Option("--n", "-n", help="Elements in each vector.")] = None,
    dtype: Annotated[str, Option(help="bfloat16, float16, float32 or float64.")] = "bfloat16",
    cold: Cold = True,
    samples: Samples = None,
    max_time_s: MaxTime = None,
    as_json: Json = False,
) -> None:
    """Measure a dot product on a GPU."""
    _measure(gpumicro.dot, **locals())


@app.command()
def latency(
    device: Place = "0",
    size: Size = None,
    samples: Samples = None,
    max_time_s: MaxTime = None,
    as_json: Json = False,
) -> None:
    """Measure the latency of a dependent load."""
    _measure(gpumicro.latency, **locals())


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # an ASCII terminal has no µ
    app(prog_name="gpumicro")
