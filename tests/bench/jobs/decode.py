"""The steps of decoding a token, which take from a few µs to 30 µs."""

import torch
import torch.nn.functional as F
from workload import Scaled

from .helpers import PAGES, POSITIONS, between, once, paged, quantise, rms, rotate, zipf
from .targets import job


def distinct(count, chosen, *shape):
    return torch.rand(*shape, count).topk(chosen).indices


def written(cache, slot, rows):
    return cache.flatten(0, 1).index_copy(0, slot, rows).view_as(cache)


def write_in_place(name, cache, slot, rows):
    once((name, cache.shape), cache.clone).flatten(0, 1).index_copy_(0, slot, rows)


def rope_write_in_place(k_cache, v_cache, q, k, v, table, position, slot):
    row = table[position]
    write_in_place("k", k_cache, slot, rotate(k, row))
    write_in_place("v", v_cache, slot, v)
    return rotate(q, row)


def add_norm_quant(residual, x, w):
    residual = residual + x
    return residual, *quantise(rms(residual.float(), w.float()))


def penalties(logits, prompt, output, repetition, frequency, presence):
    def counts(ids):
        return torch.zeros_like(logits).scatter_add_(1, ids.clamp_min(0), (ids >= 0).float())

    count = counts(output)
    factor = torch.where(count + counts(prompt) > 0, repetition[:, None], 1)
    logits = torch.where(logits > 0, logits / factor, logits * factor)
    return logits - frequency[:, None] * count - presence[:, None] * (count > 0)


def sample_min_p(logits, temperature, min_p, noise):
    p = (logits / temperature[:, None]).softmax(1)
    token = (p.masked_fill(p < min_p[:, None] * p.amax(1, True), 0) / noise).argmax(1)
    return token, p.gather(1, token[:, None])[:, 0].log()


def verify_drafts(target, draft, ids, uniform, noise, B):
    p, q = (t.gather(2, ids[..., None])[..., 0] for t in (target, draft))
    accepted, rows = (uniform * q < p).cumprod(1).sum(1), torch.arange(B)
    rest = target[rows, accepted] - F.pad(draft, (0, 0, 0, 1))[rows, accepted]
    return accepted, (rest.clamp_min(0) / noise).argmax(1)


def state_update(pool, slot, x, raw, bias, rate, key, query, skip, z):
    dt = F.softplus(raw + bias)
    state = (
        pool[slot] * (dt * rate).exp()[..., None, None]
        + (dt[..., None] * x)[..., None] * key[:, None, None]
    )
    y = ((state * query[:, None, None]).sum(3) + skip[:, None] * x) * F.silu(z)
    return pool.index_copy_(0, slot, state), y.bfloat16()


def delta_step(state, q, k, v, g, beta, K):
    q, k = (t.float() * (t.float().square().sum(2, True) + 1e-6).rsqrt() for t in (q, k))
    state = state * g.exp()[..., None, None]
    state = (
        state + k[..., None] * (beta[..., None] * (v - (state * k[..., None]).sum(2)))[:, :, None]
    )
    return state, ((state * q[..., None]).sum(2) * K**-0.5).bfloat16()


SLOTS = {"slot": lambda s: torch.randperm(s.N * s.W)[: s.T]}

NOISE = {"noise": lambda s: torch.empty(s.B, s.V).exponential_().clamp_min(1e-10)}

JOBS = [
    job(
        "decode_add_norm_quantise",
        "vLLM, rms_norm_dynamic_per_token_quant",
        sizes={"T": 8, "K": 8192},
        tiny={"T": 5, "K": 67},
        formula=add_norm_quant,
        tolerance=0.01,
    ),
    job(
        "decode_rope_and_cache_write",
        "vLLM, rotary_embedding and reshape_and_cache_flash",
        sizes={"N": 16, "W": 16, "G": 8, "H": 32, "D": 128, "T": 16, "P": 8192},
        tiny={"N": 5, "W": 3, "G": 2, "H": 4, "D": 6, "T": 7, "P": 11},
        data=SLOTS | POSITIONS,
        formula=lambda k_cache, v_cache, q, k, v, table, position, slot: (
            written(k_cache, slot, rotate(k, table[position])),
            written(v_cache, slot, v),
            rotate(q, table[position]),
        ),
        library=rope_write_in_place,
    ),
    job(
        "decode_norm_qkv_projections",
        "Unsloth, fast_rms_layernorm_inference and fast_linear_forward",
        sizes={"T": 4, "K": 4096, "N": 4096, "M": 1024},
        tiny={"T": 2, "K": 19, "N": 7, "M": 3},
        data={"wq": Scaled(0.02), "wk": Scaled(0.02), "wv": Scaled(0.02)},
        formula=lambda x, w, wq, wk, wv: [
            F.linear(y, weight) for y in [rms(x, w)] for weight in (wq, wk, wv)
        ],
    ),
    job(
        "decode_attention_small_pages",
        "vLLM, paged_attention_v2; FlashInfer, BatchDecodeWithPagedKVCacheWrapper",
        sizes={"B": 4, "H": 32, "G": 8, "D": 128, "N": 1024, "P": 16, "M": 128},
        tiny={"B": 2, "H": 4, "G": 2, "D": 8, "N": 9, "P": 3, "M": 4},
        data=PAGES,
        formula=lambda q, k, v, pages, length: paged(q[:, None], k, v, pages, length)[:, 0],
    ),
    job(
        "decode_penalties",
        "vLLM, apply_penalties and apply_repetition_penalties",
        sizes={"B": 16, "V": 128256, "P": 2048, "L": 512},
        tiny={"B": 3, "V": 23, "P": 7, "L": 5},
        data={
            "prompt": lambda s: zipf(s.V, s.B, s.P) - 1,
            "output": lambda s: zipf(s.V, s.B, s.L) - 1,
            "repetition": lambda s: between(1, 1.3, s.B),
            "frequency": Scaled(0.2),
            "presence": Scaled(0.2),
        },
        formula=penalties,
    ),
    job(
        "decode_sample_min_p",
        "vLLM, random_sample with min-p; FlashInfer, min_p_sampling_from_probs",
        sizes={"B": 8, "V": 151936},
        tiny={"B": 3, "V": 23},
        data=dict(
            NOISE,
            logits=Scaled(3.0),
            temperature=lambda s: between(0.6, 1, s.B),
            min_p=lambda s: between(0.02, 0.1, s.B),
        ),
        formula=sample_min_p,
    ),
    job(
        "decode_verify_drafts",
        "FlashInfer, chain_speculative_sampling; vLLM, rejection_sampler",
        sizes={"B": 8, "S": 4, "V": 128256},
        tiny={"B": 5, "S": 3, "V": 23},
        data=dict(
            NOISE,
            target=lambda s: torch.randn(s.B, s.S + 1, s.V).softmax(2),
            draft=lambda s: torch.randn(s.B, s.S, s.V).softmax(2),
            ids=lambda s: torch.randint(s.V, (s.B, s.S)),
            uniform=lambda s: torch.rand(s.B, s.S),
        ),
        formula=verify_drafts,
    ),
    job(
        "decode_mamba2_state_update",
        "vLLM and FlashInfer, selective_state_update on a pool of states",
        sizes={"S": 64, "B": 8, "H": 80, "P": 64, "N": 128},
        tiny={"S": 5, "B": 2, "H": 3, "P": 5, "N": 7},
        data={"rate": lambda s: -torch.rand(s.H), "slot": lambda s: distinct(s.S, s.B)},
        formula=lambda pool, **rest: state_update(pool.clone(), **rest),
        library=lambda pool, **rest: once("update", lambda: torch.compile(state_update))(
            once("pool", pool.clone), **rest
        ),
    ),
    job(
        "decode_gated_delta_rule",
        "FlashInfer, gated_delta_rule_decode; flash-linear-attention, fused_recurrent",
        sizes={"B": 8, "H": 32, "K": 128, "V": 128},
        tiny={"B": 2, "H": 3, "K": 5, "V": 7},
        data={"g": lambda s: -torch.rand(s.B, s.H), "beta": lambda s: torch.rand(s.B, s.H)},
        formula=delta_step,
    ),
]
