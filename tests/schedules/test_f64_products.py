"""Products of f64 on the tensor cores: which GPUs get them, and that they keep every digit."""

import re

import numpy as np
import pytest
from test_products import SQUARE, emit, launches, matmul, options_for
from toolkit import compile_with_nvrtc

IN_F64 = "product by mma.sync in f64"
PLAIN = matmul(a="f64", b="f64", c="f64")
SMALL = {"M": 37, "N": 50, "K": 70}
CASES = {
    "update": (
        """kernel k(a: f64[M, K], b: f64[K, N], inout c: f64[M, N]) {
          c[m, n] = 1.5 * sum[k](a[m, k] * b[k, n]) - c[m, n]
        }""",
        SMALL,
    ),
    "batched with odd pitches": (
        """kernel k(a: f64[B, K, M], b: f64[B, N, K]) -> (c: f64[B, N, M]) {
          c[z, n, m] = tanh(mean[k](b[z, n, k] * a[z, k, m]))
        }""",
        {"B": 2, "M": 19, "N": 33, "K": 21},
    ),
    "computed, and not finite in the tail": (
        """kernel k(a: f32[M, K], b: f64[K, N], d: f64[K]) -> (c: f64[M, N]) {
          c[m, n] = sum[k](f64(a[m, k]) / d[k] * b[k, n])
        }""",
        {"M": 16, "N": 18, "K": 19},
    ),
}
ON_HOPPER = {"TKC_SHIM_ARCH": "90"}
LARGE = {"M": 2000, "N": 2300, "K": 40}


@pytest.mark.parametrize(
    ("arch", "schedule"), [(80, IN_F64), (86, "product in registers"), (90, IN_F64)]
)
def test_only_cards_that_are_fast_at_it_take_f64(tkc, arch, schedule):
    [launch] = launches(emit(tkc, "plan", PLAIN, SQUARE, arch=arch))
    assert launch.startswith(schedule)


@pytest.mark.parametrize("arch", [80, 90])
def test_compiles_with_no_spill(tkc, arch):
    log = compile_with_nvrtc(emit(tkc, "cuda", CASES["update"][0], SQUARE, arch=arch), f"sm_{arch}")
    assert set(re.findall(r"(\d+) bytes spill", log)) == {"0"}, log


def check(device, source, sizes):
    assert IN_F64 in emit(device.tkc, "plan", source, sizes)
    options = [*options_for(sizes), "--random", "--verify"]
    assert "agrees" in device.run("-", *options, input=source, env=ON_HOPPER).stdout


@pytest.mark.parametrize("where", ["shim", "gpu"])
@pytest.mark.parametrize("name", CASES)
def test_values(request, name, where):
    check(request.getfixturevalue(where), *CASES[name])


@pytest.mark.parametrize("sizes", [LARGE, {"M": 1200, "N": 1201, "K": 333}, SQUARE | {"K": 100}])
def test_large_tiles_on_a_gpu(gpu, sizes):
    check(gpu, CASES["update"][0], sizes)


@pytest.mark.parametrize("where", ["shim", "gpu"])
def test_no_digit_is_lost(request, where):
    device = request.getfixturevalue(where)
    assert IN_F64 in emit(device.tkc, "plan", PLAIN, SMALL)
    chance = np.random.default_rng(0)
    a, b = chance.integers(2**44, 2**45, (37, 70)), chance.integers(-3, 4, (70, 50))
    np.save(device.tkc.folder / "a", a.astype(np.float64))
    np.save(device.tkc.folder / "b", b.astype(np.float64))
    device.run("-", "a=a.npy", "b=b.npy", "-o", "got", input=PLAIN, env=ON_HOPPER)
    assert (np.load(device.tkc.folder / "got/c.npy") == a @ b).all()
