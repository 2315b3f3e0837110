import csv
import random
from dataclasses import replace

import numpy as np
import pytest

import gpumicro as gm
from gpumicro.reports import folders
from paths import SAVED_REPORTS

SURVEY = gm.load(SAVED_REPORTS / "v1-survey-simulated.json")  # V100s: 24 or 48 GB/s
LINKS = replace(gm.load(SAVED_REPORTS / "v1-links-simulated.json"), findings=())

LONG_AGO = "2020-01-01T00:00:00Z"
FAULT = gm.Finding(
    code="xid",
    severity="error",
    confidence="observed",
    devices=(),
    summary="",
    evidence="",
    advice="",
)


def node(host, slower=lambda row: 1, **facts):
    """Return the survey as another host's, with each time scaled by `slower` and a 1% jitter."""
    rng = random.Random(host)

    def scaled(row):
        factor, result = slower(row) * rng.uniform(0.995, 1.005), row.result
        if isinstance(result, gm.Latency):
            return replace(result, samples_s=result.samples_s * factor)
        return replace(
            result, latency=replace(result.latency, samples_s=result.latency.samples_s * factor)
        )

    rows = tuple(replace(row, result=scaled(row)) for row in SURVEY.results)
    return replace(SURVEY, host=host, results=rows, snapshot=replace(SURVEY.snapshot, **facts))


def only(figure, factor):
    return lambda row: factor if f"{row.device} {row.name}" == figure else 1


def without_peers(report):
    def bare(cell):
        is_own = "cpu" in cell.src + cell.dst or cell.src == cell.dst
        return cell if is_own else gm.Cell(src=cell.src, dst=cell.dst, status="unsupported")

    matrices = (
        replace(m, cells=tuple(tuple(map(bare, row)) for row in m.cells)) for m in report.matrices
    )
    return replace(report, matrices=tuple(matrices))


def codes(comparison):
    return {finding.code: finding.devices for finding in comparison.findings}


def moved(comparison):
    return {(d.subject, d.figure, d.verdict) for d in comparison.differences if not d.within_noise}


@pytest.fixture
def fleet(tmp_path):
    for i in range(5):
        node(f"n{i}").save(tmp_path / "{host}.json")
    return tmp_path


def timed(microseconds, spread=0.01, count=200, clock="events", cpus=None, **fields):
    samples = np.random.default_rng(count).normal(microseconds, spread * microseconds, count) * 1e-6
    conditions = gm.Conditions(clock=clock, cold=True, cpus=cpus)
    return gm.Latency(
        device="cuda:0", method="", samples_s=samples, floor_s=3e-6, conditions=conditions, **fields
    )


class TestResults:
    def test_ratios_are_of_speed_against_the_first(self):
        comparison = gm.compare(torch=timed(23), ours=timed(13), batched=timed(92, items=2))
        ours, batched = comparison["ours"], comparison["batched"]
        assert (ours.ratio, ours.net_ratio, batched.ratio) == pytest.approx(
            (23 / 13, 2, 0.5), rel=0.01
        )
        assert (ours.verdict, batched.verdict) == ("faster", "slower")

    def test_a_difference_within_the_noise_is_said(self):
        assert gm.compare(a=timed(100), b=timed(104))["b"].verdict == "slower"
        for other in (timed(100.5), timed(104, spread=0.3, count=20)):
            comparison = gm.compare(baseline=timed(100), b=other)
            assert comparison["b"].within_noise
            assert "within the noise" in str(comparison)
        assert gm.compare(a=timed(100), b=timed(150, count=2))["b"].verdict == "unknown"
        assert gm.compare(a=timed(100), b=timed(900, count=2))["b"].verdict == "slower"

    def test_unlike_clocks_are_said(self):
        assert "different clocks" in gm.compare(a=timed(9), b=timed(30, clock="wall")).warnings[0]

    def test_different_cpus_are_named_where_the_host_is_timed(self):
        def warnings(clock):
            a, b = (timed(9, clock=clock, cpus=cpus) for cpus in [(0, 1, 2, 3, 8), (2,)])
            return gm.compare(a=a, b=b).warnings[:-1]  # The last one points to time_paired.

        assert warnings("wall") == ("they ran on different CPUs: a, 0-3,8; b, 2",)
        assert warnings("events") == ()

    def test_rates_are_compared_where_all_have_one(self):
        read = SURVEY.results[0].result
        comparison = gm.compare(ours=read, theirs=timed(1000, nbytes=round(read.gbps * 5e5)))
        assert comparison["theirs"].unit == "GB/s"
        assert comparison["theirs"].ratio == pytest.approx(0.5, rel=0.01)

    def test_how_bytes_are_counted_is_known_from_the_counts_and_not_the_words(self):
        by_role = {row.role: row.result for row in SURVEY.results if row.device == "cuda:0"}
        read, copy = by_role["read"], by_role["copy"]

        def is_said(other):
            return any("count bytes" in text for text in gm.compare(a=read, b=other).warnings)

        assert is_said(replace(copy, convention=read.convention))
        assert not is_said(replace(read, convention="other words"))

    def test_amounts_that_differ_are_said_though_they_print_alike(self):
        read = SURVEY.results[0].result
        nearly = replace(read, nbytes=read.nbytes + 8, payload_bytes=read.nbytes + 8)
        assert len(gm.compare(a=read, b=nearly).warnings) == 1

    def test_of_timed_calls_the_quicker_wins_though_it_moves_less(self):
        comparison = gm.compare(fp32=timed(1500, nbytes=2 << 20), fp16=timed(1000, nbytes=1 << 20))
        assert comparison["fp16"].unit == "s"
        assert comparison["fp16"].ratio == pytest.approx(1.5)
        assert "compared by time" in comparison.warnings[0]
        same = gm.compare(one=timed(10, nbytes=100), two=timed(10, nbytes=200, items=2))
        assert same["two"].unit == "GB/s"
        assert same["two"].ratio == pytest.approx(2)

    @pytest.mark.parametrize(
        ("given", "error"),
        [
            ({}, TypeError),
            ({"a": timed(1)}, ValueError),
            ({"a": timed(1), "b": SURVEY}, TypeError),
            ({"a": 1, "b": 2}, TypeError),
        ],
    )
    def test_wrong_arguments_are_refused(self, given, error):
        with pytest.raises(error, match="got"):
            gm.compare(**given)


class TestTwoReports:
    def test_only_what_changed_beyond_the_noise_is_named_with_the_facts(self):
        after = node("b", only("cuda:1 read", 1.06), driver_version="999.1")
        comparison = gm.compare(node("a"), after)
        assert moved(comparison) == {("b", "cuda:1 read", "slower")}
        assert codes(comparison) == {"regression": ("b",)}
        assert [(f.fact, f.value) for f in comparison.facts] == [("driver", "999.1")]
        back = gm.compare(before=after, after=node("a"))
        assert back.ok
        assert moved(back) == {("after", "cuda:1 read", "faster")}

    def test_the_iommu_and_the_link_are_facts(self):
        gpus = tuple(replace(gpu, iommu="translating") for gpu in SURVEY.snapshot.gpus)
        narrow = gm.Link(kind="pcie", generation=3, width=4)
        rows = [
            replace(r, result=replace(r.result, latency=replace(r.result.latency, link=narrow)))
            if (r.device, r.name) == ("cuda:2", "from host")
            else r
            for r in SURVEY.results
        ]
        comparison = gm.compare(SURVEY, replace(node("b", gpus=gpus), results=tuple(rows)))
        assert {(f.fact, f.value) for f in comparison.facts} == {
            ("cuda:0,1,2,3 IOMMU", "translating"),
            ("cuda:2 host link", "PCIe 3.0 x4"),
        }

    def test_a_fault_that_was_mended_is_said_and_passes(self):
        before = replace(SURVEY, findings=(FAULT,), created=LONG_AGO)
        assert "had xid" in gm.compare(before, SURVEY).warnings[0]
        assert gm.compare(before, SURVEY).ok
        assert not gm.compare(SURVEY, before).ok
        assert gm.compare(before, replace(SURVEY, whole_machine=False)).status == "fail"
        assert not gm.compare(replace(before, host="another"), SURVEY).ok

    def test_what_the_second_lacks_is_never_a_pass(self):
        assert (
            gm.compare(SURVEY, replace(SURVEY, results=SURVEY.results[1:])).status == "inconclusive"
        )
        assert "gpus-missing" in codes(
            gm.compare(SURVEY, replace(SURVEY, devices=SURVEY.devices[1:]))
        )

    @pytest.mark.parametrize("whole", [True, False])
    def test_gpus_that_were_left_out_are_told_from_lost_ones(self, whole):
        few = replace(SURVEY, devices=SURVEY.devices[1:], whole_machine=whole)
        (finding,) = gm.compare(few, expect_gpus=4).findings
        assert ("only the devices that it was given" in finding.evidence) == (not whole)

    def test_two_hosts_are_a_fleet_if_hosts_are_expected(self):
        slow, sound = node("a", only("cuda:0 to cuda:1", 2)), node("b")
        assert "a is another host, and is slower" in gm.compare(slow, sound).warnings[0]
        assert codes(gm.compare(slow, sound, expect_hosts=2)) == {"outlier": ("a",)}

    def test_reports_in_the_wrong_order_are_said(self):
        assert "is the older" in gm.compare(SURVEY, replace(SURVEY, created=LONG_AGO)).warnings[0]


class TestTwoFolders:
    @pytest.fixture
    def two(self, tmp_path):
        def save(before, after):
            for report in before:
                replace(report, created=LONG_AGO).save(tmp_path / "before/{host}.json")
            for report in after:
                report.save(tmp_path / "after/{host}.json")
            return tmp_path / "before", tmp_path / "after"

        return save

    def test_a_fleet_that_became_slower_fails(self, two, command):
        after = [node(host, only("cuda:2 read", 1.15), driver_version="999.1") for host in "abc"]
        both = two(map(node, "abc"), after)
        comparison = gm.compare(*both)
        assert comparison.kind == "rerun"
        assert codes(comparison)["regression"] == ("a", "b", "c")
        assert {(f.fact, f.value) for f in comparison.facts} == {("driver", "999.1")}
        done = command("compare", *map(str, both))
        assert done.exit_code == 1
        assert "a, cuda:2 read" in done.stdout

    def test_a_fleet_that_was_mended_passes(self, two):
        before = [replace(node(host, lambda row: 1.15), findings=(FAULT,)) for host in "abc"]
        first, second = two(before, map(node, "abcd"))
        comparison = gm.compare(first, second)
        assert comparison.ok
        assert comparison.warnings == ("the first folder has no report of d",)
        assert "no newer report of a, b, c" in gm.compare(second, first).unchecked[-1]
        assert gm.compare(second, second).status == "inconclusive"

    @pytest.mark.parametrize("left", [0, 3])
    def test_a_gpu_that_is_back_passes_though_it_moves_the_links(self, two, left):
        rows = node("a", only("cuda:0 to cuda:1", 0.5)).results if left else ()
        before = replace(node("a"), findings=(FAULT,), devices=SURVEY.devices[:left], results=rows)
        first, second = two([before], [node("a")])
        assert gm.compare(first, second).ok
        assert gm.compare(first / "a.json", second / "a.json").ok

    def test_an_old_report_does_not_speak_for_its_host(self, two):
        both = two(map(node, "abc"), map(node, "ab"))
        for expected in (None, "a,b,c"):
            assert codes(gm.compare(*both, expect_hosts=expected)) == {"report-missing": ("c",)}
        assert gm.compare(*both, expect_hosts="a,b").ok
        assert "old ones count too" in gm.compare(*both, node("d")).warnings[-1]

    def test_a_fault_that_was_not_checked_again_is_no_pass(self, two):
        both = two([replace(SURVEY, findings=(FAULT,))], [replace(SURVEY, whole_machine=False)])
        assert "still has xid" in gm.compare(*both).unchecked[0]

    def test_what_every_host_lost_is_named(self, two):
        after = [
            replace(without_peers(LINKS), host="a"),
            replace(SURVEY, host="b", devices=SURVEY.devices[:3]),
        ]
        comparison = gm.compare(*two([replace(LINKS, host="a"), node("b")], after))
        assert codes(comparison) == {"peer-access-lost": ("a",), "gpus-missing": ("b",)}

    def test_a_baseline_holds_though_a_gpu_was_missing_before(self, two):
        short = [replace(SURVEY, devices=SURVEY.devices[:3])]
        assert "gpus-missing" in codes(gm.compare(*two(short, short), baseline=SURVEY))

    def test_folders_of_other_hosts_are_one_fleet(self, two):
        comparison = gm.compare(*two(map(node, "ab"), [node("c", only("cuda:0 read", 2))]))
        assert comparison.kind == "fleet"
        assert codes(comparison) == {"outlier": ("c",)}
        assert "no host is in both" in comparison.warnings[-1]


class TestFleet:
    def test_like_machines_pass_though_their_links_differ_by_design(self, fleet, command):
        done = command("compare", str(fleet), "--expect-gpus", "4", "--expect-hosts", "n[0-4]")
        assert done.exit_code == 0
        assert done.stdout[:5] == "PASS:"

    def test_the_odd_gpu_link_and_fact_are_named(self, fleet, command):
        node("gpu", only("cuda:3 copy", 1.1)).save(fleet / "gpu.json")
        node("link", only("cuda:0 to cuda:1", 2), kernel="odd").save(fleet / "link.json")
        comparison = gm.compare(fleet)
        assert moved(comparison) == {
            ("gpu", "cuda:3 copy", "slower"),
            ("link", "cuda:0 to cuda:1", "slower"),
        }
        assert [(f.subject, f.fact) for f in comparison.facts] == [("link", "kernel")]
        done = command("compare", str(fleet))
        assert done.exit_code == 1
        assert "gpu cuda:3, link cuda:0,1" in done.stdout

    def test_other_hardware_is_no_outlier(self, fleet):
        devices = tuple(replace(device, name="T4") for device in SURVEY.devices)
        slow = node("t4", lambda row: 3 if row.device != "cpu" else 1)
        replace(slow, devices=devices).save(fleet / "t4.json")
        comparison = gm.compare(fleet)
        assert comparison.ok
        assert "t4" in comparison.warnings[0]
        assert gm.compare(fleet, baseline=SURVEY).status == "inconclusive"

    def test_a_baseline_catches_a_fleet_that_is_all_slow(self):
        slow = [node(f"n{i}", lambda row: 1.2) for i in range(3)]
        assert gm.compare(*slow).ok
        assert codes(gm.compare(slow, baseline=SURVEY)) == {"below-baseline": ("n0", "n1", "n2")}

    def test_whatever_is_missing_damaged_or_at_fault_is_named(self, fleet):
        (fleet / "cut.json").write_text((fleet / "n0.json").read_text()[:999])
        replace(SURVEY, host="bad", findings=(FAULT,), devices=SURVEY.devices[:3]).save(
            fleet / "bad.json"
        )
        comparison = gm.compare(
            fleet, "absent.json", expect_gpus=4, expect_hosts=["N0.example", "n9"]
        )
        assert codes(comparison) == {
            "report-missing": ("n9", "absent.json"),
            "report-damaged": (str(fleet / "cut.json"),),
            "gpus-missing": ("bad",),
            "xid": ("bad",),
        }
        assert "only 6 of 9" in gm.compare(fleet, expect_hosts=9).findings[0].evidence

    def test_a_node_that_lost_peer_access_fails(self, fleet):
        rows = [
            replace(r, status="unsupported", result=None) if r.name == "to cuda:1" else r
            for r in SURVEY.results
        ]
        lost = replace(SURVEY, host="lost", results=tuple(rows))
        for comparison in (
            gm.compare(fleet, lost),
            gm.compare(lost, baseline=SURVEY),
            gm.compare(SURVEY, lost),
        ):
            assert codes(comparison) == {"peer-access-lost": ("lost",)}

    @pytest.mark.parametrize("whole_machine", [True, False])
    def test_so_does_one_that_measured_only_its_links(self, whole_machine):
        sound = [replace(LINKS, host=host, whole_machine=whole_machine) for host in "abc"]
        lost = replace(without_peers(sound[0]), host="lost")
        for comparison in (gm.compare(*sound, lost), gm.compare(lost, baseline=sound[0])):
            assert codes(comparison) == {"peer-access-lost": ("lost",)}
        assert gm.compare([replace(lost, host=host) for host in "abc"]).ok

    def test_a_path_that_was_not_tried_is_not_lost_and_beside_a_baseline_no_pass(self):
        fewer = replace(SURVEY, host="x", results=tuple(r for r in SURVEY.results if not r.peer))
        assert gm.compare(node("a"), node("b"), fewer).ok
        comparison = gm.compare(fewer, baseline=SURVEY)
        assert (comparison.status, comparison.findings) == ("inconclusive", ())
        assert "x did not give all of the baseline's figures" in comparison.unchecked[0]

    def test_a_model_is_alike_though_its_memory_differs_a_little_but_not_by_ecc(self):
        def sized(report, mib):
            devices = (replace(d, memory_bytes=mib << 20) for d in report.devices)
            return replace(report, devices=tuple(devices))

        sound, slow = [sized(node(host), 40510) for host in "ab"], node("x", lambda row: 1.2)
        comparison = gm.compare(*sound, sized(slow, 40335))
        assert codes(comparison) == {"outlier": ("x",)}
        assert [(f.fact, f.value) for f in comparison.facts] == [
            ("cuda:0,1,2,3 memory", "39.39 GiB")
        ]
        assert gm.compare(sized(SURVEY, 40335), baseline=sound).ok
        with_ecc = node("x", lambda row: 1 if row.peer or row.device == "cpu" else 1.15)
        assert gm.compare(*sound, sized(with_ecc, 40510 * 15 // 16)).ok

    def test_a_slow_majority_is_no_pass(self):
        most = [node(host, lambda row: 1.15) for host in "abc"]
        assert "x is far faster" in gm.compare(*most, node("x")).unchecked[0]
        assert gm.compare([node(host, lambda row: 1.04) for host in "abc"], node("x")).ok

    def test_each_reason_starts_with_its_name(self, fleet):
        (fleet / "cut.json").write_text("{")
        missing, damaged = gm.compare(fleet, expect_hosts="a,n0").findings
        assert missing.evidence == "a: it has no report"
        assert damaged.evidence == f"{fleet / 'cut.json'}: it is not a gpumicro report"

    @pytest.mark.parametrize("word", ["direct", "ok"])
    def test_a_garbled_row_is_damage_and_no_lost_path(self, fleet, word):
        path = fleet / "n0.json"
        path.write_text(path.read_text().replace(f':"{word}"', ':"zz"'))
        assert list(codes(gm.compare(fleet))) == ["report-damaged"]

    def test_a_report_with_nothing_beside_it_says_so(self):
        assert "not compared" in gm.compare(SURVEY).warnings[0]

    def test_an_erratic_link_does_not_excuse_itself(self, fleet):
        def erratic(row):
            count = len(getattr(row.result, "latency", row.result).samples_s)
            return np.geomspace(1.2, 9, count) if row.name == "to cuda:1" else 1

        assert codes(gm.compare(fleet, node("x", erratic))) == {"outlier": ("x",)}

    def test_a_fleet_that_is_no_yardstick_for_itself_is_not_passed(self, fleet):
        short = replace(SURVEY, host="short", devices=SURVEY.devices[:3])
        assert "should have 4 GPUs" in gm.compare(fleet, short).unchecked[0]
        assert "gpus-missing" in codes(gm.compare(short, baseline=SURVEY))
        assert "most hosts are slow" in gm.compare(fleet, node("x", lambda row: 0.5)).unchecked[0]

    def test_a_report_is_not_overwritten(self, fleet, command):
        assert command("compare", str(fleet), "-o", str(fleet / "n0.json")).exit_code == 2
        assert gm.load(fleet / "n0.json").host == "n0"

    @pytest.mark.parametrize("name", ["verdict.json", "folder/"])
    def test_no_stray_file_is_left_among_the_reports(self, fleet, command, name):
        assert command("compare", str(fleet), "-o", f"{fleet}/{name}").exit_code == 2
        with pytest.raises(ValueError, match="got the folder"):
            SURVEY.save(f"{fleet}/folder/")
        assert len(list(fleet.iterdir())) == 5

    def test_an_empty_folder_fails(self, tmp_path):
        assert gm.compare(tmp_path).status == "fail"

    def test_workers_give_the_same(self, fleet, monkeypatch):
        (fleet / "cut.json").write_text("{")
        alone = gm.compare(fleet)
        monkeypatch.setattr(folders, "_FILES_PER_WORKER", 1)
        monkeypatch.setattr(folders.host, "usable_cpus", lambda: [0, 1])
        monkeypatch.setattr(folders.loading, "from_file", None)  # Only the workers still have it.
        assert gm.compare(fleet) == alone

    def test_the_csv_has_every_figure_and_no_formula(self, fleet, command):
        node("=1+1").save(fleet / "x.json")
        assert command("compare", str(fleet), "-o", str(fleet / "all.csv")).exit_code == 0
        rows = list(csv.DictReader((fleet / "all.csv").read_text().splitlines()))
        assert len(rows) == 6 * len(SURVEY.results)
        assert rows[-1]["subject"] == "'=1+1"
