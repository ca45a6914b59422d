"""Workers compile side by side, and then check and time one at a time.

A workload is timed by the worker that compiled it, which need not trace its peers again. A crash or
a hang costs only one workload: the rest of that worker's go to a new one.
"""

import gc
import multiprocessing
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from multiprocessing.connection import Connection, wait
from typing import IO, Any

import torch
from measure import Bench, explain
from peers import peers_of, set_up_compiler
from results import Row, check_same_device
from workload import Workload

GPU_START_SECONDS = 60  # more for a worker's first answer
ROW_FIELDS = ("name", "group", "target", "sizes", "origin", "kind", "against")


def serve(works: list[Workload], options: Namespace, turn: IO[bytes], pipe: Connection) -> None:
    """Answers each (method of Bench, names of its workloads) until the GPU's context is lost."""
    try:
        if set(options.peers) - {"eager"}:
            set_up_compiler(turn)
        bench = Bench(options)
    except Exception as error:
        pipe.send({"failure": explain(error), "last": True})
        return
    named = {work.name: work for work in works}
    while wait([pipe, multiprocessing.parent_process().sentinel]) == [pipe]:
        step, *names = pipe.recv()
        try:
            answer = getattr(bench, step)(*(named[name] for name in names)) or {}
        except Exception as error:
            answer = {"failure": explain(error)}
        if step == "prepare" and bench.clock.on_gpu:
            gc.collect()  # compiling leaves tensors in cycles
        try:
            bench.clock.wait()
            torch.cuda.empty_cache()
        except RuntimeError:
            pipe.send(answer | {"last": True})
            return
        pipe.send(answer)


class Worker:
    """A process that starts when it is first asked, and again after it has ended."""

    def __init__(self, works: list[Workload], options: Namespace, turn: IO[bytes]) -> None:
        self.settings = (works, options, turn)
        self.start_seconds = 0 if options.device == "cpu" else GPU_START_SECONDS
        self.process: Any = None

    def ask(self, seconds: float, *request: str) -> None:
        self.seconds, self.deadline = seconds, time.monotonic() + seconds
        if self.process and not self.process.is_alive():
            self.stop()
        if not self.process:
            self.pipe, theirs = multiprocessing.Pipe()
            context = multiprocessing.get_context("fork")
            self.process = context.Process(target=serve, args=(*self.settings, theirs), daemon=True)
            self.process.start()
            theirs.close()
            self.deadline += self.start_seconds
        self.pipe.send(request)

    def is_done(self) -> bool:
        return self.pipe.poll() or time.monotonic() > self.deadline

    def answer(self) -> dict[str, Any]:
        try:
            if self.pipe.poll(max(0, self.deadline - time.monotonic())):
                answer = dict(self.pipe.recv())
            else:
                answer = {"failure": f"no answer in {self.seconds:g} s", "last": True}
        except (EOFError, ConnectionError):
            answer = {"failure": "the process died", "last": True}
        if answer.pop("last", False):
            self.stop()
        return answer

    def stop(self) -> None:
        if self.process:
            self.process.kill()
            self.process.join()
            self.pipe.close()
            self.process = None


def prepare_all(
    works: list[Workload], workers: list[Worker], options: Namespace
) -> dict[str, Worker]:
    """Gives each workload's worker. What it could not finish is left for the workload's turn."""
    # They are taken from the end, so the slowest to compile start first.
    waiting = sorted(works, key=lambda work: "autotune" in peers_of(work, options.peers))
    busy: dict[Worker, str] = {}
    holders: dict[str, Worker] = {}
    while waiting or busy:
        for worker in workers:
            if waiting and worker not in busy:
                busy[worker] = waiting.pop().name
                worker.ask(options.compile_limit, "prepare", busy[worker])
        wait([worker.pipe for worker in busy], 1)
        for worker in [each for each in busy if each.is_done()]:
            name, state = busy.pop(worker), worker.answer().get("failure", "prepared")
            holders[name] = worker
            print(f"[{len(holders)}/{len(works)}] {name}: {state}", file=sys.stderr)
    return holders


def blank_row(work: Workload) -> Row:
    return {key: value for key in ROW_FIELDS if (value := getattr(work, key))}


def measure_all(works: list[Workload], options: Namespace, facts: dict[str, Any]) -> Iterator[Row]:
    """A row for each workload. This process must not have used CUDA, since it forks."""
    with tempfile.TemporaryFile() as turn:
        workers = [Worker(works, options, turn) for _ in range(options.jobs)]
        try:
            workers[0].ask(options.limit, "describe")
            facts |= workers[0].answer()
            if "failure" in facts:
                raise SystemExit(f"the benchmark cannot use {options.device}: {facts['failure']}")
            if options.against:
                check_same_device(facts, options.against)
            holders = prepare_all(works, workers, options)
            for work in works:
                holders[work.name].ask(options.limit, "measure", work.name)
                row = blank_row(work) | holders[work.name].answer()
                if "bytes" in row:
                    row["floor_us"] = row["bytes"] / facts["copy_bytes_per_us"]
                yield row
        finally:
            for worker in workers:
                worker.stop()
