"""A whole model: one decoding step of samples/llama, with a full cache, as a CUDA graph."""

import torch
import torch.nn.functional as F
from workload import Below, Scaled

from .helpers import grouped_heads
from .targets import job

LLAMA = {"S": 1, "H": 32, "G": 8, "C": 1024, "V": 128256}
SHAPES = {
    "8b": LLAMA | {"L": 32, "D": 4096, "E": 128, "F": 14336},
    "1b": LLAMA | {"L": 16, "D": 2048, "E": 64, "F": 8192},
}
MATRICES = ("wq", "wk", "wv", "wo", "gate", "up", "down", "head")


def layer(x, gains, wq, wk, wv, wo, gate, up, down, keys, values, at, cos, sin, mask, eps):
    def heads(x, matrix):
        return F.linear(x, matrix).unflatten(2, (-1, len(cos)))

    def rotate(x):
        a, b = x.chunk(2, -1)
        return (x * cos + torch.cat([-b, a], -1) * sin).to(x.dtype)

    normed = F.rms_norm(x, x.shape[2:], gains[0], eps)
    keys[:, :, at] = rotate(heads(normed, wk)).transpose(1, 2)
    values[:, :, at] = heads(normed, wv).transpose(1, 2)
    x = x + F.linear(grouped_heads(rotate(heads(normed, wq)), keys, values, mask).flatten(2), wo)
    normed = F.rms_norm(x, x.shape[2:], gains[1], eps)
    return x + F.linear(F.silu(F.linear(normed, gate)) * F.linear(normed, up), down)


def llama(tokens, start, embedding, gains, last_gain, frequency, eps, keys, values, **weights):
    at, x = start.long()[None], embedding[tokens]
    cos, sin = (at * frequency).cos(), (at * frequency).sin()
    mask = (torch.arange(keys.shape[3]) <= at).expand(len(tokens), 1, -1)
    for own in zip(gains, *map(weights.get, MATRICES[:-1]), keys, values, strict=True):
        if torch.compiler.is_compiling():  # so that one compiled layer serves for all of them
            torch._dynamo.graph_break()
        x = layer(x, *own, at, cos, sin, mask, eps)
    return F.linear(F.rms_norm(x[:, -1], x.shape[2:], last_gain, eps), weights["head"]).float()


def weights_and_cache(B, L, D, E, F, H, G, C, V, S):
    return 2 * (L * (2 * D * E * (H + G) + 3 * D * F + 2 * B * G * C * E) + V * D)


JOBS = [
    job(
        f"llama_{shape}_batch_{batch}",
        "Meta, Llama 3 8B and Llama 3.2 1B",
        kernel="llama",
        element="bf16",
        sizes=(sizes := SHAPES[shape] | {"B": batch}),
        tiny={"L": 2, "H": 4, "G": 2, "E": 8},
        data={
            **dict.fromkeys(MATRICES, Scaled(0.005)),
            "tokens": Below("V"),
            "start": lambda s: torch.tensor(s.C - 1),
            "frequency": lambda s: (5e5 ** (-torch.arange(0, s.E, 2) / s.E)).repeat(2),
            "eps": 1e-5,
        },
        formula=llama,
        least_bytes=weights_and_cache(**sizes),
        tolerance=5e-2,  # each layer rounds to bf16 several times
        as_graph=True,
    )
    for shape, batch in [("8b", 1), ("8b", 16), ("1b", 1)]
]
