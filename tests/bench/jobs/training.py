"""Losses, backward passes and optimisers of language models."""

import torch
import torch.nn.functional as F
from workload import Scaled

from .helpers import aten, between, int8s, quantise, zipf
from .targets import job


def seeded(seed, *shape):
    return torch.randn(
        shape, generator=torch.Generator(torch.empty(0).device).manual_seed(seed)
    ).bfloat16()


def labels(s):
    return torch.where(torch.arange(s.T) % 5 == 3, -100, torch.randint(s.V, (s.T,)))


def group_norm_silu(x, w, b, G):
    y, mu, rstd = aten.native_group_norm(x, w, b, *x.shape, G, 1e-6)
    return F.silu(y), mu, rstd


def dyt_backward(dy, x, gamma, alpha):
    t = torch.tanh(alpha * x.float())
    inner = dy.float() * gamma * (1 - t * t)
    return (inner * alpha).bfloat16(), (inner * x).sum().view(1), (dy * t).sum(0), dy.float().sum(0)


def cross_entropy_gradient(logits, target, smooth, V):
    valid = target != -100
    logp = logits.float().log_softmax(1)
    rows = -(1 - smooth) * logp.gather(1, target.clamp_min(0)[:, None])[:, 0] - smooth * logp.mean(
        1
    )
    hot = torch.arange(V) == target[:, None]
    grad = (logp.exp() - smooth / V - (1 - smooth) * hot) * (valid / valid.sum())[:, None]
    return grad.bfloat16(), (rows * valid).sum() / valid.sum()


def linear_cross_entropy_gradient(x, w, target, T, V):
    logp = F.linear(x, w).float().log_softmax(1)
    grad = ((logp.exp() - (torch.arange(V) == target[:, None]).float()) / T).bfloat16()
    return F.nll_loss(logp, target), grad @ w, grad.T @ x


def flash_forward(s):
    q, k, v = (seeded(n, s.B, s.H, s.S, s.D) for n in (1, 2, 3))
    flash = (
        aten._scaled_dot_product_flash_attention
        if q.is_cuda
        else aten._scaled_dot_product_flash_attention_for_cpu
    )
    return [t.contiguous() for t in flash(q, k, v, 0.0, True)[:2]]


def flash_backward(q, k, v, o, do, lse, S):
    if not q.is_cuda:
        return aten._scaled_dot_product_flash_attention_for_cpu_backward(
            do, q, k, v, o, lse, 0.0, True
        )
    unused = torch.empty(2, dtype=torch.uint64), torch.empty((), dtype=torch.uint64)
    return aten._scaled_dot_product_flash_attention_backward(
        do, q, k, v, o, lse, None, None, S, S, 0.0, True, *unused
    )


def clip_gradients(a, b, c, limit):
    norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm([a, b, c])))
    return *torch._foreach_mul([a, b, c], (limit / (norm + 1e-6)).clamp(max=1)), norm


def adam_8bit(p, m, v, m_scale, v_scale, g, lr):
    g = g.float()
    first = 0.9 * m * m_scale[:, None] + 0.1 * g
    root = (0.99 * (v * v_scale[:, None]) ** 2 + 0.01 * g * g).sqrt()
    (m, m_scale), v_scale = quantise(first), root.amax(1) / 255
    v = (root / v_scale[:, None]).round().to(torch.uint8)
    return (p - lr * first / (root + 1e-8)).bfloat16(), m, v, m_scale, v_scale


def adafactor(p, row, column, g, lr):
    square = g * g + 1e-30
    row, column = row.lerp(square.mean(1), 0.1), column.lerp(square.mean(0), 0.1)
    u = g * (row / row.mean()).rsqrt()[:, None] * column.rsqrt()
    return p - lr * u / u.square().mean().sqrt().clamp_min(1), row, column


JOBS = [
    job(
        "group_norm_silu_with_statistics",
        "Liger-Kernel, group_norm",
        sizes={"B": 64, "C": 512, "L": 2048, "G": 32},
        tiny={"B": 3, "C": 6, "L": 7, "G": 2},
        formula=group_norm_silu,
    ),
    job(
        "dynamic_tanh_backward",
        "Liger-Kernel, dyt backward",
        sizes={"M": 16384, "N": 4096},
        tiny={"M": 7, "N": 19},
        data={"alpha": lambda s: torch.full((1,), 0.5)},
        formula=dyt_backward,
    ),
    job(
        "swiglu_backward_in_place",
        "Unsloth, swiglu_DWf_DW_dfg_kernel",
        sizes={"M": 4096, "N": 14336},
        tiny={"M": 5, "N": 11},
        formula=lambda dh, gate, up: (
            F.silu(gate) * up,
            aten.silu_backward(dh * up, gate),
            dh * F.silu(gate),
        ),
    ),
    job(
        "geglu_backward_packed",
        "Liger-Kernel, geglu backward; vLLM's gelu_tanh_and_mul layout",
        sizes={"M": 4096, "N": 14336},
        tiny={"M": 5, "N": 11},
        formula=lambda dy, x, N: torch.cat(
            [
                aten.gelu_backward(dy * x[:, N:], x[:, :N], approximate="tanh"),
                dy * F.gelu(x[:, :N], approximate="tanh"),
            ],
            1,
        ),
    ),
    job(
        "cross_entropy_gradient_in_place",
        "Liger-Kernel, cross_entropy with ignore_index and label smoothing",
        sizes={"T": 1024, "V": 128256},
        tiny={"T": 7, "V": 23},
        data={"logits": Scaled(2.0), "target": labels, "smooth": 0.1},
        formula=cross_entropy_gradient,
    ),
    job(
        "linear_cross_entropy_forward",
        "Liger-Kernel, fused_linear_cross_entropy without gradients",
        sizes={"T": 2048, "K": 2048, "V": 128256},
        tiny={"T": 7, "K": 9, "V": 23},
        data={"w": Scaled(0.03), "target": labels},
        formula=lambda x, w, target: F.cross_entropy(
            F.linear(x, w).float(), target, reduction="none"
        ),
    ),
    job(
        "linear_cross_entropy_gradients",
        "Liger-Kernel, fused_linear_cross_entropy",
        sizes={"T": 2048, "K": 2048, "V": 49152},
        tiny={"T": 7, "K": 9, "V": 23},
        data={"w": Scaled(0.03), "target": lambda s: torch.randint(s.V, (s.T,))},
        formula=linear_cross_entropy_gradient,
    ),
    job(
        "distillation_kl_from_logits",
        "flash-linear-attention, fused_kl_div; Liger-Kernel, kl_div",
        sizes={"T": 768, "V": 151936},
        tiny={"T": 5, "V": 23},
        data={"student": Scaled(2.0), "teacher": Scaled(2.0)},
        formula=lambda student, teacher: F.kl_div(
            student.float().log_softmax(1),
            teacher.float().log_softmax(1),
            reduction="none",
            log_target=True,
        ).sum(1),
        tolerance=1e-3,
    ),
    job(
        "embedding_backward_zipf",
        "Liger-Kernel, experimental embedding backward",
        sizes={"T": 16384, "D": 2048, "V": 50304},
        tiny={"T": 13, "D": 5, "V": 7},
        data={"ids": lambda s: zipf(s.V, s.T)},
        formula=lambda dy, ids, V: aten.embedding_dense_backward(dy, ids, V, -1, False),
    ),
    job(
        "causal_attention_backward",
        "TileLang, flash_attention example_mha_bwd",
        sizes={"B": 2, "H": 16, "S": 2048, "D": 128},
        tiny={"B": 2, "H": 3, "S": 7, "D": 8},
        data=dict(
            o=lambda s: flash_forward(s)[0],
            lse=lambda s: flash_forward(s)[1],
            **{
                name: lambda s, n=n: seeded(n, s.B, s.H, s.S, s.D)
                for n, name in enumerate("qkv", 1)
            },
        ),
        formula=flash_backward,
        compiles=False,
    ),
    job(
        "lora_linear_forward",
        "Unsloth, matmul_lora",
        sizes={"T": 8192, "K": 4096, "N": 4096, "R": 16},
        tiny={"T": 7, "K": 9, "N": 5, "R": 3},
        data={"w": Scaled(0.02), "a": Scaled(0.02), "b": Scaled(0.1)},
        formula=lambda x, w, a, b: F.linear(x, w).addmm_(F.linear(x, a), b.T, alpha=2),
    ),
    job(
        "clip_gradients_by_global_norm",
        "PyTorch, clip_grad_norm_",
        sizes={"N": 14336, "K": 4096},
        tiny={"N": 7, "K": 5},
        data={"limit": 1.0},
        formula=clip_gradients,
        tolerance=1e-3,
    ),
    job(
        "adam_with_8_bit_states",
        "bitsandbytes and torchao, block-wise 8-bit Adam (Unsloth's default), with linear codes",
        sizes={"B": 229376, "W": 256},
        tiny={"B": 7, "W": 33},
        data=dict(
            p=Scaled(0.02),
            lr=0.01,
            m=lambda s: int8s(s.B, s.W),
            v=lambda s: torch.randint(64, 256, (s.B, s.W)),
            **dict.fromkeys(["m_scale", "v_scale"], lambda s: between(0.005, 0.01, s.B)),
        ),
        formula=adam_8bit,
        tolerance=0.01,
    ),
    job(
        "adafactor_step",
        "PyTorch and Transformers, Adafactor",
        sizes={"M": 14336, "N": 4096},
        tiny={"M": 7, "N": 5},
        data={
            "p": Scaled(0.02),
            "lr": 0.01,
            "row": lambda s: between(0.5, 1, s.M),
            "column": lambda s: between(0.5, 1, s.N),
        },
        formula=adafactor,
        tolerance=1e-3,
    ),
]
