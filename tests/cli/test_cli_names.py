"""Names that mean something to CUDA, C++, PTX or the command line are ordinary names."""

import numpy as np
import pytest
from harness import run

NAMES = """sinf sincosf sincospif expf exp max min y0 hsin h2exp __expf int class typeof main
float4 half threadIdx warpSize NULL NAN M_PI linux WARP_SZ A7 _ __syncthreads kernel in sum f32
run""".split()  # noqa: SIM905


@pytest.mark.parametrize("first", range(len(NAMES)), ids=NAMES)
def test_each_name_takes_each_role(device, tmp_path, first):
    kernel, x, size, n, top = (NAMES[(first + step) % len(NAMES)] for step in range(5))
    source = f"""kernel {kernel}({x}: f32[M, {size}]) -> (y: f32[M, {size}]) {{
      let {top}[m] = max[{n}]({x}[m, {n}])
      y[m, {n}] = exp({x}[m, {n}] - {top}[m]) + sin({x}[m, {n}])
    }}"""
    values = np.array([[0, 1, 2], [3, -1, 0.5]])
    np.save(tmp_path / "x.npy", values)
    device.run("-", f"{x}=x.npy", "-k", kernel, "-D", f"{size}=3", "-o", ".", input=source)
    expected = np.exp(values - values.max(1, keepdims=True)) + np.sin(values)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), expected, rtol=2e-5)


def test_names_beside_their_own_manglings(device):
    names = ["max", "max_", "max__", "max_1", "max1", "_max", "v_max", "tk_max", "M_PI", "M_PI_2"]
    parameters = ", ".join(f"{name}: f32[]" for name in names)
    total = " + ".join(f"max({name}, 0)" for name in names)
    values = [f"{name}={2**place}" for place, name in enumerate(names)]
    done = device.run("-", *values, input=f"kernel k({parameters}) -> (y: f32) {{ y = {total} }}")
    assert done.stdout == "y: f32 = 1023\n"


def test_a_files_name_and_comments_stay_text_in_generated_code(tkc, tmp_path):
    name = 'é "%s\\\n#error ??\\ .tk'
    comment = '# */ "é" ??/ \\'
    gather = "kernel k(x: f32[N], ids: i32[M]) -> (y: f32[M]) { y[i] = x[ids[i]] }"
    (tmp_path / name).write_text(f"{gather} {comment}\n")
    assert tkc("compile", name).stdout == tkc("compile", "-", input=gather).stdout
    tkc("compile", name, "--emit", "c", "-o", "out")
    run("cc", "-std=c11", "-Wall", "-Wpedantic", "-Werror", "-c", "out.c", cwd=tmp_path)
    compiled = (tmp_path / "out.o").read_bytes()
    assert f"{name}:1:58: error:".encode() in compiled and comment.encode() in compiled
