"""The ways in which single results may not have been taken alike."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from gpumicro.results.bandwidth import Bandwidth
from gpumicro.results.comparing.speeds import Result, Speed, is_timed_call
from gpumicro.results.conditions import Conditions
from gpumicro.results.latency import Latency, timing_of
from gpumicro.values.units import format_cpus, format_rate, format_size


class Unlike(NamedTuple):
    """One way in which results differ, and how it was for each of them, by name.

    If it `voids_verdict`, the ratio of the results does not show which code is slower.
    """

    difference: str
    by_name: Mapping[str, str]
    voids_verdict: bool = True
    advice: str = ""

    def __str__(self) -> str:
        details = "; ".join(f"{name}, {how}" for name, how in self.by_name.items())
        text = f"they {self.difference}: {details}"
        return f"{text}. {self.advice}" if self.advice else text


def differences(speeds: Mapping[str, Speed], *, by_rate: bool) -> Iterator[Unlike]:
    """Yield each way in which the results were not taken alike."""
    results = {name: speed.result for name, speed in speeds.items()}
    known = {name: c for name, result in results.items() if (c := timing_of(result).conditions)}
    yield from _quantities(results)
    yield from _clocks_and_hardware(known)
    yield from _cache_states(results, known)
    if not any(speed.is_steady for speed in speeds.values()):
        yield from _unpaid_writes(results, known)
    if all(result.gbps for result in results.values()):
        yield from _amounts(results, by_rate)
    yield from _byte_conventions(results)


def _quantities(results: Mapping[str, Result]) -> Iterator[Unlike]:
    is_of_a_load = {
        name: isinstance(result, Latency) and result.size is not None
        for name, result in results.items()
    }
    if _differ(is_of_a_load.values()):
        words = _in_words(is_of_a_load, "the latency of one load", "the time of a whole call")
        yield Unlike("measure different things", words)


def _clocks_and_hardware(known: Mapping[str, Conditions]) -> Iterator[Unlike]:
    clocks = {name: c.clock for name, c in known.items()}
    if _differ(clocks.values()):
        yield Unlike("were timed by different clocks", clocks)

    models = {name: c.gpu or "the host" for name, c in known.items()}
    if _differ(c.gpu for c in known.values()):
        yield Unlike("ran on different hardware", models)

    cpus = {name: c.cpus for name, c in known.items() if c.cpus and c.clock == "wall"}
    if _differ(map(frozenset, cpus.values())):
        # A scheduler may give each run of a test other CPUs, which is harmless if they are as many.
        lists = {name: format_cpus(own) for name, own in cpus.items()}
        yield Unlike("ran on different CPUs", lists, voids_verdict=_differ(map(len, cpus.values())))


def _cache_states(
    results: Mapping[str, Result], known: Mapping[str, Conditions]
) -> Iterator[Unlike]:
    # A call on the host has no cache state, because `time` never flushes the CPU's caches.
    is_cold = {
        name: c.cold for name, c in known.items() if c.gpu or isinstance(results[name], Bandwidth)
    }
    if _differ(is_cold.values()):
        states = _in_words(is_cold, "cold", "warm")
        yield Unlike("started with the cache in different states", states)

    is_repeated = {name: c.passes > 1 for name, c in known.items() if not c.cold}
    if _differ(is_repeated.values()):
        states = _in_words(is_repeated, "the mean of many passes in one launch", "a single call")
        advice = "To match a single call on a GPU, use gpumicro.ceiling with cold=False"
        yield Unlike("used the warm cache differently", states, advice=advice)


def _unpaid_writes(
    results: Mapping[str, Result], known: Mapping[str, Conditions]
) -> Iterator[Unlike]:
    """A call that starts from a flushed L2 ends before all of its output has reached memory."""
    is_paid = {}
    for name, conditions in known.items():
        result = results[name]
        if conditions.steady:
            is_paid[name] = True
        elif conditions.cold and is_timed_call(result) and timing_of(result).write_bytes != 0:
            is_paid[name] = False
    if _differ(is_paid.values()):
        states = _in_words(is_paid, "pays for all of them", "may leave its output in L2")
        advice = "To compare like with like, give read_bytes= and write_bytes= to gpumicro.time"
        yield Unlike("count their writes differently", states, advice=advice)


def _amounts(results: Mapping[str, Result], by_rate: bool) -> Iterator[Unlike]:
    if not by_rate:  # Results that all have a rate are compared by time only if the amounts differ.
        rates = {name: format_rate(result.gbps or 0) for name, result in results.items()}
        difference = "move different amounts, and are compared by time, not rate"
        yield Unlike(difference, rates, voids_verdict=False)
    elif _differ(result.nbytes for result in results.values()):
        sizes = {name: format_size(result.nbytes or 0) for name, result in results.items()}
        difference = "are compared by rate, not time, and move different amounts"
        yield Unlike(difference, sizes, voids_verdict=False)


def _byte_conventions(results: Mapping[str, Result]) -> Iterator[Unlike]:
    """A copy within one memory counts each byte twice. Any other operation counts it once."""
    rates = {name: result for name, result in results.items() if isinstance(result, Bandwidth)}
    if _differ(rate.nbytes == rate.payload_bytes for rate in rates.values()):
        conventions = {name: rate.convention for name, rate in rates.items()}
        yield Unlike("count bytes differently", conventions, voids_verdict=False)


def _differ(values: Iterable[object]) -> bool:
    return len(set(values)) > 1


def _in_words(flags: Mapping[str, bool], if_true: str, if_false: str) -> dict[str, str]:
    return {name: if_true if flag else if_false for name, flag in flags.items()}
