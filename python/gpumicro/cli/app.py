"""Arguments, to the API, to the screen."""

import io
import sys
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import typer
from typer import Argument, Option

import gpumicro
from gpumicro.cli import doctor as diagnosing
from gpumicro.cli import links as linking
from gpumicro.cli import nvbandwidth as drop_in
from gpumicro.cli import output
from gpumicro.diagnose import survey
from gpumicro.measure.runner import Runner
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
Memory = Annotated[
    str | None,
    Option(
        "--memory",
        metavar="PLACE",
        help="Where the buffer is: a peer, or cpu. By default, the device.",
    ),
]
Timeout = Annotated[
    float | None, Option("--timeout", metavar="SECONDS", help="A deadline for the whole run.")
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
    timeout_s: Timeout = None,
) -> None:
    """Verified memory bandwidth and latency. With no command, surveys every GPU, link and host.

    Exit status: 0 pass, 1 a fault was found, 2 bad usage, 3 no usable GPU, 4 inconclusive.
    """
    if version:
        print(f"gpumicro {gpumicro.__version__}")
        raise typer.Exit
    if context.invoked_subcommand:
        if device or as_json or timeout_s is not None:
            context.fail(f"Put the options after '{context.invoked_subcommand}'.")
        return
    with output.expected_errors(), output.progress_bar("starting") as progress:
        found = survey.with_progress(device or None, timeout_s, progress)
    output.show(
        found, lambda width: terminal.survey(found, every_gpu=not device, width=width), as_json
    )
    statuses = [row.status for row in found.results] + ["unusable"] * bool(found.gpu_problem)
    status = output.exit_status(statuses)
    raise typer.Exit(
        status if status in (output.FAULT, output.NO_GPU) else output.BY_VERDICT[found.status]
    )


def _measure(
    function: Callable[..., gpumicro.Bandwidth | gpumicro.Latency], as_json: bool, **options: object
) -> None:
    with output.expected_errors(), output.progress_bar(function.__name__):
        job = partial(function, **options)
        if options.get("dst") or options.get("memory"):  # a bad link can hang for good
            with Runner(None) as runner:
                result = runner.call(job)
        else:
            result = job()
    output.show(result, lambda width: terminal.measurement(result), as_json)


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
    memory: Memory = None,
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
    memory: Memory = None,
) -> None:
    """Measure write bandwidth."""
    _measure(gpumicro.write, **locals())


@app.command()
def copy(
    src: Annotated[
        str,
        Option(
            "--device", "-d", "--from", "--src", metavar="PLACE", help=f"The source: {_PLACES}."
        ),
    ] = "0",
    size: Size = None,
    engine: Annotated[str, Option(help="ce, sm, tma, or auto for the fastest.")] = "auto",
    cold: Cold = True,
    samples: Samples = None,
    max_time_s: MaxTime = None,
    as_json: Json = False,
    dst: Annotated[
        str | None,
        Option("--to", "--dst", metavar="PLACE", help="The destination. By default, the source."),
    ] = None,
    initiator: Annotated[str | None, Option(help="Between GPUs: src pushes, dst pulls.")] = None,
    route: Annotated[str, Option(help="direct, staged through the host, or auto.")] = "auto",
    pinned: Annotated[bool, Option("--pinned/--pageable", help="The kind of host memory.")] = True,
) -> None:
    """Measure a copy between two places, or within one (read + write)."""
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
    memory: Memory = None,
) -> None:
    """Measure the latency of a dependent load."""
    _measure(gpumicro.latency, **locals())


@app.command()
def links(
    cases: Annotated[
        list[str] | None,
        Argument(metavar="[CASE]...", help="Names, or the starts of names. By default, all."),
    ] = None,
    device: Annotated[
        list[str] | None,
        Option(
            "--device",
            "-d",
            metavar="GPU",
            help="Use only this GPU. May repeat; the same one twice is a loopback.",
        ),
    ] = None,
    size: Size = None,
    samples: Samples = None,
    timeout_s: Timeout = None,
    as_json: Json = False,
    show_list: Annotated[bool, Option("--list", "-l", help="List the cases.")] = False,
) -> None:
    """Measure the host and peer links, as matrices."""
    raise typer.Exit(linking.main(**locals()))


@app.command()
def doctor(
    devices: Annotated[
        list[str] | None,
        Option("--device", "-d", metavar="GPU", help="Examine only this GPU. May repeat."),
    ] = None,
    passive: Annotated[
        bool, Option("--passive", help="Move no data: judge the facts alone.")
    ] = False,
    sysroot: Annotated[
        str | None,
        Option(
            "--sysroot", metavar="DIR", help="Examine the copy of sys/ and proc/ in this folder."
        ),
    ] = None,
    timeout_s: Timeout = None,
    as_json: Json = False,
    as_markdown: Annotated[bool, Option("--markdown", help="Print text for a bug report.")] = False,
) -> None:
    """Find why copies fail or crawl, and say what to do."""
    raise typer.Exit(diagnosing.main(**locals()))


@app.command(
    add_help_option=False,
    context_settings={"allow_extra_args": True, "ignore_unknown_options": True},
)
def nvbandwidth(context: typer.Context) -> None:
    """Stand in for nvbandwidth, with its tests, flags and output."""
    raise typer.Exit(drop_in.main(context.args))


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # an ASCII terminal has no µ
    app(prog_name="gpumicro")
