"""What tuning found, and its progress bar."""

import sys
from typing import NamedTuple

BAR_WIDTH = 30


class Trial(NamedTuple):
    candidate: int  # 0 is the default
    seconds: float  # 0 if it was rejected
    plan: str
    problem: str | None


class Tuning(NamedTuple):
    winner: int
    candidates: int
    default_seconds: float
    best_seconds: float
    saved: bool  # false if the disk cache could not be written
    trials: tuple[Trial, ...]


def draw_bar(share: float | None) -> None:
    """On a terminal only. None takes the bar away."""
    if sys.stderr and sys.stderr.isatty():
        bar = "" if share is None else f"[{'#' * int(share * BAR_WIDTH):{BAR_WIDTH}}] {share:.0%}"
        print(f"\r\033[K{bar}", end="", file=sys.stderr, flush=True)
