"""The chart of the field's jobs: a bar for each, from tkc's worst to its best."""

import statistics
from pathlib import Path
from typing import Any

from results import NOISE, Results, compared, rows_of, speedup

# The background is clear, and these read on white and on black alike.
INK, GAIN, LOSS = "#747c87", "#2f81f7", "#e0600b"
TALLEST = 16  # the few that beat a loop in Python by far more would flatten the rest
TICKS = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 1, 2, 4, 8, 16)
STYLE = {
    "font.size": 11,
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "svg.fonttype": "none",
    "svg.hashsalt": "tkc",  # so that equal results give an equal file
    **dict.fromkeys(["text.color", "axes.labelcolor", "ytick.color", "grid.color"], INK),
}


def draw_bars(axes: Any, ratios: list[float]) -> None:
    """One outline for each colour, which keeps the file small."""
    losses = sum(ratio < 1 for ratio in ratios)
    for first, run, colour in [(0, ratios[:losses], LOSS), (losses, ratios[losses:], GAIN)]:
        if run:
            heights = [min(ratio, TALLEST) for ratio in run]
            edges = range(first, first + len(run) + 1)
            axes.stairs(heights, edges, baseline=1, fill=True, color=colour, linewidth=0)
    axes.axhline(1, color=INK, linewidth=1)


def draw_axes(axes: Any, ratios: list[float]) -> None:
    axes.set_yscale("log")
    axes.set_yticks(TICKS, [f"{tick:g}×" for tick in TICKS])
    axes.set(xlim=(0, len(ratios)), ylim=(min(0.5, ratios[0] / 1.1), TALLEST), xticks=[])
    axes.minorticks_off()
    axes.tick_params(length=0)
    axes.grid(axis="y", alpha=0.25)
    axes.set_axisbelow(True)
    axes.spines[:].set_visible(False)
    cut = sum(ratio > TALLEST for ratio in ratios)
    note = f"; {cut} over {TALLEST}× cut short" if cut else ""
    axes.set_xlabel(f"One bar for each job, from the worst to the best{note}")


def draw_labels(axes: Any, ratios: list[float]) -> None:
    def label(text: str, x: float, y: float, rise: int, **style: Any) -> None:
        axes.annotate(text, (x, y), (0, rise), textcoords="offset points", va="center", **style)

    slower, faster = sum(it < 1 / NOISE for it in ratios), sum(it > NOISE for it in ratios)
    median = statistics.median(ratios)
    label(f"{slower} slower", 0, 1, 11, color=LOSS, weight="bold")
    label(f"{faster} faster", len(ratios), 1, -12, color=GAIN, weight="bold", ha="right")
    pointer = {"arrowstyle": "-", "color": INK, "shrinkB": 0}
    middle = len(ratios) / 2, min(median, TALLEST)
    label(f"median {median:.2f}×", *middle, 30, ha="center", arrowprops=pointer)


def draw_chart(results: Results, path: Path) -> None:
    """Draws nothing if no job was timed beside a peer."""
    from matplotlib import rc_context  # this takes a second
    from matplotlib.figure import Figure

    ratios = [speedup(row) for row in compared(rows_of(results, "field"))]
    if not ratios:
        return
    with rc_context(STYLE):
        figure = Figure((8.6, 2.9), layout="constrained")
        axes = figure.add_subplot()
        title = f"Speed over the best of PyTorch: {len(ratios)} jobs, {results['device']}"
        axes.set_title(title, loc="left", fontsize="medium", weight="bold")
        draw_bars(axes, ratios)
        draw_axes(axes, ratios)
        draw_labels(axes, ratios)
        figure.savefig(path, transparent=True, metadata={"Date": None})
