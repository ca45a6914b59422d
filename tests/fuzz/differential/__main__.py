"""Compares generated kernels with the reference evaluator, on random programs and data."""

import argparse
import collections
import os
import pickle
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"

from arrays import Array
from shrink import shrink
from themes import THEMES, generate
from worker import Worker

BUDGETS = {"shim": 12_000, "gpu": 200_000}  # points in a statement's loops
ARCHITECTURES = {"shim": ["75", "90"], "gpu": [""]}

# What a plan may do, and the words that its report then holds.
PLANS = {
    "several launches": "launch 2",
    "vectors": "in vectors of",
    "held in registers": "held in registers",
    "peeled": "heads peeled",
    "cluster": "in a cluster",
    "split": "reduced in parts",
    "scan across blocks": "'s tile",
    "private copies": "private copies",
    "shared tile": "through shared memory",
    "stored reduction": "would repeat this reduction",
    "bounds check": "any bounds error",
}


def parse_options():
    parser = argparse.ArgumentParser(prog="differential", description=__doc__)
    add = parser.add_argument
    add("--device", choices=BUDGETS, default="shim")
    add("--build", type=Path, default="build", help="the folder with libtkc.so and shim/")
    add("--seed", type=int, default=0, help="of the first program; the rest follow on")
    add("--count", type=int, default=1000, help="how many programs to run")
    add("--seconds", type=float, default=float("inf"), help="start no program after this long")
    add("--theme", choices=[theme.__name__ for theme in THEMES], help="make only this kind")
    add("--budget", type=int, help="the most points in one statement's loops")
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
        os.environ["TKC_SHIM_DEVICES"] = "3"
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
    for name in re.findall(r"(?m)^launch \d+: ([^,\n]+)", report):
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


def print_counts(outcomes, counts, seconds):
    for heading in dict.fromkeys(heading for heading, _ in counts):
        pairs = [(name, count) for (each, name), count in counts.most_common() if each == heading]
        print(f"{heading}: {', '.join(f'{name} {count}' for name, count in pairs)}")
    print(
        f"{outcomes['programs']} programs in {seconds:.0f} s, {outcomes['failures']} failures;"
        f" {outcomes['elements']} elements, of which rounding unsettles {outcomes['unsettled']}"
    )


def main():
    options, start = parse_options(), time.monotonic()
    budget = options.budget or BUDGETS[options.device]
    jobs = iter(options.replay or range(options.seed, options.seed + options.count))

    def work(workers):
        for job in jobs:
            if time.monotonic() - start > options.seconds or len(failures) >= options.failures:
                return
            if options.replay:
                case = pickle.loads(job.read_bytes())
            else:
                case = generate(job, budget, options.theme)
            worker = workers[case.seed % len(workers)]
            outcome = worker.run(case)
            results.append(
                (sorted(set(features(case, outcome))), outcome.elements, outcome.unsettled)
            )
            if len(results) % 1000 == 0:
                print(f"{len(results)} programs so far", flush=True)
            if outcome.failed:
                failures.append(case.seed)
                save_failure(options.out, *shrink(case, outcome, worker.run, options.shrink))

    results, failures = [], []
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(options.jobs) as pool:
        margin, library = set_environment(options, folder), options.build.resolve() / "libtkc.so"
        teams = [
            [Worker(library, margin, folder, arch) for arch in ARCHITECTURES[options.device]]
            for _ in range(options.jobs)
        ]
        list(pool.map(work, teams))
    totals = {
        "programs": len(results),
        "failures": len(failures),
        "elements": sum(result[1] for result in results),
        "unsettled": sum(result[2] for result in results),
    }
    counts = collections.Counter(feature for result in results for feature in result[0])
    print_counts(totals, counts, time.monotonic() - start)
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
