"""Verdict lines, and the tables of sweeps, comparisons and explanations."""

from dataclasses import replace

import pytest
from made_up_matrices import rate

import gpumicro as gm
from gpumicro.render import comparison, markdown, sweep, verdicts
from paths import SAVED_REPORTS

SURVEY = gm.load(SAVED_REPORTS / "v1-survey-h100.json")


def finding(severity, summary="Something is wrong."):
    return gm.Finding(
        code="xid",
        severity=severity,
        confidence="observed",
        devices=(),
        summary=summary,
        evidence="",
        advice="",
    )


@pytest.mark.parametrize(
    ("severities", "unchecked", "start"),
    [
        ([], (), "PASS: "),
        (["info", "warning"], (), "PASS, with 1 warning: "),
        ([], ("first gap", "second gap"), "INCONCLUSIVE, not checked: first gap"),
        (["warning", "error"], ("first gap", "second gap"), "FAIL: Something is wrong."),
    ],
)
def test_the_verdict_comes_first_and_each_gap_is_named_once(severities, unchecked, start):
    findings = tuple(map(finding, severities))
    printed = str(replace(SURVEY, kind="doctor", findings=findings, unchecked=unchecked))
    assert printed.startswith(start)
    for gap in unchecked:
        assert printed.count(gap) == 1


def test_the_verdict_on_llama_bench_counts_only_the_rows_of_decoding():
    def row(test, verdict):
        return gm.ModelRow(model="m", test=test, tokens_per_s=1, model_bytes=1, verdict=verdict)

    rows = row("pp512", "unknown"), row("tg128", "slow"), row("tg256", "normal")
    assert verdicts.line(gm.Explanation(rows=rows)).endswith("slow in 1, normal in 1 of 2 rows.")
    assert verdicts.line(gm.Explanation(rows=rows[:1])).startswith("INCONCLUSIVE: 1 row of prompt")


def sweep_of(*results):
    points = (
        gm.Point(parameters={"k": k, "fixed": 0}, result=result) for k, result in enumerate(results)
    )
    return gm.Sweep(points=tuple(points))


def timed_by(clock):
    conditions = gm.Conditions(clock=clock, cold=False)
    return gm.Latency(device="cpu", method="", samples_s=[1e-3], conditions=conditions)


def test_a_sweep_shows_only_the_parameters_that_vary():
    table = sweep.table(sweep_of(rate(10), rate(20)))
    assert table.headings[: table.text_columns] == ["k"]
    assert [row[1] for row in table.rows] == ["10 GB/s", "20 GB/s"]


def test_a_sweep_has_a_column_for_the_clock_only_if_clocks_differ():
    same = sweep.table(sweep_of(timed_by("wall"), timed_by("wall")))
    assert "clock" not in same.headings
    assert "Timed by the wall clock." in same.notes
    mixed = sweep.table(sweep_of(timed_by("wall"), timed_by("events")))
    assert [row[mixed.headings.index("clock")] for row in mixed.rows] == ["wall", "events"]
    assert not any(note.startswith("Timed by") for note in mixed.notes)


@pytest.mark.parametrize(
    ("kind", "rows"),
    [
        ("pair", [["driver", "old", "new"], ["driver", "old", "new"]]),
        ("rerun", [["driver", "old", "new", "a, b"]]),
        ("fleet", [["driver", "new", "old", "a, b"]]),
    ],
)
def test_changed_facts_are_in_the_order_of_their_headings(kind, rows):
    facts = [
        gm.FactChange(subject=host, fact="driver", value="new", reference="old") for host in "ab"
    ]
    (table,) = comparison.tables(gm.Comparison(kind=kind, subjects=("a", "b"), facts=tuple(facts)))
    assert table.rows == rows


@pytest.mark.parametrize("private", ["node7.example", "NODE7", "name=job.py", "/home/someone"])
def test_markdown_leaves_out_what_is_private(private):
    findings = (finding("error", f"It failed for {private}"),)
    text = markdown.bug_report(replace(SURVEY, host="node7.example", findings=findings))
    assert private not in text
    assert "(removed)" in text


def test_outside_text_stays_text_in_every_format():
    report = replace(SURVEY, findings=(finding("error", "<b>*x*[red]\x1b"),))
    assert r"<b>*x*[red]\x1b" in str(report)
    assert r"&lt;b&gt;*x*[red]\x1b" in report._repr_html_()
    assert r"\<b>\*x\*\[red\]\\x1b" in markdown.bug_report(report)
