"""Medians of interleaved timings, so that a drifting clock favours no side."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

Side = Callable[[], Any]

ROUNDS = 5
MOST_IN_A_ROUND = 60
SLOW_US = 50_000
FLUSH_BYTES = 256 << 20
CALLS_IN_A_BATCH = 200  # few enough that the GPU's queue never fills


class Clock:
    """Times work on a GPU by events, with a cold L2 cache, and on the host by the wall clock."""

    def __init__(self, device: str) -> None:
        self.device = device
        self.on_gpu = device != "cpu"
        self.flush = torch.empty(FLUSH_BYTES // 4 * self.on_gpu, dtype=torch.int32, device=device)

    def wait(self) -> None:
        if self.on_gpu:
            torch.cuda.synchronize()

    def wall_seconds(self, side: Side) -> float:
        self.wait()
        start = time.perf_counter()
        side()
        self.wait()
        return time.perf_counter() - start

    def device_us(self, side: Side, repeats: int) -> list[float]:
        if not self.on_gpu:
            return [1e6 * self.wall_seconds(side) for _ in range(repeats)]
        event: Any = torch.cuda.Event
        pairs = [[event(enable_timing=True) for _ in "ab"] for _ in range(repeats)]
        # A few more flushes put the host well ahead of the GPU, so no host time is counted.
        for _ in range(4):
            self.flush.zero_()
        for start, end in pairs:
            self.flush.zero_()
            start.record()
            side()
            end.record()
        self.wait()
        return [1e3 * start.elapsed_time(end) for start, end in pairs]

    def host_us(self, side: Side, batches: int) -> list[float]:
        """The time that a call keeps the host, whatever the GPU does afterwards."""
        times = []
        for _ in range(batches):
            self.wait()
            start = time.perf_counter()
            for _ in range(CALLS_IN_A_BATCH):
                side()
            times.append(1e6 * (time.perf_counter() - start) / CALLS_IN_A_BATCH)
        return times

    def medians(
        self, sides: dict[str, Side], seconds: float, host: bool = False
    ) -> dict[str, float]:
        """Microseconds for each warm side. A slow one is timed just once."""
        sample = self.host_us if host else self.device_us
        first = {name: sample(side, 1)[0] for name, side in sides.items()}
        times: dict[str, list[float]] = {name: [] for name in sides if first[name] < SLOW_US}
        for _ in range(ROUNDS):
            for name in times:
                each_us = first[name] * CALLS_IN_A_BATCH if host else first[name] + 100
                repeats = min(MOST_IN_A_ROUND, max(1, int(1e6 * seconds / ROUNDS / each_us)))
                times[name] += sample(sides[name], repeats)
        return first | {name: statistics.median(values) for name, values in times.items()}

    def copy_bytes_per_us(self, seconds: float) -> float:
        source = torch.randn(1 << (28 if self.on_gpu else 16), device=self.device)
        target = source.clone()
        copy_us = self.medians({"copy": lambda: target.copy_(source)}, seconds)["copy"]
        return 2 * source.nbytes / copy_us
