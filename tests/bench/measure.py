"""Checks and times workloads in a child process, so that a crash or a hang costs only one."""

import contextlib
import functools
import multiprocessing
from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from typing import Any

import tkc
import torch
from cases import Case, WrongResult, load_kernel, relative_error
from peers import COMPILE_MODES, make_peer, peers_of
from report import SWEEPS, Row
from timing import Clock, Side
from workloads import Workload

VERY_SLOW_SECONDS = 1
SWEEP_SHARE = 0.25  # of the time that another workload gets


def explain(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"


def starts_cold(work: Workload, options: Namespace) -> bool:
    return not options.warm and work.group not in SWEEPS


def compile_kernel(options: Namespace, work: Workload) -> None:
    case = Case(work, options.device, options.tiny)
    arguments = {
        it.name: work.data[it.name] if it.role == "scalar" else case.empty(it)
        for it in case.parameters
    }
    with contextlib.suppress(tkc.Error):  # its row meets the error again, and records it
        load_kernel(work).prepare(**arguments)


def compile_kernels_ahead(works: list[Workload], options: Namespace) -> None:
    """Fills the disk cache for the workloads whose time to compile is not wanted."""
    with ThreadPoolExecutor(options.jobs) as threads:
        warm = [work for work in works if not starts_cold(work, options)]
        list(threads.map(functools.partial(compile_kernel, options), warm))


def first_result(case: Case, clock: Clock, row: Row) -> tkc.Kernel:
    """Runs the kernel from its source, into poisoned outputs, and checks it."""
    expected, outputs = case.expected(), case.poisoned_outputs()
    kernels = []

    def from_source() -> None:
        kernels.append(load_kernel(case.work))
        kernels[-1](**case.inputs, **outputs)

    row["cold_s"] = clock.wall_seconds(from_source)
    if clock.on_gpu:
        tkc.synchronize(torch.cuda.current_device())
        prepared = kernels[0].prepare(**case.inputs, **outputs)
        row |= {"launches": prepared.launches, "plan": prepared.plan}
        row["operations"] = prepared.operations
    written = case.inputs | outputs
    row["error"] = max(relative_error(k, written[k], v) for k, v in expected.items())
    row["cached_s"] = clock.wall_seconds(from_source)
    row["bytes"] = case.least_bytes(outputs)
    return kernels[0]


def warm_peers(case: Case, clock: Clock, asked: list[str], row: Row) -> dict[str, Side]:
    sides: dict[str, Side] = {}
    for peer in peers_of(case.work, asked):
        try:
            side = functools.partial(make_peer(case.work, peer), **case.peer_inputs)
            clock.wall_seconds(side)
            sides[peer] = side
        except Exception as error:
            row.setdefault("peer_failures", {})[peer] = explain(error)
    return sides


def call_latency(kernel: tkc.Kernel, x: torch.Tensor, y: torch.Tensor) -> dict[str, Side]:
    return {"tkc": lambda: kernel(x, y), "eager": lambda: x + y}


def measure(work: Workload, clock: Clock, options: Namespace, row: Row) -> None:
    case = Case(work, options.device, options.tiny)
    kernel = first_result(case, clock, row)
    if not starts_cold(work, options):
        del row["cold_s"]
    if work.group == "latency":
        row["us"] = clock.medians(call_latency(kernel, **case.inputs), options.seconds, host=True)
        return
    if COMPILE_MODES.keys() & peers_of(work, options.peers):
        torch.compiler.reset()
    sides = warm_peers(case, clock, options.peers, row)
    if row["cached_s"] < VERY_SLOW_SECONDS:
        sides["tkc"] = functools.partial(kernel, **case.inputs)
    seconds = options.seconds * (SWEEP_SHARE if work.group in SWEEPS else 1)
    row["us"] = {"tkc": 1e6 * row["cached_s"]} | clock.medians(sides, seconds)


def blank_row(work: Workload) -> Row:
    return {"name": work.name, "group": work.group, "target": work.target, "sizes": work.sizes}


def serve(works: list[Workload], options: Namespace, pipe: Connection) -> None:
    """Sends the machine's facts, then a row for each workload until the GPU's context is lost."""
    clock = Clock(options.device)
    if clock.on_gpu:
        compile_kernels_ahead(works, options)
    rate = clock.copy_bytes_per_us(options.seconds)
    name = torch.cuda.get_device_name() if clock.on_gpu else "the host"
    pipe.send({"device": name, "torch": str(torch.__version__), "copy_bytes_per_us": rate})
    for work in works:
        row = blank_row(work)
        try:
            measure(work, clock, options, row)
            row["floor_us"] = row["bytes"] / rate
        except (WrongResult, tkc.Error, RuntimeError, MemoryError) as error:
            row["failure"] = explain(error)
        try:
            clock.wait()
        except RuntimeError:
            pipe.send(row | {"last": True})
            return
        pipe.send(row)
        if "failure" in row:
            torch.cuda.empty_cache()


def receive(pipe: Connection, seconds: float) -> dict[str, Any]:
    try:
        if pipe.poll(seconds):
            return dict(pipe.recv())
        return {"failure": f"no answer in {seconds:g} s", "last": True}
    except EOFError:
        return {"failure": "the process died", "last": True}


def measure_all(works: list[Workload], options: Namespace, facts: dict[str, Any]) -> Iterator[Row]:
    """A row for each workload. This process must not have used CUDA, since it forks."""
    waiting = list(works)
    while waiting:
        ours, theirs = multiprocessing.Pipe(duplex=False)
        context = multiprocessing.get_context("fork")
        child = context.Process(target=serve, args=(waiting, options, theirs))
        child.start()
        theirs.close()
        try:
            facts |= receive(ours, options.limit + 60)
            if "failure" in facts:
                raise SystemExit(f"the benchmark cannot use the device {options.device}")
            last = False
            while waiting and not last:
                row = blank_row(waiting.pop(0)) | receive(ours, options.limit)
                last = row.pop("last", False)
                yield row
            child.join(0 if last else options.limit)  # it may have Inductor's workers to end
        finally:
            child.kill()
            child.join()
