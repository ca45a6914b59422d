"""Each way to run a loop, checked against the evaluator."""

import json
import shutil
from pathlib import Path

import pytest
from harness import SHIM, TKC, run, shim_environment
from planned_cases import cases

KERNELS = Path(__file__).with_name("loops.tk")
H100 = shim_environment(arch=90, multiprocessors=132)

# The kernel, its sizes, and words of its plan. These are small enough for the shim.
SMALL = [
    ("leaky", "E=f16 B=70 T=150", "1 thread to a part, state in registers, chunks of"),
    ("gated", "E=bf16 B=1 T=700 D=5", "loop as a scan"),
    ("biquad", "C=2 T=70000", "segments"),
    ("delta", "B=2 T=37 K=32 V=24", "threads to a part, state in registers, chunks of"),
    ("viterbi", "B=3 T=20 C=16", "state in registers and shared memory"),
    ("tridiagonal", "E=f32 K=300 P=40", "memory, chunks of"),
    ("ragged", "R=50 Z=300", "1 thread to a part"),
    ("statistics", "B=140 T=12 D=8", "runs the loop over t\n"),
    ("tally", "T=9 N=37", "1 thread to a part, state in memory, chunks of"),
    ("diffuse", "M=300 N=200", "all blocks in step"),
    ("heat", "M=200 N=300 steps=7", "are repeated for the loop over t"),
]

LARGE = [
    ("gated", "E=bf16 B=8 T=77 D=2048", "1 thread to a part"),
    ("gated", "E=f64 B=3 T=5000 D=7", "loop as a scan"),
    ("gated", "E=f32 B=1000 T=5 D=512", "1 thread to a part, state in registers\n"),
    ("returns", "B=400 T=5001", "loop as a scan"),
    ("returns", "B=1 T=600001", "segments"),
    ("selective", "B=2 D=300 T=200 N=16", "threads to a part"),
    ("delta", "B=6 T=35 K=128 V=64", "state in registers, chunks of"),
    ("rnn", "B=150 T=10 I=20 H=100", "state in registers and shared memory"),
    ("lstm", "E=f32 T=9 B=140 H=32", "state in registers and shared memory"),
    ("lstm", "E=f32 T=20 B=3 H=128", "stores w_turned"),
    ("lstm", "E=bf16 T=3 B=2 H=512", "product by"),
    ("balance", "B=100000 N=3", "1 thread to a part, state in registers"),
    ("balance", "B=300 N=24", "threads to a part"),
    ("tridiagonal", "E=f64 K=4 P=150001", "1 thread to a part, state in registers\n"),
    ("edit_distance", "B=3000 M=4 N=50", "shared memory"),
    ("warping", "B=700 M=2 N=1300", "memory, chunks of"),
    ("warping", "B=70 M=100 N=130", "by diagonals"),
    ("sweep", "M=40 N=3000", "loop as a scan"),
    ("orbits", "steps=3 B=200 N=40", "shared memory"),
    ("descent", "N=900", "i64(min(steps, 6) + 2) passes"),
    ("eliminate", "B=500 N=12", "state in shared memory"),
    ("eliminate", "B=1 N=140", "scratch: 0 bytes"),
    ("diffuse", "M=500 N=601", "all blocks in step"),
]


def options(kernel, sizes):
    return [KERNELS, "-k", kernel, *(f"-D{size}" for size in sizes.split())]


def emit(tkc, kind, kernel, sizes):
    return tkc("compile", *options(kernel, sizes), "--gpu", "h100", "--emit", kind).stdout


@cases(SMALL + LARGE)
def test_plan(tkc, kernel, sizes, words):
    assert words in emit(tkc, "plan", kernel, sizes)


@cases(SMALL)
def test_on_the_shim(shim, kernel, sizes, words):
    shim.run(*options(kernel, sizes), "--random", "--verify", env=H100)


@cases(SMALL + LARGE)
def test_on_a_gpu(gpu, kernel, sizes, words):
    gpu.run(*options(kernel, sizes), "--random", "--verify")


@cases(SMALL)
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_sanitizer_is_clean(gpu, tool, kernel, sizes, words):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("there is no compute-sanitizer")
    command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "9", TKC, "run"]
    run(*command, *options(kernel, sizes), "--random", "--device", "cuda")


@pytest.mark.parametrize(
    ("kernel", "sizes"), [("heat", "M=2048 N=2048 steps={}"), ("leaky", "E=f32 B=4096 T={}")]
)
def test_code_does_not_grow_with_the_count(tkc, kernel, sizes):
    few, many = (emit(tkc, "cuda", kernel, sizes.format(n)) for n in (1 << 10, 1 << 18))
    assert many.count("\n") == few.count("\n")


def test_passes_swap_their_buffers(tkc):
    plan = json.loads(emit(tkc, "json", "heat", "M=4096 N=4096 steps=64"))["kernels"][0]
    first = plan["launches"][0]
    assert first["loop_launches"] * first["loop_passes"] <= 64
    assert plan["scratch_bytes"] == 4096 * 4096 * 4


NESTED = """kernel k(inout u: i32[N], rounds: i32) {
  for a < 2 * rounds { for b <= a { u[i] = 2 * pad(u[i - 1], 0) + 10 * a + b + 1 } } }"""
MAIN = """
#include "made.h"
#include <stdio.h>
int cuInit(unsigned), cuDevicePrimaryCtxRetain(void **, int), cuCtxSetCurrent(void *);
int cuMemAlloc_v2(void *, size_t), cuMemcpyDtoH_v2(void *, const void *, size_t);
int main(void) {
  void *context, *scratch;
  made_module *module;
  int *u, first[3];
  if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) ||
      made_load(&module) || cuMemAlloc_v2(&u, 4 * 100000) ||
      cuMemAlloc_v2(&scratch, made_workspace_k(module)) ||
      made_launch_k(module, u, 1, scratch, 0, 0) || cuMemcpyDtoH_v2(first, u, sizeof first))
    return 1;
  printf("%d %d %d", first[0], first[1], first[2]);
}
"""


def test_c_launchers_repeat_nested_loops(tkc, tmp_path):
    given = ["-", "-DN=100000", "--arch=sm_80"]
    env = shim_environment(arch=80)
    assert "inner_loop" in tkc(*given, "--emit=json", input=NESTED, env=env).stdout
    tkc(*given, "--emit=c", "-o", "made", input=NESTED, env=env)
    (tmp_path / "main.c").write_text(MAIN)
    run("cc", "main.c", "made.c", f"-L{SHIM}", "-lcuda", cwd=tmp_path, env=env)
    assert run(tmp_path / "a.out", env=env).stdout == "12 34 38"


def test_a_rank_needs_bounds_that_the_host_knows(tkc):
    source = """kernel k(inout x: f32[N], count: i32[]) {
      for t < count { x[i] = max[j](x[j], i) - t } }"""
    said = tkc("-", "--gpu", "h100", input=source, status=1).stderr
    assert "'t' holds a rank" in said
