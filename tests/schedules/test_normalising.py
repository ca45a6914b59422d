"""Loops that divide a thread's numbers by their sum, with one test for extreme operands."""

import numpy as np
import pytest
from harness import shim_environment

SHARES = """kernel k(x: f32[B, 4, 4]) -> (p: f32[B, 4, 4]) {
  p[b, i, j] = x[b, i, j]
  for pass < 9 {
    p[b, i, j] = p[b, i, j] / sum[k](p[b, i, k])
    p[b, i, j] = p[b, i, j] / sum[k](p[b, k, j])
  }
}"""


def test_only_a_term_of_the_divisor_goes_unwatched(tkc):
    other = SHARES.replace("= p[b, i, j] / sum", "= (p[b, i, j] + 1) / sum")
    for source, is_watched in (SHARES, False), (other, True):
        code = tkc("compile", "-", "-DB=1048576", "--gpu=h100", input=source).stdout
        assert ("division.divide(" in code) == is_watched
        assert ("division.share(" in code) != is_watched


@pytest.mark.parametrize(("on", "batch"), [("shim", 1024), ("gpu", 1 << 18)])
def test_every_quotient_is_rounded_correctly(request, tmp_path, on, batch):
    device = request.getfixturevalue(on)
    env = shim_environment(arch=90, multiprocessors=1) if on == "shim" else {}
    assert "division.share(" in device.tkc("-", f"-DB={batch}", input=SHARES, env=env).stdout
    x = np.exp(np.random.default_rng(0).normal(size=(batch, 4, 4))).astype(np.float32)
    x[0] *= 1e-20
    x[1] *= 1e33
    x[2, 0] = -0.0
    x[3, 1, 2] = np.inf
    x[4, 2] *= -1
    x[5, 3, 3] = 0
    x[6:20] *= 1e-4
    x[20, 0] = [1e36, -1e36, 1e-5, 0]
    np.save(tmp_path / "x.npy", x)
    device.run("-", "x=x.npy", "-o", "out", input=SHARES, env=env)
    with np.errstate(all="ignore"):
        for _ in range(18):
            x = (x / (x[..., 0] + x[..., 1] + x[..., 2] + x[..., 3])[..., None]).swapaxes(1, 2)
    np.testing.assert_array_equal(np.load(tmp_path / "out/p.npy"), x)
