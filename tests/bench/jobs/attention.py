"""Attention and rotary embeddings, as language models are served."""

import torch
from attention_variants import flex_module
from workload import Scaled

from .helpers import PAGES, POSITIONS, causal, once, paged, rms, rotate, sdpa
from .targets import job


def qk_norm_rope(qkv, q_weight, k_weight, table, position, H, G):
    q, k, v = qkv.split([H, G, G], 1)
    return torch.cat(
        [rotate(rms(q, q_weight), table[position]), rotate(rms(k, k_weight), table[position]), v], 1
    )


def rope_interleaved(x, position, D):
    angle = position[:, None, None] * 1e4 ** (-torch.arange(0, D, 2) / D)
    a, b = x[..., 0::2], x[..., 1::2]
    return (
        torch.stack([a * angle.cos() - b * angle.sin(), b * angle.cos() + a * angle.sin()], -1)
        .flatten(2)
        .bfloat16()
    )


def flex(name, q, k, v, make_mask):
    return once("flex", lambda: torch.compile(flex_module().flex_attention, dynamic=False))(
        q, k, v, block_mask=once(name, make_mask)
    )


def flex_rule(name, q, k, v, rule, batch=None):
    return flex(
        name,
        q,
        k,
        v,
        lambda: flex_module().create_block_mask(
            rule, batch, None, q.shape[2], k.shape[2], q.device
        ),
    )


def near(Y, X, W):
    def rule(b, h, i, j):
        row, column = (
            j // X - (i // X - W // 2).clamp(0, Y - W),
            j % X - (i % X - W // 2).clamp(0, X - W),
        )
        return (row >= 0) & (row < W) & (column >= 0) & (column < W)

    return rule


def neighbourhood(q, k, v, Y, X, W):
    i = torch.arange(Y * X)
    mask = near(Y, X, W)(0, 0, i[:, None], i)
    return sdpa(*(t.flatten(2, 3) for t in (q, k, v)), mask).contiguous().view_as(q)


def mla(q, cache, length, T, R):
    s = (
        (q @ cache.mT)
        .float()
        .mul(192**-0.5)
        .masked_fill(torch.arange(T) >= length[:, None, None], -torch.inf)
    )
    return s.softmax(-1).bfloat16() @ cache[..., :R]


def merge_states(a, a_lse, b, b_lse):
    lse = torch.logaddexp(a_lse, b_lse)
    return (
        a * (a_lse - lse).exp().T[..., None] + b * (b_lse - lse).exp().T[..., None]
    ).bfloat16(), lse


LATENT = {"q": Scaled(0.5), "length": lambda s: torch.randint(s.T // 2, s.T + 1, (s.B,))}

JOBS = [
    job(
        "qk_norm_rope_in_place",
        "vLLM, fused_qk_norm_rope; FlashInfer, fused_qk_rmsnorm_rope",
        sizes={"T": 16384, "H": 32, "G": 8, "D": 128, "P": 32768},
        tiny={"T": 5, "H": 3, "G": 1, "D": 6, "P": 11},
        data=POSITIONS,
        formula=qk_norm_rope,
    ),
    job(
        "rope_interleaved_from_positions",
        "FlashInfer, apply_rope_pos_ids with interleave",
        sizes={"T": 16384, "H": 32, "D": 128},
        tiny={"T": 5, "H": 3, "D": 6},
        data={"position": lambda s: torch.arange(s.T) % 4096},
        formula=rope_interleaved,
    ),
    job(
        "grouped_query_causal_prefill",
        "TileLang, example_gqa_fwd_bshd; FlashInfer, single_prefill_with_kv_cache",
        sizes={"B": 2, "S": 3000, "H": 28, "G": 4, "D": 128},
        tiny={"B": 2, "S": 7, "H": 6, "G": 2, "D": 8},
        formula=lambda q, k, v: (
            sdpa(*(t.transpose(1, 2) for t in (q, k, v)), is_causal=True, enable_gqa=True)
            .transpose(1, 2)
            .contiguous()
        ),
    ),
    job(
        "chunked_prefill_from_pages",
        "vLLM, unified_attention; FlashInfer, BatchPrefillWithPagedKVCacheWrapper",
        sizes={"B": 4, "S": 512, "H": 32, "G": 8, "D": 128, "N": 2048, "P": 16, "M": 256},
        tiny={"B": 2, "S": 3, "H": 4, "G": 2, "D": 8, "N": 9, "P": 3, "M": 4},
        data=PAGES,
        formula=paged,
    ),
    job(
        "document_mask_attention",
        "attention-gym, document_mask",
        sizes={"B": 2, "H": 16, "S": 8192, "D": 128},
        tiny={"B": 2, "H": 3, "S": 17, "D": 8},
        data={"doc": lambda s: (torch.rand(s.B, s.S) < 8 / s.S).cumsum(1)},
        formula=lambda q, k, v, doc, S: sdpa(
            q, k, v, ((doc[:, None] == doc[..., None]) & causal(S))[:, None]
        ),
        library=lambda q, k, v, doc, B: flex_rule(
            "documents", q, k, v, lambda b, h, i, j: (j <= i) & (doc[b, i] == doc[b, j]), B
        ),
    ),
    job(
        "neighbourhood_attention_2d",
        "attention-gym, natten; Liger-Kernel, fused_neighborhood_attention",
        sizes={"B": 4, "H": 16, "Y": 64, "X": 64, "D": 64, "W": 13},
        tiny={"B": 1, "H": 2, "Y": 5, "X": 7, "D": 8, "W": 3},
        formula=neighbourhood,
        library=lambda q, k, v, Y, X, W: flex_rule(
            "natten", *(t.flatten(2, 3) for t in (q, k, v)), near(Y, X, W)
        ),
    ),
    job(
        "decode_latent_attention",
        "FlashInfer, BatchMLAPagedAttentionWrapper; the length as a range",
        sizes={"B": 4, "H": 16, "R": 512, "E": 64, "T": 2048},
        tiny={"B": 2, "H": 3, "R": 8, "E": 3, "T": 11},
        data=LATENT,
        formula=mla,
    ),
    job(
        "merge_attention_states",
        "vLLM, merge_attn_states; FlashInfer, merge_state",
        sizes={"T": 16384, "H": 32, "D": 128},
        tiny={"T": 7, "H": 3, "D": 5},
        formula=merge_states,
    ),
]
