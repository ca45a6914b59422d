"""Makes a workload of a job, with its line of targets.tsv."""

import csv
from pathlib import Path
from typing import Any

from workload import Workload

LINES = Path(__file__).with_suffix(".tsv").read_text().splitlines()
TARGETS = {line["job"]: line for line in csv.DictReader(LINES, delimiter="\t")}


def job(name: str, origin: str, **more: Any) -> Workload:
    kind, against, target = (TARGETS[name][key] for key in ("kind", "against", "target"))
    return Workload(
        name, "field", target=float(target), origin=origin, kind=kind, against=against, **more
    )
