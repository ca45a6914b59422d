"""Contractions: which schedule each gets, what the plan says of it, and that it is right."""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import product_cases
import pytest
from harness import TKC, shim_environment
from product_cases import FORMS
from toolkit import compile_with_nvrtc

PRODUCT = "c[m, n] = sum[k](a[m, k] * b[k, n])"
SQUARE = {"M": 4096, "N": 4096, "K": 4096}


def matmul(body=PRODUCT, a="bf16", b="bf16", c="bf16"):
    return f"kernel k(a: {a}[M, K], b: {b}[K, N]) -> (c: {c}[M, N]) {{ {body} }}"


def form(name):
    """The source of one of the seeded forms, in bf16."""
    signature, body = FORMS[name]
    signature = re.sub(r" < \w+", "", signature).replace(";", ",").replace(" -> ", ") -> (")
    source = f"kernel k({signature}) {{ {body} }}".replace(" -> ()", "")
    return re.sub(r"\b[ho](?=[\[(])", "bf16", source)


def options_for(sizes):
    return [f"-D{name}={value}" for name, value in sizes.items()]


def emit(tkc, kind, source, sizes, *more, arch=90):
    options = [*options_for(sizes), *more, "--arch", f"sm_{arch}", "--emit", kind]
    return tkc("compile", "-", *options, input=source).stdout


def launches(plan):
    return re.findall(r"launch \d+: (.*)", plan)


IMAGES = {"B": 64, "H": 28, "W": 28, "C": 128, "F": 256}
LONG_STREAM = {"M": 33, "N": 27400, "K": 5000}
WGMMA = "product by wgmma"
PLANS = {
    "square": (matmul(), SQUARE, [f"{WGMMA}, tiles of 128 x 256"]),
    "run-time rows": (matmul(), {"N": 4096, "K": 4096}, [WGMMA]),
    "odd pitches": (matmul(), {"M": 4001, "N": 4003, "K": 4005}, ["map.*map", WGMMA]),
    "skinny": (matmul(), SQUARE | {"M": 16}, [f"{WGMMA}, tiles of \\d+ x 16, .*split-K over"]),
    "streamed": (matmul(), {"M": 16, "N": 32000, "K": 4096}, [f"{WGMMA}.*, a ring of 4$"]),
    "a long stream": (matmul(), LONG_STREAM, [f"{WGMMA}.*, a ring of 3, 'a' shared by 8 blocks"]),
    "many short tiles": (
        form("batched"),
        {"B": 200, "M": 512, "N": 512, "K": 128},
        [f"{WGMMA}.*, a ring of 4.*ping-pong"],
    ),
    "one row": (matmul(), SQUARE | {"M": 1}, [WGMMA]),
    "one row along the sum": (form("linear"), SQUARE | {"M": 1}, ["row"]),
    "small and many": (form("batched"), {"B": 9999, "M": 32, "N": 32, "K": 32}, ["product by mma"]),
    "few results": (matmul(), {"M": 64, "N": 64, "K": 1 << 20}, [WGMMA, "column"]),
    "very few results": (matmul(), {"M": 8, "N": 8, "K": 1 << 22}, ["product by mma", "column"]),
    "a thin gradient": (form("gradient"), {"M": 8, "N": 768, "K": 1 << 17}, [WGMMA, "column"]),
    "unequal parts": (
        form("gradient"),
        {"M": 256, "N": 2304, "K": 1 << 17},
        [f"{WGMMA}, tiles of 128 x 256, a ring of 4$", "column"],
    ),
    "parts of an image": (
        form("weight_gradient"),
        IMAGES | {"B": 128, "C": 256},
        [f"{WGMMA}, tiles of 256 x 128, a ring of 4$", "column"],
    ),
    "f32": (matmul(a="f32", b="f32"), SQUARE, ["product in registers"]),
    "bias": (form("bias"), SQUARE, [WGMMA]),
    "in place": (form("in_place"), SQUARE, [WGMMA]),
    "outputs": (form("outputs"), SQUARE, [WGMMA]),
    "heavy": (form("heavy"), SQUARE | {"K": 1024}, [f"{WGMMA}.*ping-pong"]),
    "gated": (form("gated"), SQUARE, [f"{WGMMA}, 2 as one"]),
    "gated and skinny": (
        form("gated"),
        {"M": 140, "N": 14336, "K": 4096},
        [f"{WGMMA}, 2 as one, tiles of 128 x 144"],
    ),
    "siblings": (form("siblings"), SQUARE, [f"{WGMMA}, 3 as one"]),
    "added": (form("added"), SQUARE | {"G": 2}, [f"{WGMMA}, two sums in one loop"]),
    "projections": (form("projections"), {"G": 1, "N": 2000, "K": 4096}, [WGMMA]),
    "normalised": (form("normalised"), SQUARE, [WGMMA, "row"]),
    "heads": (form("heads"), {"B": 8, "G": 16, "M": 512, "N": 512, "K": 64}, [WGMMA]),
    "padded": (form("padded"), IMAGES, [WGMMA]),
    "strided": (form("strided"), IMAGES, [WGMMA]),
    "dilated": (form("dilated"), IMAGES, [WGMMA]),
    "planar": (form("planar"), IMAGES, ["transpose", "transpose", WGMMA]),
    "quantised": (form("quantised"), SQUARE, ["map", WGMMA]),
    "quantised and skinny": (
        form("quantised"),
        {"M": 16, "N": 14336, "K": 4096},
        ["product by .*'q' widened in registers"],
    ),
    "min_plus": (form("min_plus"), SQUARE, ["product in registers"]),
}


@pytest.mark.parametrize("name", PLANS)
def test_plan(tkc, name):
    source, sizes, expected = PLANS[name]
    found = launches(emit(tkc, "plan", source, sizes))
    assert len(found) == len(expected), found
    assert all(map(re.match, expected, found)), found


@pytest.mark.parametrize(
    ("arch", "schedule"),
    [(75, "in registers"), (80, "by mma.sync"), (90, "by wgmma"), (120, "by mma.sync")],
)
def test_each_gpu_gets_its_instructions(tkc, arch, schedule):
    [launch] = launches(emit(tkc, "plan", matmul(), SQUARE, arch=arch))
    assert launch.startswith(f"product {schedule}")


@pytest.mark.parametrize(
    ("source", "sizes", "reason"),
    [
        (matmul(a="f32"), SQUARE, "they would round 'a', which is f32; store the operands as"),
        (matmul(a="f16"), SQUARE, "one operand is f16 and the other bf16; cast one"),
        (
            matmul(PRODUCT.replace("b[k, n]", "(b[k, n] * 3)"), "i8", "i8", "i32"),
            SQUARE,
            "an operand may not fit in 8 bits",
        ),
        (matmul(PRODUCT.replace("b[k, n]", "(b[k, n] + 1)")), SQUARE, "they would round the f32"),
        (
            matmul(PRODUCT.replace("[k]", "[k < (m + n) // 2]")),
            SQUARE,
            "the range of the sum for 'c'",
        ),
    ],
)
def test_plan_says_why_there_are_no_tensor_cores(tkc, source, sizes, reason):
    assert f"no tensor cores, since {reason}" in emit(tkc, "plan", source, sizes)


@pytest.mark.parametrize(
    ("source", "sizes"),
    [
        (matmul(PRODUCT.replace("sum", "max")), SQUARE),
        (matmul("c[m, n] = sum[k]((a[m, k] - b[k, n]) ** 2)"), SQUARE),
        (matmul(a="f64", b="f64", c="f64"), SQUARE),
        (matmul(a="f32", b="f32", c="f32"), SQUARE | {"K": 16}),
        (matmul(a="f32", b="f32", c="f32"), {"M": 256, "N": 256, "K": 256}),
        (form("linear"), SQUARE | {"M": 1}),
    ],
)
def test_plan_is_silent_where_tensor_cores_would_not_help(tkc, source, sizes):
    assert "tensor cores" not in emit(tkc, "plan", source, sizes)


@pytest.mark.parametrize("arch", [80, 90])
@pytest.mark.parametrize("name", PLANS)
def test_compiles_cleanly_with_no_spill(tkc, name, arch):
    source = emit(tkc, "cuda", *PLANS[name][:2], arch=arch)
    log = compile_with_nvrtc(source, "sm_90a" if arch == 90 else f"sm_{arch}")
    assert set(re.findall(r"(\d+) bytes spill", log)) == {"0"}, log


def test_hooks_share_divisors_as_layouts_do(tkc):
    cuda = emit(tkc, "cuda", form("nibbles"), {"M": 16, "N": 14336, "K": 256})
    product = next(each for each in cuda.split("__global__") if "Product<tk_shape>" in each)
    assert "tk::divide(" in product


def test_only_fast_math_allows_tf32(tkc):
    assert "--fast-math" in emit(tkc, "plan", form("single"), SQUARE)
    assert "by wgmma in TF32" in emit(tkc, "plan", form("single"), SQUARE, "--fast-math")
    compile_with_nvrtc(emit(tkc, "cuda", form("single"), SQUARE, "--fast-math"), "sm_90a")


TF32_CASES = [
    ("plain", {"M": 130, "N": 200, "K": 100}),
    ("gradient", {"M": 265, "N": 267, "K": 177}),
    ("gated", {"M": 100, "N": 72, "K": 40}),
    ("padded", {"B": 2, "H": 7, "W": 6, "C": 36, "F": 50}),
]


def check_tf32(device, name, sizes, env=None):
    options = [*options_for(sizes), "--random", "--verify", "--fast-math"]
    source = form(name).replace("bf16", "f32")
    assert "in TF32" in emit(device.tkc, "plan", source, sizes, "--fast-math")
    assert "agrees" in device.run("-", *options, input=source, env=env).stdout


@pytest.mark.parametrize("arch", [80, 90])
@pytest.mark.parametrize(("name", "sizes"), TF32_CASES)
def test_tf32_on_the_shim(shim, name, sizes, arch):
    check_tf32(shim, name, sizes, shim_environment(arch=arch))


@pytest.mark.parametrize(("name", "sizes"), TF32_CASES)
def test_tf32_on_a_gpu(gpu, name, sizes):
    check_tf32(gpu, name, sizes)


def two_sums(value):
    return f"""kernel k(a: bf16[M, K], b: bf16[K, N], u: bf16[M, R], v: bf16[R, N], s: f32[1])
      -> (c: f32[M, N]) {{
      let big[m, n] = sum[k](a[m, k] * b[k, n])
      let small[m, n] = sum[r](u[m, r] * v[r, n])
      c[m, n] = {value}
    }}"""


TWO_SUMS = {"M": 70, "N": 72, "K": 136, "R": 72}
ENDS = "(n < 64 ? b[k, n] : b[k, n - 56])"
JOINED = {
    "added": (form("added"), {"M": 130, "N": 72, "K": 200, "G": 2}),
    "added in many tiles": (
        """kernel k(a: bf16[B, M, K], u: bf16[B, M, R]) -> (c: bf16[B, M, M]) {
          c[z, m, n] = sum[k](a[z, m, k] * a[z, n, k]) + 0.3 * sum[r](u[z, m, r] * u[z, n, r])
        }""",
        {"B": 280, "M": 40, "K": 72, "R": 16},
    ),
    "unscaled": (two_sums("big[m, n] + small[m, n]"), TWO_SUMS),
    "scaled by data": (two_sums("max(s[0] * small[m, n] + big[m, n], 0)"), TWO_SUMS),
    "projections": (form("projections"), {"G": 2, "N": 1, "K": 136}),
    "siblings": (form("siblings"), {"M": 5, "N": 72, "K": 136}),
    "written end to end": (
        matmul(PRODUCT.replace("b[k, n]", ENDS)),
        {"M": 20, "N": 136, "K": 72},
    ),
}


@pytest.mark.parametrize("where", ["shim", "gpu"])
@pytest.mark.parametrize("name", JOINED)
def test_products_that_share_a_main_loop(request, name, where):
    device = request.getfixturevalue(where)
    source, sizes = JOINED[name]
    [launch] = launches(emit(device.tkc, "plan", source, sizes))
    assert launch.startswith(WGMMA)
    assert "as one" not in launch
    options = [*options_for(sizes), "--random", "--verify"]
    assert "agrees" in device.run("-", *options, input=source).stdout


@pytest.mark.parametrize("type_", ["f32", "bf16"])
def test_a_long_sum_with_few_results_is_tiled(gpu, type_):
    source = f"""kernel k(a: {type_}[K, M], b: {type_}[K, N]) -> (c: f32[M, N]) {{
      c[m, n] = sum[k](a[k, m] * b[k, n]) }}"""
    terms, chance = 1_000_003, np.random.default_rng(0)
    plan = emit(gpu.tkc, "plan", source, {"M": 9, "N": 11, "K": terms})
    assert launches(plan)[0].startswith("product")
    a, b = (chance.integers(-1, 2, (terms, side)).astype(np.float32) for side in (9, 11))
    np.save(gpu.tkc.folder / "a", a)
    np.save(gpu.tkc.folder / "b", b)
    gpu.run("-", "a=a.npy", "b=b.npy", "-o", "got", input=source)
    np.testing.assert_array_equal(np.load(gpu.tkc.folder / "got/c.npy"), a.T @ b)


@pytest.mark.parametrize(
    "value",
    ["(big[m, n] + small[m, n]) * big[m, n]", "big[m, n] + m * small[m, n]"],
)
def test_sums_that_are_needed_apart_stay_apart(tkc, value):
    assert "one loop" not in emit(tkc, "plan", two_sums(value), SQUARE | {"R": 16})


FIRST_TERMS = "c[m, n] = sum[k < 101](a[m, k] * b[k, n])"
LEFT_OUT = {
    "tail": (FIRST_TERMS, 200, "product by"),
    "split": (FIRST_TERMS.replace("101", "5003"), 5200, "product by"),
    "both ends": (FIRST_TERMS.replace("[k <", "[8 <= k <"), 200, "product by"),
    "computed": (FIRST_TERMS.replace("a[m, k]", "bf16(1 / exp2(a[m, k]))"), 200, "product by"),
    "operands": (
        "c[m, n] = sum[k]((k % 3 > 0 ? a[m, k] : 0) * (k % 3 > 0 ? b[k, n] : 0))",
        200,
        "product by",
    ),
    "term": ("c[m, n] = sum[k](k % 3 > 0 ? a[m, k] * b[k, n] : 0)", 200, "product in registers"),
}


@pytest.mark.parametrize("where", ["shim80", "shim90", "gpu"])
@pytest.mark.parametrize("name", LEFT_OUT)
def test_terms_that_are_left_out_may_hold_nan(request, name, where):
    body, depth, schedule = LEFT_OUT[name]
    kind, arch = re.fullmatch(r"(\D+)(\d*)", where).groups()
    device = request.getfixturevalue(kind)
    rows = 40 if depth > 1000 else 1016 if kind == "gpu" else 120  # fewer would go to a layout
    source, sizes = matmul(body, c="f32"), {"M": rows, "N": rows + 8, "K": depth}
    env = {**device.env, "TKC_SHIM_ARCH": arch}
    report = device.tkc("-", *options_for(sizes), "--emit=plan", input=source, env=env).stdout
    assert schedule in report
    k, bounds = np.arange(depth), re.search(r"\[(?:(\d+) <= )?k < (\d+)", body)
    counted = (int(bounds[1] or 0) <= k) & (k < int(bounds[2])) if bounds else k % 3 > 0
    a, b = np.random.default_rng(0).integers(-2, 3, (2, rows + 8, depth))
    np.save(device.tkc.folder / "a", np.where(counted, a[:rows], np.nan))
    np.save(device.tkc.folder / "b", np.where(counted, b, np.inf).T.copy())
    device.run("-", "a=a.npy", "b=b.npy", "-o", "got", input=source, env={"TKC_SHIM_ARCH": arch})
    left = 0.5**a if name == "computed" else a
    expected = left[:rows, counted] @ b[:, counted].T
    np.testing.assert_array_equal(np.load(device.tkc.folder / "got/c.npy"), expected)


def test_a_factor_that_leaves_the_sum_asks_whether_it_has_terms(tkc):
    source = """kernel k(a: bf16[M, K], b: bf16[K, N], g: f32[M]) -> (c: f32[M, N]) {
      c[m, n] = sum[k](g[m] * a[m, k] * b[k, n])
    }"""
    assert re.search(r"0 < K \? .* : 1\.0f", emit(tkc, "cuda", source, {"M": 512, "N": 512}))


def check_cases(tkc, forms, most_terms, seeds, env=None, under=()):
    library = TKC.parent / "libtkc.so"
    script = [sys.executable, product_cases.__file__, library, str(most_terms), str(seeds), *forms]
    environment = {**os.environ, **tkc.env, **(env or {})}
    done = subprocess.run(
        [*under, *script], env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "product" in done.stdout or forms == ["vector"]


@pytest.mark.parametrize("arch", [80, 90])
@pytest.mark.parametrize("name", FORMS)
def test_seeded_cases_on_the_shim(tkc, name, arch):
    most_terms = 6_000_000 if name == "gathered" else 600_000  # enough to pay for packing
    check_cases(tkc, [name], most_terms, 2, shim_environment(arch=arch))


@pytest.mark.parametrize("name", FORMS)
def test_seeded_cases_on_a_gpu(gpu, name):
    # Without tensor cores, a product beats a layout only once its tiles fill the GPU.
    millions = {"distances": 100, "gathered": 16, "strided": 16, "integer": 16, "reachable": 16}
    check_cases(gpu.tkc, [name], 1_000_000 * millions.get(name, 4), 4)


@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_compute_sanitizer_finds_nothing(gpu, tool):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("there is no compute-sanitizer")
    sanitizer = ["compute-sanitizer", "--tool", tool, "--error-exitcode=1"]
    forms = ["plain", "gated", "deep", "padded", "quantised", "single"]
    check_cases(gpu.tkc, forms, 1_000_000, 1, under=sanitizer)


# Large enough that blocks take several tiles, and that candidates differ in every choice.
@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("plain", {"M": 3001, "N": 3000, "K": 520}),
        ("plain", {"M": 2000, "N": 3003, "K": 72}),
        ("plain", {"M": 1, "N": 5000, "K": 3000}),
        ("plain", LONG_STREAM),
        ("linear", {"M": 24, "N": 5000, "K": 3000}),
        ("bias", {"M": 4090, "N": 4088, "K": 1032}),
        ("gated", {"M": 2000, "N": 2008, "K": 264}),
        ("gated", {"M": 140, "N": 14330, "K": 264}),
        ("siblings", {"M": 40, "N": 9000, "K": 264}),
        ("added", {"M": 3001, "N": 3000, "K": 520, "G": 9}),
        ("projections", {"G": 6, "N": 2000, "K": 2056}),
        ("strided", IMAGES),
        ("single", {"M": 1500, "N": 1501, "K": 203}),
    ],
)
def test_every_candidate_is_right(gpu, name, sizes):
    gpu.run("-", *options_for(sizes), "--random", "--verify", input=form(name))
    trials = gpu.tkc("tune", "-", *options_for(sizes), "--seconds=60", input=form(name)).stdout
    assert "candidate 3" in trials
    assert "rejected" not in trials
