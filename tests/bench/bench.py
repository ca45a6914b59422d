"""Checks tkc against PyTorch on each workload, and times them side by side."""

import argparse
import fnmatch
import os
import sys
import tempfile
from pathlib import Path

import report
from cases import kernel_files
from chart import draw_chart
from estimates import estimate_all
from peers import PEERS
from results import GROUPS, Results, load, save
from workers import measure_all
from workload import Workload
from workloads import WORKLOADS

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
        help=f"workloads, patterns such as 'scan.f16.*', the groups {list(GROUPS)},"
        f" or the kinds of job {sorted({it.kind for it in WORKLOADS if it.kind})}",
    )
    add(
        "--peers",
        type=peer_list,
        default=PEERS,
        help="all, quick (eager and the library), none (tkc alone), or a list",
    )
    add(
        "--against",
        type=load,
        metavar="EARLIER.json",
        help="list what has slowed by over 5%% since that run",
    )
    add("--estimates", action="store_true", help="hold each time against the plan's estimate")
    add("--warm", action="store_true", help="compile all kernels at once, and do not time that")
    add("--seconds", type=float, default=0.1, help="of timing for each side (0.1)")
    add("--limit", type=float, help="seconds after which a workload is given up (20, or 120)")
    add("--compile-limit", type=float, default=240, help="seconds for compiling one ahead (240)")
    add("--jobs", type=int, default=min(16, os.cpu_count() or 1), help="processes that compile")
    add("--plans", action="store_true", help="print each workload's plan")
    add("--out", type=Path, default=Path("build/bench.json"))
    add("--chart", type=Path, help="a .svg or .png file to write")
    add("--device", choices=["cuda", "cpu"], default="cuda")
    add("--tiny", action="store_true", help="shrink every size, to test the benchmark itself")
    options = parser.parse_intermixed_args()
    options.limit = options.limit or (120 if set(options.peers) - {"eager"} else 20)
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    return options


def choose(names: list[str]) -> list[Workload]:
    chosen: dict[str, Workload] = {}
    for name in names or ["*"]:
        found = {
            it.name: it
            for it in WORKLOADS
            if name in (it.group, it.kind) or fnmatch.fnmatch(it.name, name)
        }
        if not found:
            raise SystemExit(f"there is no workload or group {name!r}")
        chosen |= found
    return list(chosen.values())


def run(works: list[Workload], options: argparse.Namespace) -> Results:
    results: Results = {"rows": []}
    estimates = estimate_all(works, options) if options.estimates else {}
    for row in measure_all(works, options, results):
        row |= estimates.get(row["name"], {})
        results["rows"].append(row)
        save(results, options.out)
        progress = "  ".join(v for k, v in report.cells(row).items() if k != "Origin")
        print(f"[{len(results['rows'])}/{len(works)}] {progress}", file=sys.stderr)
        if options.plans:
            print(row.get("plan", ""), file=sys.stderr)
    return results


def main() -> int:
    """The exit status tells of wrong results, failures and what has slowed, not of targets."""
    options = parse_options()
    works = choose(options.names)
    options.out.parent.mkdir(parents=True, exist_ok=True)
    kernel_files()
    with tempfile.TemporaryDirectory() as os.environ["TKC_CACHE_DIR"]:
        results = run(works, options)
    print(report.tables(results))
    if options.chart:
        draw_chart(results, options.chart)
    has_slowed = bool(options.against and report.show_slowdowns(results, options.against))
    return has_slowed or any("failure" in row for row in results["rows"])


if __name__ == "__main__":
    sys.exit(main())
