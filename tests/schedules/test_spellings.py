"""Natural spellings that a literal reading would run slowly: their plans, and their values."""

import re
from pathlib import Path

import pytest
from harness import shim_environment

KERNELS = Path(__file__).with_name("spellings.tk")
SMALL_GPU = shim_environment(arch=90, multiprocessors=2)

# The kernel, its sizes, and words that its plan must hold.
SMALL = [
    ("widened_late", "N=100", "stores y"),
    ("best_beams", "B=2 W=3 V=700", "team selection"),
    ("two_of_four", "M=9 N=64", "scratch: 0 bytes"),
    ("scaled_columns", "G=32 M=64 N=136", "stores s, q"),
    ("scaled_and_turned", "T=f8e4m3 G=32 M=96 N=136", "stores s, q"),
    ("scaled_squares", "G=16 M=32 N=48", "stores s, q"),
    ("totals_of_each_batch", "B=3 T=90 D=520", "partial_sum (scratch [15, 520])"),
    ("totals_of_each_channel", "B=41 C=5 H=20 W=24", "dx, partial_sum (scratch [30, 480])"),
    ("totals_of_each_batch", "B=3 T=203 D=72", "partial_sum (scratch [126, 72])"),
    ("totals_of_each_channel", "B=301 C=4 H=1 W=128", "dx, partial_sum (scratch [128, 128])"),
    ("nearest_codes", "N=8000", "launch 1: map"),
    ("replaced_and_read", "N=300", "stores z"),
    ("spread_rows", "T=30 R=41 D=72", "y_shared"),
]
LARGE = [
    ("orthogonalise", "M=128 N=512", "product by wgmma"),
    ("two_of_four", "M=128 N=1024", "scratch: 0 bytes"),
    ("scaled_and_turned", "T=f8e4m3 G=128 M=1024 N=2056", "16 threads to a row, 64 points"),
    ("scaled_and_turned", "T=bf16 G=16 M=1024 N=2056", "stores s, q"),
    ("scaled_squares", "G=128 M=1024 N=2048", "stores s, q"),
    ("totals_of_each_batch", "B=7 T=700 D=1152", "partial_sum (scratch [658, 1152])"),
    ("totals_of_each_channel", "B=9 C=300 H=40 W=48", "dx, partial_sum (scratch [300, 1920])"),
    ("totals_of_each_batch", "B=4 T=9001 D=128", "partial_sum (scratch [8448, 128])"),
    ("scales_transposed", "M=2048 N=2048", "stores s, q"),
    ("grouped_gate", "T=8192", "launch 1: row"),
    ("spread_rows", "T=3000 R=4099 D=512", "y_shared"),
]
PLANNED = [
    ("nearest_codes", "N=400000", "launch 1: map"),
    ("best_beams", "B=16 W=4 V=128000", "statistic (scratch [16, 4])"),
    ("repeated_edges", "B=16 T=4096 C=256 O=256", "x_padded (scratch [16, 4102, 256])"),
    ("biased_attention", "H=4096 S=49 D=32", "launch 1: fused attention"),
    ("best_products", "M=2048 N=256 L=180 D=128", "scratch: 0 bytes"),
    ("joint_weights", "T=200 U=50 D=256 V=512", "product by wgmma"),
]


def cases(listed):
    names = [f"{kernel}-{sizes.replace(' ', '-')}" for kernel, sizes, _ in listed]
    return pytest.mark.parametrize(("kernel", "sizes", "words"), listed, ids=names)


def options(kernel, sizes):
    return [KERNELS, "-k", kernel, *(f"-D{size}" for size in sizes.split())]


@cases(LARGE + PLANNED)
def test_plan(tkc, kernel, sizes, words):
    plan = tkc("compile", *options(kernel, sizes), "--gpu=h100", "--emit=plan").stdout
    assert words in plan and "no tensor cores" not in plan


def test_zeros_under_a_widened_scatter_are_not_stored(tkc):
    source = """kernel k(x: bf16[9000], at: i64[9000]) -> (y: bf16[500]) {
      y[r] = 0
      y[at[t]] += x[t] for t }"""
    assert len(re.findall(r"stores y[,\n]", tkc("-", "--emit=plan", input=source).stdout)) == 1


@cases(SMALL)
def test_on_the_shim(shim, kernel, sizes, words):
    plan = shim.tkc("compile", *options(kernel, sizes), "--emit=plan", env=SMALL_GPU).stdout
    assert words in plan
    shim.run(*options(kernel, sizes), "--random", "--verify", env=SMALL_GPU)


@cases(SMALL + LARGE)
def test_on_a_gpu(gpu, kernel, sizes, words):
    gpu.run(*options(kernel, sizes), "--random", "--verify")
