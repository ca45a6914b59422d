"""Small stages share launches, or fold into their readers. The evaluator checks each."""

import json

import pytest
from harness import ROOT, shim_environment

H100 = shim_environment(arch=90, multiprocessors=132)

SIBLINGS = """kernel k(a: f32[M], b: f16[N, 3], c: f32) -> (x: f32[M], y: f16[N, 3], z: f32) {
  x[m] = a[m] + 1
  y[n, i] = b[n, i] * 2
  z = c / 3 }"""

# The source, its sizes, and how many launches it takes.
CASES = {
    "maps with blocks of three sizes": (SIBLINGS, {"M": 5001, "N": 20}, 1),
    "two scatters and their first values": (
        """kernel k(x: f32[B, V], p: i32[B, P], q: i32[B, Q]) -> (y: f32[B, V]) {
          let count[b < B, v < V] = 0
          count[b, p[b, i] % V] += 1 for b, i
          let seen[b < B, v < V] = false
          seen[b, q[b, i] % V] = true for b, i
          y[b, v] = seen[b, v] ? x[b, v] : count[b, V - 1 - v] }""",
        {"B": 4, "V": 5000, "P": 300, "Q": 700},
        3,
    ),
    "a map beside rows with barriers": (
        """kernel k(a: f32[M, N], b: f32[K]) -> (x: f32[M], y: f32[K]) {
          x[m] = sum[n](a[m, n])
          y[i] = b[i] * 2 }""",
        {"M": 3, "N": 2048, "K": 1001},
        1,
    ),
    "a stage that waits for another": (
        """kernel k(inout a: f32[M], b: f32[M]) -> (x: f32[N]) {
          x[n] = a[n * 7 % M]
          a[m] = b[m] }""",
        {"M": 5001, "N": 300},
        2,
    ),
    "partial sums of two tensors": (
        """kernel k(a: f32[M], b: f32[N]) -> (norm: f32) {
          norm = sqrt(sum[m](a[m] ** 2) + sum[n](b[n] ** 2)) }""",
        {"M": 400000, "N": 300000},
        2,
    ),
    "a norm, projections, their rotation and a cache": (
        """kernel k(x: f32[K], gain: f32[K], wq: f32[H * 32, K], wv: f32[N, K], angle: f32[32],
                    inout cache: f32[C, N]) -> (turned: f32[H, 32]) {
          let normed[k] = x[k] * rsqrt(mean[j](x[j] ** 2)) * gain[k]
          let q[n] = sum[k](normed[k] * wq[n, k])
          let other[h < H, e < 32] = e < 16 ? -q[32 * h + e + 16] : q[32 * h + e - 16]
          turned[h, e] = q[32 * h + e] * cos(angle[e]) + other[h, e] * sin(angle[e])
          cache[C - 1, n] = sum[k](normed[k] * wv[n, k]) for n }""",
        {"K": 1024, "H": 2, "N": 37, "C": 3},
        1,
    ),
    "a softmax before a gated product": (
        """kernel k(x: f32[K], gate: f32[N, K], up: f32[N, K]) -> (y: f32[N]) {
          let p[k] = exp(x[k] - max[j](x[j]))
          let total = sum[k](p[k])
          y[n] = silu(sum[k](p[k] / total * gate[n, k])) * sum[k](p[k] / total * up[n, k]) }""",
        {"K": 1000, "N": 75},
        1,
    ),
    "zeros for a long scan": (
        """kernel k(a: i32[M], b: i32[N]) -> (x: i32[M], y: i32[N]) {
          x[m] = a[m] + 1
          y[n] = sum[j <= n](b[j]) }""",
        {"M": 999, "N": 100001},
        2,
    ),
}
each_case = pytest.mark.parametrize("name", CASES)


def defines(sizes):
    return [f"-D{name}={value}" for name, value in sizes.items()]


def verify(device, name, **options):
    source, sizes, _ = CASES[name]
    device.run("-", *defines(sizes), "--random", "--verify", input=source, **options)


def launches(tkc, source, sizes):
    done = tkc("compile", "-", *defines(sizes), "--gpu", "h100", "--emit", "json", input=source)
    return json.loads(done.stdout)["kernels"][0]["launches"]


@each_case
def test_plan(tkc, name):
    source, sizes, count = CASES[name]
    assert len(launches(tkc, source, sizes)) == count


@each_case
def test_on_the_shim(shim, name):
    verify(shim, name, env=H100)


@each_case
def test_on_a_gpu(gpu, name):
    verify(gpu, name)


def test_a_shared_launch_counts_the_work_of_every_stage(tkc):
    (launch,) = launches(tkc, SIBLINGS, {"M": 100000, "N": 50000})
    assert launch["bytes"] == pytest.approx(8 * 100000 + 12 * 50000, rel=0.01)


def test_a_long_stage_takes_no_guest_that_needs_more_registers(tkc):
    source = """kernel k(a: f32[M], b: f64[N]) -> (x: f32[M], y: f64[N]) {
      x[m] = a[m] + 1
      y[n] = VALUE }"""
    sizes = {"M": 10**8, "N": 1000}
    assert len(launches(tkc, source.replace("VALUE", "b[n] + 1"), sizes)) == 1
    assert len(launches(tkc, source.replace("VALUE", "erf(sin(b[n]))"), sizes)) == 2


@pytest.mark.parametrize(
    ("batch", "width", "hidden", "count"),
    [(1, 4096, 14336, 6), (1, 2048, 8192, 5), (16, 4096, 14336, 8)],
)
def test_a_decoding_step_takes_few_launches_for_each_layer(tkc, batch, width, hidden, count):
    sizes = {"B": batch, "D": width, "E": width // 32, "F": hidden, "T": "bf16"}
    sizes |= {"S": 1, "L": 16, "H": 32, "G": 8, "C": 1024, "V": 128256}
    model = ROOT / "samples/llama/llama.tk"
    plan = tkc("compile", model, "-k", "llama", *defines(sizes), "--gpu=h200", "--emit=plan").stdout
    assert f"launches 2 to {count + 1} are repeated" in plan
