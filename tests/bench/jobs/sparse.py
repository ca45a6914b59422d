"""Sparse matrices, graphs and scatters."""

import itertools

import torch
import torch.nn.functional as F

from .helpers import between
from .targets import job


def shuffled(i, n):
    return i * 1000003 % n


def offsets(rows, total, skew=0.7):
    """Row starts, where the k-th longest row has a length in proportion to k ** -skew."""
    ends = ((shuffled(torch.arange(rows), rows) + 1).double() ** -skew).cumsum(0)
    return F.pad((ends / ends[-1] * total).round().long(), (1, 0))


def owners(start, total):
    return torch.repeat_interleave(start.diff().long(), output_size=total)


def columns(s):
    return (owners(offsets(s.R, s.Z), s.Z) * s.C + torch.randint(s.C, (s.Z,))).sort().values % s.C


def popular(n, count):
    return shuffled((torch.rand(count) ** 3 * n).long(), n)


def scatter_mean(x, node, N, E, D):
    count = torch.zeros(N).index_add(0, node, torch.ones(E))
    return torch.zeros(N, D).index_add(0, node, x) / count.clamp_min(1)[:, None]


def histogram_2d(x, y, lo, scale, B):
    i, j = ((x - lo) * scale).floor().int(), ((y - lo) * scale).floor().int()
    inside = (i >= 0) & (i < B) & (j >= 0) & (j < B)
    return (
        torch.zeros(B * B, dtype=torch.int32)
        .index_add(0, torch.where(inside, i * B + j, 0), inside.int())
        .view(B, B)
    )


def cloud_in_cell(pos, mass, G):
    cell, frac, rho = pos.floor().long(), pos - pos.floor(), torch.zeros(G**3)
    w = (1 - frac, frac)
    for a, b, c in itertools.product((0, 1), repeat=3):
        at = ((cell[:, 0] + a) % G * G + (cell[:, 1] + b) % G) * G + (cell[:, 2] + c) % G
        rho.index_add_(0, at, mass * w[a][:, 0] * w[b][:, 1] * w[c][:, 2])
    return rho.view(G, G, G)


def compact(x, limit):
    kept = x[x > limit]
    return F.pad(kept, (0, len(x) - len(kept))), torch.full((), len(kept), dtype=torch.int32)


JOBS = [
    job(
        "csr_spmv_power_law",
        "NPBench, spmv",
        sizes={"R": 2000000, "C": 2000000, "Z": 32000000},
        tiny={"R": 7, "C": 11, "Z": 23},
        data={"start": lambda s: offsets(s.R, s.Z), "column": columns},
        formula=lambda start, column, value, x, R, C: (
            torch.sparse_csr_tensor(start, column, value, (R, C)) @ x
        ),
        compiles=False,
    ),
    job(
        "csr_spmm_power_law",
        "PyTorch Geometric, GCNConv",
        sizes={"R": 170000, "C": 170000, "Z": 2400000, "D": 128},
        tiny={"R": 7, "C": 11, "Z": 23, "D": 3},
        data={"start": lambda s: offsets(s.R, s.Z), "column": columns},
        formula=lambda start, column, value, x, R, C: (
            torch.sparse_csr_tensor(start, column, value, (R, C)) @ x
        ),
        compiles=False,
    ),
    job(
        "sddmm_edge_scores",
        "DGL, u_dot_v",
        sizes={"E": 2400000, "N": 170000, "D": 64},
        tiny={"E": 13, "N": 7, "D": 5},
        data={
            "row": lambda s: owners(offsets(s.N, s.E), s.E),
            "column": lambda s: popular(s.N, s.E),
        },
        formula=lambda row, column, a, b: (a[row] * b[column]).sum(1),
    ),
    job(
        "scatter_mean",
        "torch_scatter, scatter_mean",
        sizes={"E": 2000000, "D": 64, "N": 170000},
        tiny={"E": 19, "D": 3, "N": 5},
        data={"node": lambda s: popular(s.N, s.E)},
        formula=scatter_mean,
    ),
    job(
        "histogram_2d",
        "CuPy, histogram2d",
        sizes={"N": 32000000, "B": 128},
        tiny={"N": 61, "B": 71},
        data={"lo": -4.0, "scale": 16.0},
        formula=histogram_2d,
    ),
    job(
        "cloud_in_cell_deposit",
        "particle-mesh codes, CIC mass assignment",
        sizes={"N": 4000000, "G": 160},
        tiny={"N": 11, "G": 3},
        data={"pos": lambda s: between(0, s.G, s.N, 3), "mass": lambda s: torch.rand(s.N)},
        formula=cloud_in_cell,
    ),
    job(
        "stream_compaction",
        "CUB, DeviceSelect::If",
        sizes={"N": 32000000},
        tiny={"N": 23},
        data={"limit": 0.5},
        formula=compact,
        compiles=False,
    ),
]
