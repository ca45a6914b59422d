"""Rows whose lengths come from data, checked against the evaluator."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from harness import TKC, shim_environment

KERNELS = Path(__file__).with_name("ragged.tk")
SMALL_GPU = shim_environment(arch=90, multiprocessors=1)


def skewed(random, rows, terms):
    """A few rows hold most of the terms, and many are empty."""
    ends = (random.permutation(np.arange(1, rows + 1) ** -1.5).cumsum() * terms / 2.62).astype(int)
    return np.r_[0, ends[:-1]], ends


def crowded(random, rows, terms):
    """The first warp has many rows that are not quite long."""
    ends = np.where(np.arange(rows) < 32, min(terms // 40, 500), 1).cumsum()
    return np.r_[0, ends[:-1]], ends


def shuffled(random, rows, terms):
    """The rows are in no order, and some end before they start."""
    low, end = random.permutation(np.transpose(skewed(random, rows, terms))).T
    return low, np.where(end - low == 2, low // 2, end)


def overlapping(random, rows, terms):
    """Some rows cover nearly everything, which is more than the lists of parts have room for."""
    low, end = skewed(random, rows, terms)
    low[:12], end[:12] = np.arange(min(rows, 12)), terms
    return low, end


SCALARS = {"R": 300, "Z": 70001}
FEATURES = {"R": 101, "Z": 4001}

# The kernel, its sizes, and how many launches it takes.
CASES = {
    "sparse": ("sparse", {**SCALARS, "C": 99}, 4),
    "bag": ("weighted_bag", {**FEATURES, "C": 99, "D": 24}, 4),
    "wide_bag": ("weighted_bag", {**FEATURES, "C": 99, "D": 301}, 4),
    "softmax": ("softmax", {**FEATURES, "D": 20}, 5),
    "spread": ("spread", SCALARS, 6),
    "first_best": ("first_best", SCALARS, 4),
    "accumulate": ("accumulate", SCALARS, 4),
    "owners": ("owners", SCALARS, 4),
    "by_length": ("by_length", SCALARS, 4),
    "best_score": ("best_score", {**SCALARS, "C": 99, "D": 17}, 4),
    "relax": ("relax", {"R": 300, "Z": 400_001}, 5),
    "padded": ("padded", SCALARS, 4),
}
SCANS = {
    "colours": ("composite", {"R": 70, "Z": 900, "D": 3}),
    "features": ("composite", {"R": 70, "Z": 900, "D": 24}),
    "warps_of_features": ("composite", {"R": 9, "Z": 200, "D": 256}),
    "running": ("running", {"R": 70, "Z": 1500}),
    "long_colours": ("composite", {"R": 3, "Z": 3501, "D": 3}),
    "long_running": ("running", {"R": 3, "Z": 3501}),
}
NEIGHBOURS = {"R": 40001, "Z": 21, "C": 99}


def arguments(folder, kernel, sizes, ranges):
    """Saves the ranges and the subscripts, and leaves the rest to --random."""
    random = np.random.default_rng(0)
    signature = KERNELS.read_text().split(f"kernel {kernel}")[1].split("{")[0]
    low, end = ranges(random, sizes["R"], sizes["Z"])
    bound = np.int64 if "low: i64" in signature else np.int32
    inputs = {"low": low.astype(bound), "end": end.astype(bound)}
    if "ids:" in signature:
        shape = (sizes["R"], sizes["Z"]) if "ids: i32[R" in signature else sizes["Z"]
        inputs["ids"] = random.integers(99, size=shape, dtype=np.int32)
    for name, values in inputs.items():
        np.save(folder / f"{name}.npy", values)
    given = [f"{name}={folder / name}.npy" for name in inputs]
    return [KERNELS, "-k", kernel, *(f"-D{k}={v}" for k, v in sizes.items()), *given, "--random"]


def results(device, given, folder, **more):
    device.run(*given, "-o", folder, **more)
    return {path.stem: np.load(path) for path in (device.tkc.folder / folder).iterdir()}


def expect_the_evaluators(cpu, outputs, given):
    for name, right in results(cpu, given, "right").items():
        tolerance = 1e-4 if right.dtype.kind == "f" else 0
        typical = np.sqrt(np.mean(np.square(right[np.isfinite(right)], dtype=np.float64)))
        np.testing.assert_allclose(outputs[name], right, tolerance, tolerance * typical)


def plan_of(tkc, kernel, sizes):
    defined = [f"-D{k}={v}" for k, v in sizes.items()]
    return tkc("compile", KERNELS, "-k", kernel, *defined, "--gpu", "h100", "--emit", "plan").stdout


@pytest.mark.parametrize("case", CASES)
def test_long_rows_are_taken_in_parts_and_no_check_has_a_launch(tkc, case):
    kernel, sizes, launches = CASES[case]
    plan = plan_of(tkc, kernel, sizes)
    assert "long rows are taken in parts" in plan
    assert plan.count("launch ") == launches


def test_padded_lists_take_one_launch(tkc):
    plan = plan_of(tkc, "neighbours", NEIGHBOURS)
    assert "launch 1: ragged" in plan and "launch 2" not in plan


@pytest.mark.parametrize(
    ("case", "ranges"),
    [
        ("sparse", crowded),
        ("bag", shuffled),
        ("softmax", skewed),
        ("first_best", skewed),
        ("padded", skewed),
        ("best_score", crowded),
        ("by_length", shuffled),
    ],
)
def test_on_the_shim(shim, cpu, case, ranges):
    given = arguments(shim.tkc.folder, *CASES[case][:2], ranges)
    expect_the_evaluators(cpu, results(shim, given, "out", env=SMALL_GPU), given)


@pytest.mark.parametrize("ranges", [skewed, crowded, shuffled, overlapping])
@pytest.mark.parametrize("case", CASES)
def test_on_a_gpu_with_the_same_bits_each_time(gpu, cpu, case, ranges):
    given = arguments(gpu.tkc.folder, *CASES[case][:2], ranges)
    first, second = (results(gpu, given, it) for it in ("first", "second"))
    expect_the_evaluators(cpu, first, given)
    if case != "softmax" or ranges is not overlapping:  # where sums meet in one element
        assert all(first[name].tobytes() == second[name].tobytes() for name in first)


@pytest.mark.parametrize("case", SCANS)
def test_running_sums_take_linear_work(tkc, case):
    assert ", scanned" in plan_of(tkc, *SCANS[case])


@pytest.mark.parametrize(
    ("device", "case", "ranges"),
    [
        ("shim", "colours", shuffled),
        ("shim", "long_running", skewed),
        *(("gpu", case, ranges) for case in SCANS for ranges in (shuffled, overlapping)),
    ],
    indirect=["device"],
)
def test_running_sums(device, cpu, case, ranges):
    given = arguments(device.tkc.folder, *SCANS[case], ranges)
    got = results(device, given, "out", env=SMALL_GPU if device.name == "shim" else {})
    expect_the_evaluators(cpu, got, given)


def test_padded_lists_on_a_gpu(gpu, cpu):
    def lengths(random, rows, terms):
        return np.zeros(rows), random.integers(-1, terms + 1, rows)

    given = arguments(gpu.tkc.folder, "neighbours", NEIGHBOURS, lengths)
    expect_the_evaluators(cpu, results(gpu, given, "out"), given)


@pytest.mark.parametrize("device", ["shim", "gpu"], indirect=True)
@pytest.mark.parametrize("fault", ["range", "short row", "long row"])
def test_a_read_outside_its_tensor_is_reported(device, fault):
    kernel, sizes, _ = CASES["bag"]
    given = arguments(device.tkc.folder, kernel, sizes, skewed)
    low, end, ids = (np.load(device.tkc.folder / f"{name}.npy") for name in ("low", "end", "ids"))
    if fault == "range":
        end[-1] = sizes["Z"] + 1
    else:
        ids[end[np.argmax(end - low if fault == "long row" else end - low == 2)] - 1] = sizes["C"]
    np.save(device.tkc.folder / "end.npy", end)
    np.save(device.tkc.folder / "ids.npy", ids)
    done = device.run(*given, status=None, env=SMALL_GPU if device.name == "shim" else {})
    assert done.returncode != 0
    assert ("outside 'x'" in done.stderr) == (fault != "range") and "falls outside" in done.stderr


@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
@pytest.mark.parametrize(("case", "ranges"), [("softmax", skewed), ("sparse", overlapping)])
def test_sanitizer_is_clean(gpu, tool, case, ranges):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("there is no compute-sanitizer")
    command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "9", TKC, "run"]
    command += [*arguments(gpu.tkc.folder, *CASES[case][:2], ranges), "--device", "cuda"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
