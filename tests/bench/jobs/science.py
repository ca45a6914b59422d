"""Simulation, numerical algebra, chemistry, biology and finance."""

import torch
import torch.nn.functional as F
from workload import Below, Scaled

from .helpers import between
from .targets import job

PARTNER = [[2, 3, 0, 1], [2, 3, 0, 1], [3, 2, 1, 0], [3, 2, 1, 0]]
PHASE = [[1, 1, 1, 1], [1j, -1j, -1j, 1j], [-1, 1, 1, -1], [1j, 1j, -1j, -1j]]


def hexahedra(s):
    """The nodes of a cube of elements, which share their faces."""
    side = round(s.E ** (1 / 3))
    line, width = torch.arange(side)[:, None] * (s.P - 1) + torch.arange(s.P), side * (s.P - 1) + 1
    plane = line[:, None, :, None] * width + line[:, None]
    return (plane[:, :, None, :, :, None] * width + line[:, None, None]).flatten(0, 2)


def diffusion(u, node, value, slope, metric):
    def along(axis, matrix, t):
        return (t.movedim(axis, 3) @ matrix.T).movedim(3, axis)

    t = u[node]
    for axis in (3, 2, 1):
        t = along(axis, value, t)
    gx, gy, gz = (along(axis, slope, t) for axis in (1, 2, 3))
    t = sum(
        along(axis, slope.T, metric[:, x] * gx + metric[:, y] * gy + metric[:, z] * gz)
        for axis, x, y, z in [(1, 0, 1, 2), (2, 1, 3, 4), (3, 2, 4, 5)]
    )
    for axis in (1, 2, 3):
        t = along(axis, value.T, t)
    return torch.zeros_like(u).index_add_(0, node.flatten(), t.flatten())


def positive_definite(s):
    a = torch.randn(s.B, s.N, s.N)
    return (a + a.mT) / s.N + 3 * torch.eye(s.N)


def conjugate_gradient(column, a, rhs, steps):
    x, r, p, norm = 0, rhs, rhs, rhs.square().sum(1, keepdim=True)
    for _ in range(steps):
        ap = (a * p[:, column]).sum(1)
        alpha = norm / (p * ap).sum(1, keepdim=True)
        x, r = x + alpha * p, r - alpha * ap
        norm, earlier = r.square().sum(1, keepdim=True), norm
        p = r + norm / earlier * p
    return x


def times(a, b):
    """Complex products, with the parts in the last axis, which torch.compile can fuse."""
    (p, q), (r, s) = a.unbind(-1), b.unbind(-1)
    return torch.stack([p * r - q * s, p * s + q * r], -1)


def dslash(link, psi):
    out, conjugate = 0, torch.tensor([1, -1])
    for mu in range(4):
        phase = torch.tensor([[[it.real, it.imag]] for it in PHASE[mu]])
        behind = link[mu].roll(1, mu).transpose(4, 5) * conjugate
        for sign, carry in [(-1, link[mu]), (1, behind)]:
            near = psi.roll(sign, mu)
            turned = torch.stack([near[..., s, :, :] for s in PARTNER[mu]], 4)
            projected = near + sign * times(phase, turned)
            out = out + times(carry[..., None, :, :, :], projected[..., None, :, :]).sum(6)
    return out


def fitted_jk(eri, orbital):
    rows, half = eri.flatten(1), (eri @ orbital).transpose(0, 1).flatten(1)
    fitted = rows @ (2 * orbital @ orbital.T).flatten()
    return (fitted @ rows).view(eri.shape[1:]), 2 * half @ half.T


def smith_waterman(query, proteins, blosum, gap):
    """A row at a time: a running maximum carries the gaps along it."""
    proteins, row = proteins.long(), torch.zeros_like(proteins, dtype=torch.int32)
    best, ramp = row, gap * torch.arange(row.shape[1], dtype=torch.int32)
    for scores in blosum[query.long()]:
        entered = (F.pad(row, (1, -1)) + scores[proteins]).maximum(row - gap).relu()
        row = (entered + ramp).cummax(1).values - ramp
        best = best.maximum(row)
    return best.amax(1)


def binomial_put(spot, strike, years, vol, rate, steps):
    jump, growth = (vol * (years / steps).sqrt())[:, None], (rate * years / steps).exp()[:, None]
    up = (growth - (-jump).exp()) / (jump.exp() - (-jump).exp())
    payoff = strike[:, None] - spot[:, None] * (jump * torch.arange(-steps, steps + 1)).exp()
    worth = payoff[:, ::2].relu()
    for t in reversed(range(steps)):
        held = worth[:, :-1].lerp(worth[:, 1:], up) / growth
        worth = held.maximum(payoff[:, steps - t : steps + t + 1 : 2])
    return worth[:, 0].contiguous()


def expected_shortfall(weight, change, K):
    worst = (-weight @ change.T).topk(K, sorted=False).values
    return worst.amin(1), worst.mean(1)


def qubit_axes(state, q0, q1, q2):
    return state.view(-1, 2, 1 << q2 - q1 - 1, 2, 1 << q1 - q0 - 1, 2, 1 << q0, 2)


def gate_by_parts(state, gate, q0, q1, q2):
    parts, factors = qubit_axes(state, q0, q1, q2), gate.view(2, 1, 2, 1, 2, 1, 8, 2)
    terms = (
        times(factors[..., k, :], parts[:, k >> 2, None, :, k >> 1 & 1, None, :, k & 1, None])
        for k in range(8)
    )
    return sum(terms).view(state.shape)


def gate_by_einsum(state, gate, q0, q1, q2):
    parts, matrix = map(torch.view_as_complex, (qubit_axes(state, q0, q1, q2), gate))
    return torch.einsum("ijkabc,waxbycz->wixjykz", matrix.view([2] * 6), parts).contiguous()


def grid_to_particles(grid, x, volume, dt, G):
    base = (x * G - 0.5).long()
    f = x * G - base
    w = torch.stack([0.5 * (1.5 - f) ** 2, 0.75 - (f - 1) ** 2, 0.5 * (f - 0.5) ** 2], 2)
    weight = (w[:, 0, :, None, None] * w[:, 1, None, :, None] * w[:, 2, None, None, :]).flatten(1)
    step = torch.arange(27)[:, None] // 3 ** torch.arange(2, -1, -1) % 3
    share = weight[..., None] * grid[(base[:, None] + step).unbind(2)]
    v, affine = share.sum(1), 4 * G * (share[..., None] * (step - f[:, None])[:, :, None]).sum(1)
    return x + dt * v, volume * (1 + dt * affine.diagonal(0, 1, 2).sum(1)), v, affine


def particles(s):
    """Eight to a cell, in the order of the cells, clear of the grid's faces."""
    cell, side = torch.arange(s.P) // 8, s.G // 2
    corner = torch.stack([cell // side**2, cell // side, cell], 1) % side
    return (1 + corner + torch.rand(s.P, 3)) / s.G


def tensor_product(x, harmonics, radial, coupling, sender, receiver):
    mixing = torch.einsum("ijk,ej->eki", coupling, harmonics)
    messages = radial[:, None] * (mixing @ x[sender])
    return x.new_zeros(len(x), *messages.shape[1:]).index_add(0, receiver, messages)


def angular_features(offset, shell, sector, M):
    j, k = torch.tril_indices(M, M, -1)
    r = offset.norm(dim=2)
    cutoff = torch.where(r < 3.5, 0.5 * (torch.pi * r / 3.5).cos() + 0.5, 0)
    angle = (0.95 * (offset[:, j] * offset[:, k]).sum(2) / (r[:, j] * r[:, k])).acos()
    angular = ((1 + (angle[..., None] - sector).cos()) / 2) ** 32
    radial = (-8 * ((r[:, j] + r[:, k])[..., None] / 2 - shell) ** 2).exp()
    return 2 * (radial * (cutoff[:, j] * cutoff[:, k])[..., None]).mT @ angular


JOBS = [
    job(
        "spectral_element_diffusion",
        "libCEED, bake-off problem 3",
        sizes={"E": 32**3, "P": 5, "Q": 6, "N": 129**3},
        tiny={"E": 8, "P": 2, "Q": 3, "N": 27},
        data={"node": hexahedra},
        formula=diffusion,
    ),
    job(
        "batched_cholesky",
        "MAGMA, dpotrf_batched",
        sizes={"B": 16384, "N": 32},
        data={"a": positive_definite},
        formula=lambda a: torch.linalg.cholesky_ex(a).L,
        compiles=False,
    ),
    job(
        "batched_triangular_solve",
        "MAGMA, strsm_batched",
        sizes={"B": 8192, "N": 64, "R": 32},
        data={"l": positive_definite},
        formula=lambda l, rhs: torch.linalg.solve_triangular(l, rhs, upper=False),  # noqa: E741
        compiles=False,
    ),
    job(
        "batched_conjugate_gradient",
        "Ginkgo, batch::solver::Cg",
        sizes={"B": 2048, "N": 992, "W": 9, "steps": 12},
        tiny={"B": 2, "N": 11, "W": 3, "steps": 3},
        data={
            "column": lambda s: (torch.arange(s.N) + torch.arange(s.W)[:, None] - s.W // 2) % s.N,
            "a": lambda s: (
                (torch.arange(s.W) == s.W // 2)[:, None] * (s.W + between(0.1, 1, s.B, 1, s.N)) - 1
            ),
        },
        formula=conjugate_gradient,
    ),
    job(
        "wilson_dslash",
        "QUDA, the Wilson Dslash",
        sizes={"T": 32, "Z": 24, "Y": 24, "X": 24},
        tiny={"T": 3, "Z": 2, "Y": 3, "X": 4},
        formula=dslash,
        compiles=False,
    ),
    job(
        "density_fitted_jk",
        "PySCF, df.get_jk",
        sizes={"P": 1110, "N": 264, "O": 42},
        formula=fitted_jk,
    ),
    job(
        "smith_waterman",
        "CUDASW++",
        sizes={"B": 32768, "M": 48, "N": 256, "A": 24},
        data={
            "query": Below("A"),
            "proteins": Below("A"),
            "blosum": lambda s: torch.randint(-4, 2, (s.A, s.A)) + 7 * torch.eye(s.A),
            "gap": 3,
        },
        formula=smith_waterman,
        compiles=False,
    ),
    job(
        "binomial_put",
        "QuantLib, BinomialVanillaEngine",
        sizes={"B": 4096, "steps": 256},
        data={
            "spot": lambda s: between(80, 120, s.B),
            "strike": lambda s: between(80, 120, s.B),
            "years": lambda s: between(0.25, 2, s.B),
            "vol": lambda s: between(0.1, 0.5, s.B),
            "rate": 0.03,
        },
        formula=binomial_put,
        compiles=False,
    ),
    job(
        "expected_shortfall",
        "QuantLib, RiskStatistics",
        sizes={"P": 4096, "S": 10000, "A": 64, "K": 250},
        tiny={"K": 3},
        formula=expected_shortfall,
    ),
    job(
        "three_qubit_gate",
        "cuQuantum, custatevecApplyMatrix",
        sizes={"N": 1 << 25, "q0": 3, "q1": 11, "q2": 20},
        tiny={"N": 64, "q0": 1, "q1": 2, "q2": 4},
        formula=gate_by_parts,
        library=gate_by_einsum,
    ),
    job(
        "grid_to_particles",
        "Taichi, mpm3d",
        sizes={"G": 128, "P": 1 << 21},
        data={"x": particles, "dt": 2e-4},
        formula=grid_to_particles,
    ),
    job(
        "train_tensor_product",
        "e3nn, the convolution of NequIP",
        sizes={"N": 4096, "E": 131072, "I": 9, "J": 9, "K": 9, "C": 64},
        data={
            "coupling": Scaled(0.3),
            "sender": Below("N"),
            "receiver": lambda s: torch.randint(s.N, (s.E,)).sort().values,
        },
        formula=tensor_product,
        gradients=("x", "harmonics", "radial"),
    ),
    job(
        "train_angular_features",
        "TorchANI, AEVComputer",
        sizes={"A": 16384, "M": 24, "R": 4, "Z": 8},
        data={
            "offset": Scaled(1.3),
            "shell": lambda s: torch.linspace(0.9, 2.85, s.R),
            "sector": lambda s: (torch.arange(s.Z) + 0.5) * torch.pi / s.Z,
        },
        formula=angular_features,
        gradients=("offset",),
    ),
]
