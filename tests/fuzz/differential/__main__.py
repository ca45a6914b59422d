"""Compares generated kernels with the reference evaluator, on random programs and data."""

import argparse
import collections
import itertools
import os
import pickle
import re
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"

from arrays import Array
from programs import THEMES, generate
from shrink import shrink
from worker import Worker

BUDGETS = {"shim": 12_000, "gpu": 200_000, "nvrtc": 200_000}  # points in a statement's loops
ARCHITECTURES = {"shim": ["75", "90", "80", "90"], "gpu": [""], "nvrtc": ["90", "80"]}

# What a plan may do, and the words that its report then holds.
PLANS = {
    "several launches": "launch 2",
    "shared launch": "beside it",
    "new values gathered": r"_new \(scratch",
    "old values copied": r"_before \(scratch",
    "owners of slices": r"_owner \(scratch",
    "vectors": "in vectors of",
    "held in registers": "held in registers",
    "peeled": "heads peeled",
    "cluster": "in a cluster",
    "split": "reduced in parts",
    "reduced in an epilogue": "reduced in segments",
    "scan across blocks": "'s tile",
    "private copies": "private copies",
    "shared tile": "through shared memory",
    "stored reduction": "would repeat this reduction",
    "bounds check": "any bounds error",
    "repeated launches": "are repeated for the loop",
    "loop in chunks": "chunks of",
    "loop on all blocks": "all blocks in step",
    "chain": ": chain",
    "slices on chip": "slices on chip",
    "diagonals": "by diagonals",
    "triangles": "triangles written out",
    "window": ": window",
    "steps in shared memory": "in shared memory",
    "totals of a window": r"_parts \(scratch",
    "operand packed": r"_packed \(scratch",
    "phases": r"_phases \(scratch",
    "redone after a NaN": "ends at once",
    "table of tiles": "skipped by a table",
    "pages by TMA": "fetched in boxes",
    "scores in pieces": "products of pieces",
    "8-bit cache": "8-bit cache",
    "backward pass": "backward pass on",
    "attention": "fused attention on",
}


def parse_options():
    parser = argparse.ArgumentParser(prog="differential", description=__doc__)
    add = parser.add_argument
    add("--device", choices=BUDGETS, default="shim", help="nvrtc only compiles, and times that")
    add("--build", type=Path, default="build", help="the folder with libtkc.so and shim/")
    add("--seed", type=int, default=0, help="of the first program; the rest follow on")
    add("--count", type=int, default=1000, help="how many programs to run")
    add("--seconds", type=float, help="stop after this long")
    add("--theme", choices=[theme.__name__ for theme in THEMES], help="make only this kind")
    add("--gradients", action="store_true", help="check each program's gradient instead")
    add("--budget", type=int, help="the most points in one statement's loops")
    add("--arch", nargs="+", help="such as 90, but not on a GPU; seeds take turns")
    add("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    add("--failures", type=int, default=5, help="stop after this many")
    add("--shrink", type=float, default=120, metavar="SECONDS", help="for each failure")
    add("--out", type=Path, default="build/failures", help="where failures go")
    add("--replay", type=Path, nargs="+", metavar="FILE.case", help="run these failures again")
    return parser.parse_args()


def set_environment(options, folder):
    """Gives the bytes of poison to put after a tensor. AddressSanitizer does better with none."""
    os.environ["TKC_CACHE_DIR"] = os.environ["TKC_SHIM_CACHE"] = folder
    if options.device == "shim":
        shim = (options.build / "shim").resolve()
        os.environ.update(LD_LIBRARY_PATH=str(shim), TKC_NVRTC=str(shim / "libnvrtc.so"))
        os.environ.setdefault("TKC_SHIM_DEVICES", "3")
    if b"__asan_init" not in (options.build / "libtkc.so").read_bytes():
        return 64
    runtime = subprocess.check_output(["cc", "-print-file-name=libasan.so"], text=True)
    os.environ.update(LD_PRELOAD=runtime.strip(), ASAN_OPTIONS="detect_leaks=0")
    return 0


def features(case, outcome):
    """What a case exercised, as (heading, name) pairs."""
    yield "answers", outcome.verdict
    yield "themes", case.theme
    yield from plan_features(outcome.report)
    for size in case.used_sizes():
        value = case.sizes[size]
        yield "sizes", "run-time" if size in case.dynamic else "fixed"
        if value < 2:
            yield "sizes", str(value)
        elif all(value % divisor for divisor in range(2, int(value**0.5) + 1)):
            yield "sizes", "prime"
        if value > 30 and (value + 1) % 32 < 3:
            yield "sizes", "tile edge"
    for tensor in case.parameters():
        yield from (("types", tensor.type), ("layouts", tensor.layout), ("data", tensor.data))
    yield "names", "hostile" if case.renamed else "plain"


def plan_features(report):
    for name in re.findall(r"(?m)^launch \d+: ([^,;\n]+)", report):
        yield "schedules", name
    yield from (("plans", name) for name, words in PLANS.items() if re.search(words, report))
    if any(int(threads) % 32 for threads in re.findall(r"of (\d+) threads", report)):
        yield "plans", "part of a warp"


def describe(case, outcome):
    """The program, under comments that say how it was run and what went wrong."""
    notes = [f"Seed {case.seed} ({case.theme}) gave {outcome.verdict}.", outcome.details]
    for size in case.used_sizes():
        when = " at run time" if size in case.dynamic else ""
        notes.append(f"{case.spelling(size)} = {case.sizes[size]}{when}")
    for array in (Array(case, tensor) for tensor in case.parameters()):
        tensor, values = array.tensor, array.numbers(array.memory).tolist()
        note = f"{case.spelling(tensor.name)}: {tensor.type}{array.shape}"
        if tensor.layout != "dense" and tensor.role != "scalar":
            note += f", strides {array.strides}, {array.offset} bytes in"
        if tensor.role != "output":
            note += f" = {', '.join(f'{value:.6g}' for value in values[:8])}"
            note += ", ..." * (len(values) > 8)
        notes.append(note)
    lines = "\n".join([*notes, outcome.report]).splitlines()
    return "".join(f"# {line}\n" for line in lines if line) + case.source()


def save_failure(folder, case, outcome):
    folder.mkdir(parents=True, exist_ok=True)
    stem, text = folder / str(case.seed), describe(case, outcome)
    stem.with_suffix(".tk").write_text(text)
    stem.with_suffix(".cu").write_text(outcome.cuda)
    stem.with_suffix(".case").write_bytes(pickle.dumps(case))
    print(f"==== {stem}.tk\n{text}", flush=True)


class Campaign:
    """Threads share one. Each runs cases on workers of its own, one for each architecture."""

    def __init__(self, options):
        self.options, self.start = options, time.monotonic()
        self.jobs = iter(options.replay or range(options.seed, options.seed + options.count))
        self.counts, self.totals = collections.Counter(), collections.Counter()
        self.lock, self.is_over = threading.Lock(), False

    def case_for(self, job):
        if self.options.replay:
            return pickle.loads(job.read_bytes())
        budget = self.options.budget or BUDGETS[self.options.device]
        has_loops = self.options.gradients and job % 6 == 5
        return generate(job, budget, self.options.theme or ("smooth_loops" if has_loops else None))

    def work(self, workers):
        options = self.options
        for case in map(self.case_for, self.jobs):
            worker = workers[case.seed % len(workers)]
            outcome = worker.run(case)
            if self.is_over:
                print(f"Seed {case.seed} was cut short")
                return
            self.record(case, outcome)
            if outcome.failed:
                save_failure(options.out, *shrink(case, outcome, worker.run, options.shrink))
            if self.totals["failures"] >= options.failures:
                return

    def record(self, case, outcome):
        with self.lock:
            self.counts.update(sorted(set(features(case, outcome))))
            self.totals.update(programs=1, failures=int(outcome.failed))
            self.totals.update(elements=outcome.elements, unsettled=outcome.unsettled)
            if self.totals["programs"] % 1000 == 0:
                print(f"{self.totals['programs']} programs so far", flush=True)

    def run(self, teams):
        with ThreadPoolExecutor(len(teams)) as pool:
            futures = [pool.submit(self.work, team) for team in teams]
            try:
                wait(futures, self.options.seconds)
            finally:
                self.is_over = True
                for worker in itertools.chain(*teams):
                    worker.retire()
        for future in futures:
            future.result()

    def print_counts(self):
        for heading in dict.fromkeys(heading for heading, _ in self.counts):
            pairs = [(name, n) for (each, name), n in self.counts.most_common() if each == heading]
            print(f"{heading}: {', '.join(f'{name} {count}' for name, count in pairs)}")
        totals, seconds = self.totals, time.monotonic() - self.start
        print(
            f"{totals['programs']} programs in {seconds:.0f} s, {totals['failures']} failures;"
            f" {totals['elements']} elements, of which rounding unsettles {totals['unsettled']}",
            flush=True,
        )


def main():
    options = parse_options()
    campaign = Campaign(options)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        margin, library = set_environment(options, folder), options.build.resolve() / "libtkc.so"
        architectures = options.arch or ARCHITECTURES[options.device]
        teams = [
            [
                Worker(library, margin, folder, options.device, arch, options.gradients)
                for arch in architectures
            ]
            for _ in range(options.jobs)
        ]
        campaign.run(teams)
        campaign.print_counts()
    return bool(campaign.totals["failures"])


if __name__ == "__main__":
    sys.exit(main())
