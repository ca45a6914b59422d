"""Sums of exponentials that follow a running maximum: over rows, in parts, and as scans."""

import json

import numpy as np
import pytest
from harness import shim_environment

H100 = shim_environment(arch=90, multiprocessors=132)
TEMPERATURE = -0.75  # a running maximum then makes the exponentials larger, not smaller

# How each spells the exponential of a score `s` under its maximum `top`, and what that is.
SPELLINGS = {
    "plain": ("exp({s} - {top})", lambda s, top: np.exp(s - top)),
    "exp2": ("exp2({s} - {top})", lambda s, top: np.exp2(s - top)),
    "temperature": ("exp(({s} - {top}) / t)", lambda s, top: np.exp((s - top) / TEMPERATURE)),
    "distributed": ("exp({s} * 0.3 - {top} * 0.3)", lambda s, top: np.exp(s * 0.3 - top * 0.3)),
    "negated": ("exp(-({top} - {s}))", lambda s, top: np.exp(s - top)),
    "guarded": (
        "exp({s} - ({top} == -inf ? 0 : {top}))",
        lambda s, top: np.exp(s - np.where(top == -np.inf, 0, top)),
    ),
}

# The range of `k` at each `n`.
RANGES = {
    "k <= n": lambda n: slice(n + 1),
    "k < n": lambda n: slice(n),
    "k < n - 2": lambda n: slice(max(n - 2, 0)),
    "n <= k < N": lambda n: slice(n, None),
}


def row_source(spelling):
    power = SPELLINGS[spelling][0].format(s="x[m, k]", top="top[m]")
    return f"""kernel k(x: f32[M, N], w: f32[M, N], t: f32) -> (y: f32[M]) {{
                 let top[m] = max[k](x[m, k])
                 y[m] = sum[k](w[m, k] * {power}) }}"""


def scan_source(spelling, binder, down, element="f32"):
    shape, here, there = ("N, M", "n, m", "k, m") if down else ("M, N", "m, n", "m, k")
    power = SPELLINGS[spelling][0].format(s=f"x[{there}]", top=f"top[{here}]")
    tensor = f"{element}[{shape}]"
    return f"""kernel k(x: {tensor}, w: {tensor}, t: f32) -> (y: {tensor}, highest: {tensor}) {{
                 let top[{here.replace("n", "n < N")}] = max[{binder}](x[{there}])
                 y[{here}] = sum[{binder}](w[{there}] * {power})
                 highest[{here}] = top[{here}] }}"""


def compiled(tkc, source, kind, **sizes):
    defines = (f"-D{name}={value}" for name, value in sizes.items())
    return tkc("compile", "-", "--arch", "sm_90", "--emit", kind, *defines, input=source).stdout


def total(tkc, source, what, **sizes):
    launches = json.loads(compiled(tkc, source, "json", **sizes))["kernels"][0]["launches"]
    return sum(launch[what] for launch in launches)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_no_spelling_costs_a_long_row_a_second_pass(tkc, spelling):
    cuda = compiled(tkc, row_source(spelling), "cuda", M=8192, N=1 << 20)
    assert "// Reduce the row: max, sum." in cuda


@pytest.mark.parametrize("down", [False, True], ids=["along", "down"])
@pytest.mark.parametrize("binder", RANGES)
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_running_sum_takes_linear_work(tkc, spelling, binder, down):
    source = scan_source(spelling, binder, down)
    assert total(tkc, source, "operations", M=64, N=32768) < 200 * 64 * 32768


@pytest.mark.parametrize("values", ["", " * v[m, k, d]"], ids=["logsumexp", "weighted"])
def test_a_running_logsumexp_is_a_scan(tkc, values):
    source = f"""kernel k(x: f32[M, N], v: f32[M, N, D]) -> (y: f32[M, N, D]) {{
      let top[m, n < N] = max[k <= n](x[m, k])
      y[m, n, d] = top[m, n] + log(sum[k <= n](exp(x[m, k] - top[m, n]){values})) }}"""
    assert total(tkc, source, "operations", M=64, N=32768, D=4) < 200 * 64 * 32768 * 4


def awkward_rows(length, element):
    """Plain, rising, masked at the start and at the end, all masked, and three that are spoilt."""
    random = np.random.default_rng(0)
    x, w = random.normal(size=(8, length)), random.uniform(1, 2, size=(8, length))
    x[1] += np.linspace(-20, 20, length)
    x[2, : length * 2 // 3] = x[3, length // 3 :] = x[4] = x[7, : length // 2] = -np.inf
    x[5, length // 2], x[6, length // 2], w[7, length // 4] = np.nan, np.inf, np.nan
    return x.astype(element), w.astype(element)


def formula(spelling, x, w):
    top = x.max(1, initial=-np.inf, keepdims=True)
    with np.errstate(all="ignore"):
        return (w * SPELLINGS[spelling][1](x.astype(float), top)).sum(1), top[:, 0]


def run(device, source, x, w):
    folder = device.tkc.folder
    (folder / "k.tk").write_text(source)
    np.save(folder / "x.npy", np.ascontiguousarray(x))
    np.save(folder / "w.npy", np.ascontiguousarray(w))
    more = {"env": H100} if device.name == "shim" else {}
    device.run("k.tk", "x=x.npy", "w=w.npy", f"t={TEMPERATURE}", "-o", "out", **more)
    return {path.stem: np.load(path) for path in (folder / "out").iterdir()}


on_devices = pytest.mark.parametrize("device", ["shim", "gpu"], indirect=True)


@on_devices
@pytest.mark.parametrize(
    ("spelling", "length", "words"),
    [
        ("exp2", 9001, "tk::rescale"),
        ("temperature", 9001, "tk::rescale"),
        ("distributed", 9001, "tk::rescale"),
        ("plain", 140_000, "partial_sum"),
        ("temperature", 140_000, "partial_sum"),
        ("guarded", 140_000, "partial_sum"),
    ],
)
def test_rows_give_what_the_formula_does(device, spelling, length, words):
    source, (x, w) = row_source(spelling), awkward_rows(length, np.float32)
    assert words in compiled(device.tkc, source, "cuda", M=len(x), N=length)
    np.testing.assert_allclose(run(device, source, x, w)["y"], formula(spelling, x, w)[0], 2e-5)


@on_devices
@pytest.mark.parametrize(
    ("spelling", "binder", "down", "element", "length", "words"),
    [
        ("plain", "k <= n", False, "f32", 1500, "scan"),
        ("temperature", "k < n - 2", False, "f32", 301, "scan"),
        ("exp2", "n <= k < N", False, "f64", 40_001, "to a row's tile"),
        ("guarded", "k < n", True, "f32", 301, "column scan"),
        ("plain", "n <= k < N", True, "f32", 9001, "scanned in parts"),
        ("temperature", "k < n", True, "f32", 9001, "scanned in parts"),
    ],
)
def test_scans_give_what_the_formula_does(device, spelling, binder, down, element, length, words):
    source = scan_source(spelling, binder, down, element)
    x, w = awkward_rows(length, f"float{element[1:]}")
    assert words in compiled(device.tkc, source, "plan", M=len(x), N=length)
    turned = np.transpose if down else np.asarray
    found = run(device, source, turned(x), turned(w))
    edges = [length * part // 12 + near for part in (3, 4, 6, 8) for near in (-1, 0, 1, 2, 3)]
    for n in [*range(5), *edges, *range(5, length, length // 50), length - 1]:
        terms = RANGES[binder](n)
        y, highest = formula(spelling, x[:, terms], w[:, terms])
        np.testing.assert_array_equal(turned(found["highest"])[:, n], highest)
        np.testing.assert_allclose(turned(found["y"])[:, n], y, 2e-5 if element == "f32" else 1e-12)
