"""Natural spellings that a literal reading would run slowly: their plans, and their values."""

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
]
LARGE = [
    ("orthogonalise", "M=256 N=512", "product by wgmma"),
    ("best_beams", "B=16 W=4 V=128000", "statistic (scratch [16, 4])"),
    ("two_of_four", "M=1024 N=4096", "scratch: 0 bytes"),
]
PLANNED = [("biased_attention", "H=4096 S=49 D=32", "launch 1: fused attention")]


def cases(listed):
    names = [f"{kernel}-{sizes.replace(' ', '-')}" for kernel, sizes, _ in listed]
    return pytest.mark.parametrize(("kernel", "sizes", "words"), listed, ids=names)


def options(kernel, sizes):
    return [KERNELS, "-k", kernel, *(f"-D{size}" for size in sizes.split())]


@cases(SMALL + LARGE + PLANNED)
def test_plan(tkc, kernel, sizes, words):
    plan = tkc("compile", *options(kernel, sizes), "--gpu=h100", "--emit=plan").stdout
    assert words in plan and "no tensor cores" not in plan


@cases(SMALL)
def test_on_the_shim(shim, kernel, sizes, words):
    shim.run(*options(kernel, sizes), "--random", "--verify", env=SMALL_GPU)


@cases(SMALL + LARGE)
def test_on_a_gpu(gpu, kernel, sizes, words):
    gpu.run(*options(kernel, sizes), "--random", "--verify")
