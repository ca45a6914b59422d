"""Short axes and scatters, each reached by its shape and checked against the evaluator."""

import shutil
import subprocess
from pathlib import Path

import pytest
from harness import TKC, shim_environment

KERNELS = Path(__file__).with_name("irregular.tk")
SMALL_GPU = shim_environment(arch=90, multiprocessors=2)

# The kernel, its sizes, and words that its CUDA must hold.
SMALL = [
    ("luma_chroma", {"H": 9, "W": 112}, "interleaved map, 48 points"),
    ("luma_chroma", {"H": 7, "W": 101}, "interleaved map"),
    ("swap_and_scale", {"N": 1000}, "tk::load_window<0, 24, 8>"),
    ("cross", {"N": 1001}, "interleaved map, 12 points"),
    ("rotate", {"M": 37, "R": 24}, "y_out2"),
    ("odd_rows", {"M": 13, "N": 4099}, "map by rows"),
    ("runs", {"N": 3001, "B": 100_000}, "tk::combined_atomic"),
    ("compose", {"N": 1004}, "interleaved map, 36 points"),
    ("deposit", {"N": 1001, "G": 301}, "scatter, 2 points"),
]
LARGE = [
    ("relax", {"N": 1_000_000}, "map"),
    ("bins", {"N": 8_000_000, "B": 16384}, "Tally<int, 16384, 1, 1,"),
    ("bins", {"N": 8_000_000, "B": 70001}, "each in 2 slices"),
    ("runs", {"N": 2_000_000, "B": 999_999}, "HashedTally"),
    ("extremes", {"N": 2_000_000, "B": 999_999}, "HashedTally"),
    ("extremes", {"N": 8_000_000, "B": 9001}, "add<true>"),
]


def cases(listed):
    names = ["-".join([kernel, *map(str, sizes.values())]) for kernel, sizes, _ in listed]
    return pytest.mark.parametrize(("kernel", "sizes", "words"), listed, ids=names)


def options(kernel, sizes):
    return [KERNELS, "-k", kernel, *(f"-D{name}={value}" for name, value in sizes.items())]


@cases(SMALL + LARGE)
def test_plan(tkc, kernel, sizes, words):
    assert words in tkc("compile", *options(kernel, sizes), "--gpu", "h100").stdout


def test_planes_that_share_sums_take_one_launch(tkc):
    plan = tkc("compile", *options("relax", {"N": 1_000_000}), "--emit", "plan").stdout
    assert "launch 2" not in plan


@cases(SMALL)
def test_on_the_shim(shim, kernel, sizes, words):
    shim.run(*options(kernel, sizes), "--random", "--verify", env=SMALL_GPU)


@pytest.mark.parametrize(
    ("sizes", "words"),
    [({"N": 80001, "B": 70001}, "each in 2 slices"), ({"N": 20001, "B": 999_999}, "HashedTally")],
)
def test_large_targets_on_the_shim(shim, sizes, words):
    given = options("bins", sizes)
    assert words in shim.tkc("compile", *given, env=SMALL_GPU).stdout
    shim.run(*given, "--random", "--verify", env=SMALL_GPU)


@cases(SMALL + LARGE)
def test_on_a_gpu(gpu, kernel, sizes, words):
    gpu.run(*options(kernel, sizes), "--random", "--verify")


@cases([SMALL[1], SMALL[5], SMALL[6], LARGE[2]])
@pytest.mark.parametrize("tool", ["memcheck", "synccheck"])
def test_sanitizer_is_clean(gpu, tool, kernel, sizes, words):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("there is no compute-sanitizer")
    command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "9", TKC, "run"]
    command += [*options(kernel, sizes), "--random", "--device", "cuda"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
