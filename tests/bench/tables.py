"""Markdown tables, for the terminal and for the manual."""

from collections.abc import Callable

from results import Row

Line = dict[str, str]  # a cell for each column's title

WIDEST_COLUMN = 36
CORNERS = {"widths": "tkc / floor, by width", "layers": "cuBLAS / tkc, kernel.N.K by M"}


def markdown(lines: list[Line]) -> list[str]:
    columns = list(max(lines, key=lambda line: len(line)))
    widths = [
        max(len(name), *(len(line.get(name, "")[:WIDEST_COLUMN]) for line in lines))
        for name in columns
    ]
    grid = [columns, ["-" * width for width in widths]]
    grid += [[line.get(name, "").replace("|", "\\|") for name in columns] for line in lines]
    return ["| " + " | ".join(map(str.ljust, texts, widths)) + " |" for texts in grid]


def sweep_grid(rows: list[Row], cell: Callable[[Row], str]) -> list[Line]:
    """A column for the last part of each name, and a line for the rest."""
    lines: dict[str, Line] = {}
    for row in rows:
        job, _, size = row["name"].rpartition(".")
        lines.setdefault(job, {CORNERS[row["group"]]: job})[size] = cell(row)
    columns = dict.fromkeys(column for line in lines.values() for column in line)
    return [dict.fromkeys(columns, "") | line for line in lines.values()]
