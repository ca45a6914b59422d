"""What the tests of the Python package share."""

import os
import sys
from pathlib import Path

import tkc
from harness import ROOT, run

SOURCE = """
kernel scale[T](a: f32, x: T[N]) -> (y: T[N]) { y[i] = a * x[i] }
kernel add(x: f32[M, N], y: f32[M, N]) -> (z: f32[M, N]) { z[m, n] = x[m, n] + y[m, n] }
kernel top(x: f32[M, N]) -> (value: f32[M], at: i64[M]) {
  value[m] = max[n](x[m, n])
  at[m] = argmax[n](x[m, n])
}
kernel total(x: f32[N]) -> (s: f32) { s = sum[i](x[i]) }
kernel bump(inout x: f32[N], by: f32) { x[i] = x[i] + by }
kernel reverse(inout x: f32[N]) { x[i] = x[N - 1 - i] }
kernel pool[W](x: f32[N]) -> (y: f32[N // W]) { y[i] = sum[k < W](x[i * W + k]) }
kernel gather(table: f32[V], ids: i64[T]) -> (y: f32[T]) { y[t] = table[ids[t]] }
kernel gather_backward(dy: f32[T], ids: i64[T]) -> (dtable: f32[V]) {
  dtable[v] = 0
  dtable[ids[t]] += dy[t] for t
}
kernel count[T](start: i64, negate: bool) -> (y: T[N]) { y[i] = T(negate ? -start - i : start + i) }
"""
kernels = tkc.compile(SOURCE)


def run_python(*words, env=None, status=0):
    """The output of another Python process, which imports the same tkc."""
    folders = [Path(tkc.__file__).parents[1], ROOT / "tests", ROOT / "tests/python"]
    path = os.pathsep.join(map(str, folders))
    return run(
        sys.executable, *words, env={"PYTHONPATH": path, **(env or {})}, status=status
    ).stdout
