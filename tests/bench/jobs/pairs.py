"""Interactions of pairs of points."""

import itertools
import math

import torch

from .helpers import between
from .targets import job


def lattice(s):
    i, side = torch.arange(s.N), round(s.N ** (1 / 3))
    return 1.1 * torch.stack([i % side, i // side % side, i // side**2], 1) + between(
        -0.08, 0.08, s.N, 3
    )


def lattice_neighbours(s):
    side = round(s.N ** (1 / 3))
    cube = sorted(itertools.product(range(-2, 3), repeat=3), key=lambda c: sum(v * v for v in c))
    return (
        torch.arange(s.N)[:, None]
        + torch.tensor([x + side * (y + side * z) for x, y, z in cube[1 : s.K + 1]])
    ) % s.N


def lennard_jones(pos, near, count, cutoff, K):
    d = pos[:, None] - pos[near]
    r2 = (d * d).sum(2)
    r6 = r2**-3
    live = (torch.arange(K) < count[:, None]) & (r2 < cutoff**2)
    return (torch.where(live, 24 * r6 * (2 * r6 - 1) / r2, 0)[..., None] * d).sum(1)


def log_density(q, x, h, N):
    parts = [
        ((part[:, None] - x).square().sum(2) / (-2 * h * h)).logsumexp(1) for part in q.split(4096)
    ]
    return torch.cat(parts) - math.log(N * (2 * math.pi * h * h) ** 1.5)


JOBS = [
    job(
        "lennard_jones_neighbours",
        "SHOC, md",
        sizes={"N": 512000, "K": 80},
        tiny={"N": 125, "K": 7},
        data={
            "pos": lattice,
            "near": lattice_neighbours,
            "count": lambda s: torch.randint(s.K * 3 // 4, s.K + 1, (s.N,)),
            "cutoff": 2.5,
        },
        formula=lennard_jones,
    ),
    *(
        job(
            f"pairwise_distances_{D}",
            "cupyx.scipy.spatial, cdist",
            sizes={"M": 8192, "N": 10000, "D": D},
            tiny={"M": 5, "N": 7, "D": 3},
            kernel="cdist",
            formula=lambda a, b: torch.cdist(a, b),
        )
        for D in (3, 16, 128)
    ),
    job(
        "kernel_log_density",
        "KeOps, logsumexp reduction",
        sizes={"M": 16384, "N": 20000},
        tiny={"M": 5, "N": 9},
        data={"h": 0.2},
        formula=log_density,
    ),
    job(
        "pair_distance_histogram",
        "Parboil, tpacf",
        sizes={"M": 8192, "N": 16384, "B": 64},
        tiny={"M": 7, "N": 9, "B": 5},
        data={"reach": 3.0},
        formula=lambda a, b, reach, M, N, B: torch.histc(torch.cdist(a, b), B, 0, reach) / (M * N),
        tolerance=1e-3,
    ),
]
