"""Rows over a cluster whose sums follow a maximum, and choices of one element of a row."""

import numpy as np
import pytest
from harness import shim_environment

GRADIENT = """kernel k(inout x: bf16[T, V], label: i64[T]) -> (lse: f32[T]) {
  lse[t] = logsumexp[v](x[t, v])
  x[t, v] = label[t] == -100 ? 0 : exp(x[t, v] - lse[t]) - (v == label[t] ? 1 : 0) }"""
SOFTMAX = """kernel k(x: bf16[T, V]) -> (y: bf16[T, V]) {
  let e[t, v] = exp(x[t, v] - max[u](x[t, u]))
  y[t, v] = e[t, v] / sum[u](e[t, u]) }"""
WIDTH = 20000


def cuda(tkc, source, width=128256):
    text = tkc("compile", "-", "-DT=1024", f"-DV={width}", "--gpu=h100", input=source).stdout
    return text.split("} // namespace tk")[1]


def test_a_sum_that_follows_its_maximum_takes_no_wait_of_its_own(tkc):
    code = cuda(tkc, GRADIENT)
    assert code.rindex("::send") < code.index("::receive")


def test_exponentials_that_are_needed_again_wait_for_the_maximum(tkc):
    code = cuda(tkc, SOFTMAX)
    assert code.rindex("::send") > code.index("::receive")


@pytest.mark.parametrize(("width", "is_apart"), [(128256, True), (1000, False)])
def test_only_a_long_row_has_code_for_vectors_without_the_label(tkc, width, is_apart):
    assert ("is_usual" in cuda(tkc, GRADIENT, width)) == is_apart


@pytest.mark.parametrize("on", ["shim", "gpu"])
def test_values(request, tmp_path, on):
    device = request.getfixturevalue(on)
    x = np.random.default_rng(0).integers(-8, 8, (5, WIDTH)) / 2
    x[0, 3] = 100  # far above the other blocks' maxima
    x[1, : WIDTH - 9] = -np.inf  # whole blocks are masked
    label = np.array([3, WIDTH - 1, -100, 8, 7])
    np.save(tmp_path / "x.npy", x)
    np.save(tmp_path / "label.npy", label)
    env = shim_environment(arch=90, multiprocessors=2) if on == "shim" else {}
    if on == "shim":
        words = ("compile", "-", "-DT=5", f"-DV={WIDTH}", "--emit=plan")
        assert "in a cluster" in device.tkc(*words, input=GRADIENT, env=env).stdout
    device.run("-", "x=x.npy", "label=label.npy", "-o", "out", input=GRADIENT, env=env)
    lse = np.log(np.exp(x).sum(1))
    gradient = np.exp(x - lse[:, None]) - (np.arange(WIDTH) == label[:, None])
    gradient[2] = 0
    np.testing.assert_allclose(np.load(tmp_path / "out/lse.npy"), lse, 1e-6)
    np.testing.assert_allclose(np.load(tmp_path / "out/x.npy"), gradient, 2**-8, 1e-30)
