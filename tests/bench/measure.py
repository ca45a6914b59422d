"""What a worker does with a workload: compiles its sides, and later checks and times them."""

import contextlib
import os
from argparse import Namespace
from collections.abc import Callable
from typing import Any

import tkc
import torch
from cases import Case, load_kernel
from peers import formula_of, make_peer, peers_of
from results import SWEEPS, Row
from timing import Clock, Side, as_graph
from workload import Workload

VERY_SLOW_SECONDS = 1
SWEEP_SHARE = 0.25  # of the time that another workload gets


def explain(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"


def load_nvrtc() -> None:
    """With a kernel that no other process has cached, so that no cold time includes the load."""
    source = f"kernel k(x: i32[N]) -> (y: i32[N]) {{ y[i] = x[i] + {os.getpid()} }}"
    tkc.compile(source).k(torch.zeros(32, dtype=torch.int32, device="cuda"))


class Bench:
    """One process's use of the device. It keeps compiled peers between steps, but no tensors."""

    def __init__(self, options: Namespace) -> None:
        self.options, self.clock = options, Clock(options.device)
        self.peers: dict[tuple[str, str], Callable[..., Any]] = {}
        torch.backends.cudnn.allow_tf32 = False  # the peers compute f32 in f32, as tkc does
        if self.clock.on_gpu:
            load_nvrtc()

    def describe(self) -> dict[str, Any]:
        name = torch.cuda.get_device_name() if self.clock.on_gpu else "the host"
        rate = self.clock.copy_bytes_per_us(self.options.seconds)
        return {"device": name, "torch": str(torch.__version__), "copy_bytes_per_us": rate}

    def starts_cold(self, work: Workload) -> bool:
        return not (self.options.warm or work.is_job or work.group in SWEEPS)

    def peer_side(self, case: Case, peer: str) -> Side:
        if (key := (case.work.name, peer)) not in self.peers:
            self.peers[key] = make_peer(case.work, peer)
        sizes = case.sizes_for(formula_of(case.work, peer))
        return case.side(self.peers[key], case.peer_inputs | sizes)

    def prepare(self, work: Workload) -> None:
        """Compiles, while other workers do. They may leave it short of memory, so no error counts
        here: `measure` meets a lasting one again, and records it."""
        case = Case(work, self.options.device, self.options.tiny)
        if self.clock.on_gpu and not self.starts_cold(work):
            with contextlib.suppress(Exception):
                load_kernel(work).prepare(**case.kernel_arguments, **case.poisoned_outputs())
                if work.gradients:
                    case.side(load_kernel(work), case.kernel_arguments)()
        # A job's formula loads libraries. Some other formulas take too much memory to run eagerly
        # side by side.
        if work.is_job:
            with contextlib.suppress(Exception):
                case.expected()
        for peer in peers_of(work, self.options.peers):
            if peer != "eager":
                with contextlib.suppress(Exception):
                    self.peer_side(case, peer)()

    def first_result(self, case: Case, row: Row) -> tkc.Kernel:
        """Runs the kernel from its source, into poisoned outputs, and checks it."""
        expected, arguments = case.expected(), case.kernel_arguments | case.poisoned_outputs()
        kernels = []

        def from_source() -> None:
            kernels.append(load_kernel(case.work))
            if case.work.gradients:
                results = case.side(kernels[-1], case.kernel_arguments)()
                arguments.update(zip(expected, results, strict=True))
            else:
                kernels[-1](**arguments)

        seconds = self.clock.wall_seconds(from_source)
        if self.starts_cold(case.work):
            row["cold_s"] = seconds
        if self.clock.on_gpu:
            tkc.synchronize(torch.cuda.current_device())
        if self.clock.on_gpu and not case.work.gradients:
            prepared = kernels[0].prepare(**arguments)
            row |= {"launches": prepared.launches, "plan": prepared.plan}
            row["operations"] = prepared.operations
        row["error"] = max(case.error(k, arguments[k], v) for k, v in expected.items())
        row["cached_s"] = self.clock.wall_seconds(from_source)
        row["bytes"] = case.least_bytes(arguments)
        return kernels[0]

    def warm_peers(self, case: Case, row: Row) -> dict[str, Side]:
        sides: dict[str, Side] = {}
        for peer in peers_of(case.work, self.options.peers):
            try:
                side = self.peer_side(case, peer)
                self.clock.wall_seconds(side)
                sides[peer] = side
            except Exception as error:
                row.setdefault("peer_failures", {})[peer] = explain(error)
        return sides

    def measure(self, work: Workload) -> Row:
        """Checks and times, with the device to itself."""
        case, row = Case(work, self.options.device, self.options.tiny), {}
        kernel, seconds = self.first_result(case, row), self.options.seconds
        if work.group == "latency":
            x, y = case.inputs.values()
            sides = {"tkc": lambda: kernel(x, y), "eager": lambda: x + y}
            return row | {"us": self.clock.host_medians(sides, seconds)}
        sides = self.warm_peers(case, row)
        if row["cached_s"] < VERY_SLOW_SECONDS:
            sides["tkc"] = case.side(kernel, case.kernel_arguments)
            self.clock.wall_seconds(sides["tkc"])
        if work.as_graph and self.clock.on_gpu:
            sides = {name: as_graph(side) for name, side in sides.items()}
        seconds *= SWEEP_SHARE if work.group in SWEEPS else 1
        times = self.clock.device_medians(sides, seconds, case.restore_inouts)
        return row | {"us": {"tkc": 1e6 * row["cached_s"]} | times}
