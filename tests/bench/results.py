"""A run of the benchmark as it is saved, and the ratios that are read from its rows."""

import json
from pathlib import Path
from typing import Any

Row = dict[str, Any]
Results = dict[str, Any]

VERSION = 1
GROUPS = {
    "field": "Jobs from the field",
    "memory": "Bound by memory",
    "contraction": "Contractions",
    "fused": "Fused chains",
    "latency": "Host time of a warm call",
    "widths": "Sweep of widths",
    "layers": "Sweep of linear layers",
}
SWEEPS = ("widths", "layers")
SCORED_BY_FLOOR = ("memory", "widths")
NOISE = 1.02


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


def check_same_device(results: Results, earlier: Results) -> None:
    if results["device"] != earlier["device"]:
        raise SystemExit(f"the earlier run is from {earlier['device']}, not {results['device']}")


def rows_of(results: Results, group: str) -> list[Row]:
    return [row for row in results["rows"] if row["group"] == group]


def best_peer(row: Row) -> str | None:
    peers = [side for side in row["us"] if side != "tkc"]
    return min(peers, key=row["us"].get, default=None)


def speedup(row: Row) -> float | None:
    peer = best_peer(row)
    return float(row["us"][peer] / row["us"]["tkc"]) if peer else None


def over_floor(row: Row, side: str = "tkc") -> float:
    return float(row["us"][side] / row["floor_us"])


def score(row: Row) -> float | None:
    return over_floor(row) if row["group"] in SCORED_BY_FLOOR else speedup(row)


def compared(rows: list[Row]) -> list[Row]:
    """Those that were timed beside a peer, from tkc's worst to its best."""
    return sorted((row for row in rows if "failure" not in row and best_peer(row)), key=speedup)
