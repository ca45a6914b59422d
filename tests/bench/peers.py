"""PyTorch's ways to do a workload."""

import fcntl
import os
import sys
from collections.abc import Callable
from typing import IO, Any

import torch
from workload import Workload

COMPILE_MODES = {"compile": "default", "autotune": "max-autotune-no-cudagraphs"}
PEERS = ["eager", "library", *COMPILE_MODES]
# The sweep of widths is judged by its floor alone, and the others are defined against eager.
FIXED_PEERS = {"widths": [], "layers": ["eager"], "latency": ["eager"]}
MOST_SHAPES_OF_A_FORMULA = 256


def peers_of(work: Workload, asked: list[str]) -> list[str]:
    has = {
        "eager": True,
        "library": work.library is not None,
        "compile": work.compiles,
        "autotune": work.compiles and not work.is_job,  # it would take too long for them all
    }
    return [it for it in FIXED_PEERS.get(work.group, asked) if asked and has[it]]


def formula_of(work: Workload, peer: str) -> Callable[..., Any]:
    return work.library if peer == "library" and work.library else work.formula


def make_peer(work: Workload, peer: str) -> Callable[..., Any]:
    if peer in COMPILE_MODES:
        return torch.compile(work.formula, dynamic=False, mode=COMPILE_MODES[peer])
    return formula_of(work, peer)


def set_up_compiler(turn: IO[bytes]) -> None:
    """Only a worker may call this: importing Inductor may start CUDA, which no fork can then use.

    Inductor picks kernels by timing them, so the workers take turns at that by locking `turn`. A
    file's lock, unlike a semaphore, is released if its worker is killed.
    """
    from torch._dynamo import config as dynamo
    from torch._inductor import config as inductor
    from torch._inductor.runtime.benchmarking import benchmarker

    time_alone = benchmarker.benchmark_gpu

    def time_in_turn(*args: Any, **named: Any) -> Any:
        fcntl.lockf(turn, fcntl.LOCK_EX)
        try:
            return time_alone(*args, **named)
        finally:
            fcntl.lockf(turn, fcntl.LOCK_UN)

    benchmarker.benchmark_gpu = time_in_turn  # type: ignore[method-assign]
    inductor.compile_threads = 1
    dynamo.recompile_limit = MOST_SHAPES_OF_A_FORMULA
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())  # its tables of candidates
