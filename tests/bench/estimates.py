"""The time that the planner expects of a workload, to be held against the measured one."""

import functools
import json
import subprocess
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import tkc
from cases import Case, kernel_files
from results import Row
from workload import Workload

COMMAND = Path(tkc.__file__).parent / "bin/tkc"


def estimate(options: Namespace, work: Workload) -> Row:
    """For the GPU that the command finds, and dense tensors."""
    name = work.kernel or work.name
    given = Case(work, "cpu", options.tiny).kernel_sizes | (
        {"T": work.element} if work.element else {}
    )
    words = [kernel_files()[name], "-k", name, *(f"-D{k}={v}" for k, v in given.items())]
    command = [COMMAND, "compile", *words, "--emit", "json"]
    process = subprocess.run(command, capture_output=True, text=True)
    if process.returncode:
        raise SystemExit(f"tkc gives no estimate for {work.name}:\n{process.stderr}")
    return {"estimated_us": json.loads(process.stdout)["kernels"][0]["estimated_us"]}


def estimate_all(works: list[Workload], options: Namespace) -> dict[str, Row]:
    """What to add to the row of each workload whose time is that of one plan on the GPU."""
    works = [work for work in works if work.group != "latency" and not work.gradients]
    with ThreadPoolExecutor(options.jobs) as threads:
        rows = threads.map(functools.partial(estimate, options), works)
        return {work.name: row for work, row in zip(works, rows, strict=True)}
