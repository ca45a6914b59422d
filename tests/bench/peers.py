"""PyTorch's ways to do a workload."""

import multiprocessing
import os
import sys
import time
from argparse import Namespace
from collections.abc import Callable
from typing import Any

import torch
from cases import Case
from workloads import WORKLOADS, Workload

COMPILE_MODES = {"compile": "default", "autotune": "max-autotune-no-cudagraphs"}
PEERS = ["eager", "library", *COMPILE_MODES]
# The sweep of widths is judged by its floor alone, and the others are defined against eager.
FIXED_PEERS = {"widths": [], "layers": ["eager"], "latency": ["eager"]}
GPU_TURN = multiprocessing.RLock()


def peers_of(work: Workload, asked: list[str]) -> list[str]:
    return [it for it in FIXED_PEERS.get(work.group, asked) if it != "library" or work.library]


def make_peer(work: Workload, peer: str) -> Callable[..., Any]:
    if peer in COMPILE_MODES:
        return torch.compile(work.formula, dynamic=False, mode=COMPILE_MODES[peer])
    return work.library if peer == "library" and work.library else work.formula


def take_turns_to_tune() -> None:
    """Inductor picks kernels by timing them, which another worker's use of the GPU would spoil."""
    from torch._inductor import config
    from torch._inductor.runtime.benchmarking import benchmarker

    time_alone = benchmarker.benchmark_gpu

    def time_in_turn(*args: Any, **named: Any) -> Any:
        with GPU_TURN:
            return time_alone(*args, **named)

    benchmarker.benchmark_gpu = time_in_turn  # type: ignore[method-assign]
    config.compile_threads = 1
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())  # its tables of candidates


def compile_one(job: tuple[str, str, str, bool]) -> str:
    name, peer, device, tiny = job
    work = next(it for it in WORKLOADS if it.name == name)
    start = time.perf_counter()
    try:
        torch.compiler.reset()
        make_peer(work, peer)(**Case(work, device, tiny).peer_inputs)
    except Exception as error:  # the measuring process meets it again, and records it
        return f"{name}, {peer}: {type(error).__name__}: {str(error)[:100]!r}"
    finally:
        torch.cuda.empty_cache()
    return f"{name}, {peer}: {time.perf_counter() - start:.1f} s"


def compile_ahead(works: list[Workload], options: Namespace) -> None:
    """Fills Inductor's disk cache from many processes, for as long as options.compile_limit."""
    jobs = [
        (work.name, peer, options.device, options.tiny)
        for peer in reversed(COMPILE_MODES)  # the slowest first
        for work in reversed(works)
        if peer in peers_of(work, options.peers)
    ]
    if not jobs:
        return
    # Only workers import Inductor: that may start CUDA, which forked processes could then not use.
    deadline = time.monotonic() + options.compile_limit
    context = multiprocessing.get_context("fork")
    with context.Pool(min(options.jobs, len(jobs)), take_turns_to_tune) as pool:
        results = pool.imap_unordered(compile_one, jobs)
        for done in range(len(jobs)):
            try:
                line = results.next(deadline - time.monotonic())
            except multiprocessing.TimeoutError:
                print(
                    f"{len(jobs) - done} peers are left to compile in their turn", file=sys.stderr
                )
                return
            print(f"[{done + 1}/{len(jobs)}] compiled {line}", file=sys.stderr)
