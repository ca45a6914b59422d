"""Products whose tiles need different terms: triangular, banded, ragged and grouped ones."""

import re
import shutil
import sys
from itertools import pairwise

import numpy as np
import pytest
from harness import ROOT, TKC, run
from test_products import emit, options_for
from toolkit import compile_with_nvrtc


def square(body, type_="bf16"):
    return f"kernel k(a: {type_}[N, N], b: {type_}[N, N]) -> (c: {type_}[N, N]) {{ {body} }}"


def experts(tables, output, body):
    return f"kernel k(x: bf16[T, K], w: bf16[E, N, K], {tables}) -> (y: {output}) {{ {body} }}"


def gradient(term, tables=""):
    return f"""kernel k(a: bf16[T, N], b: bf16[T, K], start: i32[E + 1]{tables})
      -> (dw: bf16[E, N, K]) {{ dw[e, n, k] = sum[start[e] <= t < start[e + 1]]({term}) }}"""


RANGED, MASKED = "by wgmma.*steps out of range skipped", "by wgmma.*empty tiles skipped"
SOURCES = {
    "upper": square("c[i, j] = sum[i <= k <= j](a[i, k] * b[k, j])"),
    "guarded": square("c[i, j] = sum[k](k > i ? 0 : a[k, i] * b[j, k])"),
    "banded": square("c[i, j] = sum[max(0, i - 70) <= k < min(N, i + 71)](a[i, k] * b[k, j])"),
    "two bands": square(
        "c[i, j] = sum[k](abs(i - k) < 40 && abs(k - j) < 90 ? a[i, k] * b[j, k] : 0) + a[i, j]"
    ),
    "single": square("c[i, j] = sum[j // 2 <= k <= i](a[i, k] * b[k, j])", type_="f32"),
    "lower": square("c[i, j] = j <= i ? sum[k](a[i, k] * b[k, j]) : 0"),
    "rank update": """kernel k(a: f32[N, N], inout c: f32[N, N]) {
      c[i, j] = j <= i ? sum[k < 40](a[i, k] * a[j, k]) + c[i, j] : c[i, j]
    }""",
    "symmetric": square("c[i, j] = sum[k](a[k, i] * a[k, j]) - b[i, j]", type_="f32"),
    "by offsets": experts(
        "start: i32[E + 1]",
        "bf16[T, N]",
        """let expert[t < T] = sum[e < E](start[e + 1] <= t)
        y[t, n] = sum[k](x[t, k] * w[expert[t], n, k])""",
    ),
    "by segments": experts(
        "start: i32[E + 1], chosen: i32[E]",
        "bf16[T, N]",
        "y[t, n] = sum[k](x[t, k] * w[chosen[sum[e < E](start[e + 1] <= t)], n, k])",
    ),
    "by a table": experts(
        "ids: i32[T, 2]",
        "bf16[T, 2, N]",
        "y[t, s, n] = max(sum[k](x[t, k] * w[ids[t, s], n, k]), w[ids[t, s], n, 0])",
    ),
    "gathered rows": experts(
        "start: i32[E + 1], token: i32[T]",
        "f32[T, N]",
        "y[t, n] = sum[k](x[token[t], k] * w[sum[e < E + 1](t >= start[e]) - 1, n, k])",
    ),
    "half stored": """kernel k(a: bf16[N, N], inout c: bf16[N, N]) {
      c[i, j] = sum[k](a[i, k] * a[j, k]) for i, j <= i
    }""",
    "stored by group": experts(
        "start: i32[E + 1]",
        "bf16[T, N]",
        """y[t, n] = 0
        y[t, n] = sum[k](x[t, k] * w[e, n, k]) for e < E, start[e] <= t < start[e + 1], n""",
    ),
    "weighed": experts(
        "ids: i32[T, 2], gate: f32[T, 2]",
        "bf16[T, N]",
        "y[t, n] = sum[s](gate[t, s] * sum[k](x[t, k] * w[ids[t, s], n, k]))",
    ),
    "gradient by a table": """kernel k(a: bf16[T, N], b: bf16[T, K], ids: i32[T, 2])
      -> (dw: bf16[E, N, K]) { dw[e, n, k] = sum[t](ids[t, 0] == e ? a[t, n] * b[t, k] : 0) }""",
    "gradient": gradient("a[t, n] * b[t, k]"),
    "gathered gradient": gradient("a[t, n] * b[token[t], k]", ", token: i32[T]"),
}
GROUPS = {"T": 16384, "K": 2048, "N": 1536, "E": 32}
SCHEDULES = {
    "upper": RANGED,
    "guarded": RANGED,
    "banded": RANGED,
    "two bands": RANGED,
    "single": "in registers.*steps out of range skipped",
    "lower": MASKED,
    "rank update": "in registers.*empty tiles skipped",
    "symmetric": "in registers.*empty tiles skipped",
    "by offsets": "by wgmma",
    "by segments": "by wgmma",
    "by a table": "by wgmma",
    "gathered rows": "by wgmma",
    "half stored": MASKED,
    "stored by group": "by wgmma",
    "weighed": "by wgmma",
    "gradient by a table": RANGED,
    "gradient": RANGED,
    "gathered gradient": RANGED,
}
SORTED = ("by a table", "weighed", "gradient by a table")


def sizes_for(name, groups, side):
    return groups if "[T" in SOURCES[name] else {"N": side}


@pytest.mark.parametrize("name", SOURCES)
def test_plan(tkc, name):
    plan = emit(tkc, "plan", SOURCES[name], sizes_for(name, GROUPS, 4096))
    assert re.search(SCHEDULES[name], plan), plan
    assert ("group_order" in plan) == (name in SORTED)
    assert ("packed" in plan) == (name in SORTED or "gathered" in name)


@pytest.mark.parametrize("name", ["upper", "single", "lower", "by offsets", "gradient"])
def test_compiles_cleanly_with_no_spill(tkc, name):
    source = emit(tkc, "cuda", SOURCES[name], sizes_for(name, GROUPS, 4096))
    log = compile_with_nvrtc(source, "sm_90a")
    assert set(re.findall(r"(\d+) bytes spill", log)) == {"0"}, log


def save(device, **arrays):
    for name, array in arrays.items():
        np.save(device.tkc.folder / name, array)
    return [f"{name}={name}.npy" for name in arrays]


def tables_for(source, sizes):
    """Groups that are uneven, and of which the second and the last are empty."""
    if "T" not in sizes:
        return {}
    chance, rows, groups = np.random.default_rng(0), sizes["T"], sizes["E"]
    start = np.sort(chance.integers(rows, size=groups + 1))
    start[0], start[2], start[-2:] = 0, start[1], rows
    ids = chance.permutation(np.repeat(np.arange(groups), 2 * np.diff(start))).reshape(rows, 2)
    tables = {"start": start, "ids": ids, "token": chance.integers(rows, size=rows)}
    tables["chosen"] = chance.integers(groups, size=groups)
    return {name: table.astype(np.int32) for name, table in tables.items() if f"{name}:" in source}


def check(device, name, sizes):
    source = SOURCES[name]
    tables = save(device, **tables_for(source, sizes))
    options = [*options_for(sizes), "--random", "--verify"]
    assert "product " in emit(device.tkc, "plan", source, sizes)
    assert "agrees" in device.run("-", *tables, *options, input=source).stdout


@pytest.mark.parametrize("name", ["rank update", "by offsets", "weighed"])
def test_values_on_the_shim(shim, name):
    check(shim, name, sizes_for(name, {"T": 600, "K": 264, "N": 200, "E": 5}, 328))


@pytest.mark.parametrize("name", SOURCES)
def test_values_on_a_gpu(gpu, name):
    check(gpu, name, sizes_for(name, {"T": 3001, "K": 520, "N": 776, "E": 9}, 1096))


def whole_numbers(*shape):
    return np.random.default_rng(shape).integers(-1, 2, shape).astype(np.float32)


def result(device, source, name, **arrays):
    device.run("-", *save(device, **arrays), "-o", "got", input=source)
    return np.load(device.tkc.folder / f"got/{name}.npy")


@pytest.mark.parametrize("where", ["shim", "gpu"])
@pytest.mark.parametrize("type_", ["bf16", "f32"])
def test_a_term_out_of_range_never_counts(request, where, type_):
    """Neither where no result reads the element, nor where another result of its tile does."""
    size, source = 264, SOURCES["upper"].replace("c: bf16", "c: f32").replace("bf16", type_)
    device = request.getfixturevalue(where)
    assert "out of range skipped" in emit(device.tkc, "plan", source, {"N": size})
    is_read = np.triu(np.ones((size, size), bool))
    a, b = np.where(is_read, whole_numbers(2, size, size), np.float32("nan"))
    a[3, 100], b[70, 200], b[130, 131] = np.inf, np.nan, -np.inf
    with np.errstate(invalid="ignore"):
        expected = [np.where(is_read[i:], a[i, i:, None] * b[i:], 0).sum(0) for i in range(size)]
    np.testing.assert_array_equal(result(device, source, "c", a=a, b=b), expected)


@pytest.mark.parametrize("where", ["shim", "gpu"])
def test_a_group_is_not_touched_by_its_neighbours(request, where):
    device, source = (
        request.getfixturevalue(where),
        SOURCES["gradient"].replace("w: bf16", "w: f32"),
    )
    assert re.search(
        RANGED, emit(device.tkc, "plan", source, {"T": 500, "N": 392, "K": 264, "E": 5})
    )
    start = np.array([5, 5, 198, 199, 390, 201], np.int32)
    a, b = whole_numbers(500, 392), whole_numbers(500, 264)
    a[:5] = a[198] = b[198] = b[390:] = np.nan
    expected = [a[low:end].T @ b[low:end] for low, end in pairwise(start)]
    np.testing.assert_array_equal(result(device, source, "dw", a=a, b=b, start=start), expected)


@pytest.mark.parametrize("where", ["shim", "gpu"])
def test_groups_that_are_stored_may_overlap_and_leave_gaps(request, where):
    device = request.getfixturevalue(where)
    source = SOURCES["stored by group"].replace("y: bf16", "y: f32")
    assert "by wgmma" in emit(device.tkc, "plan", source, {"T": 500, "N": 200, "K": 264, "E": 6})
    start = np.array([300, 490, 7, 7, 150, 140, 280], np.int32)
    x, w = whole_numbers(500, 264), whole_numbers(6, 200, 264)
    w[1:3], w[5] = np.nan, w[3]  # two groups are empty, and either may keep the rows that two share
    expected = np.zeros((500, 200))
    for (low, end), matrix in zip(pairwise(start), w, strict=True):
        expected[low:end] = x[low:end] @ matrix.T
    np.testing.assert_array_equal(result(device, source, "y", x=x, w=w, start=start), expected)


@pytest.mark.parametrize("bad", [-1, 5])
def test_a_row_with_no_expert_is_a_bounds_error(gpu, bad):
    sizes = {"T": 600, "K": 264, "N": 200, "E": 5}
    tables = tables_for(SOURCES["by a table"], sizes)
    tables["ids"][321, 1] = bad
    options = [*save(gpu, **tables), *options_for(sizes), "--random"]
    assert "'w'" in gpu.run("-", *options, input=SOURCES["by a table"], status=1).stderr


@pytest.mark.parametrize("theme", ["triangles", "experts"])
def test_fuzzed_programs(gpu, tmp_path, theme):
    fuzzer = [sys.executable, ROOT / "tests/fuzz/differential", "--device=gpu", "--out", tmp_path]
    done = run(*fuzzer, "--build", TKC.parent, f"--theme={theme}", "--count=24")
    assert "product by wgmma" in done.stdout


@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
@pytest.mark.parametrize("name", ["upper", "single", "by a table", "gradient"])
def test_compute_sanitizer_finds_nothing(gpu, name, tool):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("there is no compute-sanitizer")
    sizes = sizes_for(name, {"T": 600, "K": 264, "N": 392, "E": 5}, 328)
    assert "product " in emit(gpu.tkc, "plan", SOURCES[name], sizes)
    (gpu.tkc.folder / "k.tk").write_text(SOURCES[name])
    options = [*save(gpu, **tables_for(SOURCES[name], sizes)), *options_for(sizes), "--random"]
    sanitizer = ["compute-sanitizer", "--tool", tool, "--error-exitcode=1"]
    run(
        *sanitizer,
        TKC,
        "run",
        "k.tk",
        "--device=cuda",
        *options,
        cwd=gpu.tkc.folder,
        env=gpu.tkc.env,
    )
