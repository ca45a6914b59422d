"""Ranks: which way each is planned, and that each way gives the evaluator's very bits."""

import re

import numpy as np
import pytest
from test_products import emit, launches, options_for
from toolkit import compile_with_nvrtc

TOP = """kernel k[T, K](x: T[M, N]) -> (value: T[M, K], at: i64[M, K]) {
  at[m, r] = argmax[n](x[m, n], r)
  value[m, r] = x[m, at[m, r]]
}"""
TOP_PAST_THE_END = """kernel k[T, K](x: T[M, N]) -> (value: T[M, K], at: i64[M, K]) {
  value[m, r] = min[2 <= n < N](x[m, n], r - 1)
  at[m, r] = argmin[2 <= n < N](x[m, n], r - 1)
}"""
SORT = """kernel k[T](x: T[M, N]) -> (y: T[M, N], order: i64[M, N]) {
  y[m, r] = min[n](x[m, n], r)
  order[m, r] = argmin[n](x[m, n], r)
}"""
VALUES = "kernel k[T](x: T[M, N]) -> (y: T[M, N]) { y[m, r] = max[n](x[m, n], r) }"
IN_PLACE = "kernel k[T](inout x: T[M, N]) { x[m, r] = min[n](x[m, n], r) }"
COLUMNS = """kernel k[T](x: T[M, N]) -> (y: T[M, N], order: i64[M, N]) {
  y[r, n] = max[m](x[m, n], r)
  order[r, n] = argmax[m](x[m, n], r)
}"""
MEDIAN = """kernel k[T](x: T[M, N]) -> (y: T[M], at: i64[M]) {
  y[m] = min[n](x[m, n], (N - 1) // 2)
  at[m] = argmin[n](x[m, n], N // 2)
}"""
ONE_RANK = """kernel k[T, K](x: T[M, N]) -> (y: T[M], at: i64[M]) {
  y[m] = max[n](x[m, n], K + m)
  at[m] = argmax[n](x[m, n], K + m)
}"""
ONE_VALUE = "kernel k[T, K](x: T[M, N]) -> (y: T[M]) { y[m] = min[n](x[m, n], K + m) }"
QUARTILES = """kernel k[T](x: T[M, N]) -> (y: T[M, 3]) {
  y[m, q] = min[n](x[m, n], (q + 1) * N // 4)
}"""
MASK = """kernel k[T, K](x: T[M, N]) -> (y: T[M, N]) {
  y[m, n] = x[m, n] >= max[j](x[m, j], K - 1) ? x[m, n] : 0
}"""
FILTER = """kernel k[T, K](x: T[M, N]) -> (y: T[M, N]) {
  y[i, j] = min[-K <= a <= K, -K <= b <= K](pad(x[i + a, j + b], 0), 2 * K * (K + 1))
}"""
ROUTE = """kernel k[T, K](x: T[M, N]) -> (weight: f32[M, K], expert: i64[M, K]) {
  expert[t, r] = argmax[e](x[t, e], r)
  let p[t, r] = exp(x[t, expert[t, r]] - max[e](x[t, e]))
  weight[t, r] = p[t, r] / sum[s](p[t, s])
}"""
NEAREST = """kernel k[T, K](x: T[M, N]) -> (at: i64[M, K]) {
  at[i, r] = argmin[j < M](sum[d]((x[i, d] - x[j, d]) ** 2), r + 1)
}"""
CAUSAL = """kernel k[T, K](x: T[M, N]) -> (at: i64[M, K]) {
  at[m, r] = argmax[n < min(N, 37 * m)](x[m, n], r)
}"""
SEGMENTS = """kernel k[T](x: T[M, N], start: i32[S + 1]) -> (y: T[N]) {
  y[n] = 0
  y[start[s] + r] = min[start[s] <= p < start[s + 1]](x[0, p], r)
    for s < S, r < start[s + 1] - start[s]
}"""
SEGMENT_TOPS = """kernel k[T, K](x: T[M, N], start: i32[S + 1]) -> (at: i64[S, K]) {
  at[s, r] = argmax[start[s] <= p < start[s + 1]](x[0, p], r)
}"""
SUM_OF_MEDIANS = """kernel k[T](x: T[M, N]) -> (y: i64) {
  y = sum[m](argmin[n](x[m, n], N // 2))
}"""

SELECT, SORT_ALL, RADIX = "team selection", "team sort", "radix sort"
KEEP = "top-k in registers"
GROUPS = ["", SELECT, SELECT]

# The source, its sizes, and the words of each launch on sm_90.
PLANS = {
    "top of a vocabulary": (TOP, {"M": 256, "N": 128256, "K": 50}, GROUPS),
    "top of one row": (TOP, {"M": 1, "N": 128256, "K": 50}, GROUPS),
    "many of the top": (TOP, {"M": 1024, "N": 32768, "K": 2048}, [f"{SELECT}, values and places"]),
    "router": (ROUTE, {"M": 65536, "N": 256, "K": 8}, [KEEP]),
    "median": (MEDIAN, {"M": 16384, "N": 4096}, [f"{SELECT}.*2 ranks.*32 terms"]),
    "short rows": (SORT, {"M": 16384, "N": 2048}, [SORT_ALL]),
    "one long row": (SORT, {"M": 1, "N": 2**25}, ["map", RADIX]),
    "run-time lengths": (SORT, {}, ["map", "up to 256", "up to 4096", RADIX]),
    "run-time K": (
        TOP,
        {"M": 64, "N": 128256},
        ["map", "selection.*up to 2048", "radix.*over 2048"],
    ),
    "run-time median": (
        ONE_VALUE,
        {"K": 9999},
        ["up to 256", "up to 65536", "map", "radix selection"],
    ),
    "top of one row of any length": (TOP, {"M": 1, "K": 50}, ["", "up to 256", "over 256", SELECT]),
    "ragged rows": (SEGMENT_TOPS, {"K": 8}, ["of up to 256", "of over 256"]),
    "window": (FILTER, {"M": 4096, "N": 4096, "K": 1}, ["stencil|window"]),
}


@pytest.mark.parametrize("name", PLANS)
def test_plan(tkc, name):
    source, sizes, wanted = PLANS[name]
    found = launches(emit(tkc, "plan", source, sizes | {"T": "f32"}))
    assert len(found) == len(wanted), found
    assert all(any(re.search(words, launch) for launch in found) for words in wanted), found


def scratch_bytes(plan):
    return int(re.search(r"scratch: (\d+) bytes", plan)[1])


def test_a_sort_needs_less_than_three_times_its_keys_and_places(tkc):
    plan = emit(tkc, "plan", SORT, {"T": "i32", "M": 1, "N": 2**25})
    assert scratch_bytes(plan) <= 3 * 2**25 * (4 + 4)


def test_nearest_neighbours_stores_no_distances(tkc):
    plan = emit(tkc, "plan", NEAREST, {"T": "f32", "M": 16384, "N": 3, "K": 16})
    assert scratch_bytes(plan) < 16384**2 * 4 // 16


@pytest.mark.parametrize(
    ("name", "arch"),
    [("short rows", 75), ("one long row", 90), ("many of the top", 86), ("router", 80)],
)
def test_compiles_cleanly_with_no_spill(tkc, name, arch):
    source, sizes, _ = PLANS[name]
    log = compile_with_nvrtc(
        emit(tkc, "cuda", source, sizes | {"T": "f32"}, arch=arch), f"sm_{arch}"
    )
    assert set(re.findall(r"(\d+) bytes (?:spill|stack)", log)) == {"0"}, log


def test_a_row_past_the_limit_is_refused(tkc):
    options = options_for({"T": "f32", "M": 1, "N": 2**31})
    refusal = tkc("compile", "-", *options, input=VALUES, status=1).stderr
    assert "more terms than the limit of 2000000000" in refusal


def hard_rows(rows, length, kind):
    """Rows that are in turn spread, tied, full of special values, sorted, reversed and constant."""
    random = np.random.default_rng(length)
    dtype = np.dtype({"bf16": "f4", "bool": "?"}.get(kind) or f"{kind[0]}{int(kind[1:]) // 8}")
    if dtype.kind == "f":
        spread = random.normal(size=(rows, length)).astype(dtype)
        special = [0.0, -0.0, -0.0, 0.0, np.inf, -np.inf, -1, 1, np.nan]
    else:
        special = [0, 1] if kind == "bool" else [np.iinfo(dtype).min, np.iinfo(dtype).max]
        spread = random.integers(*special, (rows, length), dtype, endpoint=True)
    kinds = [
        spread,
        random.integers(0, 3, (rows, length)).astype(dtype),
        random.choice(np.array(special, dtype), (rows, length)),
        np.sort(spread),
        np.sort(spread)[:, ::-1],
        np.ones_like(spread),
    ]
    return np.stack([kinds[row % len(kinds)][row] for row in range(rows)])


def expect_the_evaluators_bits(cpu, device, source, kind, sizes, words, x=None):
    rows, length, *more = sizes
    folder = device.tkc.folder
    np.save(folder / "x", hard_rows(rows, length, kind) if x is None else x)
    arguments = ["-", "x=x.npy", *options_for(dict(zip("K", more, strict=False)) | {"T": kind})]
    if "start" in source:
        starts = [0, 0, 1, 7, 200, 700, length]
        np.save(folder / "start", np.array(starts, "i4"))
        arguments.append("start=start.npy")
    shape = options_for({"M": rows, "N": length})
    options = [each for each in arguments if each.startswith("-")]
    plan = device.tkc("compile", *options, *shape, "--emit", "plan", input=source, env=device.env)
    assert re.search(words, plan.stdout), plan.stdout
    cpu.run(*arguments, "-o", "wanted", input=source)
    device.run(*arguments, "-o", "got", input=source)
    for file in (folder / "wanted").iterdir():
        wanted, got = np.load(file), np.load(folder / "got" / file.name)
        np.testing.assert_array_equal(got, wanted, file.name)
        np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(wanted[got == 0]))


# The source, the type, M, N and any K, and words of the plan.
SMALL = {
    "bitonic": (SORT, "f32", (6, 150), SORT_ALL),
    "bitonic of values": (VALUES, "f32", (9, 70), SORT_ALL),
    "selection": (MEDIAN, "f32", (6, 1100), SELECT),
    "top in registers": (TOP_PAST_THE_END, "f32", (4500, 45, 7), KEEP),
    "top": (TOP_PAST_THE_END, "bf16", (6, 1302, 40), SELECT),
    "radix": (VALUES, "f16", (3, 17000), RADIX),
    "selection by many blocks": (ONE_VALUE, "f32", (1, 200001, 100000), "radix selection"),
    "network": (FILTER, "f32", (6, 12, 1), "stencil|window|map"),
}
KINDS = ["f32", "bf16", "f64", "u8", "i32", "i64"]
LARGE = {
    **{f"rows of {n}": (SORT, "f32", (1001, n), "map") for n in [2, 7]},
    **{f"rows of {n}": (SORT, "f32", (1001, n), SORT_ALL) for n in [13, 32, 100, 513]},
    **{f"block of {kind}": (SORT, kind, (300, 2000), SORT_ALL) for kind in KINDS},
    **{f"radix of {kind}": (SORT, kind, (6, 70001), RADIX) for kind in [*KINDS, "bool"]},
    **{f"median of {kind}": (MEDIAN, kind, (150, 4096), SELECT) for kind in KINDS},
    **{f"top of {kind}": (TOP, kind, (12, 100003, 50), "best") for kind in KINDS},
    **{
        f"one rank of {kind}": (ONE_RANK, kind, (6, 500001, 250000), "radix selection")
        for kind in ["f32", "f16", "i64", "u8"]
    },
    "one value past the end": (ONE_VALUE, "i32", (6, 500000, 499997), "radix selection"),
    **{
        f"values of {kind}": (VALUES, kind, (200, 3001), SORT_ALL) for kind in ["i16", "f32", "f64"]
    },
    "values by radix": (VALUES, "f32", (6, 100000), RADIX),
    "top by a warp": (TOP, "f32", (3000, 300, 40), f"{SELECT}.*32 threads"),
    **{f"few of {kind}": (TOP, kind, (9000, 128, 4), KEEP) for kind in ["f16", "i32", "f64"]},
    "short columns": (COLUMNS, "f32", (7, 50000), "map"),
    "many of the top": (TOP, "f32", (132, 20000, 2048), SELECT),
    "radix of wide keys in small tiles": (SORT, "f64", (1, 20001), RADIX),
    "top of many groups": (TOP_PAST_THE_END, "f32", (3, 500000, 300), "best"),
    "past the end of a block": (TOP_PAST_THE_END, "f32", (150, 90, 200), SORT_ALL),
    "past the end of a long row": (TOP_PAST_THE_END, "i32", (6, 40000, 41000), RADIX),
    "median of rows too long to hold": (MEDIAN, "f32", (36, 70001), SELECT),
    "in place": (IN_PLACE, "f32", (300, 1000), SORT_ALL),
    "down columns": (COLUMNS, "f32", (700, 1200), SORT_ALL),
    "quartiles": (QUARTILES, "f32", (60, 9000), "rank"),
    "mask": (MASK, "f32", (150, 5000, 20), SELECT),
    "wide window": (FILTER, "f32", (100, 200, 2), "stencil|window|map"),
    "window of bytes": (FILTER, "u8", (100, 200, 3), "stencil|window|map"),
    "neighbours": (NEAREST, "u8", (1100, 3, 16), f"{SELECT}|{KEEP}"),
    "causal": (CAUSAL, "f32", (150, 5000, 64), SELECT),
    "segments": (SEGMENTS, "f32", (1, 30000), "at a time"),
    "top of segments": (SEGMENT_TOPS, "f32", (1, 30000, 20), "of over 256"),
    "in a sum": (SUM_OF_MEDIANS, "f32", (300, 700), "rank"),
}


@pytest.mark.parametrize("name", SMALL)
def test_on_the_shim(cpu, shim, name):
    expect_the_evaluators_bits(cpu, shim, *SMALL[name])


@pytest.mark.parametrize("name", SMALL | LARGE)
def test_on_a_gpu(cpu, gpu, name):
    expect_the_evaluators_bits(cpu, gpu, *(SMALL | LARGE)[name])
