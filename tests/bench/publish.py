"""Writes every published figure from a saved run: the results in docs/performance.md, its chart,
and the README's headline. They say what was measured, and nothing of the project's own targets."""

import argparse
import re
import statistics
import textwrap
from pathlib import Path

from chart import draw_chart
from results import (
    GROUPS,
    NOISE,
    SCORED_BY_FLOOR,
    SWEEPS,
    Results,
    Row,
    best_peer,
    compared,
    merge,
    over_floor,
    rows_of,
    score,
    speedup,
)
from tables import Line, markdown, sweep_grid

ROOT = Path(__file__).parents[2]
START, END = "<!-- make publish-bench writes from here -->\n", "<!-- to here -->\n"
CHART = "docs/performance.svg"
PEER_NAMES = {
    "eager": "eager PyTorch",
    "library": "its library routines",
    "compile": "`torch.compile`",
}
# The lines of latency.c's output that are published.
HOST_TIMES = {
    "A bare `cuLaunchKernel`, warm": r"bare cuLaunchKernel ([\d.]+)",
    "What `tk_launch` adds to that": r"tk_launch ([-+][\d.]+),",
    "What `tk_plan_launch` adds, which need not find the plan": r"tk_plan_launch ([-+][\d.]+)",
    "What `tk_launch` adds if it must repeat every check": r"first call: ([-+][\d.]+)",
}


def timed(rows: list[Row]) -> list[Row]:
    return [row for row in rows if "failure" not in row]


def ratio_text(ratio: float) -> str:
    return f"{ratio:.2f}" if ratio < 10 else f"{ratio:.0f}"


def listed(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def headline(results: Results) -> str:
    every = rows_of(results, "field")
    jobs = compared(every)
    ratios = [speedup(row) for row in jobs]
    faster, slower = sum(it > NOISE for it in ratios), sum(it < 1 / NOISE for it in ratios)
    peers = [name for peer, name in PEER_NAMES.items() if any(peer in row["us"] for row in jobs)]
    text = (
        f"On {len(jobs)} jobs from public projects, with no tuning, tkc's median speed is "
        f"{statistics.median(ratios):.2f} times that of the fastest of {listed(peers)}. "
        f"It is faster on {faster}, within {NOISE - 1:.0%} on {len(jobs) - faster - slower} "
        f"and slower on {slower}; its worst is {ratios[0]:.2f} times."
    )
    if failed := len(every) - len(timed(every)):
        text += f" Another {failed} failed."
    if alone := len(timed(every)) - len(jobs):
        text += f" Another {alone} had no peer that ran."
    return f"{text} The card is an {results['device']}, with PyTorch {results['torch']}."


def kind_line(kind: str, rows: list[Row]) -> Line:
    ratios = [speedup(row) for row in rows]
    figures = {
        "Worst": ratios[0],
        "Median": statistics.median(ratios),
        "Geometric mean": statistics.geometric_mean(ratios),
        "Best": ratios[-1],
    }
    return {"Kind": kind, "Jobs": str(len(rows))} | {k: ratio_text(v) for k, v in figures.items()}


def kind_lines(jobs: list[Row]) -> list[Line]:
    kinds = sorted({row["kind"] for row in jobs})
    lines = [kind_line(kind, [row for row in jobs if row["kind"] == kind]) for kind in kinds]
    return [*lines, kind_line("All", jobs)]


def row_line(row: Row) -> Line:
    us, peer, group = row["us"], best_peer(row), row["group"]
    line = {"Job" if group == "field" else "Workload": row["name"], "tkc µs": f"{us['tkc']:.1f}"}
    line |= {
        "Best peer": peer or "",
        "Peer µs": f"{us[peer]:.1f}" if peer else "",
        "Peer / tkc": ratio_text(speedup(row)) if peer else "",
    }
    if group == "field":
        return line | {"tkc / floor": ratio_text(over_floor(row)), "From": row["origin"]}
    if group in SCORED_BY_FLOOR:
        line["tkc / floor"] = ratio_text(over_floor(row))
    elif group != "latency":
        operations = row.get("operations")
        line["TFLOP/s"] = f"{operations / us['tkc'] / 1e6:.0f}" if operations else ""
    return line | ({"Cold ms": f"{1e3 * row['cold_s']:.0f}"} if "cold_s" in row else {})


def sweep_cell(row: Row) -> str:
    return ratio_text(value) if (value := score(row)) else ""


def summary(group: str, rows: list[Row]) -> list[str]:
    sentences = []
    if len(scores := [value for row in rows if (value := score(row))]) > 1:
        ratio = "tkc / floor" if group in SCORED_BY_FLOOR else "peer / tkc"
        sentences.append(
            f"The geometric mean of {ratio} is {statistics.geometric_mean(scores):.2f}."
        )
    if cold := [row for row in rows if "cold_s" in row]:
        cached_ms = 1e3 * statistics.median(row["cached_s"] for row in cold)
        sentences.append(
            f"With the code in the disk cache, a first result takes {cached_ms:.1f} ms (median)."
        )
    return [" ".join(sentences)] if sentences else []


def table(lines: list[Line]) -> str:
    return "\n".join(markdown(lines))


def group_section(group: str, rows: list[Row]) -> list[str]:
    lines = sweep_grid(rows, sweep_cell) if group in SWEEPS else [row_line(row) for row in rows]
    return [f"### {GROUPS[group]}", table(lines), *summary(group, rows)]


def host_section(output: str, device: str) -> list[str]:
    """From what `make latency` printed."""
    found = {what: re.search(pattern, output) for what, pattern in HOST_TIMES.items()}
    if not all(found.values()) or device not in output:
        raise SystemExit(f"the output of `make latency` is cut short, or is not from an {device}")
    lines = [{"On the host": what, "µs": match[1]} for what, match in found.items()]
    return ["### Host time of a launch from C", table(lines)]


def failure_section(rows: list[Row]) -> list[str]:
    """A peer that failed may have been the best, so that is told too."""
    lines = []
    for row in rows:
        failures = {"tkc": row["failure"]} if "failure" in row else row.get("peer_failures", {})
        for side, cause in failures.items():
            lines.append({"Workload": row["name"], "Side": side, "Error": cause.partition(":")[0]})
    return ["### What could not be timed", table(lines)] if lines else []


def result_blocks(results: Results, latency: str | None) -> list[str]:
    field = timed(rows_of(results, "field"))
    jobs = compared(field)
    blocks = [
        f"![Each job's speed over the best of PyTorch]({Path(CHART).name})",
        f"{headline(results)} A copy on it moves {results['copy_bytes_per_us'] / 1e6:.2f} TB/s.",
        "### Jobs by kind",
        "Each figure is peer / tkc, so more is better.",
        table(kind_lines(jobs)),
    ]
    for group in GROUPS:
        if group != "field" and (rows := timed(rows_of(results, group))):
            blocks += group_section(group, rows)
    if latency is not None:
        blocks += host_section(latency, results["device"])
    worst_first = jobs + [row for row in field if not best_peer(row)]
    blocks += ["### Every job, worst first", table([row_line(row) for row in worst_first])]
    return blocks + failure_section(results["rows"])


def with_blocks(page: Path, blocks: list[str]) -> str:
    """The page's text, with `blocks` in place of what stands between the marks."""
    before, _, rest = page.read_text().partition(START)
    _, end, after = rest.partition(END)
    if not end:
        raise SystemExit(f"{page} lacks the lines {START.strip()} and {END.strip()}")
    wrapped = [
        textwrap.fill(it, 100, break_on_hyphens=False) if it[0].isalpha() else it for it in blocks
    ]
    return before + "\n".join([START, *(f"{block}\n" for block in wrapped), END]) + after


def publish(results: Results, latency: str | None, root: Path) -> None:
    """Writes nothing unless it can write everything."""
    if not compared(rows_of(results, "field")):
        raise SystemExit("this run timed no job of the field beside a peer, so it has no headline")
    picture = f"![Each job's speed over the best of PyTorch]({CHART})"
    pages = {
        root / "README.md": [picture, headline(results)],
        root / "docs/performance.md": result_blocks(results, latency),
    }
    texts = {page: with_blocks(page, blocks) for page, blocks in pages.items()}
    draw_chart(results, root / CHART)
    for page, text in texts.items():
        page.write_text(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="JSON files, oldest first")
    parser.add_argument("--latency", type=argparse.FileType(), help="the output of `make latency`")
    parser.add_argument("--root", type=Path, default=ROOT, help="the folder of the README")
    options = parser.parse_args()
    results = merge(options.files)
    publish(results, options.latency and options.latency.read(), options.root)
    print(headline(results))
    if not options.latency:
        print("There is no output of `make latency`, so the C library's host times are left out.")


if __name__ == "__main__":
    main()
