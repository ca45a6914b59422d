"""Division by a size that is left to run time, which multiplies by an inverse from the host."""

from harness import SHIM, run, shim_environment

FOLD = """
kernel fold[N](wide: i64[8], narrow: i32[8]) -> (y: i64[4, 8]) {
  y[i, k] = i == 0 ? wide[k] // N : i == 1 ? wide[k] % N
          : i == 2 ? i64(narrow[k]) // N : i64(narrow[k] & 0x7fffffff) % N
}
"""
WIDE = [0, -1, 21, -21, 2**63 - 1, 1 - 2**63, 3 * 2**61, 3 * 2**61 - 1]
NARROW = [0, -1, 21, -21, 2**31 - 1, -(2**31), 3 * 2**29, 3 * 2**29 - 1]
SIZES = [0, 1, 2, 3, 7, 2**29, 2**31 - 1, 2**31, 2**32 + 1, 3 * 2**45]
MAIN = """
#include "made.h"
#include <stdio.h>
int cuInit(unsigned), cuDevicePrimaryCtxRetain(void **, int), cuCtxSetCurrent(void *);
int cuMemAlloc_v2(void *, size_t), cuMemcpyHtoD_v2(void *, const void *, size_t);
int cuMemcpyDtoH_v2(void *, const void *, size_t);
int main(void) {
  long long wides[] = {WIDE}, sizes[] = {SIZES}, results[32];
  int narrows[] = {NARROW};
  void *context, *wide, *narrow, *y;
  made_module *module;
  if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) ||
      made_load(&module) || cuMemAlloc_v2(&wide, 64) || cuMemcpyHtoD_v2(wide, wides, 64) ||
      cuMemAlloc_v2(&narrow, 32) || cuMemcpyHtoD_v2(narrow, narrows, 32) || cuMemAlloc_v2(&y, 256))
    return 1;
  for (size_t i = 0; i < sizeof sizes / 8; i++) {
    if (made_launch_fold(module, wide, narrow, y, sizes[i], 0, 0, 0)) return 1;
    cuMemcpyDtoH_v2(results, y, 256);
    for (int k = 0; k < 32; k++) printf("%lld\\n", results[k]);
  }
  return made_unload(module);
}
"""


def folded(n):
    if n == 0:
        return [0] * 32
    of_wide = [a // n for a in WIDE] + [a % n for a in WIDE]
    return of_wide + [a // n for a in NARROW] + [(a & 0x7FFFFFFF) % n for a in NARROW]


def test_the_kernel_divides_nothing(tkc):
    kernel = tkc("-", "--arch=sm_80", input=FOLD).stdout.split("__global__")[1]
    assert "N_inverse" in kernel
    assert "floor_divide" not in kernel
    assert "modulo" not in kernel


def test_quotients_and_remainders_are_exact(tkc, tmp_path):
    env = shim_environment(arch=80)
    tkc("-", "--arch=sm_80", "--emit=c", "-o", "made", input=FOLD, env=env)
    (tmp_path / "main.c").write_text(MAIN)
    lists = {"WIDE": WIDE, "NARROW": NARROW, "SIZES": SIZES}
    defines = [f"-D{name}={str(values)[1:-1]}" for name, values in lists.items()]
    run("cc", "-Werror", *defines, "main.c", "made.c", f"-L{SHIM}", "-lcuda", cwd=tmp_path, env=env)
    printed = run(tmp_path / "a.out", env=env).stdout.split()
    assert [int(it) for it in printed] == [it for n in SIZES for it in folded(n)]
