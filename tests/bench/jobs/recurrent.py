"""State-space layers and linear attention."""

import torch
import torch.nn.functional as F
from workload import Scaled

from .helpers import aten, between, causal
from .targets import job


def conv(x, w, b):
    return F.conv1d(x, w[:, None], b, padding=w.shape[1] - 1, groups=len(w))[..., : x.shape[2]]


def conv_backward(dy, x, w, b, D, W):
    dz = F.pad(aten.silu_backward(dy, conv(x, w, b)), (0, W - 1))
    dx, dw, db = aten.convolution_backward(
        dz, x, w[:, None], [D], [1], [W - 1], [1], False, [0], D, [True] * 3
    )
    return dx, dw[:, 0], db


def linear_attention(q, k, v, D):
    kv = (k.mT @ v).float()
    return (q @ (kv.cumsum(2) - kv).bfloat16() + (q @ k.mT).tril() @ v) * D**-0.5


def chunk_state(x, key, dt, a):
    weight = ((a[..., -1:] - a).exp() * dt).permute(0, 2, 3, 1)
    return torch.einsum("bclhp,bcln->bchpn", (x * weight[..., None]).bfloat16(), key).contiguous()


def state_passing(states, a, C):
    state, entering = torch.zeros_like(states[:, 0]), []
    for c in range(C):
        entering.append(state.bfloat16())
        state = torch.addcmul(states[:, c], state, a[:, :, c, None].exp())
    return torch.stack(entering, 1), state


def chunk_scan(cb, x, dt, a, query, state, skip, L):
    decay = (a[..., None] - a[..., None, :]).masked_fill(~causal(L), -torch.inf).exp()
    within = torch.einsum(
        "bhcls,bcshp->bclhp", (cb[:, None] * decay * dt[..., None, :]).bfloat16(), x
    )
    before = (
        torch.einsum("bcln,bchpn->bclhp", query, state) * a.exp().permute(0, 2, 3, 1)[..., None]
    )
    return (within + before + x * skip[:, None]).bfloat16().contiguous()


STEPS = {
    "dt": lambda s: between(0.001, 0.1, s.B, s.H, s.C, s.L),
    "a": lambda s: -between(0, 0.05, s.B, s.H, s.C, s.L).cumsum(3),
}

JOBS = [
    job(
        "causal_conv1d_silu",
        "causal-conv1d, causal_conv1d_fwd",
        sizes={"B": 4, "D": 4096, "L": 4096, "W": 4},
        tiny={"B": 2, "D": 3, "L": 9, "W": 4},
        data={"w": Scaled(0.5)},
        formula=lambda x, w, b: F.silu(conv(x, w, b)),
    ),
    job(
        "causal_conv1d_silu_backward",
        "causal-conv1d, causal_conv1d_bwd",
        sizes={"B": 4, "D": 4096, "L": 4096, "W": 4},
        tiny={"B": 2, "D": 3, "L": 9, "W": 4},
        data={"w": Scaled(0.5)},
        formula=conv_backward,
    ),
    job(
        "chunked_linear_attention",
        "flash-linear-attention, chunk_linear_attn; TileLang, linear_attention",
        sizes={"B": 4, "H": 16, "C": 64, "L": 64, "D": 128},
        tiny={"B": 1, "H": 2, "C": 3, "L": 5, "D": 7},
        formula=linear_attention,
    ),
    job(
        "mamba2_chunk_state",
        "Helion, mamba2_chunk_state; TileLang, example_mamba_chunk_state",
        sizes={"B": 4, "C": 16, "L": 256, "H": 80, "P": 64, "N": 128},
        tiny={"B": 2, "C": 2, "L": 7, "H": 3, "P": 5, "N": 4},
        data=STEPS,
        formula=chunk_state,
    ),
    job(
        "mamba2_state_passing",
        "vLLM, ssd_state_passing",
        sizes={"B": 4, "C": 16, "H": 80, "D": 8192},
        tiny={"B": 2, "C": 5, "H": 3, "D": 7},
        data={"a": lambda s: -torch.rand(s.B, s.H, s.C)},
        formula=state_passing,
    ),
    job(
        "mamba2_chunk_scan",
        "Helion, mamba2_chunk_scan; TileLang, example_mamba_chunk_scan",
        sizes={"B": 2, "C": 16, "L": 256, "H": 80, "P": 64, "N": 128},
        tiny={"B": 2, "C": 2, "L": 7, "H": 3, "P": 5, "N": 4},
        data=dict(STEPS, state=Scaled(0.1), cb=Scaled(4.0)),
        formula=chunk_scan,
    ),
]
