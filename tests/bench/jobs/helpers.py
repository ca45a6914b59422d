"""Inputs, and pieces of formulas, that the jobs of several files use."""

import torch
import torch.nn.functional as F

aten = torch.ops.aten
sdpa = F.scaled_dot_product_attention
KEPT = {}


def kernelbench(level, number, name):
    return f"KernelBench, level {level}, problem {number} ({name})"


def first(t):
    """A channels-last tensor, viewed in the order of axes that PyTorch wants."""
    return t.movedim(-1, 1)


def last(t):
    return t.movedim(1, -1).contiguous()


def gain(size):
    return lambda s: 1 + 0.1 * torch.randn(getattr(s, size))


def once(key, make):
    """What a real program prepares ahead: a block mask, packed weights, a cache to overwrite."""
    if key not in KEPT:
        KEPT[key] = make()
    return KEPT[key]


def between(low, high, *shape):
    return low + (high - low) * torch.rand(shape)


def zipf(count, *shape):
    return (count ** torch.rand(shape) - 1).long().clamp(0, count - 1)


def int8s(*shape):
    return (32 * torch.randn(shape)).clamp(-127, 127)


def rms(x, w):
    return F.rms_norm(x, x.shape[-1:], w, 1e-6)


def angles(s):
    angle = torch.arange(s.P)[:, None] * 1e6 ** (-torch.arange(s.D // 2) / (s.D // 2))
    return torch.cat([angle.cos(), angle.sin()], 1)


def rotate(x, table):
    (a, b), (cos, sin) = x.chunk(2, -1), table[:, None].chunk(2, -1)
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)


def quantise(x):
    scale = x.abs().amax(-1, keepdim=True).clamp_min(1e-10) / 127
    return (x / scale).round().to(torch.int8), scale[..., 0]


def causal(size):
    return torch.arange(size) <= torch.arange(size)[:, None]


def grouped_heads(q, k, v, mask):
    """Heads that share keys become more queries.

    q is [B, S, H, D], k and v are [B, G, T, D], and mask is [B, S, T].
    """
    (B, S, H, D), G = q.shape, k.shape[1]
    q = q.transpose(1, 2).reshape(B, G, H // G * S, D)
    return (
        sdpa(q, k, v, mask.repeat(1, H // G, 1)[:, None])
        .reshape(B, H, S, D)
        .transpose(1, 2)
        .contiguous()
    )


def paged(q, k, v, pages, length):
    k, v = (t[pages].flatten(1, 2).transpose(1, 2) for t in (k, v))
    last = length[:, None] - q.shape[1] + torch.arange(q.shape[1])
    return grouped_heads(q, k, v, torch.arange(k.shape[2]) <= last[..., None])


PAGES = {
    "pages": lambda s: torch.randperm(s.N)[: s.B * s.M].view(s.B, s.M),
    "length": lambda s: torch.randint(s.M * s.P // 2, s.M * s.P + 1, (s.B,)),
}

POSITIONS = {"table": angles, "position": lambda s: torch.randint(s.P, (s.T,))}
