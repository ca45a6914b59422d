"""Training and serving of language, diffusion, recommender and speech models."""

import math

import torch
import torch.nn.functional as F
from workload import Below, Scaled

from .helpers import between, causal, once
from .targets import job


def grpo_loss(logits, token, old, ref, advantage, mask):
    logp = (logits.float() / 0.9).log_softmax(2).gather(2, token[..., None])[..., 0]
    ratio, advantage = (logp - old).exp(), advantage[:, None]
    gain = torch.min(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage)
    kl = (ref - logp).expm1() - (ref - logp)
    return (((0.04 * kl - gain) * mask).sum(1) / mask.sum(1).clamp_min(1)).mean()


def feature_interaction(dense, sparse, row, column):
    x = torch.cat([dense[:, None], sparse], 1)
    return torch.cat([dense, (x @ x.mT)[:, row, column]], 1)


def adaptive_layer_norm(x, branch, style):
    gate, scale, shift = style.chunk(3, 1)
    return F.layer_norm(x + gate * branch, x.shape[2:], eps=1e-6) * (1 + scale) + shift


def pointwise_attention(q, k, v, S, D):
    a = F.silu(torch.einsum("bihd,bjhd->bhij", q, k) / D**0.5) / S
    return torch.einsum("bhij,bjhd->bihd", a * causal(S), v)


def contrastive_loss(image, text, scale):
    s, same = scale * (image @ text.T).float(), torch.arange(len(image))
    return (F.cross_entropy(s, same) + F.cross_entropy(s.T, same)) / 2


def conformer_convolution(x, w, bias, C, K):
    return F.silu(F.conv1d(F.glu(x).mT, w[:, None], bias, padding=K // 2, groups=C)).mT.contiguous()


def nvfp4(x, outer, M, N):
    x = x.float().view(M, -1, 16)
    scale = (x.abs().amax(2) / 6 / outer).clamp(2**-6, 448).to(torch.float8_e4m3fn)
    x = (x / (scale.float() * outer)[..., None]).view(M, N)
    size = x.abs().clamp_max(6)
    code = torch.where(size < 2, 2 * size, torch.where(size < 4, size + 2, size / 2 + 4))
    code = code.round().to(torch.uint8) | x.signbit().to(torch.uint8) << 3
    tiles = scale.view(M // 128, 4, 32, N // 64, 4).permute(0, 3, 2, 1, 4)
    return code[:, ::2] | code[:, 1::2] << 4, tiles.contiguous()


def mxfp8(x):
    blocks = x.float().unflatten(1, (-1, 32))
    exponent = ((blocks.abs().amax(2).view(torch.int32) >> 23) - 8).clamp(0, 254)
    q = (blocks / torch.exp2(exponent - 127.0)[..., None]).clamp(-448, 448)
    return q.to(torch.float8_e4m3fn).flatten(1), exponent.to(torch.uint8)


def bag_starts(s):
    cuts = torch.randint(s.Z + 1, (s.F * s.B - 1,)).sort().values
    return F.pad(F.pad(cuts, (1, 0)), (0, 1), value=s.Z)


def bag_rows(ids, start, B, R):
    """The row of each id, once the tables are stacked."""
    return ids + R * torch.bucketize(torch.arange(len(ids)), start[B::B].contiguous(), right=True)


def int4_bags(table, scale, bias, ids, start, B, R, D):
    rows = bag_rows(ids, start, B, R)
    q = table.flatten(0, 1)[rows]
    codes = torch.stack([q & 15, q >> 4], 2).flatten(1).float()
    weights = codes * scale.view(-1, 1)[rows] + bias.view(-1, 1)[rows]
    y = F.embedding_bag(torch.arange(len(ids)), weights, start[:-1].long(), mode="sum")
    return y.view(-1, B, D).transpose(0, 1).half().contiguous()


def int4_bags_packed(table, scale, bias, ids, start, B, R, D):
    def pack():
        ends = torch.stack([scale, bias], 2).view(torch.uint8)
        return torch.cat([table, ends], 2).flatten(0, 1), bag_rows(ids, start, B, R).int()

    weight, rows = once(("bags", table.shape), pack)
    y = torch.ops.quantized.embedding_bag_4bit_rowwise_offsets(
        weight, rows, start, include_last_offset=True
    )
    return y.view(-1, B, D).transpose(0, 1).to(torch.half, memory_format=torch.contiguous_format)


def muon(p, momentum, g, lr):
    momentum.lerp_(g, 0.05)
    x = g.lerp(momentum, 0.95).bfloat16()
    x = x / (x.norm() + 1e-7)
    for _ in range(5):
        a = x @ x.T
        x = torch.addmm(x, torch.addmm(a, a, a, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    p.sub_(x, alpha=lr)


def rwkv7(r, w, k, v, a, c, B, H, D):
    r, w, k, v, a, c = (t.float().transpose(0, 1)[..., None] for t in (r, w, k, v, a, c))
    state, decay, y = torch.zeros(B, H, D, D), (-w.exp()).exp(), []
    for t in range(len(r)):
        state = (state * decay[t].mT).addcmul_(state @ a[t], c[t].mT).addcmul_(v[t], k[t].mT)
        y.append(state @ r[t])
    return torch.stack(y, 1)[..., 0].bfloat16()


def beam_search(logits, so_far, W, V):
    score, best = (logits.log_softmax(2) + so_far[..., None]).flatten(1).topk(2 * W)
    return score, best // V, best % V


def two_of_four(w, norm):
    worst = (w.abs() * norm).view(-1, 4).topk(2, largest=False, sorted=False).indices
    return w.view(-1, 4).scatter(1, worst, 0).view_as(w)


def two_of_four_by_counting(w, norm):
    worth = (w.abs() * norm).view(-1, 4, 1)
    ahead = (worth.mT > worth) | (worth.mT == worth) & ~causal(4).T
    return torch.where(ahead.sum(2).view_as(w) < 2, w, 0)


def unit_rows(s):
    return F.normalize(torch.randn(s.N, s.D))


def near_uniform(s):
    return 0.3 * torch.randn(s.B, s.T) - math.log(s.V) - 0.6


JOBS = [
    job(
        "train_grpo_loss",
        "TRL, GRPOTrainer",
        sizes={"B": 4, "T": 256, "V": 151936},
        data={
            "token": Below("V"),
            "old": near_uniform,
            "ref": near_uniform,
            "mask": lambda s: torch.arange(s.T) < torch.randint(s.T // 2, s.T + 1, (s.B, 1)),
        },
        formula=grpo_loss,
        gradients=("logits",),
    ),
    job(
        "train_feature_interaction",
        "TorchRec, InteractionArch",
        sizes={"B": 16384, "F": 26, "D": 128, "P": 351},
        tiny={"F": 4, "P": 10},
        data={
            "row": lambda s: torch.triu_indices(s.F + 1, s.F + 1, 1)[0],
            "column": lambda s: torch.triu_indices(s.F + 1, s.F + 1, 1)[1],
        },
        formula=feature_interaction,
        gradients=("dense", "sparse"),
    ),
    job(
        "train_adaptive_layer_norm",
        "diffusers, AdaLayerNormZero",
        sizes={"B": 32, "T": 1024, "D": 1152},
        data={"style": Scaled(0.5)},
        formula=adaptive_layer_norm,
        gradients=("x", "branch", "style"),
    ),
    job(
        "train_pointwise_attention",
        "generative-recommenders, hstu_mha",
        sizes={"B": 32, "S": 1024, "H": 4, "D": 128},
        formula=pointwise_attention,
        gradients=("q", "k", "v"),
    ),
    job(
        "train_contrastive_loss",
        "OpenCLIP, ClipLoss",
        sizes={"N": 8192, "D": 768},
        data={"image": unit_rows, "text": unit_rows, "scale": lambda s: torch.tensor(14.3)},
        formula=contrastive_loss,
        gradients=("image", "text", "scale"),
    ),
    job(
        "train_conformer_convolution",
        "torchaudio, Conformer",
        sizes={"B": 64, "T": 750, "C": 512, "K": 31},
        tiny={"K": 5},
        data={"w": Scaled(0.2)},
        formula=conformer_convolution,
        gradients=("x", "w", "bias"),
    ),
    job(
        "nvfp4_quantise",
        "torchao, nvfp4_quantize",
        sizes={"M": 16384, "N": 8192},
        tiny={"M": 128, "N": 64},
        data={"outer": lambda s: torch.tensor(2**-9)},
        formula=nvfp4,
        tolerance=1e-2,  # PyTorch divides by 6 with a reciprocal, so a tie may round the other way
    ),
    job(
        "mxfp8_quantise_both_ways",
        "Transformer Engine, MXFP8Quantizer",
        sizes={"M": 16384, "N": 8192},
        tiny={"M": 32, "N": 64},
        formula=lambda x: (*mxfp8(x), *mxfp8(x.T.contiguous())),
    ),
    job(
        "int4_embedding_bags",
        "FBGEMM, IntNBitTableBatchedEmbeddingBagsCodegen",
        sizes={"F": 16, "R": 500_000, "D": 128, "B": 2048, "Z": 655_360},
        tiny={"D": 8, "Z": 100},
        data={"table": Below("256"), "scale": Scaled(0.1), "ids": Below("R"), "start": bag_starts},
        formula=int4_bags,
        library=int4_bags_packed,
        least_bytes=655_360 * (64 + 8) + 2 * 2048 * 16 * 128,
    ),
    job(
        "ctc_loss",
        "PyTorch, ctc_loss",
        sizes={"T": 500, "B": 64, "V": 1024, "L": 100},
        tiny={"T": 16, "L": 3},
        data={
            "logp": lambda s: torch.randn(s.T, s.B, s.V).log_softmax(2),
            "target": lambda s: torch.randint(1, s.V, (s.B, s.L)),
            "frames": lambda s: torch.randint(s.T // 2, s.T + 1, (s.B,)),
            "length": lambda s: torch.randint(s.L // 2, s.L + 1, (s.B,)),
        },
        formula=lambda logp, target, frames, length: F.ctc_loss(
            logp, target, frames, length, reduction="none"
        ),
        compiles=False,
    ),
    job(
        "muon_step",
        "PyTorch, torch.optim.Muon",
        sizes={"M": 2048, "N": 8192},
        tiny={"M": 6, "N": 24},
        data={"p": Scaled(0.02), "lr": 0.02},
        formula=muon,
        tolerance=2e-2,  # it works in bf16
    ),
    job(
        "rwkv7_recurrence",
        "flash-linear-attention, fused_recurrent_rwkv7",
        sizes={"B": 8, "T": 512, "H": 32, "D": 64},
        data={
            "w": lambda s: between(-4, -0.5, s.B, s.T, s.H, s.D),
            "a": Scaled(0.1),
            "c": Scaled(0.05),
        },
        formula=rwkv7,
        compiles=False,
    ),
    job(
        "beam_search_step",
        "Transformers, beam search",
        sizes={"B": 32, "W": 4, "V": 128256},
        data={"logits": Scaled(3)},
        formula=beam_search,
    ),
    job(
        "prune_two_of_four",
        "torchao, WandaSparsifier",
        sizes={"M": 4096, "N": 4096},
        tiny={"N": 8},
        data={"norm": Scaled(positive=True)},
        formula=two_of_four_by_counting,
        library=two_of_four,
    ),
]
