"""The files in reports/ are promises: every release must open them whole. Never edit them."""

import contextlib
import copy
import dataclasses
import json
import os
import random
import re
import subprocess
import sys
from html.parser import HTMLParser

import pytest

import gpumicro as gm
from gpumicro.reports import loading
from gpumicro.results.record import Record
from json_trees import changed, leaves
from paths import SAVED_REPORTS

FOLDER = SAVED_REPORTS
FILES = sorted(FOLDER.glob("v*.json"))
DOCTOR = FOLDER / "v1-doctor-simulated.json"
every_file = pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
machine = pytest.mark.machine


@every_file
def test_a_file_opens_whole(path, command):
    loaded = dict(leaves(gm.load(path).to_dict()))
    for where, value in leaves(json.loads(path.read_text())):
        if where != ("version",) and not isinstance(value, dict | list):
            assert loaded[where] == value
    assert gm.load(path).host in command("show", str(path)).stdout


@every_file
def test_a_file_rejudges_to_the_same_findings(path):
    def verdicts(report):
        return [(f.code, f.severity, f.confidence, f.devices) for f in report.findings]

    assert verdicts(gm.load(path, rejudge=True)) == verdicts(gm.load(path))


@every_file
def test_a_file_compares_with_itself_saved_again(path, tmp_path):
    report = gm.load(path)
    comparison = gm.compare(path, report.save(tmp_path / "again.json"))
    has_figures = bool(report.matrices) or any(row.result for row in report.results)
    assert {round(difference.ratio, 9) for difference in comparison.differences} == (
        {1} if has_figures else set()
    )


def stored_fields():
    """Return the fields of each class that a file can hold, each with its default."""
    classes, by_class = [gm.Report, gm.Sweep], {}
    for cls in classes:
        fields = dataclasses.fields(cls)
        for name in re.findall(r"\w+", str([field.type for field in fields]) + " Dot"):
            inner = getattr(gm, name, None)
            if isinstance(inner, type) and issubclass(inner, Record) and inner not in classes:
                classes.append(inner)
        by_class[cls.__name__] = [
            f.name if f.default is dataclasses.MISSING else f"{f.name}={f.default!r}"
            for f in fields
        ]
    return by_class


def listed_fields(version):
    lines = (FOLDER / f"v{version}-fields.txt").read_text().splitlines()
    return {name: fields.split() for name, _, fields in (line.partition(": ") for line in lines)}


def test_the_fields_of_the_format_are_pinned():
    """docs/development.md says which changes to this list need a new version."""
    assert stored_fields() == listed_fields(gm.Report.version)


def test_every_field_of_version_1_keeps_its_default():
    """A saved file leaves out a field that has its default, so a new default would misread it."""
    now = stored_fields()
    for name, fields in listed_fields(1).items():
        assert set(fields) <= set(now[name])


def test_a_field_from_a_later_release_is_skipped(tmp_path):
    report = gm.load(DOCTOR)
    data = json.loads(report.save(tmp_path / "a.json").read_text())
    data["of_a_later_release"] = [{"name": "replays", "before": 1, "after": 2}]
    data["results"][1]["result"]["latency"]["of_a_later_release"] = 0.5
    data["snapshot"]["gpus"][0]["of_a_later_release"] = "96.00"
    (tmp_path / "a.json").write_text(json.dumps(data))
    assert gm.load(tmp_path / "a.json") == report


def test_a_results_class_comes_from_its_tag_and_not_from_its_keys(tmp_path):
    path = gm.load(FOLDER / "v1-dot-h100.json").save(tmp_path / "a.json")
    assert type(gm.load(path).results[0].result) is gm.Dot
    path.write_text(path.read_text().replace('"type":"dot"', '"type":"bandwidth"'))
    assert type(gm.load(path).results[0].result) is gm.Bandwidth
    path.write_text(path.read_text().replace('"type":"bandwidth"', '"type":"hologram"'))
    with pytest.raises(gm.ReportError, match=r"results\[0\].result.type .* got 'hologram'"):
        gm.load(path)


@every_file
def test_saving_and_json_output_lose_nothing(path, tmp_path):
    report = gm.load(path)
    assert gm.load(report.save(tmp_path / "new/{host}.json")) == report
    assert os.listdir(tmp_path / "new") == [f"{report.host}.json"]
    (tmp_path / "printed").write_text(json.dumps(report.to_dict(), indent=2), encoding="utf-16")
    assert gm.load(tmp_path / "printed") == report


def test_findings_can_be_worked_out_again(tmp_path):
    report = gm.load(DOCTOR)
    path = dataclasses.replace(report, findings=()).save(tmp_path / "old.json")
    assert gm.load(path).status != "fail"
    assert {f.code for f in gm.load(path, rejudge=True).findings} >= {
        "peer-corruption",
        "iommu-translating",
    }


def test_a_failed_save_leaves_the_old_file_and_no_other(tmp_path, monkeypatch):
    (path := tmp_path / "a.json").write_text("old")

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"a\.json"):
        gm.load(DOCTOR).save(path)
    assert os.listdir(tmp_path) == ["a.json"]
    assert path.read_text() == "old"


def test_a_hosts_name_cannot_lead_out_of_the_folder(tmp_path):
    report = dataclasses.replace(gm.load(DOCTOR), host="../x")
    assert report.save(tmp_path / "{host}").parent == tmp_path


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda text: text.replace('"version":1', '"version":99'), "version 99.*upgrade"),
        (lambda text: text[:9000], "damaged.*cut short"),
        (
            lambda text: text.replace('"samples_s":[', '"samples_s":[-1,'),
            r"results\[1\].result.latency.samples_s",
        ),
        (lambda text: text.replace('"samples_s":[', '"samples_s":[1,NaN,'), "samples_s"),
        (lambda text: text.replace('"ok":true', '"ok":false'), "verified data"),
        (lambda text: text.replace('"kind":', '"sort":', 1), "lacks 'kind'"),
        (lambda text: "", "empty"),
        (lambda text: '{"nvbandwidth": {}}', "not a gpumicro report: try gpumicro explain"),
        (lambda text: "[" * 100_000, "not a gpumicro report"),
        (lambda text: '{"a":' * 100_000, "not a gpumicro report"),
        (lambda text: "\x89PNG\0", "not a gpumicro report"),
    ],
)
def test_a_newer_damaged_or_foreign_file_is_named_as_such(edit, words, tmp_path, command):
    (path := tmp_path / "a.json").write_text(edit(DOCTOR.read_text()))
    with pytest.raises(gm.ReportError, match=words):
        gm.load(path)
    assert command("show", str(path)).exit_code == 2


@machine(gpus=1)
def test_what_json_printed_is_told_from_a_report(command, tmp_path):
    for words in ["read --size 1M", "latency --size 1M", "links host_to_device_memcpy_ce"]:
        (path := tmp_path / "a.json").write_text(command(*words.split(), "--json").stdout)
        with pytest.raises(gm.ReportError, match="what --json prints; save a report with -o"):
            gm.load(path)


def test_a_file_past_the_limit_is_not_read(tmp_path):
    (path := tmp_path / "a.json").write_text("{")
    os.truncate(path, loading.MOST_BYTES + 1)
    with pytest.raises(gm.ReportError, match="over 128 MiB"):
        gm.load(path)


@every_file
@pytest.mark.parametrize("saved_again", [False, True], ids=["as-saved", "current"])
def test_any_wrong_value_is_refused_or_can_be_shown(path, saved_again, tmp_path):
    if saved_again:
        path = gm.load(path).save(tmp_path / path.name)
    rng, data, refused = random.Random(path.stem), json.loads(path.read_text()), 0
    by_kind = {tuple(k for k in where if isinstance(k, str)): where for where, _ in leaves(data)}
    for where in list(by_kind.values())[1:]:
        value = rng.choice([None, 0, -1, "", "x", [], {}, 1e300, True])
        (file := tmp_path / "a.json").write_text(json.dumps(changed(data, where, value)))
        codes = [finding.code for finding in gm.compare(file, path).findings]
        try:
            report = gm.load(file)
        except gm.ReportError:
            refused += 1
            assert "report-damaged" in codes, where
            continue
        if where[-1] not in ("nbytes", "result"):  # Without these it opens, but lacks a figure.
            assert "report-damaged" not in codes, where
        assert report.status.upper() in report._repr_html_(), where
        str(report)  # This must not raise either.
        with contextlib.suppress(gm.ReportError):  # Its results may no longer fit its facts.
            gm.load(file, rejudge=True)
    assert len(by_kind) / 2 < refused < len(by_kind) - 1


class Tags(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.attributes, self.words = [], set(), []
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        if data.strip() and self.tags[-1] not in ("style", "title"):
            self.words.append(data)


@every_file
def test_a_page_has_its_verdict_first_and_outside_text_stays_text(path, tmp_path, command):
    data, attack = json.loads(path.read_text()), '"><script src=x></title>[red]\x1b'
    fixed = {
        "format",
        "status",
        "kind",
        "route",
        "severity",
        "confidence",
        "method",
        "case",
        "unit",
        "expected",
        "found",
    }
    for where, value in list(leaves(data)):
        if isinstance(value, str) and where[-1] not in fixed:
            attacked = changed(data, where, value + attack)
            if where[0] not in ("results", "matrices") or where[1] < 2:
                with contextlib.suppress(loading.Unreadable):
                    loading.from_data(copy.deepcopy(attacked))
                    data = attacked
    (file := tmp_path / "a.json").write_text(json.dumps(data))
    done = command("show", str(file), "-o", str(tmp_path / "a.html"))
    assert "\x1b" not in done.stdout
    page = Tags((tmp_path / "a.html").read_text())
    assert page.words[0].startswith(gm.load(file).status.upper())
    assert "<script" in "".join(page.words)
    assert "script" not in page.tags
    assert not page.attributes & {"src", "href"}


@machine(gpus=2, faults=[{"kind": "zeros"}])
def test_every_command_that_measures_can_save(command, tmp_path):
    for words, kind, status in (
        ("", "survey", 1),
        ("doctor", "doctor", 1),
        ("links device_to_device_memcpy_write", "links", 1),
        ("read --pattern strided", "measurement", 0),
        ("dot", "measurement", 0),
        ("latency --memory cpu", "measurement", 0),
    ):
        path = tmp_path / f"{kind}.json"
        done = command(*words.split(), "-o", str(path))
        shown, report = command("show", str(path)), gm.load(path)
        assert done.exit_code == shown.exit_code == status
        assert report.kind == kind
        assert done.stdout.partition("\nCE = ")[0].strip() in shown.stdout  # Less the glossary.
        assert gm.load(path, rejudge=True) == report
        assert ("peer-corruption" in [f.code for f in report.findings]) == bool(status)


@pytest.mark.parametrize("name", [".", "file/a.json", "a.csv"])
def test_a_path_that_cannot_be_saved_to_is_refused_before_measuring(command, tmp_path, name):
    (tmp_path / "file").touch()
    done = command("-o", str(tmp_path / name))
    assert done.exit_code == 2
    assert done.stdout == ""


def test_a_closed_pipe_does_not_cost_the_report(tmp_path):
    words = ["-m", "gpumicro", "read", "-d", "cpu", "--size", "1M", "--samples", "1", "-o"]
    with subprocess.Popen([sys.executable, *words, tmp_path / "a"], stdout=subprocess.PIPE) as run:
        run.stdout.close()
    assert gm.load(tmp_path / "a").results[0].name == "read"


@machine(gpus=0)
def test_a_command_that_finds_no_gpu_leaves_the_old_report(command, tmp_path):
    path = tmp_path / "a.json"
    path.write_text("old")
    assert command("read", "-o", str(path)).exit_code == 3
    assert path.read_text() == "old"
