"""Kinds of attention that PyTorch has no routine for.

Each has a plain `reference`, a form for FlexAttention, and a `fused` form for cuDNN. Those two are
also given `tables`: masks and biases, which a model would make once for all its layers.
"""

import math
from typing import Any

import formulas
import torch
import torch.nn.functional as F
from torch import Tensor


def flex_module() -> Any:
    from torch.nn.attention import flex_attention  # this takes seconds

    return flex_attention


def distances(q: Tensor) -> Tensor:
    """Of each key behind each query."""
    at = torch.arange(q.shape[-2], device=q.device)
    return at[:, None] - at


def block_mask(q: Tensor, lets_through: Any) -> Any:
    length = q.shape[-2]
    return flex_module().create_block_mask(lets_through, None, None, length, length, q.device)


class Biased:
    @staticmethod
    def fused(q: Tensor, k: Tensor, v: Tensor, bias: Tensor, **_: Any) -> Tensor:
        return F.scaled_dot_product_attention(q, k, v, bias)


class Window(Biased):
    @staticmethod
    def bias(q: Tensor, window: int) -> Tensor:
        behind = distances(q)
        return torch.where((behind >= 0) & (behind < window), 0, -math.inf).to(q.dtype)

    @staticmethod
    def reference(q: Tensor, k: Tensor, v: Tensor, window: int) -> Tensor:
        return Window.fused(q, k, v, Window.bias(q, window))

    @staticmethod
    def tables(q: Tensor, window: int, **_: Any) -> dict[str, Any]:
        mask = block_mask(q, lambda b, h, i, j: (j <= i) & (i - j < window))
        return {"mask": mask, "bias": Window.bias(q, window)}

    @staticmethod
    def flex(q: Tensor, k: Tensor, v: Tensor, mask: Any, **_: Any) -> Any:
        return flex_module().flex_attention(q, k, v, block_mask=mask)


class Alibi(Biased):
    @staticmethod
    def bias(q: Tensor, slope: Tensor) -> Tensor:
        behind = distances(q)
        return torch.where(behind >= 0, -slope[:, None, None] * behind, -math.inf).to(q.dtype)[None]

    @staticmethod
    def reference(q: Tensor, k: Tensor, v: Tensor, slope: Tensor) -> Tensor:
        return Alibi.fused(q, k, v, Alibi.bias(q, slope))

    @staticmethod
    def tables(q: Tensor, slope: Tensor, **_: Any) -> dict[str, Any]:
        return {"mask": block_mask(q, lambda b, h, i, j: j <= i), "bias": Alibi.bias(q, slope)}

    @staticmethod
    def flex(q: Tensor, k: Tensor, v: Tensor, slope: Tensor, mask: Any, **_: Any) -> Any:
        def score(s: Tensor, b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
            return s + slope[h] * (j - i)

        return flex_module().flex_attention(q, k, v, score, mask)


class Paged:
    """Every sequence fills its pages, so the peers are spared a mask within them."""

    @staticmethod
    def fused(q: Tensor, k: Tensor, v: Tensor, pages: Tensor, **_: Any) -> Tensor:
        k, v = (pool[pages].flatten(1, 2).transpose(1, 2) for pool in (k, v))
        return formulas.attention_decode(q, k, v)

    reference = fused

    @staticmethod
    def tables(k: Tensor, pages: Tensor, **_: Any) -> dict[str, Any]:
        count, size = k.shape[:2]
        blocks = F.pad(pages, (0, count - pages.shape[1]))[:, None, None]
        full = torch.full_like(blocks[..., 0], pages.shape[1])
        owns = pages.new_zeros(len(pages), count).scatter_(1, pages.long(), 1).bool()
        mask = flex_module().BlockMask.from_kv_blocks(
            0 * full,
            0 * blocks,
            full,
            blocks,
            (128, size),
            lambda b, h, i, j: owns[b, j // size],
            (1, count * size),
        )
        return {"mask": mask}

    @staticmethod
    def flex(q: Tensor, k: Tensor, v: Tensor, mask: Any, **_: Any) -> Any:
        k, v = (pool.flatten(0, 1).transpose(0, 1)[None] for pool in (k, v))
        o = flex_module().flex_attention(q[:, :, None], k, v, block_mask=mask, enable_gqa=True)
        return o[:, :, 0]
