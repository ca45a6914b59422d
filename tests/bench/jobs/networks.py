"""Fused chains and blocks of vision models, mostly after KernelBench's levels 2 and 3."""

import torch
import torch.nn.functional as F
from workload import Scaled

from .helpers import first, gain, kernelbench, last
from .targets import job


def folded(t, scale, shift):
    """Batch normalisation at inference, on axis 1."""
    return torch.addcmul(shift[:, None, None], t, scale[:, None, None])


def mbconv(x, we, ge, be, wd, gd, bd, wp, gp, bp):
    h = F.relu6(folded(F.conv2d(x, we[:, :, None, None]), ge, be))
    h = F.relu6(folded(F.conv2d(h, wd[:, None], stride=2, padding=2, groups=len(wd)), gd, bd))
    return folded(F.conv2d(h, wp[:, :, None, None]), gp, bp)


def fire(x, ws, bs, w1, b1, w3, b3):
    h = F.relu(F.conv2d(first(x), ws[:, :, None, None], bs))
    parts = F.conv2d(h, w1[:, :, None, None], b1), F.conv2d(h, first(w3), b3, padding=1)
    return last(torch.cat([F.relu(part) for part in parts], 1))


def norm_residual_logsumexp(x, w, bias, g, beta, G):
    t = F.conv2d(x, w, bias)
    return (t + F.hardswish(F.group_norm(t, G, g, beta).tanh())).logsumexp(1)


JOBS = [
    job(
        "conv_min_over_channels_nchw",
        kernelbench(2, 25, "Conv2d, min, tanh, tanh"),
        sizes={"B": 32, "C": 16, "O": 64, "H": 256, "W": 256},
        tiny={"B": 2, "C": 3, "O": 5, "H": 5, "W": 7},
        data={"w": Scaled(0.03), "bias": Scaled(0.05)},
        formula=lambda x, w, bias: F.conv2d(x, w, bias).amin(1).tanh().tanh(),
    ),
    job(
        "conv_gelu_global_pool_nhwc",
        kernelbench(2, 67, "Conv2d, GELU, global average pool"),
        sizes={"B": 32, "C": 8, "O": 64, "H": 256, "W": 256},
        tiny={"B": 2, "C": 3, "O": 5, "H": 5, "W": 7},
        data={"w": Scaled(0.12), "bias": Scaled(0.1)},
        formula=lambda x, w, bias: F.gelu(F.conv2d(first(x), first(w), bias)).mean((2, 3)),
    ),
    job(
        "conv_group_norm_logsumexp_nchw",
        kernelbench(2, 92, "Conv2d, GroupNorm, tanh, HardSwish, residual, LogSumExp"),
        sizes={"B": 64, "C": 8, "O": 64, "G": 16, "H": 128, "W": 128},
        tiny={"B": 2, "C": 3, "O": 6, "G": 2, "H": 5, "W": 7},
        data={"w": Scaled(0.12), "bias": Scaled(0.1), "g": gain("O"), "beta": Scaled(0.1)},
        formula=norm_residual_logsumexp,
    ),
    job(
        "conv_3d_softmax_max_pool",
        kernelbench(2, 6, "Conv3d, softmax, MaxPool, MaxPool"),
        sizes={"B": 128, "C": 3, "O": 16, "D": 16, "H": 32, "W": 32},
        tiny={"B": 2, "C": 2, "O": 3, "D": 6, "H": 7, "W": 11},
        data={"w": Scaled(0.1), "bias": Scaled(0.1)},
        formula=lambda x, w, bias: F.max_pool3d(F.conv3d(x, w, bias).softmax(1), 4),
    ),
    job(
        "conv_transposed_4x4_tanh_nhwc",
        kernelbench(2, 5, "ConvTranspose2d, subtract, tanh"),
        sizes={"B": 16, "C": 64, "O": 64, "H": 128, "W": 128},
        tiny={"B": 2, "C": 3, "O": 5, "H": 3, "W": 5},
        data={"w": Scaled(0.06), "bias": Scaled(0.1)},
        formula=lambda x, w, bias: last(
            (
                F.conv_transpose2d(first(x), first(w), stride=2, padding=1) - bias[:, None, None]
            ).tanh()
        ),
    ),
    job(
        "conv_transposed_scatter_mish_nchw",
        kernelbench(2, 16, "ConvTranspose2d, Mish, add, Hardtanh, scale"),
        sizes={"B": 8, "C": 64, "O": 64, "H": 128, "W": 128},
        tiny={"B": 2, "C": 3, "O": 5, "H": 3, "W": 5},
        data={"w": Scaled(0.08), "bias": Scaled(0.1)},
        formula=lambda x, w, bias: (
            2 * F.hardtanh(F.mish(F.conv_transpose2d(x, w, bias, 2, 1, 1)) + 0.5)
        ),
    ),
    job(
        "linear_row_sum",
        kernelbench(2, 14, "Gemm, divide, sum, scale"),
        sizes={"M": 1024, "K": 4096, "N": 4096},
        tiny={"M": 5, "K": 7, "N": 9},
        data={"w": Scaled(0.016)},
        formula=lambda x, w: 1.5 * (x @ w.T / 2).sum(1),
    ),
    job(
        "linear_batch_norm_gelu",
        kernelbench(2, 41, "Gemm, BatchNorm, GELU, ReLU"),
        sizes={"M": 16384, "K": 4096, "N": 4096},
        tiny={"M": 9, "K": 7, "N": 5},
        data={"w": Scaled(0.016), "bias": Scaled(0.01), "g": gain("N"), "beta": Scaled(0.1)},
        formula=lambda x, w, bias, g, beta: F.gelu(
            F.batch_norm(F.linear(x, w, bias), None, None, g, beta, True)
        ).relu(),
    ),
    job(
        "linear_sigmoid_linear_logsumexp",
        kernelbench(2, 45, "Gemm, sigmoid, Gemm, LogSumExp"),
        sizes={"M": 16384, "K": 2048, "H": 4096, "N": 1024},
        tiny={"M": 5, "K": 7, "H": 9, "N": 3},
        data={"w1": Scaled(0.022), "b1": Scaled(0.1), "w2": Scaled(0.05), "b2": Scaled(0.1)},
        formula=lambda x, w1, b1, w2, b2: F.linear(F.linear(x, w1, b1).sigmoid(), w2, b2).logsumexp(
            1
        ),
    ),
    job(
        "linear_max_pool_sum",
        kernelbench(2, 55, "matmul, MaxPool, sum, scale"),
        sizes={"M": 128, "K": 16384, "N": 16384},
        tiny={"M": 3, "K": 7, "N": 10},
        data={"w": Scaled(0.008), "bias": Scaled(0.1)},
        formula=lambda x, w, bias: 0.5 * F.max_pool1d(F.linear(x, w, bias), 2).sum(1),
    ),
    job(
        "linear_avg_pool_gelu_max",
        kernelbench(2, 98, "matmul, AvgPool, GELU, scale, max"),
        sizes={"M": 1024, "K": 8192, "N": 8192, "P": 16},
        tiny={"M": 5, "K": 7, "N": 15, "P": 3},
        data={"w": Scaled(0.03), "bias": Scaled(0.1)},
        formula=lambda x, w, bias, P: (2 * F.gelu(F.avg_pool1d(F.linear(x, w, bias), P))).amax(1),
    ),
    job(
        "mlp_three_layers",
        kernelbench(3, 1, "MLP"),
        sizes={"M": 128, "K": 8192, "H": 8192, "N": 4096},
        tiny={"M": 3, "K": 7, "H": 9, "N": 5},
        data={
            "w1": Scaled(0.016),
            "w2": Scaled(0.016),
            "w3": Scaled(0.016),
            "b1": Scaled(0.1),
            "b2": Scaled(0.1),
            "b3": Scaled(0.1),
        },
        formula=lambda x, w1, b1, w2, b2, w3, b3: F.linear(
            F.linear(F.linear(x, w1, b1).relu(), w2, b2).relu(), w3, b3
        ),
    ),
    job(
        "mbconv_inference_nchw",
        kernelbench(3, 21, "EfficientNet MBConv, with folded batch norms"),
        sizes={"B": 32, "C": 112, "E": 672, "O": 192, "H": 56, "W": 56},
        tiny={"B": 2, "C": 3, "E": 7, "O": 5, "H": 5, "W": 6},
        data={
            "we": Scaled(0.13),
            "wd": Scaled(0.25),
            "wp": Scaled(0.04),
            "ge": gain("E"),
            "gd": gain("E"),
            "gp": gain("O"),
            "be": Scaled(0.1),
            "bd": Scaled(0.1),
            "bp": Scaled(0.1),
        },
        formula=mbconv,
    ),
    job(
        "squeezenet_fire_nhwc",
        kernelbench(3, 17, "SqueezeNet fire module"),
        sizes={"B": 128, "C": 128, "S": 32, "E": 128, "H": 54, "W": 54},
        tiny={"B": 2, "C": 5, "S": 3, "E": 3, "H": 3, "W": 5},
        data={
            "ws": Scaled(0.12),
            "w1": Scaled(0.25),
            "w3": Scaled(0.08),
            "bs": Scaled(0.1),
            "b1": Scaled(0.1),
            "b3": Scaled(0.1),
        },
        formula=fire,
    ),
    job(
        "linear_layer_norm",
        "a projection with no bias, and then a norm",
        sizes={"M": 8192, "K": 2048, "N": 2048},
        tiny={"M": 3, "K": 7, "N": 9},
        data={"w": Scaled(0.02)},
        formula=lambda x, w, N: F.layer_norm(x @ w.T, (N,)),
    ),
]
