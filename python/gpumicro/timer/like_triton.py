"""The public `do_bench`, which has the arguments and the results of triton's."""

import statistics
import warnings
from collections.abc import Callable, Iterable
from typing import Any

from gpumicro.engine import turns
from gpumicro.timer import sampling
from gpumicro.timer.request import Request, require_function
from gpumicro.values import arguments
from gpumicro.values.wording import show

_SUMMARIES: dict[str, Callable[[list[float]], object]] = {
    "min": min,
    "max": max,
    "mean": statistics.fmean,
    "median": statistics.median,
    "all": list,
}
# Each sample is free of launch cost, so a fraction of triton's time gives as steady a result.
_SHARE_OF_REP = 0.25


def do_bench(
    fn: Callable[[], object],
    warmup: float = 25,
    rep: float = 100,
    grad_to_none: Iterable[Any] | None = None,
    quantiles: Iterable[float] | None = None,
    return_mode: str = "mean",
) -> Any:
    """Time `fn()` as `time` does, and answer as `triton.testing.do_bench` does, in milliseconds.

    It can be given to `triton.autotune` as `do_bench=`. The samples take a quarter to a half of
    `rep` milliseconds, or less if they are stable sooner. `warmup` is accepted but not needed: the
    warm-up goes on until the calls take a steady time.
    """
    require_function("fn", fn)
    arguments.amount("warmup", warmup, "milliseconds", or_zero=True)
    rep_s = arguments.amount("rep", rep, "milliseconds", or_zero=True) / 1e3
    summary = _SUMMARIES[arguments.choice("return_mode", return_mode, _SUMMARIES)]
    shares = None if quantiles is None else _parse_quantiles(quantiles)
    tensors = [] if grad_to_none is None else list(grad_to_none)

    def drop_gradients() -> None:
        for tensor in tensors:
            tensor.grad = None

    with turns.interrupting_timed_code():
        request = Request.parse(setup=drop_gradients if tensors else None)
        strategy = sampling.until_stable(request.options.budget, rep_s * _SHARE_OF_REP)
        timings = sampling.measure(request, {"": [fn]}, strategy)[""]
    if timings.conditions.gpu and timings.conditions.clock == "wall":
        # An autotuner would rank this time against others that have no launch cost in them.
        warnings.warn(f"gpumicro: {timings.warnings[0]}", RuntimeWarning, stacklevel=2)
    milliseconds = [seconds * 1e3 for seconds in timings.series[0].seconds]
    if shares is None:
        return summary(milliseconds)

    import numpy as np

    values = np.quantile(milliseconds, shares).tolist()
    return values[0] if len(values) == 1 else values


def _parse_quantiles(quantiles: object) -> list[float]:
    refusal = f"quantiles must list numbers from 0 to 1, such as [0.5], got {show(quantiles)}"
    if isinstance(quantiles, str) or not isinstance(quantiles, Iterable):
        raise TypeError(refusal)
    shares = [float(share) for share in quantiles]
    if not all(0 <= share <= 1 for share in shares):
        raise ValueError(refusal)
    return shares
