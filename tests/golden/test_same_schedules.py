"""Other spellings of the same mathematics get the same schedules."""

import re

import pytest

ROWS = "kernel k(x: bf16[8192, 4096], w: bf16[4096]) -> (y: bf16[8192, 4096])"
BATCHED = "kernel k(x: bf16[4, 2048, 4096], w: bf16[4096]) -> (y: bf16[4, 2048, 4096])"
POINTS = "kernel k(x: f32[8192, 3], y: f32[8192, 3]) -> (at: i64[8192])"

SPELLINGS = {
    "softmax": [
        f"""{ROWS} {{
          let top[m] = max[n](x[m, n])
          let e[m, n] = exp(x[m, n] - top[m])
          let total[m] = sum[n](e[m, n])
          y[m, n] = e[m, n] / total[m] }}""",
        f"""{ROWS} {{
          y[m, n] = exp(x[m, n] - max[a](x[m, a])) / sum[b](exp(x[m, b] - max[c](x[m, c]))) }}""",
        f"""{ROWS} {{
          let shifted[m, n] = x[m, n] - max[j](x[m, j])
          y[m, n] = 1 / sum[j](exp(shifted[m, j])) * exp(shifted[m, n]) }}""",
        f"""{BATCHED} {{
          let e[b, m, n] = exp(x[b, m, n] - max[j](x[b, m, j]))
          y[b, m, n] = e[b, m, n] / sum[j](e[b, m, j]) }}""",
    ],
    "rmsnorm": [
        f"{ROWS} {{ y[m, n] = x[m, n] * rsqrt(mean[j](x[m, j] ** 2) + 1e-5) * w[n] }}",
        f"""{ROWS} {{
          let squares[m] = sum[j](x[m, j] * x[m, j])
          y[m, n] = w[n] * (x[m, n] / sqrt(1e-5 + squares[m] / 4096)) }}""",
        f"{BATCHED} {{ y[b, m, n] = w[n] * rsqrt(mean[j](x[b, m, j] ** 2) + 1e-5) * x[b, m, n] }}",
    ],
    "broadcast": [
        f"{ROWS} {{ y[m, n] = x[m, n] + w[n] }}",
        f"{BATCHED} {{ y[b, m, n] = w[n] + x[b, m, n] }}",
    ],
    "column sum": [
        "kernel k(x: f32[65536, 1024]) -> (y: f32[1024]) { y[n] = sum[m](x[m, n]) }",
        "kernel k(x: f32[64, 1024, 1024]) -> (y: f32[1024]) { y[n] = sum[b, m](x[b, m, n]) }",
        "kernel k(x: f32[64, 1024, 1024]) -> (y: f32[1024]) { y[n] = sum[b](sum[m](x[b, m, n])) }",
    ],
    "transpose": [
        "kernel k(x: f32[4096, 8192]) -> (y: f32[8192, 4096]) { y[n, m] = x[m, n] }",
        "kernel k(x: f32[4096, 64, 128]) -> (y: f32[64, 128, 4096]) { y[h, w, c] = x[c, h, w] }",
    ],
    "scan": [
        f"{ROWS} {{ y[m, n] = sum[j <= n](x[m, j]) }}",
        f"{ROWS} {{ y[m, n] = sum[j < n + 1](x[m, j]) }}",
        f"{BATCHED} {{ y[b, m, n] = sum[0 <= j <= n](x[b, m, j]) }}",
    ],
    "nearest": [
        f"{POINTS} {{ at[i] = argmin[j](sum[d]((x[i, d] - y[j, d]) ** 2)) }}",
        f"""{POINTS} {{
          let gap[i, j, d] = y[j, d] - x[i, d]
          let distance[i, j] = sum[d](gap[i, j, d] * gap[i, j, d])
          at[i] = argmin[j](distance[i, j]) }}""",
    ],
}


def plan_of(tkc, source):
    return tkc("compile", "-", "--arch", "sm_90", "--emit", "plan", input=source).stdout


@pytest.mark.parametrize("name", SPELLINGS)
def test_same_launches(tkc, name):
    first, *others = (re.findall(r"launch \d+: .*\n.*", plan_of(tkc, it)) for it in SPELLINGS[name])
    assert first
    assert others == [first] * len(others)


def test_a_scan_counts_as_linear_work(tkc):
    assert "MB for 33.6 MOP\n" in plan_of(tkc, SPELLINGS["scan"][0])


@pytest.mark.parametrize(
    ("score", "keys", "work"),
    [
        ("DOT", "j < 1024", "for 272 MOP"),  # two products of 134 each, and the softmax
        ("DOT", "j <= i", "for 136 MOP"),
        ("j <= count[i] ? DOT : -inf", "j < 1024", None),
        ("DOT", "j < count[i]", None),
    ],
)
def test_work_is_counted_once_and_never_guessed(tkc, score, keys, work):
    plan = plan_of(
        tkc,
        f"""kernel k(q: bf16[1024, 64], v: bf16[1024, 64], count: i32[1024])
            -> (o: f32[1024, 64]) {{
          let s[i, j] = {score.replace("DOT", "sum[d](q[i, d] * v[j, d])")}
          let top[i] = max[{keys}](s[i, j])
          o[i, d] = sum[{keys}](bf16(exp(s[i, j] - top[i])) * v[j, d]) }}""",
    )
    needed = plan.splitlines()[-1]
    assert (work in needed) if work else ("OP" not in needed)


def test_a_total_over_rows_keeps_each_rows_own_reductions(tkc):
    source = """kernel k(x: bf16[2048, 8192]) -> (y: f32) {
      y = sum[m, n](exp(x[m, n] - max[j](x[m, j]))) }"""
    assert "scratch: 8192 bytes\n" in plan_of(tkc, source)


def test_a_scan_in_a_subscript_is_not_stored(tkc):
    source = """kernel k(x: f32[N], inout y: f32[N]) -> (n: i64) {
      y[sum[k < i](i64(x[k] > 0))] = x[i] for i if x[i] > 0
      n = sum[k](i64(x[k] > 0)) }"""
    plan = plan_of(tkc, source.replace("N", "10000000"))
    assert "to a row's tile" in plan
    assert "scratch [10000000]" not in plan


def test_displaced_reads_share_their_rows_reduction(tkc):
    source = f"""{ROWS} {{
      let v[m, n] = x[m, n] * rsqrt(mean[j](x[m, j] ** 2))
      y[m, n] = v[m, n] + (n < 2048 ? -v[m, n + 2048] : v[m, n - 2048]) }}"""
    assert "scratch: 0 bytes\n" in plan_of(tkc, source)


def test_a_stored_scan_lies_as_its_source_does(tkc):
    source = f"{ROWS} {{ y[m, n] = sum[i <= m, j <= n](x[i, j]) }}"
    assert "(scratch [8192, 4096])" in plan_of(tkc, source)
