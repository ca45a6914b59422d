"""Seeded contractions of every form, as cases of the differential fuzzer.

Their data are small integers, so a sum is exact in any order, and NaN lies around every tensor.
Run as `product_cases.py LIBTKC MOST_TERMS SEEDS FORM...`, it prints the plans that it checked.
"""

import math
import random
import re
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "fuzz/differential"))
from case import Case, Node, Tensor, kind_of
from library import Library
from trial import run_case

PRODUCT = "sum[k](a[m, k] * b[k, n])"
OPERANDS = "a: h[M, K]; b: h[K, N]"
IMAGES = "x: h[B, H, W, C]; w: h[F, 3, 3, C]"

# Parameters, then statements. The type `h` is a 16-bit float, and `o` is any float but f64.
FORMS = {
    "plain": (f"{OPERANDS} -> c: o[M, N]", f"c[m, n] = {PRODUCT}"),
    "linear": ("a: h[M, K]; b: h[N, K] -> c: o[M, N]", "c[m, n] = sum[k](a[m, k] * b[n, k])"),
    "gradient": ("a: h[K, M]; b: h[K, N] -> c: o[M, N]", "c[m, n] = sum[k](a[k, m] * b[k, n])"),
    "turned": (f"{OPERANDS} -> c: o[N, M]", f"c[n, m] = {PRODUCT}"),
    "gram": ("a: h[5 * H, K] -> c: o[5 * H, 5 * H]", "c[m, n] = sum[k](a[m, k] * a[n, k])"),
    "vector": (
        "a: h[960 + 64 * H]; b: h[960 + 64 * H, 1016 + 8 * W]; u: h[1016 + 8 * W]"
        " -> c: o[1016 + 8 * W]",
        "c[n] = sum[k](a[k] * b[k, n]) + u[n]",
    ),
    "ragged": (
        "a: h[M, 8 * H + 3]; b: h[8 * H + 3, 64 + 8 * W + G] -> c: h[M, 64 + 8 * W + G]",
        f"c[m, n] = {PRODUCT}",
    ),
    "batched": (
        "a: h[B, M, K]; b: h[B, K, N] -> c: o[B, M, N]",
        "c[i, m, n] = sum[k](a[i, m, k] * b[i, k, n])",
    ),
    "heads": (
        "a: h[B, M, G, K]; b: h[B, N, G, K] -> c: o[B, G, M, N]",
        "c[i, g, m, n] = sum[k](a[i, m, g, k] * b[i, n, g, k])",
    ),
    "einsum": (
        "a: h[B, M, G, K]; b: h[G, K, N] -> c: o[M, B, N]",
        "c[m, i, n] = sum[g, k](a[i, m, g, k] * b[g, k, n])",
    ),
    "shared_heads": (
        "a: h[2 * G, M, K]; b: h[G, N, K] -> c: o[2 * G, M, N]",
        "c[g, m, n] = sum[k](a[g, m, k] * b[g // 2, n, k])",
    ),
    "bias": (
        f"{OPERANDS}; u: h[N]; v: f32[M]; r: h[M, N] -> c: o[M, N]",
        f"c[m, n] = max({PRODUCT} + u[n], 0) * v[m] + r[m, n]",
    ),
    "residual": (
        "a: h[M, 8 * H]; b: h[8 * H, 64 * G + 8 * W]; inout c: h[M, 64 * G + 8 * W]; "
        "r: h[M, 64 * G + 8 * W] -> ",
        f"c[m, n] = {PRODUCT} + r[m, n] - c[m, n]",
    ),
    "heavy": (
        f"{OPERANDS} -> c: h[M, N]",
        f"c[m, n] = round(sqrt(abs({PRODUCT})) + 0.0001) + round(cbrt({PRODUCT}))",
    ),
    "outputs": (
        f"{OPERANDS} -> c: h[M, N]; d: o[M, N]; e: bool[M, N]",
        f"c[m, n] = {PRODUCT}; d[m, n] = max(c[m, n], 0); e[m, n] = c[m, n] > 0",
    ),
    "in_place": (f"{OPERANDS}; inout c: o[M, N] -> ", f"c[m, n] = 2 * c[m, n] + {PRODUCT}"),
    "overwriting": (
        "b: h[K, K]; inout a: h[8 * H, K] -> ",
        "a[m, n] = sum[k](a[m, k] * b[k, n])",
    ),
    "sliced": (
        "a: h[M + 3, K + 24]; b: h[K + 24, N + 8] -> c: o[M, N]",
        "c[m, n] = sum[8 <= k < K + 8](a[m + 3, k + 8] * b[k, n + 8])",
    ),
    "backwards": (
        f"{OPERANDS} -> c: o[M, N]",
        "c[m, n] = sum[k](a[m, k] * b[K - 1 - k, n])",
    ),
    "overhanging": (
        f"{OPERANDS} -> c: o[M + 9, N + 8]",
        "c[m, n] = sum[k < K + 70](pad(a[m - 4, k], 0) * pad(b[k, n], 0))",
    ),
    "frames": (
        "x: h[8 * M + K]; w: h[N, K] -> c: o[M, N]",
        "c[m, n] = sum[k](x[8 * m + k] * w[n, k])",
    ),
    "weight_gradient": (
        "x: h[B, H, W, C]; d: h[B, H, W, F] -> w: f32[F, 3, 3, C]",
        "w[f, r, s, c] = sum[n, i, j](pad(x[n, i + r - 1, j + s - 1, c], 0) * d[n, i, j, f])",
    ),
    "out_of_bounds": (
        "a: h[F, K]; b: h[N, K]; rows: i32[M] < F -> c: o[M, N]",
        "c[m, n] = sum[k](a[rows[m] + (m == 5 ? F : 0), k] * b[n, k])",
    ),
    "gated": (
        "a: h[M, K]; b: h[N, K]; u: h[N, K] -> c: o[M, N]",
        "c[m, n] = max(sum[k](a[m, k] * b[n, k]), 0) - sum[k](a[m, k] * u[n, k])",
    ),
    "siblings": (
        f"{OPERANDS}; u: h[K, N]; v: h[K, N] -> c: h[M, N]; d: h[M, N]; e: h[M, N]",
        f"c[m, n] = {PRODUCT}; d[m, n] = sum[k](a[m, k] * u[k, n]);"
        "e[m, n] = sum[k](a[m, k] * v[k, n])",
    ),
    "added": (
        "a: h[M, K]; b: h[N, K]; u: h[M, 8 * G]; v: h[N, 8 * G]; w: f32[N] -> c: o[M, N]",
        "c[m, n] = sum[k](a[m, k] * b[n, k]) + w[n] - 3 * sum[r](u[m, r] * v[n, r])",
    ),
    "projections": (
        "a: h[G + 3, K]; b: h[N + 100, K]; u: h[N + 70, K]; v: h[N + 70, K]"
        " -> c: h[G + 3, N + 100]; d: o[G + 3, N + 70]; e: o[G + 3, N + 70]",
        "c[m, n] = sum[k](a[m, k] * b[n, k]); d[m, f] = max(sum[k](a[m, k] * u[f, k]), 0);"
        "e[m, f] = sum[k](a[m, k] * v[f, k])",
    ),
    "chained": (
        f"{OPERANDS}; u: h[N, F] -> c: h[M, N]; d: f32[M, F]",
        f"c[m, n] = clamp({PRODUCT}, -8, 8); d[m, f] = sum[n](c[m, n] * u[n, f])",
    ),
    "normalised": (
        f"{OPERANDS} -> c: f32[M, N]",
        f"c[m, n] = {PRODUCT} - max[j](sum[k](a[m, k] * b[k, j]))",
    ),
    "scaled": (
        f"{OPERANDS}; v: f32[M] -> c: o[M, N]",
        "c[m, n] = sum[k](v[m] * a[m, k] * b[k, n]) + sum[k](a[m, k])",
    ),
    "gathered": (
        "a: h[F, K]; b: h[N, K]; rows: i32[M] < F -> c: o[M, N]",
        "c[m, n] = sum[k](a[rows[m], k] * b[n, k])",
    ),
    "experts": (
        "a: h[B, M, K]; b: h[G, N, K]; chosen: i32[B] < G -> c: o[B, M, N]",
        "c[i, m, n] = sum[k](a[i, m, k] * b[chosen[i], n, k])",
    ),
    "quantised": (
        "a: h[M, K]; q: i8[N, K]; u: h[N, (K + 31) // 32] -> c: o[M, N]",
        "c[m, n] = sum[k](a[m, k] * h(q[n, k] * u[n, k // 32]))",
    ),
    "nibbles": (
        "a: h[M, K]; q: u8[N, (K + 1) // 2]; v: f32[M] -> c: f32[M, N]",
        "c[m, n] = sum[k](a[m, k] * ((q[n, k // 2] >> k % 2 * 4 & 15) - 8)) / (abs(v[m]) + 1)",
    ),
    "masked": (
        f"{OPERANDS} -> c: o[M, N]",
        "c[m, n] = sum[k]((k <= m ? a[m, k] : 0) * b[k, n])",
    ),
    "deep": (
        "a: h[H + 16, 8 * K]; b: h[W + 16, 8 * K] -> c: f32[H + 16, W + 16]",
        "c[m, n] = sum[k](a[m, k] * b[n, k])",
    ),
    "padded": (
        f"{IMAGES} -> y: o[B, H, W, F]",
        "y[n, i, j, f] = sum[r, s, c](pad(x[n, i + r - 1, j + s - 1, c], 0) * w[f, r, s, c])",
    ),
    "strided": (
        f"{IMAGES} -> y: o[B, (H + 1) // 2, (W + 1) // 2, F]",
        "y[n, i, j, f] ="
        " sum[r, s, c](pad(x[n, 2 * i + r - 1, 2 * j + s - 1, c], 0) * w[f, r, s, c])",
    ),
    "stem": (
        "x: h[B, 2 * H, 2 * W, G]; w: h[F, 5, 5, G] -> y: o[B, H, W, F]",
        "y[n, i, j, f] ="
        " sum[r, s, c](pad(x[n, 2 * i + r - 2, 2 * j + s - 2, c], 0) * w[f, r, s, c])",
    ),
    "dilated": (
        "x: h[B, H + 4, W + 4, C]; w: h[3, 3, C, F] -> y: o[B, H, W, F]",
        "y[n, i, j, f] = sum[r, s, c](x[n, i + 2 * r, j + 2 * s, c] * w[r, s, c, f])",
    ),
    "planar": (
        "x: h[B, C, H, W]; w: h[F, C, 3, 3] -> y: o[B, F, H, W]",
        "y[n, f, i, j] = sum[c, r, s](pad(x[n, c, i + r - 1, j + s - 1], 0) * w[f, c, r, s])",
    ),
    "filled": (
        "x: h[B, M, C]; w: h[F, 3, C] -> y: o[B, M, F]",
        "y[n, i, f] = sum[r, c](pad(x[n, i + r - 1, c], 1) * w[f, r, c])",
    ),
    "grouped": (
        "x: h[M, G * C]; w: h[G * 32, 3, C] -> y: o[M, G * 32]",
        "y[i, f] = sum[r, c](pad(x[i + r - 1, f // 32 * C + c], 0) * w[f, r, c])",
    ),
    "single": ("a: f32[M, K]; b: f32[K, N] -> c: f32[M, N]", f"c[m, n] = {PRODUCT}"),
    "double": ("a: f64[M, K]; b: f64[K, N] -> c: f64[M, N]", f"c[m, n] = {PRODUCT}"),
    "integer": ("a: i8[M, K]; b: u8[K, N] -> c: i32[M, N]", f"c[m, n] = {PRODUCT}"),
    "min_plus": (
        "a: f32[M, K]; b: f32[K, N] -> c: f32[M, N]",
        "c[m, n] = min[k](a[m, k] + b[k, n])",
    ),
    "distances": (
        "a: o[M, K]; b: o[N, K] -> c: f32[M, N]; d: i64[M, N]",
        "c[m, n] = sum[k](abs(a[m, k] - b[n, k])); d[m, n] = argmax[k](a[m, k] - b[n, k])",
    ),
    "reachable": (
        "a: bool[M, K]; b: bool[K, N] -> c: bool[M, N]",
        "c[m, n] = any[k](a[m, k] && b[k, n])",
    ),
}

LONGEST = {"M": 600, "N": 600, "K": 600, "B": 4, "G": 3, "H": 30, "W": 30, "C": 140, "F": 280}
MARGIN_BYTES = 512
PARAMETER = re.compile(r"(inout )?(\w+): (\w+)\[(.*)\](?: < (\w+))?")
ODD_LAYOUTS = ["permuted", "misaligned", "gapped", "spread", "reversed", "broadcast"]
LAYOUTS = ["dense"] * 7 + ["padded"] * 5 + ODD_LAYOUTS


def choose_sizes(names, most_terms, chance):
    """The largest of a few draws that the evaluator can afford."""
    affordable = []
    while len(affordable) < 6:
        unit = chance.choice([1, 8, 8, 64])
        sizes = {name: math.ceil(LONGEST[name] * chance.random() ** 1.5) for name in names}
        for name in set(names) & set("MNKCF"):
            sizes[name] += -sizes[name] % unit
        if math.prod(sizes.values()) * (9 if "C" in names else 1) < most_terms:
            affordable.append(sizes)
    return max(affordable, key=lambda sizes: math.prod(sizes.values()))


def product_case(form, seed, most_terms):
    chance = random.Random(f"{form} {seed}")
    signature, body = FORMS[form]
    half = chance.choice(["bf16", "f16"])
    types = {"h": half, "o": chance.choice([half, half, "f32"])}
    sizes = choose_sizes(sorted(set(re.findall("[A-Z]", signature))), most_terms, chance)
    coded = {name: f"S{number}" for number, name in enumerate(sizes)}

    def encode(text):
        return re.sub(r"\b[A-Z]\b|\b[a-z]+(?=\[)", lambda it: coded.get(it[0], it[0]), text)

    tensors = []
    for role, declared in zip(["input", "output"], signature.split(" -> "), strict=True):
        for parameter in filter(None, declared.split("; ")):
            inout, name, type_, shape, limit = PARAMETER.fullmatch(parameter).groups()
            coded[name], type_ = f"P{len(tensors)}", types.get(type_, type_)
            data = {"data": "subscripts", "limit": encode(limit)} if limit else {}
            described = (kind_of(type_), tuple(encode(shape).split(", ")), type_)
            # Aligned pitches let TMA meet rows that end within 16 bytes.
            layout = "padded" if form == "ragged" else chance.choice(LAYOUTS)
            tensors.append(
                Tensor(coded[name], "inout" if inout else role, *described, layout=layout, **data)
            )
    statements = encode(body).replace(" h(", f" {half}(")
    return Case(
        seed,
        form,
        {coded[name]: value for name, value in sizes.items()},
        tuple(tensors),
        (),
        (Node("fixed", statements),),
        frozenset(
            coded[name] for name in sizes if chance.random() < (0.3 if name == "M" else 0.05)
        ),
        {code: name for name, code in coded.items()},
    )


def main(library_path, most_terms, seeds, *forms):
    library = Library(library_path)
    for form in forms:
        for seed in range(int(seeds)):
            case = product_case(form, seed, int(most_terms))
            outcome = run_case(library, case, MARGIN_BYTES)
            if outcome.failed:
                sys.exit(f"{outcome.verdict}\n{outcome.details}\n{case}\n{outcome.report}")
            print(outcome.report)


if __name__ == "__main__":
    main(*sys.argv[1:])
