"""Products and attention whose mathematics other jobs have too, spelled in other ways."""

import torch
import torch.nn.functional as F
from workload import Scaled

from .attention import flex_rule
from .experts import cuts
from .helpers import first, rms, sdpa
from .targets import job

WEIGHTS = Scaled(0.02)
EXPERTS = {"T": 16384, "K": 2048, "N": 1536, "E": 32}
STARTS = {"start": lambda s: cuts(s.T, s.E, 8)}


def gated_pairs(x, w):
    z = F.linear(x, w)
    return F.gelu(z[:, 0::2]) * z[:, 1::2]


def normed_attention(q, k, v):
    heads = (t.transpose(1, 2) for t in (rms(q, None), rms(k, None), v))
    return sdpa(*heads).transpose(1, 2).flatten(2)


def block_attention(q, k, v, chosen, W):
    return sdpa(q, k, v, chosen.repeat_interleave(W, 0).repeat_interleave(W, 1))


JOBS = [
    job(
        "experts_stored_by_group",
        "Helion, grouped_gemm",
        sizes=EXPERTS,
        tiny={"T": 40, "K": 8, "N": 16, "E": 3},
        data=STARTS | {"w": WEIGHTS},
        formula=lambda x, w, start: torch._grouped_mm(x, w.mT, start[1:]),
        compiles=False,
    ),
    job(
        "experts_weight_gradient",
        "Unsloth, grouped_gemm backward",
        sizes=EXPERTS,
        tiny={"T": 40, "K": 8, "N": 16, "E": 3},
        data=STARTS,
        formula=lambda x, dy, start: torch._grouped_mm(dy.T, x, start[1:]),
        compiles=False,
    ),
    job(
        "triangle_by_a_guard",
        "BLAS, trmm",
        sizes={"N": 4096, "M": 4096},
        formula=lambda a, b: a.tril().T @ b,
    ),
    job(
        "band_times_matrix",
        "BLAS, gbmv, with many vectors",
        sizes={"N": 4096, "M": 4096, "W": 256},
        tiny={"W": 2},
        formula=lambda a, b, W: a.tril(W).triu(-W) @ b,
    ),
    job(
        "conv_input_gradient_scatter",
        "ResNet, the gradient of a strided 3 x 3 convolution",
        sizes={"B": 32, "O": 256, "C": 128, "H": 28, "W": 28},
        tiny={"B": 2, "O": 3, "C": 2, "H": 3, "W": 4},
        data={"w": WEIGHTS},
        formula=lambda dy, w: F.conv_transpose2d(dy, w, stride=2, padding=1, output_padding=1),
    ),
    job(
        "conv_3d_dilated",
        "HighRes3DNet, a dilated block",
        sizes={"B": 4, "C": 32, "O": 64, "D": 32, "H": 64, "W": 64},
        tiny={"B": 1, "C": 2, "O": 3, "D": 3, "H": 4, "W": 5},
        data={"w": WEIGHTS},
        formula=lambda x, w: F.conv3d(x, w, padding=2, dilation=2),
    ),
    job(
        "conv_resnet_stem_nhwc",
        "ResNet, the first layer",
        sizes={"B": 128, "H": 112, "W": 112, "O": 64},
        tiny={"B": 2, "H": 3, "W": 4, "O": 2},
        data={"w": WEIGHTS},
        formula=lambda x, w: F.conv2d(first(x), first(w), stride=2, padding=3).movedim(1, -1),
    ),
    job(
        "nearest_codeword",
        "VQ-VAE, the quantiser",
        sizes={"T": 32768, "D": 256, "V": 8192},
        formula=lambda x, code, half_norm: (half_norm - x @ code).argmin(1),
        tolerance=1e-2,
    ),
    job(
        "late_interaction_scores",
        "ColBERT, MaxSim",
        sizes={"Q": 64, "I": 32, "P": 512, "J": 128, "D": 128},
        formula=lambda q, p: torch.einsum("aid,bjd->aibj", q, p).amax(3).float().sum(1),
    ),
    job(
        "adapter_on_transposed_weights",
        "PEFT, LoRA on GPT-2's transposed weights",
        sizes={"M": 8192, "K": 4096, "N": 4096, "R": 32},
        data={"w": WEIGHTS, "down": WEIGHTS, "up": WEIGHTS},
        formula=lambda x, w, down, up: torch.addmm(x @ w, x @ down, up, alpha=2),
    ),
    job(
        "gate_and_up_interleaved",
        "gpt-oss, an expert's first layer",
        sizes={"M": 4096, "K": 2880, "N": 2880},
        data={"w": WEIGHTS},
        formula=gated_pairs,
    ),
    job(
        "gram_of_a_tall_matrix",
        "CholeskyQR, the first step",
        sizes={"T": 1 << 22, "N": 12},
        formula=lambda x: x.T @ x,
        compiles=False,
    ),
    job(
        "adapter_gradient_long_sum",
        "PEFT, the gradient of LoRA's second matrix",
        sizes={"B": 32, "T": 4096, "R": 8, "N": 768},
        formula=lambda h, dy: h.flatten(0, 1).T @ dy.flatten(0, 1),
        compiles=False,
    ),
    job(
        "tiny_products_16",
        "MAGMA, hgemm_batched",
        sizes={"B": 1 << 17, "N": 16},
        formula=lambda a, b: a @ b.mT,
        compiles=False,
    ),
    job(
        "tiny_products_6",
        "Ceres, the blocks of a Schur complement",
        sizes={"B": 1 << 19, "M": 6, "K": 3, "N": 6},
        formula=lambda a, b: a @ b,
    ),
    job(
        "f64_batch_transposed",
        "BLAS, dgemm_batch",
        sizes={"B": 32, "M": 768, "N": 640, "K": 512},
        formula=lambda a, b: a.mT @ b.mT,
        compiles=False,
    ),
    job(
        "f64_ladder_term",
        "PySCF, the ladder term of CCSD",
        sizes={"O": 24, "V": 72},
        tiny={"O": 2, "V": 3},
        formula=lambda t, v: 0.5 * torch.einsum("ijcd,abcd->ijab", t, v),
        compiles=False,
    ),
    job(
        "attention_normed_and_merged",
        "FLUX, a block's attention",
        sizes={"B": 2, "S": 4096, "H": 24, "D": 128},
        formula=normed_attention,
    ),
    job(
        "attention_in_chosen_blocks",
        "BigBird, with random blocks",
        sizes={"B": 2, "H": 16, "N": 64, "W": 128, "D": 64},
        tiny={"B": 1, "H": 2, "N": 4, "W": 3},
        data={"chosen": lambda s: (torch.rand(s.N, s.N) < 0.2) | torch.eye(s.N, dtype=torch.bool)},
        formula=block_attention,
        library=lambda q, k, v, chosen, W: flex_rule(
            "blocks", q, k, v, lambda b, h, i, j: chosen[i // W, j // W]
        ),
        compiles=False,
    ),
]
