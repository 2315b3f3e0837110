"""gm.explain: has each tool's output judged, and joins the verdicts into one answer."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from gpumicro.pastes import memory_peak, next_step
from gpumicro.pastes.judging import CHECK_WITH_DOCTOR, Context, Judgement, Unchecked
from gpumicro.pastes.machine import verdict as machine_verdict
from gpumicro.pastes.machine.joined import Machine
from gpumicro.pastes.paste import Paste
from gpumicro.pastes.readings import Readings
from gpumicro.pastes.tools import IN_WORDS, TEST_TOOLS
from gpumicro.results.codec import FORMAT
from gpumicro.results.explanation import Explanation
from gpumicro.rules import worst_first
from gpumicro.rules.codes import Code
from gpumicro.rules.conclusion import Conclusion, without_repeated_advice
from gpumicro.values import arguments, text
from gpumicro.values.wording import counted, show

_MOST_NOTES = 20  # The most that are listed of each kind: unread lines, unfinished tests and so on.
_MOST_OF_A_CODE = 5
_FEWEST_PARAMETERS = 1e6

_NO_TEST = Unchecked(
    "whether data moves correctly, because the input has no test", CHECK_WITH_DOCTOR
)
_RUN_AGAIN = "Run it again until it ends by itself, and paste all of its output, with 2>&1."


def explain(
    path_or_file: text.Source,
    *more: text.Source,
    gpu: object = None,
    peak_gbps: float | None = None,
    active_params: float | None = None,
) -> Explanation:
    """Say what other tools' output shows, why, and what to do next. This needs no GPU.

    The files may mix the output of nccl-tests, NCCL's log, p2pBandwidthLatencyTest, simpleP2P,
    nvbandwidth, llama-bench, nvidia-smi, lspci and dmesg. All are taken to be of one machine.

    The peak memory bandwidth comes from the data sheet of the GPU that the output names. To use
    another GPU's, give `gpu`: a card's name, a Device, a Report or the path of a saved report. To
    replace only the bandwidth, give `peak_gbps`. For llama-bench's rows of a mixture of experts,
    `active_params` is the number of parameters that each token uses.
    """
    peak = memory_peak.from_arguments(gpu, peak_gbps)
    if active_params is not None:
        active_params = _checked_count(active_params)
    paste = Paste([path_or_file, *more])
    readings = Readings(paste)
    machine = Machine(readings.facts, readings.listings)
    context = Context(
        peak=peak,
        active_params=active_params,
        where=paste.where,
        machine=machine,
        endings=readings.endings,
    )
    verdicts = [tool.judge(readings.by_tool[tool.name].results, context) for tool in TEST_TOOLS]
    verdicts.append(machine_verdict.judge(machine, verdicts))

    explanation = _join(paste, readings, verdicts, machine)
    _refuse_if_empty(explanation, paste, readings)
    return explanation


def _checked_count(active_params: object) -> float:
    count = arguments.amount("active_params", active_params, "parameters")
    if count < _FEWEST_PARAMETERS:
        raise ValueError(
            "the active parameters must be at least a million, as in 5.1B (5.1e9 in Python), got"
            f" {show(active_params)}"
        )
    return count


def _join(
    paste: Paste, readings: Readings, verdicts: Sequence[Judgement], machine: Machine
) -> Explanation:
    rows = tuple(row for verdict in verdicts for row in verdict.rows)
    tests = tuple(test for verdict in verdicts for test in verdict.tests)
    conclusions = _to_show(each for verdict in verdicts for each in verdict.conclusions)
    unchecked = _unfinished_runs(paste, readings)
    unchecked += dict.fromkeys(each for verdict in verdicts for each in verdict.unchecked)
    if not (
        rows or tests or readings.gaps or any(each.severity == "error" for each in conclusions)
    ):
        unchecked.append(_NO_TEST)
    unfinished = dict.fromkeys(test.name for test in tests if test.status == "unfinished")
    warnings = _unread_warnings(readings.unread, paste) + [
        f"{show(name)} did not finish: it hung or was stopped, or the output is cut short"
        for name in list(unfinished)[:_MOST_NOTES]
    ]
    warnings += (
        f"nothing in {name} was recognised" for name in paste.files_without(readings.recognised)
    )
    steps = [*unchecked, Unchecked(warnings[0], _RUN_AGAIN)] if warnings else unchecked
    tools = readings.tools()
    notes = dict.fromkeys(note for verdict in verdicts[::-1] for note in verdict.notes)
    return Explanation(
        rows=rows,
        tests=tests,
        findings=tuple(each.as_finding() for each in without_repeated_advice(conclusions)),
        unchecked=tuple(dict.fromkeys(each.what for each in unchecked))[:_MOST_NOTES],
        warnings=tuple(warnings),
        tools=tools,
        notes=tuple(notes)[:_MOST_NOTES],
        unrecognised=tuple(paste.ranges_without(readings.recognised)),
        next_step=next_step.choose(conclusions, rows, steps, machine, tools),
    )


def _unfinished_runs(paste: Paste, readings: Readings) -> list[Unchecked]:
    gaps = readings.gaps | {number: str(ended) for number, ended in readings.endings.items()}
    failures = {n for n, ended in readings.endings.items() if ended.how == "reported a failure"}
    return [
        Unchecked(
            f"the rest of the run, because at {paste.where(number)} {gaps[number]}",
            CHECK_WITH_DOCTOR if number in failures else _RUN_AGAIN,
        )
        for number in sorted(gaps)[:_MOST_NOTES]
    ]


def _to_show(conclusions: Iterable[Conclusion]) -> list[Conclusion]:
    """Return the distinct conclusions, the worst first. An answer has only one next step."""
    counts: Counter[Code] = Counter()
    distinct = {}
    for conclusion in worst_first(conclusions):
        key = conclusion.code, conclusion.summary, tuple(conclusion.evidence)
        if key not in distinct and counts[conclusion.code] < _MOST_OF_A_CODE:
            counts[conclusion.code] += 1
            advice = [each for each in conclusion.advice if each.kind != "confirm"]
            distinct[key] = replace(conclusion, advice=advice)
    return list(distinct.values())


def _unread_warnings(unread: Mapping[int, str], paste: Paste) -> list[str]:
    listed = sorted(unread)[:_MOST_NOTES]
    warnings = [f"{paste.where(number)} was not read: {unread[number]}" for number in listed]
    if left_out := len(unread) - len(listed):
        warnings.append(f"{counted(left_out, 'more line')} could not be read")
    return warnings


def _refuse_if_empty(explanation: Explanation, paste: Paste, readings: Readings) -> None:
    has_result = any(test.values or test.status != "unfinished" for test in explanation.tests)
    has_facts = readings.facts or "nccl-log" in explanation.tools
    if explanation.rows or explanation.findings or has_result or has_facts or readings.gaps:
        return
    if readings.unread:
        raise ValueError(f"no result could be read; {explanation.warnings[0]}")
    if not explanation.tests:
        raise ValueError(_why_not_recognised(paste.lines))


def _why_not_recognised(lines: Sequence[str]) -> str:
    if any(FORMAT in line[:300] for line in lines[:5]):
        return "the input is a gpumicro report; open it with gpumicro show"
    got = "text with no results from these tools" if any(lines) else "an empty file"
    return (
        f"the input must be the output of {IN_WORDS}, got {got}. To test a machine yourself, run"
        " gpumicro doctor"
    )
