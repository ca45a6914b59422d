"""Updates cost what they touch, and read the old values. Each is checked against the evaluator."""

import json

import pytest
from harness import shim_environment

H100 = shim_environment(arch=90, multiprocessors=132)

EMBEDDING = """kernel k(inout table: E[V, D], ids: i32[T], dy: E[T, D]) {
  table[ids[t] % V, d] += dy[t, d] for t, d }"""
ROTATE = """kernel k(inout x: f32[M, N]) { x[m, n] = x[m, n] - 2 * x[m, (n + N // 2) % N] }"""
PICK = """kernel k(inout x: f32[M, N], at: i32[M]) {
  x[m, n] = exp(x[m, n] - max[j](x[m, j])) + x[m, at[m] % N] }"""
POOL = """kernel k(inout pool: f32[S, P, N], slot: i32[B], key: f32[N]) -> (y: f32[B, P]) {
  let state[b, p, n] = pool[slot[b] % 3, p, n] * 0.5 + key[n]
  y[b, p] = sum[n](state[b, p, n] * key[n])
  pool[slot[b] % 3, p, n] = state[b, p, n] for b, p, n }"""

# The source, its sizes, how many launches it takes, and the most scratch that it may have.
CASES = {
    "few rows": (EMBEDDING.replace("E[", "bf16["), {"V": 500, "D": 72, "T": 64}, 3, 22000),
    "many rows": (EMBEDDING.replace("E[", "f16["), {"V": 5, "D": 72, "T": 640}, 3, 1536),
    "guarded maximum": (
        """kernel k(inout top: i8[B, V, D], ids: i32[B, T], x: i8[B, T, D]) {
          top[b, ids[b, t] % 9, d + 1] max= x[b, t, d] for b, t, d < D - 1 if x[b, t, 0] > 0 }""",
        {"B": 3, "V": 4000, "D": 20, "T": 30},
        3,
        56000,
    ),
    "key from floats": (
        """kernel k(inout count: u16[V], x: f32[T, D]) {
          count[argmax[d](x[t, d])] += 1 for t if x[t, 0] < 1 }""",
        {"V": 100000, "D": 40, "T": 300},
        4,
        410000,
    ),
    "own element": (
        "kernel k(inout x: f32[M, N]) { x[m + 1, n] = 2 * x[m + 1, n] for m < 3, n }",
        {"M": 900, "N": 100},
        1,
        0,
    ),
    "rotation in a warp": (ROTATE, {"M": 301, "N": 64}, 1, 0),
    "rotation in a block": (ROTATE, {"M": 7, "N": 3001}, 1, 0),
    "rotation of some normalised heads": (
        """kernel k(inout x: f16[T, H, D]) {
          let y[t, h, d] = x[t, h, d] * rsqrt(mean[e](x[t, h, e] ** 2))
          x[t, h, d] = y[t, h, d] + (d < 64 ? -y[t, h, d + 64] : y[t, h, d - 64])
              for t, h < H - 2, d }""",
        {"T": 9, "H": 7, "D": 128},
        1,
        0,
    ),
    "scale of a row": (
        """kernel k(inout m: f32[B, W], inout scale: f32[B], g: f32[B, W]) {
          let next[b, i] = m[b, i] * scale[b] + g[b, i]
          scale[b] = max[i](abs(next[b, i]))
          m[b, i] = next[b, i] / scale[b] }""",
        {"B": 37, "W": 256},
        1,
        0,
    ),
    "one element of a block's row": (PICK, {"M": 5, "N": 3000}, 1, 0),
    "one element of a cluster's row": (PICK, {"M": 3, "N": 65536}, 1, 0),
    "element that a reduction finds": (
        """kernel k(inout x: f32[M, N], w: f32[M, N]) {
          x[m, n] = x[m, n] - x[m, argmax[j](w[m, j])] }""",
        {"M": 5, "N": 3000},
        1,
        0,
    ),
    "slots that repeat": (POOL, {"S": 60, "P": 64, "N": 128, "B": 8}, 2, 8 * 64 * 128 * 4),
    "old rows read afterwards": (
        """kernel k(inout pool: f32[S, D], slot: i32[B], x: f32[D]) -> (y: f32[B, D]) {
          let old[b, d] = pool[slot[b] % S, d]
          pool[slot[b] % S, d] = x[d] for b, d
          y[b, d] = old[b, d] - 2 * pool[slot[b] % S, d] }""",
        {"S": 3000, "D": 64, "B": 16},
        3,
        4096,
    ),
    "sum of old values": (
        """kernel k(inout x: i32[N], at: i32[T]) {
          x[x[t] % 50] += x[at[t] % 50] for t < T if x[t + 1] % 3 > 0 }""",
        {"N": 400000, "T": 200},
        2,
        4096,
    ),
}
each_case = pytest.mark.parametrize("name", CASES)


def defines(sizes):
    return [f"-D{name}={value}" for name, value in sizes.items()]


def plan(tkc, source, sizes):
    done = tkc("compile", "-", *defines(sizes), "--gpu", "h100", "--emit", "json", input=source)
    return json.loads(done.stdout)["kernels"][0]


def verify(device, source, sizes, **options):
    device.run("-", *defines(sizes), "--random", "--verify", input=source, **options)


@each_case
def test_plan(tkc, name):
    source, sizes, launches, scratch = CASES[name]
    made = plan(tkc, source, sizes)
    assert len(made["launches"]) == launches and made["scratch_bytes"] <= scratch


@each_case
def test_on_the_shim_with_threads_in_both_orders(shim, name):
    for order in ({}, {"TKC_SHIM_REVERSE": "1"}):
        verify(shim, *CASES[name][:2], env=H100 | order)


@each_case
def test_on_a_gpu(gpu, name):
    verify(gpu, *CASES[name][:2])


@pytest.mark.parametrize(
    ("source", "sizes"),
    [(ROTATE, {"M": 2000, "N": 4096}), (PICK, {"M": 100, "N": 65536})],
    ids=["blocks", "clusters"],
)
def test_rows_that_fill_a_gpu_do_not_race(gpu, source, sizes):
    verify(gpu, source, sizes)


def test_an_update_touches_only_the_rows_that_it_names(tkc):
    made = plan(tkc, EMBEDDING.replace("E[", "bf16["), {"V": 128256, "D": 4096, "T": 64})
    assert sum(launch["bytes"] for launch in made["launches"]) < 2e7
    assert made["scratch_bytes"] < 2e6


def test_a_product_that_replaces_a_few_of_its_own_rows_copies_no_others(tkc):
    source = """kernel k(inout x: bf16[S, D], w: bf16[D, D]) {
      x[b, d] = sum[k](x[b, k] * w[d, k]) for b < 512, d }"""
    made = plan(tkc, source, {"S": 100000, "D": 1024})
    assert made["scratch_bytes"] == 2 * 512 * 1024 and made["launches"][0]["tensor_cores"]


def layers(count):
    lets = "".join(
        f"let h{n + 1}[m, n] = bf16(max(0, sum[k](h{n}[m, k] * w[{n}, n, k])))\n"
        for n in range(count)
    )
    return f"""kernel k(h0: bf16[M, N], w: bf16[{count}, N, N]) -> (y: bf16[M, N]) {{
      {lets} y[m, n] = h{count}[m, n] }}"""


def test_layers_take_turns_in_two_buffers(tkc):
    assert plan(tkc, layers(12), {"M": 8192, "N": 2048})["scratch_bytes"] == 2 * 2 * 8192 * 2048


def test_scratch_is_reused_with_run_time_sizes(tkc):
    report = tkc("compile", "-", "-DN=2048", "--gpu", "h100", "--emit", "plan", input=layers(12))
    formula = report.stdout.split("scratch: ")[1].split(" bytes")[0]
    assert eval(formula, {"M": 1000}) == 2 * 2 * 1000 * 2048
