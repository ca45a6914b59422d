"""Seeded products whose results are reduced, run as product_cases.py runs its own."""

import sys

import product_cases

LINEAR = "a: h[64 + M, 8 + K]; b: h[{}, 8 + K]"
LOGITS = "let z[m, n] = sum[k](a[m, k] * b[n, k])\n"
LONG, SHORT = LINEAR.format("130 + N"), LINEAR.format("8 + W")
WHOLE = "c: o[64 + M]"

FORMS = {
    "argmax": (f"{LONG} -> c: i64[64 + M]", f"{LOGITS} c[m] = argmax[n](z[m, n])"),
    "argmin with a bias": (
        f"{SHORT}; u: f32[8 + W] -> c: i32[64 + M]",
        f"{LOGITS} c[m] = argmin[n](u[n] - 2 * z[m, n])",
    ),
    # The cases ask for equal bits, which exp and log give only once they are rounded to 16.
    "log-sum-exp": (
        "a: h[64 + H, 584]; b: h[130 + 8 * W, 584] -> c: h[64 + H]",
        f"{LOGITS} let top[m] = max[n](z[m, n] / 64)\n"
        "c[m] = top[m] + log(sum[n](exp(z[m, n] / 64 - top[m])))",
    ),
    "down columns": (
        "a: h[130 + M, 8 + K]; b: h[8 + K, 64 + N] -> c: o[64 + N]",
        "c[n] = min[m](sum[k](a[m, k] * b[k, n]))",
    ),
    "part of the range": (
        f"{LINEAR.format('140 + N')} -> c: i32[64 + M]",
        f"{LOGITS} c[m] = sum[3 <= n < 133 + N](z[m, n] > 0 ? 1 : 0)",
    ),
    "pairs": (
        f"{LINEAR.format('2 * N')} -> c: o[64 + M, N]",
        f"{LOGITS} c[m, p] = max[r < 2](z[m, 2 * p + r])",
    ),
    "pools of pools": (
        f"{LINEAR.format('16 * W')} -> {WHOLE}",
        f"{LOGITS} c[m] = max[p < W](mean[r < 16](abs(z[m, 16 * p + r])))",
    ),
    "heads": (
        "a: h[64 + M, 8 + K]; b: h[G, 24, 8 + K] -> c: f32[64 + M, G, 24]",
        "let z[m, g, n] = sum[k](a[m, k] * b[g, n, k])\n"
        "c[m, g, n] = z[m, g, n] - max[j](z[m, g, j])",
    ),
    "groups": (
        f"{LINEAR.format('32 * G')} -> c: o[64 + M, 32 * G]",
        f"{LOGITS} c[m, n] = z[m, n] - min[j < 32](z[m, n // 32 * 32 + j])",
    ),
    "gated": (
        f"{LONG}; u: h[130 + N, 8 + K] -> c: f32[64 + M]",
        f"{LOGITS} c[m] = max[n](z[m, n] * sum[k](a[m, k] * u[n, k]))",
    ),
    "batched": (
        "a: h[B, 64 + M, 8 + K]; b: h[B, 8 + K, 40 + W] -> c: o[B, 64 + M]",
        "c[i, m] = max[n](sum[k](a[i, m, k] * b[i, k, n]))",
    ),
}

if __name__ == "__main__":
    product_cases.FORMS = FORMS
    product_cases.main(*sys.argv[1:])
