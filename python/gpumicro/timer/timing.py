"""The public `time`, which measures how long a caller's own function takes."""

from collections.abc import Callable

from gpumicro.results.latency import Latency
from gpumicro.timer import sampling
from gpumicro.timer.rating import Rating
from gpumicro.timer.request import Request, require_function
from gpumicro.values.units import Size


def time(
    fn: Callable[[], object],
    *,
    device: object = None,
    clock: str = "auto",
    cold: bool = True,
    stream: object = None,
    setup: Callable[[], object] | None = None,
    cpus: object = None,
    items: int = 1,
    nbytes: Size | None = None,
    flops: float | None = None,
    dtype: object = None,
    samples: int | None = None,
    max_time_s: float | None = None,
    read_bytes: Size | None = None,
    write_bytes: Size | None = None,
) -> Latency:
    """Time `fn()`, which is called many times, each time after an untimed `setup()`.

    By default the result is the GPU's time for the work, without the cost of launching it. The work
    must then be on the current device and stream of torch or cupy. If it is not, or with
    `clock="wall"`, each call is timed until every GPU is done. `device="cpu"` needs no GPU.

    `cpus` pins the process's threads meanwhile. `items` gives the time per example. `nbytes`,
    `flops` and `dtype` give rates and the roofline.

    Give `read_bytes` and `write_bytes` in place of `nbytes` to also get `steady_s`, which is the
    net time with the writes paid for, and `ceiling`, the fastest kernel for the same traffic.
    """
    require_function("fn", fn)
    request = Request.parse(
        device=device,
        clock=clock,
        cold=cold,
        stream=stream,
        setup=setup,
        cpus=cpus,
        items=items,
        nbytes=nbytes,
        flops=flops,
        dtype=dtype,
        samples=samples,
        max_time_s=max_time_s,
        read_bytes=read_bytes,
        write_bytes=write_bytes,
    )
    strategy = sampling.until_stable(request.options.budget)
    timings = sampling.measure(request, {"": [fn]}, strategy)[""]
    return Rating(request).latency(timings)
