"""The benchmark's own logic, on the host at tiny sizes. Nothing here depends on a time."""

import dataclasses
import json
import math
import os
import subprocess
import sys
import time

import bench
import pytest
import report
import torch
from accuracy import WrongResult, job_error, relative_error
from cases import HERE
from jobs import JOBS
from jobs.targets import TARGETS
from results import load, merge, save
from workloads import WORKLOADS


def run_bench(monkeypatch, tmp_path, *words):
    out = tmp_path / "results.json"
    common = ["--device=cpu", "--tiny", "--seconds=0.0001", "--jobs=2", f"--out={out}"]
    monkeypatch.setattr(sys, "argv", ["bench.py", *common, *words])
    monkeypatch.setenv("TKC_CACHE_DIR", "")  # so that it is put back
    torch.set_num_threads(1)  # a forked process would wait for OpenMP threads that it lacks
    status = bench.main()
    return status, {row["name"]: row for row in json.loads(out.read_text())["rows"]}


def test_every_workload_agrees_with_pytorch(monkeypatch, tmp_path):
    chart = tmp_path / "chart.svg"
    status, rows = run_bench(monkeypatch, tmp_path, "--peers=eager", f"--chart={chart}")
    assert {name: row["failure"] for name, row in rows.items() if "failure" in row} == {}
    assert status == 0 and len(rows) == len(WORKLOADS)
    assert rows["adamw"]["bytes"] == 7 * 4 * (5 + 2**26 % 7)
    assert set(rows["softmax"]["us"]) == set(rows["python_call"]["us"]) == {"tkc", "eager"}
    assert rows["bicg"]["origin"] == "PolyBench, bicg" and f"{len(JOBS)} jobs" in chart.read_text()


def test_each_job_has_a_target_and_each_target_a_job():
    assert sorted(job.name for job in JOBS) == sorted(TARGETS)
    assert {job.against for job in JOBS} == {"peer", "floor"}


def test_workers_can_be_forked():
    """Importing PyTorch's compiler may start CUDA, which a forked process cannot then use."""
    script = "import bench, sys; bench.kernel_files(); print('torch._inductor' in sys.modules)"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment) == b"False\n"


def test_a_kind_of_job_without_peers(monkeypatch, tmp_path):
    status, rows = run_bench(monkeypatch, tmp_path, "ranks", "linear.4096.4096.1", "--peers=none")
    assert status == 0 and set(rows) > {"moe_route_top_8", "sort_long", "linear.4096.4096.1"}
    assert "dilate_u8" not in rows
    assert all(set(row["us"]) == {"tkc"} for row in rows.values())


@pytest.mark.parametrize("group", ["memory", "field"])
def test_bad_workload_does_not_stop_the_run(monkeypatch, tmp_path, group):
    """A job's formula also runs while the workers prepare."""
    total = next(it for it in WORKLOADS if it.name == "total")
    total = dataclasses.replace(total, group=group, origin="a test", against="floor")
    formulas = {
        "wrong": lambda x: x.sum() * 1.001,
        "crash": lambda x: os._exit(1),
        "hang": lambda x: time.sleep(600),
        "memory": lambda x: x.new_empty(1 << 50),
        "right": total.formula,
    }
    works = [
        dataclasses.replace(total, name=k, kernel="total", formula=v) for k, v in formulas.items()
    ]
    monkeypatch.setattr(bench, "WORKLOADS", works)
    status, rows = run_bench(
        monkeypatch, tmp_path, "--peers=none", "--limit=5", "--compile-limit=1"
    )
    causes = {"wrong": "WrongResult", "crash": "died", "hang": "no answer", "memory": "memory"}
    assert all(cause in rows[name]["failure"] for name, cause in causes.items()), rows
    assert status == 1 and "us" in rows["right"]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64])
def test_one_bad_element_fails_the_check(dtype):
    expected = torch.linspace(1, 100, 1_000_000)
    got = expected.to(dtype, copy=True)
    assert relative_error("y", got, expected.to(dtype)) == 0
    for bad in [0, math.nan] if dtype.is_floating_point else [0]:
        got[-1] = bad
        with pytest.raises(WrongResult):
            relative_error("y", got, expected.to(dtype))


def test_a_job_is_held_to_its_narrowest_type_or_its_own_tolerance():
    expected = torch.tensor([1, 2, -math.inf])
    assert job_error("y", expected * 1.01, expected, ["f32", "bf16"], None) > 0
    assert job_error("y", torch.tensor([0, 5]), torch.tensor([1, 5]), ["i64"], 0.5) == 0.5
    for got, types, tolerance in [
        (expected * 1.01, ["f32", "i64"], None),
        (expected * 1.01, ["bf16"], 1e-3),
        (torch.tensor([1, 2, math.nan]), ["bf16"], None),
        (torch.tensor([1, 2, 3.0]), ["bf16"], None),
        (expected[:2], ["bf16"], None),
    ]:
        with pytest.raises(WrongResult):
            job_error("y", got, expected, types, tolerance)


def row_of(name, group, target, **us):
    facts = {"floor_us": 100, "cold_s": 0.1, "cached_s": 0.001, "sizes": {"N": 1}}
    return {"name": name, "group": group, "target": target, "us": us} | facts


@pytest.mark.parametrize(
    ("group", "target", "us", "verdict"),
    [
        ("memory", 1.1, {"tkc": 109}, "met"),
        ("memory", 1.1, {"tkc": 111, "eager": 200}, "MISSED"),
        ("memory", 1.1, {"tkc": 105, "eager": 200, "compile": 102}, "BEHIND"),
        ("fused", 1.2, {"tkc": 100, "eager": 500, "library": 119}, "MISSED"),
        ("fused", 1.2, {"tkc": 100, "library": 121}, "met"),
        ("fused", 1.2, {"tkc": 100}, "no peer"),
    ],
)
def test_verdict(group, target, us, verdict):
    assert report.verdict(row_of("k", group, target, **us)) == verdict


@pytest.mark.parametrize(
    ("against", "target", "us", "verdict"),
    [
        ("floor", 1.3, {"tkc": 137, "eager": 100}, "met"),
        ("floor", 1.3, {"tkc": 138, "eager": 500}, "MISSED"),
        ("peer", 2, {"tkc": 101, "eager": 900, "compile": 200}, "met"),
        ("peer", 2, {"tkc": 103, "eager": 900, "compile": 200}, "MISSED"),
        ("peer", 2, {"tkc": 100}, "no peer"),
    ],
)
def test_verdict_of_a_job(against, target, us, verdict):
    assert report.verdict(row_of("k", "field", target, **us) | {"against": against}) == verdict


def test_estimates_come_from_the_plan(monkeypatch, tmp_path):
    words = ["bicg", "scan.f16.3", "python_call", "--peers=none", "--estimates"]
    rows = run_bench(monkeypatch, tmp_path, *words)[1]
    assert rows["bicg"]["estimated_us"] > 0 and rows["scan.f16.3"]["estimated_us"] > 0
    assert "estimated_us" not in rows["python_call"]


def test_estimates_are_held_against_times():
    rows = [row_of("k", "memory", 1, tkc=100) | {"estimated_us": us} for us in (49, 50, 200, 201)]
    assert "2 of 4 estimates are within a factor of 2" in report.summary("memory", rows)
    assert report.cells(rows[0])["Estimate / tkc"] == "0.49"


def test_slowdowns(capsys):
    def results(**times):
        return {"rows": [row_of(name, "memory", 1.1, tkc=us) for name, us in times.items()]}

    earlier = results(steady=1000, slower=1000, brief=4, resized=10, broken=10, dropped=10)
    later = results(steady=1050, slower=1060, brief=5, resized=99, broken=10, added=99)
    later["rows"][3]["sizes"] = {"N": 9}
    later["rows"][4]["failure"] = "a crash"
    assert report.show_slowdowns(later, earlier)
    text = capsys.readouterr().out
    assert [row["name"] for row in later["rows"] if row["name"] in text] == ["slower", "broken"]
    assert "2 of the 4" in text and not report.show_slowdowns(earlier, earlier)


def test_results_of_version_1_open(monkeypatch, tmp_path, capsys):
    """The first release wrote this file, on the host."""
    stored = load(HERE / "version1.json")
    assert all(name in report.tables(stored) for name in ("saxpy", "matmul_4k", "scan.f16"))
    stored["rows"][0]["us"]["tkc"] = 0.001
    save(stored, earlier := tmp_path / "earlier.json")
    words = ["saxpy", "--peers=none", f"--against={earlier}"]
    monkeypatch.setattr(report, "TIMER_US", 0)
    assert run_bench(monkeypatch, tmp_path, *words)[0] == 1
    assert "1 of the 1 that both ran have slowed" in capsys.readouterr().out
    save(stored | {"device": "H100"}, earlier)
    with pytest.raises(SystemExit, match="from H100, not the host"):
        run_bench(monkeypatch, tmp_path, *words)


def test_later_run_replaces_a_row(tmp_path):
    machine = {"device": "H100", "torch": "2.11", "copy_bytes_per_us": 3e6}
    runs = {"old": [("a", 900), ("b", 100)], "new": [("a", 400)]}
    for name, times in runs.items():
        rows = [row_of(kernel, "memory", 1.1, tkc=us) for kernel, us in times]
        save(machine | {"rows": rows}, tmp_path / name)
    text = report.tables(merge([tmp_path / "old", tmp_path / "new"]))
    assert "1 of 2 meet their targets. Geometric mean of 2: 2.000" in text
