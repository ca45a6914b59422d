"""Checks tkc against PyTorch on each workload, and times them side by side."""

import argparse
import fnmatch
import os
import sys
import tempfile
from pathlib import Path

import report
from cases import kernel_files
from measure import measure_all
from peers import COMPILE_MODES, PEERS, compile_ahead
from workloads import WORKLOADS, Workload

PEER_SETS = {"all": PEERS, "quick": ["eager", "library"], "none": []}


def peer_list(text: str) -> list[str]:
    peers = PEER_SETS.get(text, text.split(","))
    if not set(peers) <= set(PEERS):
        raise argparse.ArgumentTypeError(f"give one of {list(PEER_SETS)}, or some of {PEERS}")
    return peers


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "names",
        nargs="*",
        help=f"workloads, patterns such as 'scan.f16.*', or {list(report.TITLES)}",
    )
    add(
        "--peers",
        type=peer_list,
        default=PEERS,
        help="all, quick (nothing to compile), none, or a list",
    )
    add("--warm", action="store_true", help="compile all kernels at once, and do not time that")
    add("--seconds", type=float, default=0.1, help="of timing for each side (0.1)")
    add("--limit", type=float, help="seconds after which a workload is given up (20, or 120)")
    add("--compile-limit", type=float, default=240, help="seconds for compiling peers ahead")
    add("--jobs", type=int, default=min(16, os.cpu_count() or 1), help="processes for that")
    add("--plans", action="store_true", help="print each workload's plan")
    add("--out", type=Path, default=Path("build/bench.json"))
    add("--chart", type=Path, help="a .svg or .png file to write")
    add("--device", choices=["cuda", "cpu"], default="cuda")
    add("--tiny", action="store_true", help="shrink every size, to test the benchmark itself")
    options = parser.parse_intermixed_args()
    options.limit = options.limit or (120 if COMPILE_MODES.keys() & options.peers else 20)
    return options


def choose(names: list[str]) -> list[Workload]:
    chosen: dict[str, Workload] = {}
    for name in names or ["*"]:
        found = {
            it.name: it for it in WORKLOADS if name == it.group or fnmatch.fnmatch(it.name, name)
        }
        if not found:
            raise SystemExit(f"there is no workload or group {name!r}")
        chosen |= found
    return list(chosen.values())


def run(works: list[Workload], options: argparse.Namespace) -> report.Results:
    results: report.Results = {"rows": []}
    for row in measure_all(works, options, results):
        results["rows"].append(row)
        report.save(results, options.out)
        progress = "  ".join(report.cells(row).values())
        print(f"[{len(results['rows'])}/{len(works)}] {progress}", file=sys.stderr)
        if options.plans:
            print(row.get("plan", ""), file=sys.stderr)
    return results


def main() -> int:
    """The exit status tells of wrong results and failures, not of missed targets."""
    options = parse_options()
    works = choose(options.names)
    options.out.parent.mkdir(parents=True, exist_ok=True)
    kernel_files()
    compile_ahead(works, options)
    with tempfile.TemporaryDirectory() as os.environ["TKC_CACHE_DIR"]:
        results = run(works, options)
    print(report.tables(results))
    if options.chart:
        report.chart(results, options.chart)
    return any("failure" in row for row in results["rows"])


if __name__ == "__main__":
    sys.exit(main())
