"""Batches of small problems, with loops and without, checked against the evaluator."""

import shutil
from pathlib import Path

import pytest
from harness import TKC, run, shim_environment
from planned_cases import cases

KERNELS = Path(__file__).with_name("chains.tk")
H100 = shim_environment(arch=90, multiprocessors=132)

# The kernel, its sizes, and words of its plan. These are small enough for the shim.
SMALL = [
    ("kalman", "B=150 N=6", "chain, 8 threads to a part, state in registers and shared memory"),
    ("gates", "N=1024", "launch 3: chain, 1 thread to a part, state in registers"),
    ("cholesky", "E=f64 B=140 N=20", "20 threads to a part"),
    ("cholesky", "E=f64 B=2 N=80", "scratch: 0 bytes"),
    ("tally", "B=3 N=5000", "launch 1: loop, 1024 threads to a part"),
    ("sweep_out", "B=3 N=12", "launch 1: loop"),
    ("crout", "B=70 N=5", "triangles written out"),
    ("align", "B=2 M=40 N=50", "by diagonals"),
]

LARGE = [
    ("kalman", "B=100001 N=3", "chain, 1 thread to a part, state in registers, slices on chip"),
    ("kalman", "B=20000 N=12", "scratch: 0 bytes"),
    ("smooth", "N=3000 E=130 P=6", "launch 2: chain"),
    ("smooth", "N=300000 E=9000 P=5", "chain, 5 threads to a part"),
    ("sandwich", "B=3001 N=20", "chain, 20 threads to a part"),
    ("gate", "N=4194304 q=0 r=13", "scratch: 0 bytes"),
    ("cholesky", "E=f32 B=100001 N=3", "in registers, slices on chip, triangles written out"),
    ("cholesky", "E=f64 B=300 N=80", "80 threads to a part, state in shared memory"),
    ("substitute", "B=3000 N=40 R=32", "slices on chip, triangles written out"),
    ("crout", "B=100001 N=5", "1 thread to a part, state in registers, slices on chip"),
    ("align", "B=20 M=700 N=300", "memory, by diagonals"),
]


def options(kernel, sizes):
    return [KERNELS, "-k", kernel, *(f"-D{size}" for size in sizes.split())]


@cases(SMALL + LARGE)
def test_plan(tkc, kernel, sizes, words):
    assert words in tkc(*options(kernel, sizes), "--gpu", "h100", "--emit", "plan").stdout


@cases(SMALL)
def test_on_the_shim(shim, kernel, sizes, words):
    shim.run(*options(kernel, sizes), "--random", "--verify", env=H100)


@cases(SMALL + LARGE)
def test_on_a_gpu(gpu, kernel, sizes, words):
    gpu.run(*options(kernel, sizes), "--random", "--verify")


@cases([*SMALL[:3], LARGE[0], LARGE[3]])
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_sanitizer_is_clean(gpu, tool, kernel, sizes, words):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("there is no compute-sanitizer")
    command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "9", TKC, "run"]
    run(*command, *options(kernel, sizes), "--random", "--device", "cuda")


GATHERED = """kernel k(x: f32[V], ids: i32[2, M, K], w: f32[N, M], on: bool[N], rows: i32)
    -> (y: f32[N], z: f32[N]) {{
  let h[s, m] = sum[k](x[ids[s, m, k]])
  y[n] = sum[m](h[0, m] * w[n, m])
  z[n] = {}
}}"""


@pytest.mark.parametrize(
    ("reader", "is_all_needed"),
    [
        ("max[s, m](h[s, m] * w[n, m])", True),
        ("max[m](h[1, m] * w[n, m])", True),
        ("max[m](h[1, m // 2] * w[n, m])", False),
        ("on[n] ? max[m](h[1, m] * w[n, m]) : 0", False),
        ("max[m < M - 1](h[1, m] * w[n, m])", False),
        ("max[r < rows, m](h[1, m] * w[n, m] * r)", False),
    ],
)
def test_a_let_passes_on_its_faults_unless_all_of_it_is_needed(tkc, reader, is_all_needed):
    sizes = ["-DV=100000", "-DM=4096", "-DK=512", "-DN=4096"]
    stages = tkc("-", *sizes, "--gpu=h100", "--emit=stages", input=GATHERED.format(reader)).stdout
    assert "h@" in stages and ("h_fault" not in stages) == is_all_needed


def test_only_pivots_are_copied_before_they_are_replaced(tkc):
    code = tkc(*options("sweep_out", "B=300 N=48"), "--gpu", "h100").stdout
    assert "a_pivot" in code and "a_before" not in code and "a_new" not in code
