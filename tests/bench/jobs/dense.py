"""Dense linear algebra."""

import torch

from .helpers import between
from .targets import job


def gemver(a, u1, v1, u2, v2, x, w, y, z, alpha, beta):
    a = torch.addmm(a, torch.stack([u1, u2], 1), torch.stack([v1, v2]))
    x = torch.addmv(x + z, a.T, y, alpha=beta)
    return a, x, torch.addmv(w, a, x, alpha=alpha)


def correlation(x):
    z = (x - x.mean(0)) / x.std(0, correction=0)
    return z.T @ z / len(x)


def inverse_3x3(a):
    r0, r1, r2 = a.unbind(1)
    cof = torch.stack(
        [torch.linalg.cross(r1, r2), torch.linalg.cross(r2, r0), torch.linalg.cross(r0, r1)], 2
    )
    return cof / (r0 * cof[:, :, 0]).sum(1)[:, None, None]


JOBS = [
    job(
        "dgemm_update",
        "PolyBench, gemm",
        sizes={"M": 2000, "N": 2300, "K": 2600},
        tiny={"M": 5, "N": 7, "K": 9},
        data={"alpha": 1.5, "beta": 1.2},
        formula=lambda a, b, c, alpha, beta: torch.addmm(c, a, b, alpha=alpha, beta=beta),
    ),
    job(
        "syrk_lower",
        "PolyBench, syrk",
        sizes={"N": 4096, "K": 1024},
        tiny={"N": 7, "K": 5},
        data={"alpha": 1.5, "beta": 1.2},
        formula=lambda a, c, alpha, beta: (
            torch.addmm(c, a, a.T, alpha=alpha, beta=beta).tril() + c.triu(1)
        ),
    ),
    job(
        "atax",
        "PolyBench, atax",
        sizes={"M": 12000, "N": 5000},
        tiny={"M": 7, "N": 5},
        formula=lambda a, x: (a @ x) @ a,
    ),
    job(
        "bicg",
        "PolyBench, bicg",
        sizes={"N": 11000, "M": 9000},
        tiny={"N": 7, "M": 5},
        formula=lambda a, p, r: (r @ a, a @ p),
    ),
    job(
        "gemver",
        "PolyBench, gemver",
        sizes={"N": 6000},
        tiny={"N": 7},
        data={"alpha": 1.5, "beta": 1.2},
        formula=gemver,
    ),
    job(
        "correlation_matrix",
        "PolyBench, correlation",
        sizes={"N": 8000, "M": 1200},
        tiny={"N": 9, "M": 5},
        formula=correlation,
    ),
    job(
        "batched_3x3_inverse",
        "finite elements, inverse Jacobians",
        sizes={"B": 4000000},
        tiny={"B": 7},
        data={"a": lambda s: torch.eye(3) + between(-0.25, 0.25, s.B, 3, 3)},
        formula=inverse_3x3,
    ),
    job(
        "kronecker_three_factors",
        "Tensor Comprehensions, kronecker",
        sizes={"M": 2048, "N": 16, "D": 32},
        tiny={"M": 2, "N": 3, "D": 5},
        formula=lambda x, a, b, c, M, D: (a @ (b @ (x @ c.T)).flatten(2)).view(M, D, D, D),
    ),
]
