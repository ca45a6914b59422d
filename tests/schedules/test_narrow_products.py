"""Products of 8-bit numbers and of packed weights, and quantising: their plans and their values."""

import re
import shutil
import sys

import narrow_cases
import numpy as np
import pytest
from harness import ROOT, TKC, run, shim_environment
from narrow_cases import FORMS
from test_products import emit, launches, options_for
from toolkit import compile_with_nvrtc

KERNELS = (ROOT / "tests/schedules/narrow.tk").read_text()
LAYER = {"N": 14336, "K": 4096}
LARGE, SKINNY, ONE_ROW = (LAYER | {"M": rows} for rows in (4096, 16, 1))
FLOATS, INTEGERS = "product by wgmma in 8-bit floats", "product by wgmma in 8-bit integers"
WIDENED = "product by .*widened in registers"
PLANS = [
    ("scaled_rows", LARGE, 90, [f"{FLOATS}, tiles"]),
    ("scaled_rows", SKINNY, 90, [f"{FLOATS}, tiles of \\d+ x 16"]),
    ("scaled_rows", LARGE, 89, ["product by mma.sync in 8-bit floats"]),
    ("scaled_blocks", LARGE, 90, [f"{FLOATS}, scaled every 128 terms"]),
    ("integers", LARGE, 90, [f"{INTEGERS}, tiles"]),
    ("integers", LARGE, 80, ["product by mma.sync in 8-bit integers"]),
    ("integer_blocks", LARGE, 90, [f"{INTEGERS}, scaled every 128 terms"]),
    ("quantised_results", LARGE, 90, [f"{FLOATS}.*reduced in segments of 128"]),
    ("quantised_norm", {"M": 8192, "K": 7168}, 90, ["row.*reduced in blocks of 128 too"]),
    ("gptq", ONE_ROW, 90, [WIDENED]),
    ("gptq", SKINNY, 89, [WIDENED]),
    ("gptq", LAYER | {"M": 512}, 90, ["product by wgmma.*widened in registers"]),
    ("gptq", LAYER, 90, [WIDENED]),
    ("awq", SKINNY, 90, [WIDENED]),
    ("nf4", SKINNY, 90, [WIDENED]),
    ("nvfp4", SKINNY, 90, [WIDENED]),
    ("w4a8", SKINNY, 90, [WIDENED]),
    ("w4a8_blocks", SKINNY, 90, [WIDENED]),
    ("zero_point", LARGE, 90, ["row", INTEGERS]),
]


def plan_name(row):
    return f"{row[0]}-{row[1].get('M', 'any')}-sm_{row[2]}"


@pytest.mark.parametrize("row", PLANS, ids=plan_name)
def test_plan(tkc, row):
    kernel, sizes, arch, expected = row
    found = launches(emit(tkc, "plan", KERNELS, sizes, "-k", kernel, arch=arch))
    assert len(found) == len(expected), found
    assert all(map(re.match, expected, found)), found


@pytest.mark.parametrize("row", [PLANS[i] for i in (2, 3, 6, 10, 11)], ids=plan_name)
def test_compiles_with_no_spill_and_no_serialising(tkc, row):
    kernel, sizes, arch, _ = row
    source = emit(tkc, "cuda", KERNELS, sizes, "-k", kernel, arch=arch)
    log = compile_with_nvrtc(source, "sm_90a" if arch == 90 else f"sm_{arch}")
    assert set(re.findall(r"(\d+) bytes spill", log)) == {"0"}, log
    assert "serialized" not in log


SPELLINGS = [
    "(q[n, k // 2] >> k % 2 * 4 & 15) - 8",
    "(k % 2 == 0 ? q[n, k // 2] % 16 : q[n, k // 2] // 16) - 8.0",
    "from_bits[i4](q[n, k // 2] >> 4 * (1 - k % 2))",
    "i8(q[n, k // 2] << 4 - k % 2 * 4) >> 4",
    "[0, 1, 2, 3, 4, 5, 6, 7, -8, -7, -6, -5, -4, -3, -2, -1][q[n, k // 2] >> k % 2 * 4 & 15]",
]


@pytest.mark.parametrize("weight", SPELLINGS)
def test_any_spelling_of_a_nibble_is_widened_in_pairs(tkc, weight):
    source = f"""kernel k(x: bf16[M, K], q: u8[N, K // 2], s: bf16[N]) -> (y: bf16[M, N]) {{
      y[m, n] = sum[k](x[m, k] * bf16(({weight}) * s[n])) }}"""
    hooks = emit(tkc, "cuda", source, SKINNY).partition("__global__")[2]
    words = [
        line
        for line in hooks.partition("widen_q")[2].splitlines()
        if re.match(r" *out\[\d+\] =", line)
    ]
    assert words and all("tk::and_xor(" in line and "::pair(" not in line for line in words)


def check_cases(tkc, forms, terms, seeds, env=None, under=()):
    script = [sys.executable, narrow_cases.__file__, TKC.parent / "libtkc.so", terms, seeds]
    return run(*under, *script, *forms, env={**tkc.env, **(env or {})}).stdout


@pytest.mark.parametrize(
    ("form", "arch", "words"),
    [
        ("integers", 90, "wgmma in 8-bit integers"),
        ("zero points", 90, "in 8-bit integers"),
        ("integers across", 80, "mma.sync in 8-bit integers"),
        ("scaled columns", 90, "wgmma in 8-bit floats, scaled"),
        ("floats gated", 89, "mma.sync in 8-bit floats"),
        ("gptq", 80, "widened in registers"),
        ("table", 90, "wgmma.*widened in registers"),
        ("vector", 90, "scaled.*widened in registers"),
    ],
)
def test_seeded_cases_on_the_shim(tkc, form, arch, words):
    env = shim_environment(arch=arch, multiprocessors=2)
    assert re.search(words, check_cases(tkc, [form], 300_000, 1, env))


@pytest.mark.parametrize("form", FORMS)
def test_seeded_cases_on_a_gpu(gpu, form):
    terms = 64_000_000 if form == "scaled experts" else 16_000_000  # fewer would go to a layout
    assert "product by" in check_cases(gpu.tkc, [form], terms, 4)


@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_compute_sanitizer_finds_nothing(gpu, tool):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("there is no compute-sanitizer")
    sanitizer = ["compute-sanitizer", "--tool", tool, "--error-exitcode=1"]
    forms = ["scaled tiles", "gptq", "table", "experts"]
    check_cases(gpu.tkc, forms, 1_000_000, 1, under=sanitizer)


@pytest.mark.parametrize(
    ("kernel", "sizes"),
    [
        ("scaled_rows", {"M": 3001, "N": 3000, "K": 1040}),
        ("scaled_blocks", {"M": 2000, "N": 2048, "K": 1024}),
        ("integer_blocks", {"M": 24, "N": 4096, "K": 4096}),
        ("quantised_results", {"M": 3000, "N": 2048, "K": 528}),
        ("quantised_norm", {"M": 3000, "K": 1152}),
        ("gptq", {"M": 13, "N": 5000, "K": 2688}),
        ("gptq", {"M": 300, "N": 5000, "K": 2688}),
        ("awq", {"M": 40, "N": 5000, "K": 2688}),
        ("nf4", {"M": 3, "N": 5001, "K": 2688}),
    ],
)
def test_every_candidate_is_right(gpu, kernel, sizes):
    options = ["-", "-k", kernel, *options_for(sizes)]
    gpu.run(*options, "--random", "--verify", input=KERNELS)
    trials = gpu.tkc("tune", *options, "--seconds=60", input=KERNELS).stdout
    assert "candidate 3" in trials
    assert "rejected" not in trials


def test_a_norm_is_quantised_in_blocks_on_the_shim(shim):
    options = ["-", "-k", "quantised_norm", "-DM=7", "-DK=640"]
    assert "reduced in blocks" in shim.tkc("compile", *options, "--emit=plan", input=KERNELS).stdout
    shim.run(*options, "--random", "--verify", input=KERNELS)


def test_small_terms_survive_a_large_one(gpu, tmp_path):
    """The tensor cores would drop all the ones beside 448 x 448, and may drop 127 of them."""
    ones = np.ones((512, 8192), "f4")
    ones[:, 0] = 448
    np.save(tmp_path / "ones.npy", ones)
    source = """kernel k(a: f8e4m3[M, K], b: f8e4m3[N, K]) -> (y: f32[M, N]) {
      y[m, n] = sum[k](a[m, k] * b[n, k]) }"""
    gpu.run("-", "a=ones.npy", "b=ones.npy", "-o", "out", input=source)
    assert abs(np.load(tmp_path / "out/y.npy") - (448**2 + 8191)).max() <= 127


def test_an_infinity_is_not_saturated_by_packing(tkc):
    source = """kernel k(a: f8e5m2[M, K], b: f8e5m2[K, N]) -> (y: f32[M, N]) {
      y[m, n] = sum[k](a[m, k] * b[k, n]) }"""
    assert "tk::f16 *__restrict__ b_packed" in emit(tkc, "cuda", source, LARGE)
