"""Runs one case on the evaluator and on a device, and judges the answers.

No fixed tolerance suits a random program: it may cancel, or round a value that it then compares.
So where answers differ, the evaluator runs the program again with each rounding a little off, and
an element must lie within twice the distance that this moves it. A value that must be exact, as
precision.py tells, is not moved.
"""

import os
from dataclasses import dataclass, replace

import numpy as np
from arrays import Array
from case import COARSE_JITTERS
from library import BOUNDS, CUDA, PLAN, Kernel, TkError
from planning import slow_to_compile, slower_than_unfused, too_slow

JITTERS = 2 * COARSE_JITTERS
LAST_PLACE = {"f16": 2**-10, "bf16": 2**-7, "f32": 2**-23, "f64": 2**-52}
TINY = {"f16": 2**-24, "bf16": 2**-126, "f32": 2**-126, "f64": 2**-1022}


@dataclass
class Outcome:
    verdict: str  # "same bits", "within rounding", "bounds error [with NaN]", or what went wrong
    failed: bool = False
    details: str = ""
    report: str = ""
    cuda: str = ""
    elements: int = 0
    unsettled: int = 0  # elements that differ, but that rounding alone can change altogether


def outcome_of(run):
    """What `run` gives, or None after a bounds error."""
    try:
        return run()
    except TkError as error:
        if error.status != BOUNDS:
            raise
        return None


def distance(a, b):
    """Infinite between integers that differ, and between a float and what is not its like."""
    with np.errstate(all="ignore"):
        same = (a == b) | ((a != a) & (b != b))
        apart = np.abs(a - b) if a.dtype.kind == "f" else np.inf
        return np.where(same, 0, np.nan_to_num(apart, nan=np.inf, posinf=np.inf))


class Comparison:
    """Of the elements of one written tensor."""

    def __init__(self, array, expected, found, rounds):
        self.array = array
        self.expected, self.found = array.numbers(expected), array.numbers(found)
        self.error = distance(self.expected, self.found)
        self.allowed = np.zeros(self.error.shape)
        if rounds and (type_ := array.tensor.type) in LAST_PLACE:
            size = np.nan_to_num(np.abs(self.expected), posinf=0)
            self.allowed = size * LAST_PLACE[type_] + TINY[type_]
        self.slack = self.allowed

    def widen(self, memory):
        moved = distance(self.expected, self.array.numbers(memory))
        self.allowed = np.maximum(self.allowed, self.slack + 2 * moved)

    def wrong(self):
        return np.flatnonzero(self.error > self.allowed)

    def describe(self, case):
        name, wrong = case.spelling(self.array.tensor.name), self.wrong()
        lines = [f"{wrong.size} of the {self.error.size} elements of {name} are wrong:"]
        for at in wrong[:4]:
            place = [int(each) for each in np.unravel_index(at, self.array.shape)]
            lines.append(
                f"{name}{place} is {self.found[at]}, not {self.expected[at]}"
                f" within {self.allowed[at]:.2g}"
            )
        return "\n".join(lines)


def judge(library, case, arrays, expected, found):
    def jittered():
        for seed in range(JITTERS):
            with Kernel(library, case, arrays, seed) as kernel:
                yield outcome_of(kernel.evaluate)

    if expected is None or found is None:
        if expected is found or any((each is None) == (found is None) for each in jittered()):
            return Outcome("bounds error")
        return Outcome("a false bounds error" if expected else "a missed bounds error", True)
    for array, memory in zip(arrays, found, strict=True):
        if not array.is_intact(memory):
            return Outcome("a stray write", True, f"in {case.spelling(array.tensor.name)}")
    rounds = "jitter(" in case.source(jitter=0).partition("kernel ")[2] or case.functions
    comparisons = {
        at: Comparison(array, expected[at], found[at], rounds)
        for at, array in enumerate(arrays)
        if array.is_written
    }
    samples = jittered()
    while wrong := [each for each in comparisons.values() if each.wrong().size]:
        if (memories := next(samples, "none left")) == "none left":
            return Outcome("a wrong answer", True, wrong[0].describe(case))
        for at, comparison in comparisons.items() if memories else ():
            comparison.widen(memories[at])
    errors = np.concatenate([each.error for each in comparisons.values()])
    allowed = np.concatenate([each.allowed for each in comparisons.values()])
    return Outcome(
        "within rounding" if errors.any() else "same bits",
        elements=errors.size,
        unsettled=int(np.count_nonzero((errors > 0) & np.isinf(allowed))),
    )


def judge_bad_gathers(library, case, arrays, found):
    """A float that a bad gather gives is NaN. All else is unspecified after a bounds error."""
    if any(0 in array.shape for array in arrays):  # then no data is needed to lead a read outside
        return Outcome("bounds error")
    padded = replace(case, pads_gathers=True)
    with Kernel(library, padded, arrays) as kernel:
        expected = outcome_of(kernel.evaluate)
    if expected is None:  # some other access is outside too
        return Outcome("bounds error")
    for at, array in enumerate(arrays):
        comparison = Comparison(array, expected[at], found[at], rounds=False)
        comparison.allowed = np.where(np.isnan(comparison.expected), 0, np.inf)
        if array.is_written and comparison.wrong().size:
            return Outcome("a bad gather that is not NaN", True, comparison.describe(case))
    return Outcome("bounds error with NaN")


def changed_by_call(library, case, arrays, called):
    """On the evaluator, a call gives what its callee does, unless that has a bounds error."""
    with Kernel(library, replace(case, is_called=False), arrays) as kernel:
        plain = outcome_of(kernel.evaluate)
    if plain is None or (called and all(map(np.array_equal, plain, called))):
        return None
    return Outcome("a call that changes the answer", True)


def launch_twice(kernel, device):
    """On the shim, the threads run forwards and then backwards."""
    for order in "01":
        os.environ["TKC_SHIM_REVERSE"] = order
        yield outcome_of(lambda: kernel.launch(device))


def run_case(library, case, margin, times_nvrtc=False):
    # With no free scratch, even small programs work in slices.
    os.environ["TKC_SCRATCH_MB"] = "0" if case.seed % 5 == 4 else ""
    arrays = [Array(case, tensor, margin) for tensor in case.parameters()]
    try:
        with Kernel(library, case, arrays) as kernel:
            expected = outcome_of(kernel.evaluate)
            if case.is_called and (difference := changed_by_call(library, case, arrays, expected)):
                return difference
            first, second = launch_twice(kernel, case.seed % library.devices())
            report = outcome_of(kernel.report) or ""
            outcome = judge(library, case, arrays, expected, first)
            repeats = len(first or ()) == len(second or ())
            repeats = repeats and all(map(np.array_equal, first or (), second or ()))
            if not outcome.failed and not repeats:
                outcome = judge(library, case, arrays, expected, second)
                may_vary = "+=" in case.source() or "by atomics" in report
                if not outcome.failed and not may_vary:
                    outcome = Outcome("different bits on a second run", True)
            if not outcome.failed and expected is second is None and kernel.launched:
                outcome = judge_bad_gathers(library, case, arrays, kernel.launched)
            if times_nvrtc and not outcome.failed and (details := too_slow(kernel.launch_seconds)):
                outcome = Outcome("a slow compilation", True, details)
            outcome.report = report
            if outcome.failed and report:
                outcome.cuda = kernel.emit(CUDA, "").decode()
            return outcome
    except TkError as error:
        return Outcome(f"an error from {error.function}", True, str(error))


def plan_case(library, case, arch, times_nvrtc):
    """Judges the plan, and launches nothing."""
    try:
        with Kernel(library, case, [Array(case, each) for each in case.parameters()]) as kernel:
            outcome = Outcome("planned")
            if details := slower_than_unfused(kernel, arch):
                outcome = Outcome("a plan slower than the unfused one", True, details)
            elif details := times_nvrtc and slow_to_compile(kernel, arch):
                outcome = Outcome("a slow compilation", True, details)
            if outcome.failed or times_nvrtc:
                outcome.report, outcome.cuda = (kernel.emit(k, arch).decode() for k in (PLAN, CUDA))
            return outcome
    except TkError as error:
        if error.status == BOUNDS:  # the sizes alone show it
            return Outcome("bounds error")
        return Outcome(f"an error from {error.function}", True, str(error))
