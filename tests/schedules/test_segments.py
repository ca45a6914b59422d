"""Reductions in a product's epilogue: that its results are not stored, and that all is right."""

import re
import shutil
import sys

import numpy as np
import pytest
import segment_cases
from harness import TKC, run, shim_environment
from test_products import emit, launches, options_for
from toolkit import compile_with_nvrtc


def linear(results, body, more=""):
    return f"""kernel k(x: bf16[M, K], w: bf16[N, K]{more}) -> ({results}) {{
      let z[m, n] = sum[k](x[m, k] * w[n, k])
      {body}
    }}"""


ARGMAX = linear("y: i64[M]", "y[m] = argmax[n](sum[k](x[m, k] * w[n, k]))")
CROSS_ENTROPY = linear(
    "y: f32[M]",
    """let top[m] = max[n](z[m, n] + b[n])
    y[m] = top[m] + log(sum[n](exp(z[m, n] + b[n] - top[m]))) - z[m, label[m]]""",
    ", b: f32[N], label: i32[M]",
)
LARGE = {"M": 2048, "N": 32000, "K": 512}

# The source, its sizes, and the length of the segments on sm_90.
PLANS = {
    "argmax": (ARGMAX, LARGE, 128),
    "argmax of run-time rows": (ARGMAX, {"N": 50257, "K": 768}, 128),
    "the best and its place": (
        linear("y: i64[M], top: f32[M]", "y[m] = argmax[n](z[m, n])\ntop[m] = max[n](z[m, n])"),
        LARGE,
        128,
    ),
    "cross entropy": (CROSS_ENTROPY, LARGE, 128),
    "few classes": (ARGMAX, {"M": 1 << 20, "N": 100, "K": 512}, 128),
    "pools": (
        linear("y: f32[M]", "y[m] = max[p < N // 16](tanh(mean[r < 16](z[m, 16 * p + r] + 1)))"),
        LARGE,
        16,
    ),
    "group norm": (
        linear(
            "y: bf16[M, N]", "y[m, n] = z[m, n] * rsqrt(mean[j < 64](z[m, n // 64 * 64 + j] ** 2))"
        ),
        LARGE,
        64,
    ),
    "late interaction": (
        """kernel k(q: f16[Q, I, D], d: f16[B, J, D]) -> (s: f32[Q, B]) {
          s[a, b] = sum[i](max[j](sum[e](d[b, j, e] * q[a, i, e])))
        }""",
        {"Q": 64, "I": 32, "B": 1024, "J": 64, "D": 128},
        64,
    ),
    "contrastive loss": (
        """kernel k(a: bf16[M, K], b: bf16[K, N]) -> (y: f32) {
          let s[i, j] = 0.07 * sum[k](a[i, k] * b[k, j])
          let top[i] = max[j](s[i, j])
          y = mean[i](log(sum[j](exp(s[i, j] - top[i]))) + top[i])
        }""",
        {"M": 16384, "N": 16001, "K": 512},
        128,
    ),
}


@pytest.mark.parametrize("arch", [80, 90])
@pytest.mark.parametrize("name", PLANS)
def test_plan_has_one_product_which_reduces(tkc, name, arch):
    source, sizes, length = PLANS[name]
    found = launches(emit(tkc, "plan", source, sizes, arch=arch))
    [product] = [each for each in found if each.startswith("product")]
    assert f"reduced in segments of {length if arch == 90 else ''}" in product


def test_a_vast_vocabulary_needs_little_scratch(tkc):
    plan = emit(tkc, "plan", ARGMAX, {"M": 1024, "N": 10**6, "K": 768})
    assert int(re.search(r"scratch: (\d+) bytes", plan)[1]) < 1024 * 10**6 // 10


@pytest.mark.parametrize(
    ("name", "arch"), [("argmax", 80), ("cross entropy", 90), ("group norm", 90)]
)
def test_compiles_cleanly_with_no_spill(tkc, name, arch):
    source = emit(tkc, "cuda", *PLANS[name][:2], arch=arch)
    log = compile_with_nvrtc(source, "sm_90a" if arch == 90 else f"sm_{arch}")
    assert set(re.findall(r"(\d+) bytes spill", log)) == {"0"}, log


def test_a_product_that_another_statement_needs_is_stored_once(tkc):
    source = linear("y: f32[M], u: f32[N]", "y[m] = max[n](z[m, n])\nu[n] = min[m](z[m, n])")
    found = launches(emit(tkc, "plan", source, LARGE | {"K": 4096}))
    assert sum(each.startswith("product") for each in found) == 1


def run_on(request, where, source, **inputs):
    """The result `y`, from a plan that reduces in segments."""
    kind, arch = re.fullmatch(r"(\D+)(\d*)", where).groups()
    device, env = request.getfixturevalue(kind), {"TKC_SHIM_ARCH": arch}
    (rows, depth), columns = inputs["x"].shape, len(inputs["w"])
    options = options_for({"M": rows, "N": columns, "K": depth})
    plan = device.tkc("compile", "-", *options, "--emit", "plan", input=source, env=env).stdout
    assert "in segments" in plan
    for name, value in inputs.items():
        np.save(device.tkc.folder / name, value)
    device.run("-", *(f"{name}={name}.npy" for name in inputs), "-o", "got", input=source, env=env)
    return np.load(device.tkc.folder / "got/y.npy")


def rows_on(where):
    return 20000 if where == "gpu" else 126  # more would be a chain on the small shim


@pytest.mark.parametrize("where", ["shim80", "shim90", "gpu"])
def test_argmax_takes_the_first_of_equals_and_nan_above_all(request, where):
    chance = np.random.default_rng(0)
    x, w = (chance.integers(0, 2, (rows, 32)).astype(np.float32) for rows in (rows_on(where), 300))
    w[150:] = w[:150]  # Each best has a twin in another part.
    w[:, :3] = 1
    w[[140, 290], 1], w[299, 2] = 0, -1
    x[[0, 1, 2], [0, 1, 2]] = np.inf
    with np.errstate(invalid="ignore"):
        expected = np.einsum("mk,nk->mn", x, -w).argmax(1)  # All are below the zeros of the tail.
    assert list(expected[:3]) == [0, 140, 299]
    assert (run_on(request, where, ARGMAX, x=x, w=-w) == expected).all()


@pytest.mark.parametrize("where", ["shim90", "gpu"])
def test_cross_entropy_bears_parts_that_are_all_masked(request, where):
    chance, rows = np.random.default_rng(0), 130
    x, w = (chance.integers(-2, 3, (count, 584)).astype(np.float32) for count in (rows, 900))
    b, label = np.where(np.arange(900) < 200, -np.inf, -500), np.arange(rows, dtype=np.int32) % 900
    got = run_on(request, where, CROSS_ENTROPY, x=x, w=w, b=b.astype(np.float32), label=label)
    z = x.astype(np.float64) @ w.T
    expected = np.logaddexp.reduce(z + b, 1) - z[np.arange(rows), label]
    np.testing.assert_allclose(got, expected, rtol=1e-5)


def check_cases(tkc, forms, most_terms, seeds, env=None, under=()):
    """Gives how many of the cases were reduced in segments."""
    library = TKC.parent / "libtkc.so"
    script = [sys.executable, segment_cases.__file__, library, most_terms, seeds, *forms]
    return run(*under, *script, env={**tkc.env, **(env or {})}).stdout.count("in segments")


@pytest.mark.parametrize(("name", "arch"), [("pairs", 80), ("heads", 90), ("gated", 90)])
def test_seeded_cases_on_the_shim(tkc, name, arch):
    assert check_cases(tkc, [name], 100_000, 1, shim_environment(arch=arch))


def test_seeded_cases_on_a_gpu(gpu):
    """Some of the cases are so small that their products are stored."""
    assert check_cases(gpu.tkc, segment_cases.FORMS, 1_000_000, 3) >= len(segment_cases.FORMS)


@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_compute_sanitizer_finds_nothing(gpu, tool):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("there is no compute-sanitizer")
    sanitizer = ["compute-sanitizer", "--tool", tool, "--error-exitcode=1"]
    assert check_cases(gpu.tkc, ["argmax", "heads", "pairs"], 100_000, 1, under=sanitizer)
