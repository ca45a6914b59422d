"""Classes of sizes, bounds, and sizes that become dynamic by themselves."""

import json
import re

import pytest
from harness import SHIM, run, shim_environment

LINEAR = """
kernel linear(x: bf16[M, K], w: bf16[N, K]) -> (y: bf16[M, N]) {
  y[m, n] = sum[k](x[m, k] * w[n, k])
}
"""
GRAM = "kernel gram(x: bf16[T, D]) -> (g: f32[D, D]) { g[i, j] = sum[t](x[t, i] * x[t, j]) }"


def first_launch(tkc, source, **sizes):
    words = [f"-D{name}={value}" for name, value in sizes.items()]
    return re.search(
        "launch 1: .*", tkc("-", "--gpu=h100", "--emit=plan", *words, input=source).stdout
    )[0]


@pytest.mark.parametrize("most", [16, 128, 1024])
def test_bounded_rows_get_the_tiles_of_their_largest_value(tkc, most):
    bounded = first_launch(tkc, LINEAR, M=f"1..{most}", K=4096, N=4096)
    assert bounded.split(", for ")[0] == first_launch(tkc, LINEAR, M=most, K=4096, N=4096)


def test_long_sum_of_bounded_length_is_split(tkc):
    plan = tkc("-", "--gpu=h100", "--emit=json", "-DT=1..1000000", "-DD=128", input=GRAM).stdout
    assert json.loads(plan)["kernels"][0]["estimated_us"] < 200


@pytest.mark.parametrize(
    ("bounds", "cause"), [("8..1", "bounds 8..1"), ("1..", "1..8192"), ("..", "1..8192")]
)
def test_wrong_bounds(tkc, bounds, cause):
    process = tkc("-", f"-DM={bounds}", input=LINEAR, status=None)
    assert process.returncode and cause in process.stderr


# The last element is outside its tensor only in the narrowest class.
TAIL = """
kernel tail(x: f32[N], at: i32) -> (y: f32) { y = sum[i](x[i]) + x[1] + x[at] }
"""
MAIN = """
#include "made.h"
#include <stdio.h>
int cuInit(unsigned), cuDevicePrimaryCtxRetain(void **, int), cuCtxSetCurrent(void *);
int cuMemAlloc_v2(void *, size_t), cuMemcpyHtoD_v2(void *, const void *, size_t);
int cuMemcpyDtoH_v2(void *, const void *, size_t);
static float ones[5000];
int main(void) {
  void *context, *x, *y, *fault, *workspace;
  made_module *module;
  for (int i = 0; i < 5000; i++) ones[i] = 1;
  if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) ||
      made_load(&module) || cuMemAlloc_v2(&x, sizeof ones) || cuMemAlloc_v2(&y, 4) ||
      cuMemAlloc_v2(&fault, 4) || cuMemcpyHtoD_v2(x, ones, sizeof ones) ||
      cuMemAlloc_v2(&workspace, made_workspace_tail(module, 5000) + 1))
    return 1;
  const int calls[][2] = {{3, 0}, {100, 0}, {5000, 0}, {1, 0}, {5000, -1}, {5001, 0}};
  for (int i = 0; i < 6; i++) {
    int number = 0;
    float sum;
    cuMemcpyHtoD_v2(fault, &number, 4);
    int error = made_launch_tail(module, x, calls[i][1], y, calls[i][0], workspace, fault, 0);
    cuMemcpyDtoH_v2(&sum, y, 4);
    cuMemcpyDtoH_v2(&number, fault, 4);
    if (error) puts("refused");
    else if (number) printf("%.24s\\n", made_fault_tail(module, number));
    else printf("%g\\n", sum);
  }
  return made_unload(module);
}
"""


def test_c_launchers_pick_a_variant_and_know_its_faults(tkc, tmp_path):
    env = shim_environment(arch=80)
    tkc("-", "--arch=sm_80", "--emit=c", "-DN=1..5000", "-o", "made", input=TAIL, env=env)
    assert (tmp_path / "made.c").read_text().count("if (variant ==") > 1
    (tmp_path / "main.c").write_text(MAIN)
    run("cc", "-Wall", "-Werror", "main.c", "made.c", f"-L{SHIM}", "-lcuda", cwd=tmp_path, env=env)
    printed = re.sub(r"<\w+>:2:(\d+).*", r"\1", run(tmp_path / "a.out", env=env).stdout)
    columns = [str(TAIL.splitlines()[1].index(it) + 1) for it in ("x[1]", "x[at]")]
    assert printed.split() == ["5", "102", "5002", *columns, "refused"]


@pytest.mark.parametrize(
    ("source", "sizes"),
    [
        (
            """kernel k(low: i32[2], high: i32[2], x: f32[2, N]) -> (y: i64[2, N]) {
              y[r, n] = argmax[low[r] <= k < high[r]](x[k, n]) }""",
            ["-DN=0..65536"],
        ),
        (
            """kernel k(at: i32[3]) -> (y: f32[2, N]) {
              y[t, n] = 1
              y[t, n] max= sum[at[r] <= k < at[r + 1]](1.0)
                for r < 2, at[r] <= t < at[r + 1], n }""",
            ["-DN=0..65536"],
        ),
        (
            """kernel k(x: bf16[M, N, M], w: bf16[N, M, M]) -> (y: bf16[N, M]) {
              y[n, m] = max[k <= m](x[k, n, m] * w[n, m, k]) }""",
            ["-DM=1000003", "-DN=4096"],
        ),
    ],
    ids=["short ragged rows", "short ragged updates", "chunks past 2^30"],
)
def test_wide_classes_have_plans(tkc, source, sizes):
    assert "launch 1" in tkc("-", "--gpu=a100", "--emit=plan", *sizes, input=source).stdout
