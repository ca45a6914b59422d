"""The benchmark's own logic, on the host at tiny sizes. Nothing here depends on a time."""

import dataclasses
import json
import math
import os
import sys
import time

import bench
import pytest
import report
import torch
from cases import WrongResult, relative_error
from workloads import WORKLOADS


def run_bench(monkeypatch, tmp_path, *words):
    out = tmp_path / "results.json"
    common = ["--device=cpu", "--tiny", "--seconds=0.0001", f"--out={out}"]
    monkeypatch.setattr(sys, "argv", ["bench.py", *common, *words])
    monkeypatch.setenv("TKC_CACHE_DIR", "")  # so that it is put back
    torch.set_num_threads(1)  # a forked process would wait for OpenMP threads that it lacks
    status = bench.main()
    return status, {row["name"]: row for row in json.loads(out.read_text())["rows"]}


def test_every_workload_agrees_with_pytorch(monkeypatch, tmp_path):
    chart = tmp_path / "chart.svg"
    status, rows = run_bench(monkeypatch, tmp_path, "--peers=eager", f"--chart={chart}")
    assert {name: row["failure"] for name, row in rows.items() if "failure" in row} == {}
    assert status == 0 and len(rows) == len(WORKLOADS) and "gaussian_sum" in chart.read_text()
    assert rows["adamw"]["bytes"] == 7 * 4 * (5 + 2**26 % 7)
    assert set(rows["softmax"]["us"]) == set(rows["python_call"]["us"]) == {"tkc", "eager"}


def test_bad_workload_does_not_stop_the_run(monkeypatch, tmp_path):
    total = next(it for it in WORKLOADS if it.name == "total")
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
    status, rows = run_bench(monkeypatch, tmp_path, "memory", "--peers=none", "--limit=5")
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


def row_of(name, group, target, **us):
    facts = {"floor_us": 100, "cold_s": 0.1, "cached_s": 0.001}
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


def test_later_run_replaces_a_row(tmp_path):
    machine = {"device": "H100", "torch": "2.11", "copy_bytes_per_us": 3e6}
    runs = {"old": [("a", 900), ("b", 100)], "new": [("a", 400)]}
    for name, times in runs.items():
        rows = [row_of(kernel, "memory", 1.1, tkc=us) for kernel, us in times]
        report.save(machine | {"rows": rows}, tmp_path / name)
    text = report.tables(report.merge([tmp_path / "old", tmp_path / "new"]))
    assert "1 of 2 meet their targets. Geometric mean of 2: 2.000" in text


def test_publishing_keeps_the_method_and_replaces_the_results(tmp_path):
    page = tmp_path / "performance.md"
    page.write_text("# Speed\n\nThe method.\n\n## Results\n\nStale.\n")
    rows = [row_of("softmax", "memory", 1.1, tkc=104, eager=300)]
    report.publish({"device": "H100", "torch": "2", "copy_bytes_per_us": 3e6, "rows": rows}, page)
    text = page.read_text()
    assert "The method." in text and "Stale" not in text and "1.040" in text
    assert "softmax" in page.with_suffix(".svg").read_text()
