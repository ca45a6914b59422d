"""Results as JSON, as Markdown tables and as a chart. Run it to merge and show earlier runs."""

import argparse
import json
import statistics
from pathlib import Path
from typing import Any

Row = dict[str, Any]
Results = dict[str, Any]

VERSION = 1
RESULTS = "\n## Results\n"
TITLES = {
    "field": "Jobs from the field",
    "memory": "Bound by memory",
    "contraction": "Contractions",
    "fused": "Fused chains",
    "latency": "Host time of a warm call",
    "widths": "Sweep of widths",
    "layers": "Sweep of linear layers",
}
SWEEPS = ("widths", "layers")
JUDGED_BY_FLOOR = ("memory", "widths")
MEAN_TARGETS = {"memory": 1.06, "layers": 0.97}
WIDEST_COLUMN = 36
NOISE = 1.02
LAUNCH_US = 5  # on top of a job's floor, since some jobs move very little
ESTIMATE_FACTOR = 2
SLOWDOWN, TIMER_US = 1.05, 1


def save(results: Results, path: Path) -> None:
    partial = path.with_suffix(".part")
    partial.write_text(json.dumps({"version": VERSION, **results}, indent=1))
    partial.replace(path)


def load(path: Path | str) -> Results:
    try:
        results = json.loads(Path(path).read_bytes())
    except (OSError, ValueError) as error:
        raise SystemExit(f"cannot read the results in {path}: {error}") from None
    if not isinstance(results, dict) or results.get("version") != VERSION:
        raise SystemExit(f"{path} is not a version {VERSION} file of results")
    return results


def merge(paths: list[Path]) -> Results:
    """A later row replaces an earlier one whole, so every ratio is from within one run."""
    merged: Results = {}
    rows: dict[str, Row] = {}
    for path in paths:
        results = load(path)
        if results["device"] != merged.get("device", results["device"]):
            raise SystemExit(f"{path} is from {results['device']}, not {merged['device']}")
        rows |= {row["name"]: row for row in results["rows"]}
        merged = results | {"rows": list(rows.values())}
    return merged


def best_peer(row: Row) -> str | None:
    peers = [side for side in row["us"] if side != "tkc"]
    return min(peers, key=row["us"].get, default=None)


def speedup(row: Row) -> float | None:
    peer = best_peer(row)
    return float(row["us"][peer] / row["us"]["tkc"]) if peer else None


def over_floor(row: Row, side: str = "tkc") -> float:
    return float(row["us"][side] / row["floor_us"])


def estimate_ratio(row: Row) -> float | None:
    return None if row.get("estimated_us") is None else row["estimated_us"] / row["us"]["tkc"]


def score(row: Row) -> float | None:
    return over_floor(row) if row["group"] in JUDGED_BY_FLOOR else speedup(row)


def is_judged_by_floor(row: Row) -> bool:
    return row["group"] in JUDGED_BY_FLOOR or row.get("against") == "floor"


def job_verdict(row: Row) -> str:
    if is_judged_by_floor(row):
        allowed_us = row["target"] * row["floor_us"] + LAUNCH_US
    elif peer := best_peer(row):
        allowed_us = row["us"][peer] / row["target"]
    else:
        return "no peer"
    return "met" if row["us"]["tkc"] <= NOISE * allowed_us else "MISSED"


def verdict(row: Row) -> str:
    if "failure" in row:
        return f"FAILED: {row['failure']}"
    if row["group"] == "field":
        return job_verdict(row)
    ratio = speedup(row)
    if row["group"] not in JUDGED_BY_FLOOR:
        return "no peer" if ratio is None else "met" if ratio >= row["target"] else "MISSED"
    if over_floor(row) > row["target"]:
        return "MISSED"
    return "BEHIND" if ratio and ratio * NOISE < 1 else "met"


def cells(row: Row) -> dict[str, str]:
    if "failure" in row:
        return {"Workload": row["name"], "Verdict": verdict(row)}
    us, peer, by_floor = row["us"], best_peer(row), is_judged_by_floor(row)
    is_job = row["group"] == "field"
    found = {"Workload": row["name"], "tkc µs": f"{us['tkc']:.1f}"}
    if peer:
        found |= {
            "Best peer": peer,
            "Peer µs": f"{us[peer]:.1f}",
            "Peer / tkc": f"{speedup(row):.2f}",
        }
    if by_floor or is_job:
        found |= {"Floor µs": f"{row['floor_us']:.1f}", "tkc / floor": f"{over_floor(row):.3f}"}
    elif row["group"] != "latency" and row.get("operations"):
        found["TFLOP/s"] = f"{row['operations'] / us['tkc'] / 1e6:.1f}"
    found["Target"] = f"{'≤' if by_floor else '≥'} {row['target']:.2f}"
    found["Target"] += f" of {row['against']}" if is_job else ""
    if (ratio := estimate_ratio(row)) is not None:
        found["Estimate / tkc"] = f"{ratio:.2f}"
    found["Launches"] = str(row.get("launches", ""))
    if "cold_s" in row:
        found["Cold ms"] = f"{1e3 * row['cold_s']:.0f}"
    return found | {"Verdict": verdict(row)} | ({"Origin": row["origin"]} if is_job else {})


def markdown(lines: list[dict[str, str]]) -> list[str]:
    columns = list(max(lines, key=lambda line: len(line)))
    widths = [
        max(len(name), *(len(line.get(name, "")[:WIDEST_COLUMN]) for line in lines))
        for name in columns
    ]
    grid = [columns, ["-" * width for width in widths]]
    grid += [[line.get(name, "") for name in columns] for line in lines]
    return ["| " + " | ".join(map(str.ljust, texts, widths)) + " |" for texts in grid]


def sweep_cell(row: Row) -> str:
    if "failure" in row:
        return "FAILED"
    if score(row) is None:
        return f"{row['us']['tkc']:.1f} µs"
    return f"{score(row):.2f}{'' if verdict(row) == 'met' else ' !'}"


def sweep_grid(group: str, rows: list[Row]) -> list[dict[str, str]]:
    """Scores, with a column for the last part of each name and a line for the rest."""
    corner = "tkc / floor, by width" if group == "widths" else "cuBLAS / tkc, kernel.N.K by M"
    lines: dict[str, dict[str, str]] = {}
    for row in rows:
        job, _, size = row["name"].rpartition(".")
        lines.setdefault(job, {corner: job})[size] = sweep_cell(row)
    columns = dict.fromkeys(column for line in lines.values() for column in line)
    return [dict.fromkeys(columns, "") | line for line in lines.values()]


def summary(group: str, rows: list[Row]) -> str:
    timed = [row for row in rows if "failure" not in row]
    words = [f"{sum(verdict(row) == 'met' for row in rows)} of {len(rows)} meet their targets."]
    if scores := [value for row in timed if (value := score(row))]:
        goal = f" (target {MEAN_TARGETS[group]})" if group in MEAN_TARGETS else ""
        words.append(
            f"Geometric mean of {len(scores)}: {statistics.geometric_mean(scores):.3f}{goal}."
        )
    if scores and group == "field":
        under = [sum(value < limit for value in scores) for limit in (0.9, 0.5)]
        words.append(
            f"{under[0]} run at under 0.9 of the best peer's speed, and {under[1]} at under half."
        )
    if ratios := [ratio for ratio in map(estimate_ratio, timed) if ratio is not None]:
        near = sum(1 / ESTIMATE_FACTOR <= ratio <= ESTIMATE_FACTOR for ratio in ratios)
        words.append(f"{near} of {len(ratios)} estimates are within a factor of {ESTIMATE_FACTOR}.")
    if from_cold := [row for row in timed if "cold_s" in row]:
        cold, cached = (
            statistics.median(row[key] for row in from_cold) for key in ("cold_s", "cached_s")
        )
        words.append(
            f"Median from source to first result: {1e3 * cold:.0f} ms with an empty cache, "
            f"{1e3 * cached:.1f} ms from the disk cache."
        )
    return " ".join(words)


def tables(results: Results) -> str:
    rate = results["copy_bytes_per_us"] / 1e6
    lines = [f"{results['device']}, PyTorch {results['torch']}; a copy moves {rate:.2f} TB/s."]
    for group, title in TITLES.items():
        if rows := [row for row in results["rows"] if row["group"] == group]:
            table = sweep_grid(group, rows) if group in SWEEPS else [cells(row) for row in rows]
            lines += ["", f"### {title}", "", *markdown(table), "", summary(group, rows)]
    for row in results["rows"]:
        if "failure" in row and row["group"] in SWEEPS:
            lines += ["", f"{row['name']} failed: {row['failure']}"]
        for peer, failure in row.get("peer_failures", {}).items():
            lines += ["", f"The {peer} peer of {row['name']} failed: {failure}"]
    return "\n".join(lines)


def check_same_device(results: Results, earlier: Results) -> None:
    if results["device"] != earlier["device"]:
        raise SystemExit(f"the earlier run is from {earlier['device']}, not {results['device']}")


def show_slowdowns(results: Results, earlier: Results) -> bool:
    """Prints what tkc does more slowly than in an earlier run, or not at all. Is there any?"""
    before = {row["name"]: row for row in earlier["rows"] if "failure" not in row}
    pairs = [(before[row["name"]], row) for row in results["rows"] if row["name"] in before]
    pairs = [(old, new) for old, new in pairs if old["sizes"] == new["sizes"]]
    lines = []
    for old, new in pairs:
        then = old["us"]["tkc"]
        line = {"Workload": new["name"], "Earlier µs": f"{then:.1f}"}
        if "failure" in new:
            lines.append(line | {"Now µs": "FAILED"})
        elif (now := new["us"]["tkc"]) > SLOWDOWN * then + TIMER_US:
            lines.append(line | {"Now µs": f"{now:.1f}", "Now / earlier": f"{now / then:.2f}"})
    print(
        "", "### Against the earlier run", "", *([*markdown(lines), ""] if lines else []), sep="\n"
    )
    print(f"{len(lines)} of the {len(pairs)} that both ran have slowed by over {SLOWDOWN - 1:.0%}.")
    return bool(lines)


def label_bars(axes: Any, rows: list[Row]) -> None:
    for bars in axes.containers:
        axes.bar_label(bars, fmt="%.2f", padding=2, fontsize=7)
    axes.set_yticks(range(len(rows)), [row["name"] for row in rows])


def draw_floors(axes: Any, rows: list[Row]) -> None:
    peers = [over_floor(row, peer) if (peer := best_peer(row)) else float("nan") for row in rows]
    places = range(len(rows))
    axes.barh([y - 0.2 for y in places], [over_floor(row) for row in rows], 0.4, label="tkc")
    if any(map(best_peer, rows)):
        axes.barh([y + 0.2 for y in places], peers, 0.4, color="0.7", label="best of PyTorch")
    axes.set_title("Time over the memory floor (less is better)")
    axes.legend()
    label_bars(axes, rows)


def draw_speedups(axes: Any, rows: list[Row]) -> None:
    axes.barh(range(len(rows)), [speedup(row) for row in rows], 0.6)
    axes.set_title("Speed over the best of PyTorch (more is better)")
    label_bars(axes, rows)


def draw_jobs(axes: Any, rows: list[Row]) -> None:
    """They are too many to name."""
    ratios = sorted(map(speedup, rows), reverse=True)
    axes.barh(range(len(rows)), [ratio - 1 for ratio in ratios], 1, left=1)
    axes.set_xscale("log")
    axes.set_yticks([])
    axes.set_title(f"{len(rows)} jobs from the field: speed over the best of PyTorch")


def chart(results: Results, path: Path) -> None:
    """Draws the main groups, if any of their workloads was timed."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    timed = [row for row in results["rows"] if "failure" not in row]
    memory = [row for row in timed if row["group"] == "memory"]
    others = [row for row in timed if row["group"] in ("contraction", "fused") and speedup(row)]
    jobs = [row for row in timed if row["group"] == "field" and speedup(row)]
    panels = [
        it for it in [(draw_jobs, jobs), (draw_floors, memory), (draw_speedups, others)] if it[1]
    ]
    if not panels:
        return
    figure = Figure((6 * len(panels), 7), layout="constrained")
    figure.suptitle(f"{results['device']}, PyTorch {results['torch']}")
    for place, (draw, rows) in enumerate(panels, 1):
        axes = figure.add_subplot(1, len(panels), place)
        draw(axes, rows)
        axes.set_ylim(len(rows) - 0.4, -0.6)
        axes.axvline(1, color="black", linewidth=0.7)
        axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path)


def publish(results: Results, page: Path) -> None:
    """Replaces the part of the page under its RESULTS heading, and the chart beside it."""
    method, heading, _ = page.read_text().partition(RESULTS)
    if not heading:
        raise SystemExit(f"{page} has no heading {RESULTS.strip()!r}")
    picture = page.with_suffix(".svg")
    chart(results, picture)
    page.write_text(
        f"{method}{heading}\n![tkc beside PyTorch]({picture.name})\n\n{tables(results)}\n"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="JSON files, oldest first")
    parser.add_argument("--chart", type=Path, help="a .svg or .png file to write")
    parser.add_argument("--publish", type=Path, help="a page to update: docs/performance.md")
    parser.add_argument("--against", type=load, help="list what has slowed since this run")
    options = parser.parse_args()
    results = merge(options.files)
    print(tables(results))
    if options.chart:
        chart(results, options.chart)
    if options.publish:
        publish(results, options.publish)
    if options.against:
        check_same_device(results, options.against)
        raise SystemExit(int(show_slowdowns(results, options.against)))


if __name__ == "__main__":
    main()
