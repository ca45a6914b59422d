"""Linear attention that is written as a step, and runs in chunks on the tensor cores."""

import shutil
from pathlib import Path

import pytest
from harness import TKC, run, shim_environment

KERNELS = Path(__file__).with_name("chunks.tk")
WORDS = "loop on tensor cores"

SMALL = [
    ("vector_gate", "B=1 T=150 H=1 K=71 V=17"),
    ("delta_rule", "B=1 T=160 H=1 K=44 V=16 G=1"),
    ("spoiled", "T=200 K=64 V=24"),
]
LARGE = [
    ("scalar_gate", "B=2 T=128 H=1 K=128 V=72"),
    ("scalar_gate", "B=1 T=1000 H=1 K=16 V=40"),
    ("vector_gate", "B=1 T=257 H=1 K=256 V=16"),
    ("delta_rule", "B=2 T=147 H=1 K=128 V=16 G=128"),
    ("delta_rule", "B=1 T=96 H=1 K=256 V=16 G=1"),
    ("delta_rule", "B=1 T=100 H=1 K=200 V=9 G=200"),
    ("bonus", "H=2 T=200 K=64 V=16"),
    ("shared_keys", "T=160 H=2 K=64 V=32"),
]


def cases(rows):
    return pytest.mark.parametrize(("kernel", "sizes"), rows, ids=map(" ".join, rows))


def options(kernel, sizes):
    return [KERNELS, "-k", kernel, *(f"-D{size}" for size in sizes.split())]


def check(device, kernel, sizes, **more):
    """Operands and the state are each rounded to bf16 on the way, which `--verify` allows for."""
    tolerance = ["--tolerance", "8e-3"] if kernel == "spoiled" else []  # its sums are exact
    device.run(*options(kernel, sizes), "--random", "--verify", *tolerance, **more)


@cases(SMALL + LARGE)
def test_plan(tkc, kernel, sizes):
    assert WORDS in tkc(*options(kernel, sizes), "--gpu", "h100", "--emit", "plan").stdout


@cases(SMALL)
def test_on_the_shim(shim, kernel, sizes):
    check(shim, kernel, sizes, env=shim_environment(arch=90, multiprocessors=132))


@cases(SMALL + LARGE)
def test_on_a_gpu(gpu, kernel, sizes):
    check(gpu, kernel, sizes)


@cases(SMALL)
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_sanitizer_is_clean(gpu, tool, kernel, sizes):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("there is no compute-sanitizer")
    command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "9", TKC, "run"]
    run(*command, *options(kernel, sizes), "--random", "--device", "cuda")


STEP = """
kernel k(q: bf16[T, 64], k: bf16[T, 64], v: bf16[T, 64], g: f32[T, 64]) -> (o: bf16[T, 64]) {
  let s[i < 64, j < 64] = 0.0
  for t < 4096 {
    s[i, j] = g[t, i] * s[i, j] + k[t, i] * v[t, j]
    o[t, j] = sum[i](q[t, i] * s[i, j])
  }
}""".replace("T", "4096")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("", ""),
        ("q: bf16", "q: f32"),
        ("k: bf16", "k: f16"),
        ("v: bf16", "v: f32"),
        ("o: bf16", "o: f32"),
        ("g[t, i] *", "g[t, j] *"),
        ("g[t, i] * s[i, j]", "g[t, i] * s[j, i]"),
        ("g[t, i] * s[i, j]", "tanh(s[i, j])"),
        ("g[t, i] * s[i, j]", "(g[t, 0] > 0 ? s[i, j] : 0)"),
        ("k[t, i] * v[t, j]", "k[t, i] + v[t, j]"),
        ("v[t, j]", "pad(o[t - 1, j], 0)"),
        ("sum[i]", "sum[i < 63]"),
        ("sum[i]", "max[i]"),
    ],
)
def test_other_loops_take_a_step_at_a_time(tkc, old, new):
    source = STEP.replace(old, new).replace("  for t", "  o[t, j] = 0\n  for t")
    plan = tkc("-", "--gpu", "h100", "--emit", "plan", input=source).stdout
    assert (WORDS in plan) == (old == new)
