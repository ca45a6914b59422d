"""Seeded attentions with run-time sizes and odd strides, as cases of the differential fuzzer.

Their data are small integers, and their softmax is so steep that each weight is 0 or 1. So results
are exact in any order. Run as `attention_cases.py LIBTKC FIRST_SEED COUNT`, it prints their plans.
"""

import random
import re
import sys

from product_cases import LAYOUTS, MARGIN_BYTES, Case, Library, Node, Tensor, run_case

NAMES = {"H": "S0", "S": "S1", "T": "S2", "D": "S3", "C": "S4"}
NAMES |= {"q": "P0", "k": "P1", "v": "P2", "o": "P3", "total": "P4"}
SHAPES = {"q": "2 * H, S, D", "k": "H, T, D", "v": "H, T, C", "o": "2 * H, S, C"}
SHAPES |= {"total": "2 * H, S"}
MASKS = ["true", "j <= i + T - S", "abs(i - j) < 40", "j >= 3 * i", "(i + j) % 3 > 0"]

STATEMENTS = """
let s[h, i, j] = {mask} ? 256 * sum[d](q[h, i, d] * k[h // 2, j, d]) : -inf
let top[h, i] = max[j](s[h, i, j])
let p[h, i, j] = exp2(s[h, i, j] - (top[h, i] == -inf ? 0 : top[h, i]))
o[h, i, c] = sum[j]({half}(p[h, i, j]) * v[h // 2, j, c])
total[h, i] = sum[j](p[h, i, j])
"""


def encode(text):
    return re.sub(r"\w+", lambda word: NAMES.get(word[0], word[0]), text)


def attention_case(seed):
    chance = random.Random(seed)
    pick, half = chance.choice, chance.choice(["bf16", "f16"])
    queries, keys = pick([(1, 700), (9, 300), (33, 65), (65, 0), (70, 129), (130, 40), (200, 1)])
    sizes = {"H": pick([1, 2]), "S": queries, "T": keys}
    sizes |= {"D": pick([8, 16, 24, 72]), "C": pick([8, 12, 40])}
    tensors = []
    for name, shape in SHAPES.items():
        role, type_ = ("input", half) if name in "qkv" else ("output", "f32")
        layout = pick(LAYOUTS + ["broadcast"] * (role == "input"))
        dimensions = tuple(encode(shape).split(", "))
        tensors.append(Tensor(NAMES[name], role, "float", dimensions, type_, layout=layout))
    return Case(
        seed,
        "attention",
        {NAMES[name]: size for name, size in sizes.items()},
        tuple(tensors),
        (),
        (Node("fixed", encode(STATEMENTS.format(mask=pick(MASKS), half=half))),),
        frozenset(NAMES[name] for name in "HST" if chance.random() < 0.6),
        {code: name for name, code in NAMES.items()},
    )


if __name__ == "__main__":
    library, first = Library(sys.argv[1]), int(sys.argv[2])
    for case in map(attention_case, range(first, first + int(sys.argv[3]))):
        outcome = run_case(library, case, MARGIN_BYTES)
        assert not outcome.failed, f"{outcome.verdict}\n{outcome.details}\n{case}\n{outcome.report}"
        print(outcome.verdict, outcome.report)
