"""Routing and products of a mixture of experts."""

import torch
import torch.nn.functional as F
from workload import Scaled

from .helpers import once
from .targets import job


def cuts(total, parts, unit=1):
    inner = (torch.randperm(total // unit - 1)[: parts - 1] + 1).sort().values * unit
    return F.pad(F.pad(inner, (1, 0)), (0, 1), value=total)


def route(logits, K):
    top, ids = logits.topk(K)
    return top.softmax(1), ids.int()


def moe_sort(ids, E):
    expert, order = ids.sort(stable=True)
    return torch.searchsorted(expert, torch.arange(E + 1, dtype=torch.int32)).int(), order.int()


def aligned_experts(x, w, token, expert, W, K):
    gate, up = torch.bmm(x[token].view(-1, W, K), w[expert].mT).chunk(2, 2)
    return (F.silu(gate) * up).flatten(0, 1)


def aligned_experts_grouped(x, w, token, expert, W, E):
    ends = once("ends", lambda: (W * torch.bincount(expert, minlength=E).cumsum(0)).int())
    gate, up = torch._grouped_mm(x[token], w.mT, ends).chunk(2, 1)
    return F.silu(gate) * up


JOBS = [
    job(
        "moe_route_top_8",
        "vLLM, topk_softmax; TileLang, topk",
        sizes={"T": 32768, "E": 128, "K": 8},
        tiny={"T": 5, "E": 11, "K": 3},
        formula=route,
        tolerance=1e-3,
    ),
    job(
        "moe_sort_by_expert",
        "vLLM, moe_align_block_size and moe_permute; Liger-Kernel, fused_moe routing metadata",
        sizes={"N": 65536, "E": 128},
        tiny={"N": 23, "E": 5},
        data={"ids": lambda s: torch.randint(s.E, (s.N,))},
        formula=moe_sort,
    ),
    job(
        "grouped_gemm_by_offsets",
        "Helion, grouped_gemm; Unsloth, grouped_gemm forward; FlashInfer, grouped_mm_bf16",
        sizes={"T": 16384, "K": 2048, "N": 1536, "E": 32},
        tiny={"T": 40, "K": 8, "N": 16, "E": 3},
        data={"w": Scaled(0.02), "ends": lambda s: cuts(s.T, s.E, 8)[1:]},
        formula=lambda x, w, ends: torch._grouped_mm(x, w.mT, ends),
    ),
    job(
        "moe_aligned_gate_up",
        "vLLM, fused_moe_kernel: sorted tokens in blocks, one expert to a block",
        sizes={"T": 4096, "K": 2048, "N": 768, "E": 32, "B": 128, "W": 128},
        tiny={"T": 7, "K": 8, "N": 4, "E": 3, "B": 4, "W": 3},
        data={
            "w": Scaled(0.02),
            "token": lambda s: torch.randint(s.T, (s.B * s.W,)),
            "expert": lambda s: torch.arange(s.B) * s.E // s.B,
        },
        formula=aligned_experts,
        library=aligned_experts_grouped,
    ),
]
