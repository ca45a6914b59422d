"""Backward kernels that must take a small multiple of the forward one's time, by the estimate."""

import json

import pytest

SIZES = {"B": 16, "H": 32, "G": 4, "S": 1024, "D": 128, "M": 8192, "K": 2048, "N": 2048, "W": 64}
KERNELS = {
    "ignored labels": """(x: bf16[M, K], w: bf16[N, K], label: i64[M]) -> (loss: f32[M]) {
      let z[m, n] = sum[k](x[m, k] * w[n, k])
      loss[m] = label[m] == -100 ? 0 : logsumexp[n](z[m, n]) - z[m, label[m]] }""",
    "a norm after a product": """(x: bf16[M, K], w: bf16[N, K]) -> (y: bf16[M, N]) {
      let z[m, n] = sum[k](x[m, k] * w[n, k])
      let mu[m] = mean[n](z[m, n])
      let spread[m] = mean[n]((z[m, n] - mu[m]) ** 2)
      y[m, n] = (z[m, n] - mu[m]) * rsqrt(spread[m] + 1e-5) }""",
    "dropout after a product": """(x: bf16[M, K], w: bf16[N, K], seed: i64) -> (y: bf16[M, N]) {
      y[m, n] = uniform(seed, m * N + n) < 0.1 ? 0 : sum[k](x[m, k] * w[n, k]) / 0.9 }""",
    "experts": """(x: bf16[M, K], w: bf16[H, N, K], token: i32[M], expert: i32[M])
        -> (y: bf16[M, N]) { y[m, n] = sum[k](x[token[m], k] * w[expert[m], n, k]) }""",
    "a softmax over ragged rows": """(start: i32[M + 1], s: f32[M * W], x: f32[M * W, H])
        -> (y: f32[M, H]) {
      let top[m < M] = max[start[m] <= p < start[m + 1]](s[p])
      let e[m, p] = exp(s[p] - top[m])
      y[m, h] = sum[start[m] <= p < start[m + 1]](e[m, p] * x[p, h])
              / sum[start[m] <= p < start[m + 1]](e[m, p]) }""",
    "a bias by distances in a square": """(q: bf16[M, G, 49, 32], k: bf16[M, G, 49, 32],
        table: f32[169, G]) -> (o: bf16[M, G, 49, 32]) {
      let s[b, g, m, n] = sum[d](q[b, g, m, d] * k[b, g, n, d])
        + table[(m // 7 - n // 7 + 6) * 13 + m % 7 - n % 7 + 6, g]
      let p[b, g, m, n] = exp(s[b, g, m, n] - logsumexp[j](s[b, g, m, j]))
      o[b, g, m, d] = sum[n](bf16(p[b, g, m, n]) * k[b, g, n, d]) }""",
    "groups of heads": """(q: bf16[B, H, S, D], k: bf16[B, G, S, D], v: bf16[B, G, S, D])
        -> (o: bf16[B, H, S, D]) {
      let s[b, h, i, j] = sum[d](q[b, h, i, d] * k[b, h // (H // G), j, d])
      let p[b, h, i, j] = exp(s[b, h, i, j] - max[t](s[b, h, i, t]))
      o[b, h, i, d] = sum[j](bf16(p[b, h, i, j]) * v[b, h // (H // G), j, d])
                    / sum[j](p[b, h, i, j]) }""",
    "a transposed convolution": """(x: bf16[B, W, W, D], w: bf16[D, 4, 4, D])
        -> (y: bf16[B, 2 * W, 2 * W, D]) {
      y[b, i, j, o] = sum[r, s, c]((i + 1 - r) % 2 == 0 && (j + 1 - s) % 2 == 0
        ? pad(x[b, (i + 1 - r) // 2, (j + 1 - s) // 2, c], 0) * w[c, r, s, o] : 0) }""",
    "the best of each group's products": """(x: bf16[M, D], w: bf16[H, S, D]) -> (y: f32[M, H]) {
      y[m, h] = max[s](sum[d](x[m, d] * w[h, s, d])) }""",
    "a norm and a turn": """(x: bf16[B, S, H, D], w: bf16[D], c: f32[S, D // 2, 2])
        -> (y: bf16[B, H, S, D]) {
      let n[b, s, h, d] = x[b, s, h, d] * rsqrt(mean[k](x[b, s, h, k] ** 2)) * w[d]
      y[b, h, s, d] = n[b, s, h, d] * c[s, d // 2, 0]
        + (d % 2 == 0 ? -n[b, s, h, d + 1] : n[b, s, h, d - 1]) * c[s, d // 2, 1] }""",
    "repeated edges": """(x: bf16[B, S, D], w: bf16[D, 9, D]) -> (y: bf16[B, S, D]) {
      y[b, t, o] = sum[k, c](x[b, clamp(t + k - 4, 0, S - 1), c] * w[o, k, c]) }""",
    "a masked scan": """(x: f32[M, N], mask: bool[M, N]) -> (y: f32[M, N]) {
      y[m, n] = sum[k <= n](mask[m, k] ? x[m, k] : 0) }""",
}


@pytest.mark.parametrize("name", KERNELS)
def test_a_backward_pass_is_no_cliff(tkc, name):
    source = f"kernel k{KERNELS[name]}"
    sizes = [f"-D{size}={value}" for size, value in SIZES.items() if size in source]

    def times(text):
        made = tkc("-", "--gpu=h200", "--emit=json", *sizes, input=text).stdout
        return [kernel["estimated_us"] for kernel in json.loads(made)["kernels"]]

    (alone,) = times(source)
    forward, backward = times(tkc("grad", "-", *sizes, input=source).stdout)
    assert forward < 1.5 * alone and backward < 5 * alone
