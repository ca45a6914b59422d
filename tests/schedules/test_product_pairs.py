"""Products that a short index chooses between, as it does the parts of a complex number."""

import numpy as np
import pytest
from harness import shim_environment

# The output and its subscripts, and the axis of it that the parts lie along.
LAYOUTS = {"interleaved": ("f32[M, N, 2]", "m, n, p", 2), "planar": ("f32[2, M, N]", "p, m, n", 0)}


@pytest.mark.parametrize(("where", "rows"), [("shim", 70), ("gpu", 4001)])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_complex_product_is_one_launch(request, layout, where, rows):
    device = request.getfixturevalue(where)
    output, subscripts, axis = LAYOUTS[layout]
    source = f"""kernel k(a: f32[M, 40, 2], b: f32[40, N, 2]) -> (y: {output}) {{
      y[{subscripts}] = p == 0
        ? sum[k](a[m, k, 0] * b[k, n, 0] - a[m, k, 1] * b[k, n, 1])
        : sum[k](a[m, k, 0] * b[k, n, 1] + a[m, k, 1] * b[k, n, 0])
    }}"""
    env = shim_environment(multiprocessors=1) if where == "shim" else {}
    options = [f"-DM={rows}", f"-DN={rows // 2}", "--emit", "plan"]
    plan = device.tkc("compile", "-", *options, input=source, env=env).stdout
    assert "product in registers, 2 as one" in plan and "launch 2" not in plan, plan
    chance = np.random.default_rng(0)
    a, b = (chance.integers(-2, 3, (*shape, 2)) for shape in [(rows, 40), (40, rows // 2)])
    np.save(device.tkc.folder / "a", a.astype(np.float32))
    np.save(device.tkc.folder / "b", b.astype(np.float32))
    device.run("-", "a=a.npy", "b=b.npy", "-o", "got", input=source, env=env)
    product = (a @ [1, 1j]) @ (b @ [1, 1j])
    expected = np.stack([product.real, product.imag], axis)
    np.testing.assert_array_equal(np.load(device.tkc.folder / "got/y.npy"), expected)


def test_a_packed_operand_is_named_after_its_let(tkc):
    source = """kernel k(a: bf16[M, K], b: bf16[K, N]) -> (c: bf16[M, N]) {
      let e[m, k] = exp(a[m, k])
      c[m, n] = sum[k](bf16(e[m, k]) * b[k, n])
    }"""
    options = ["-DM=4096", "-DN=4096", "-DK=4096", "--gpu", "h100", "--emit", "plan"]
    assert "since 'e' is computed" in tkc("compile", "-", *options, input=source).stdout
