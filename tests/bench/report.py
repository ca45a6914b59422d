"""The terminal's report of a run, with its verdicts. Run it to merge and show saved runs."""

import argparse
import statistics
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
    check_same_device,
    load,
    merge,
    over_floor,
    rows_of,
    score,
    speedup,
)
from tables import markdown, sweep_grid

MEAN_TARGETS = {"memory": 1.06, "layers": 0.97}
LAUNCH_US = 5  # on top of a job's floor, since some jobs move very little
ESTIMATE_FACTOR = 2
SLOWDOWN, TIMER_US = 1.05, 1


def estimate_ratio(row: Row) -> float | None:
    return None if row.get("estimated_us") is None else row["estimated_us"] / row["us"]["tkc"]


def is_judged_by_floor(row: Row) -> bool:
    return row["group"] in SCORED_BY_FLOOR or row.get("against") == "floor"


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
    if row["group"] not in SCORED_BY_FLOOR:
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


def sweep_cell(row: Row) -> str:
    if "failure" in row:
        return "FAILED"
    if score(row) is None:
        return f"{row['us']['tkc']:.1f} µs"
    return f"{score(row):.2f}{'' if verdict(row) == 'met' else ' !'}"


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
    for group, title in GROUPS.items():
        if rows := rows_of(results, group):
            table = (
                sweep_grid(rows, sweep_cell) if group in SWEEPS else [cells(row) for row in rows]
            )
            lines += ["", f"### {title}", "", *markdown(table), "", summary(group, rows)]
    for row in results["rows"]:
        if "failure" in row and row["group"] in SWEEPS:
            lines += ["", f"{row['name']} failed: {row['failure']}"]
        for peer, failure in row.get("peer_failures", {}).items():
            lines += ["", f"The {peer} peer of {row['name']} failed: {failure}"]
    return "\n".join(lines)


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="JSON files, oldest first")
    parser.add_argument("--chart", type=Path, help="a .svg or .png file to write")
    parser.add_argument("--against", type=load, help="list what has slowed since this run")
    options = parser.parse_args()
    results = merge(options.files)
    print(tables(results))
    if options.chart:
        draw_chart(results, options.chart)
    if options.against:
        check_same_device(results, options.against)
        raise SystemExit(int(show_slowdowns(results, options.against)))


if __name__ == "__main__":
    main()
