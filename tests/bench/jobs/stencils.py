"""Stencils of simulations."""

import itertools

import torch
import torch.nn.functional as F
from workload import Scaled

from .helpers import between
from .targets import job

D3Q19 = [c for c in itertools.product((0, 1, -1), repeat=3) if sum(map(abs, c)) < 3]


def replicate(x, r):
    return F.pad(x[None], (r, r, r, r), mode="replicate")[0]


def fdtd(ex, ey, hz, source):
    ey = F.pad(ey[1:] - 0.5 * hz.diff(dim=0), (0, 0, 1, 0), value=source)
    ex = ex - 0.5 * F.pad(hz.diff(dim=1), (1, 0))
    return ex, ey, hz - 0.7 * F.pad(ex[:-1].diff(dim=1) + ey[:, :-1].diff(dim=0), (0, 1, 0, 1))


def lattice_boltzmann(f, c, w, omega):
    g = torch.stack([f[q].roll(shift, (0, 1, 2)) for q, shift in enumerate(D3Q19)])
    rho = g.sum(0)
    u = torch.einsum("qa,qzyx->azyx", c.float(), g) / rho
    cu = torch.einsum("qa,azyx->qzyx", c.float(), u)
    return g + omega * (
        w[:, None, None, None] * rho * (1 + 3 * cu + 4.5 * cu * cu - 1.5 * (u * u).sum(0)) - g
    )


def srad(x, q0, rate):
    p = replicate(x, 1)
    n, s, w, e = p[:-2, 1:-1] - x, p[2:, 1:-1] - x, p[1:-1, :-2] - x, p[1:-1, 2:] - x
    g2, lap = (n * n + s * s + w * w + e * e) / (x * x), (n + s + w + e) / x
    q = (0.5 * g2 - lap * lap / 16) / (1 + 0.25 * lap) ** 2
    c = (1 / (1 + (q - q0) / (q0 * (1 + q0)))).clamp(0, 1)
    p = replicate(c, 1)
    return x + 0.25 * rate * (c * (n + w) + p[2:, 1:-1] * s + p[1:-1, 2:] * e)


def stencil_chain(x, w):
    x = x[None, None]
    for _ in range(3):
        x = F.conv2d(x, w[None, None])
    return x[0, 0]


JOBS = [
    job(
        "fdtd_2d_step",
        "PolyBench, fdtd-2d",
        sizes={"X": 4000, "Y": 4800},
        tiny={"X": 5, "Y": 7},
        data={"source": 0.25},
        formula=fdtd,
    ),
    job(
        "lattice_boltzmann_d3q19",
        "Parboil, lbm",
        sizes={"Z": 128, "Y": 160, "X": 192},
        tiny={"Z": 3, "Y": 4, "X": 5},
        data={
            "f": lambda s: between(0.04, 0.06, 19, s.Z, s.Y, s.X),
            "c": lambda s: torch.tensor(D3Q19),
            "omega": 1.6,
            "w": lambda s: torch.tensor([(1 / 3, 1 / 18, 1 / 36)[sum(map(abs, c))] for c in D3Q19]),
        },
        formula=lattice_boltzmann,
    ),
    job(
        "speckle_reducing_diffusion",
        "Rodinia, srad",
        sizes={"H": 6144, "W": 6144},
        tiny={"H": 5, "W": 7},
        data={"x": lambda s: between(1, 2.7, s.H, s.W), "q0": 0.07, "rate": 0.5},
        formula=srad,
    ),
    job(
        "stencil_chain_5x5",
        "Halide, stencil_chain",
        sizes={"H": 4096, "W": 6144},
        tiny={"H": 3, "W": 5},
        data={"w": Scaled(0.2)},
        formula=stencil_chain,
    ),
]
