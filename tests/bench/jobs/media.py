"""Vision, graphics, audio, graphs and data analysis."""

import torch
import torch.nn.functional as F
from workload import Below, Scaled

from .helpers import between, int8s, once, sdpa
from .imaging import gaussian
from .targets import job


def lattice(*shape):
    """Coordinates whose squared distances are exact, so that both sides rank them alike."""
    return torch.randint(256, shape) / 256


def smallest(x, count):
    """Of whole numbers, with ties in the order of their indices."""
    n = x.shape[-1]
    keys = (x.long() * n + torch.arange(n)).topk(count, largest=False).values
    return keys // n, keys % n


def boxes(s):
    corner, image = between(0, 0.7, s.B, s.R, 2), torch.tensor([s.W, s.H])
    return torch.cat([corner * image, (corner + between(0.05, 0.3, s.B, s.R, 2)) * image], 2)


def roi_align(x, box, B, C, H, W, R, P):
    steps = (torch.arange(2 * P) + 0.5) / (2 * P)
    u = torch.lerp(box[..., 1, None], box[..., 3, None], steps) * (2 / H) - 1
    v = torch.lerp(box[..., 0, None], box[..., 2, None], steps) * (2 / W) - 1
    grid = torch.stack(torch.broadcast_tensors(v[:, :, None], u[..., None]), 4).flatten(1, 2)
    samples = F.grid_sample(x, grid, padding_mode="border", align_corners=False)
    return F.avg_pool2d(samples, 2).view(B, C, R, P, P).transpose(1, 2).contiguous()


def levels(H, W, L):
    return [(H >> level, W >> level) for level in range(L)]


def level_starts(s):
    areas = torch.tensor(levels(s.H, s.W, s.L)).prod(1)
    return areas.cumsum(0) - areas


def places_near_queries(s):
    """Off the pixels' centres, where the gradient of a place jumps."""
    centre = torch.cat([
        torch.cartesian_prod(torch.arange(h) / h, torch.arange(w) / w).flip(1)
        for h, w in levels(s.H, s.W, s.L)
    ])[: s.Q, None, None, None]  # fmt: skip
    size = torch.tensor(levels(s.H, s.W, s.L)).flip(1)[:, None]
    pixel = (centre * size + 2 * torch.randn(s.B, s.Q, s.G, s.L, s.P, 2)).floor()
    return (pixel + between(0.55, 1.45, *pixel.shape)) / size


def deformable_attention(value, shape, start, place, weight, B, Q, G, D, H, W, L):
    shapes = levels(H, W, L)
    grids = (2 * place - 1).transpose(1, 2).flatten(0, 1)
    images = value.permute(0, 2, 3, 1).split([h * w for h, w in shapes], 3)
    samples = [
        F.grid_sample(image.reshape(B * G, D, *shapes[k]), grids[:, :, k], align_corners=False)
        for k, image in enumerate(images)
    ]
    y = (torch.cat(samples, 3) * weight.transpose(1, 2).reshape(B * G, 1, Q, -1)).sum(3)
    return y.view(B, G, D, Q).permute(0, 3, 1, 2).contiguous()


def ssim(x, z, w, C):
    def window(t):
        t = F.conv2d(t, w.view(1, 1, 1, 11).repeat(C, 1, 1, 1), padding=(0, 5), groups=C)
        return F.conv2d(t, w.view(1, 1, 11, 1).repeat(C, 1, 1, 1), padding=(5, 0), groups=C)

    mx, mz, mxx, mzz, mxz = map(window, (x, z, x * x, z * z, x * z))
    cross, squares = mx * mz, mx * mx + mz * mz
    above = (2 * cross + 1e-4) * (2 * (mxz - cross) + 9e-4)
    return above / ((squares + 1e-4) * (mxx + mzz - squares + 9e-4))


def window_bias(table, U, V):
    row, column = torch.arange(49) // 7, torch.arange(49) % 7
    bias = table[(row[:, None] - row + 6) * 13 + column[:, None] - column + 6].permute(2, 0, 1)
    below = (torch.arange(U) == U - 1)[:, None, None] & (row >= 4)
    beside = (torch.arange(V) == V - 1)[:, None] & (column >= 4)
    region = (2 * below + beside).view(U * V, 1, 49)
    return (bias - 100 * (region[..., None] != region[..., None, :])).flatten(0, 1)[None]


def shifted_windows(qkv, bias, attend, B, U, V, G, D):
    x = qkv.roll((-3, -3), (1, 2)).view(B, U, 7, V, 7, 3, G, D).permute(5, 0, 1, 3, 6, 2, 4, 7)
    o = attend(*x.reshape(3, B, U * V * G, 49, D), bias).reshape(B, U, V, G, 7, 7, D)
    return o.permute(0, 1, 4, 2, 5, 3, 6).reshape(B, 7 * U, 7 * V, G, D).roll((3, 3), (1, 2))


def window_attention(qkv, table, B, U, V, G, D):
    def attend(q, k, v, bias):
        return (q @ k.mT / D**0.5 + bias).softmax(3) @ v

    return shifted_windows(qkv, window_bias(table, U, V), attend, B, U, V, G, D)


def fused_window_attention(qkv, table, B, U, V, G, D):
    bias = once(("windows", U, V, G), lambda: window_bias(table, U, V).contiguous())
    return shifted_windows(qkv, bias, sdpa, B, U, V, G, D)


def int8_conv(x, w, bias, scale, B, H, W):
    p = F.pad(x, (0, 0, 1, 1, 1, 1))
    patches = torch.cat([p[:, r : r + H, s : s + W] for r in range(3) for s in range(3)], 3)
    total = torch._int_mm(patches.flatten(0, 2), w.flatten(1).t())
    return ((total + bias) * scale).round().clamp(0, 127).to(torch.int8).view(B, H, W, -1)


def match_descriptors(a, b):
    """Bits as signs, whose product on the tensor cores is exact."""
    a, b = (((t[..., None] >> torch.arange(32) & 1) * 2 - 1).flatten(1).half() for t in (a, b))
    agreement = a @ b.T
    best, first = agreement.max(1, keepdim=True)
    next_best, second = agreement.scatter(1, first, -512).max(1, keepdim=True)
    return torch.cat([first, second], 1), (256 - torch.cat([best, next_best], 1).int()) // 2


def quantised_distances(query, centre, code, M):
    table = (query[:, :, None] - centre).square().sum(3).flatten(1)
    return F.embedding_bag(code + 256 * torch.arange(M), table.T.contiguous(), mode="sum").T


def ball_query(centre, point, radius, N, K):
    inside = (centre[:, :, None] - point[:, None]).square().sum(3) < radius**2
    found = torch.where(inside, torch.arange(N, dtype=torch.int32), N).topk(K, largest=False).values
    return torch.where(found < N, found, -1).long()


def farthest_points(point, B, N, K):
    nearest, chosen = torch.full((B, N), torch.inf), []
    for _ in range(K):
        chosen.append(nearest.argmax(1, keepdim=True))
        newest = point.gather(1, chosen[-1][..., None].expand(B, 1, 3))
        nearest = torch.minimum(nearest, (point - newest).square().sum(2))
    return torch.cat(chosen, 1)


def ray_starts(s):
    """A third of the rays meet nothing."""
    ends = (torch.rand(s.R) * 1.5 - 0.5).clamp_min(0).double().cumsum(0) + 1e-9
    return F.pad((ends / ends[-1] * s.S).round(), (1, 0))


def render(start, near, far, density, colour, S):
    thick = density * (far - near)
    before = F.pad(thick.double().cumsum(0), (1, 0))
    first = start[:-1].repeat_interleave(start.diff(), output_size=S)
    weight = ((before[first] - before[:-1]).float().exp() * (1 - (-thick).exp()))[:, None]
    terms = torch.cat([weight * colour, weight, weight * (near + far)[:, None] / 2], 1)
    sums = torch.segment_reduce(terms, "sum", offsets=start, unsafe=True)
    return sums[:, :3], sums[:, 3], sums[:, 4]


def log_mel(spectrum, bank):
    level = (bank @ (spectrum[..., 0] ** 2 + spectrum[..., 1] ** 2)).clamp_min(1e-10).log10()
    return (torch.maximum(level, level.amax((1, 2), keepdim=True) - 8) + 4) / 4


def graph_attention(x, left, right, edge, N, G):
    source, target = edge
    score = F.leaky_relu((x * left).sum(2)[source] + (x * right).sum(2)[target], 0.2)
    top = torch.full((N, G), -torch.inf)
    top = top.scatter_reduce(0, target[:, None].expand_as(score), score, "amax")
    p = (score - top[target]).exp()
    total = torch.full((N, G), 1e-16).index_add(0, target, p)
    return torch.zeros_like(x).index_add(0, target, (p / total[target])[..., None] * x[source])


def pricing_summary(flag, status, day, quantity, price, discount, tax, last_day):
    """By masks, since atomic adds to six groups take far longer."""
    net = price * (1 - discount)
    member = (2 * flag + status == torch.arange(6)[:, None]) & (day <= last_day)
    columns = (quantity, price, net, net * (1 + tax), discount)
    total = torch.stack([torch.where(member, column, 0).sum(1) for column in columns], 1)
    return total.view(3, 2, 5), member.sum(1).view(3, 2)


def words(*shape):
    return torch.randint(-(2**31), 2**31, shape)


JOBS = [
    job(
        "train_roi_align",
        "torchvision, roi_align",
        sizes={"B": 2, "C": 256, "H": 50, "W": 68, "R": 512, "P": 7},
        data={"box": boxes},
        formula=roi_align,
        gradients=("x",),
    ),
    job(
        "train_deformable_attention",
        "MMCV, MultiScaleDeformableAttention",
        sizes={"B": 2, "S": 8160, "Q": 8160, "G": 8, "D": 32, "L": 4, "P": 4, "H": 64, "W": 96},
        tiny={"H": 4, "W": 6, "L": 2, "S": 30, "G": 2},
        data={
            "shape": lambda s: torch.tensor(levels(s.H, s.W, s.L)),
            "start": level_starts,
            "place": places_near_queries,
            "weight": Scaled(1 / 16, positive=True),
        },
        formula=deformable_attention,
        gradients=("value", "place", "weight"),
    ),
    job(
        "train_ssim",
        "Kornia, ssim",
        sizes={"B": 1, "C": 3, "H": 1080, "W": 1920},
        data={
            **dict.fromkeys(["x", "z"], lambda s: torch.rand(s.B, s.C, s.H, s.W)),
            "w": lambda s: gaussian(11),
        },
        formula=ssim,
        gradients=("x",),
    ),
    job(
        "shifted_window_attention",
        "timm, SwinTransformerBlock",
        sizes={"B": 64, "U": 8, "V": 8, "G": 4, "D": 32},
        tiny={"B": 1, "U": 2, "V": 2, "G": 2},
        formula=window_attention,
        library=fused_window_attention,
    ),
    job(
        "int8_conv_requantise",
        "torchvision, quantised ResNet",
        sizes={"B": 128, "H": 28, "W": 28, "C": 128, "F": 128},
        tiny={"B": 2},
        data={
            "x": lambda s: int8s(s.B, s.H, s.W, s.C),
            "w": lambda s: int8s(s.F, 3, 3, s.C),
            "bias": Below("1000"),
            "scale": lambda s: between(0.5, 1.5, s.F) / (96 * s.C**0.5),
        },
        formula=int8_conv,
    ),
    job(
        "match_descriptors",
        "OpenCV, BFMatcher.knnMatch with NORM_HAMMING",
        sizes={"M": 8192, "N": 8192},
        data={"a": lambda s: words(s.M, 8), "b": lambda s: words(s.N, 8)},
        formula=match_descriptors,
    ),
    job(
        "product_quantiser_search",
        "FAISS, IndexPQ.search",
        sizes={"Q": 64, "N": 500000, "M": 16, "D": 8, "K": 10},
        tiny={"K": 3},
        data={
            "query": lambda s: torch.randint(256, (s.Q, s.M, s.D)),
            "centre": lambda s: torch.randint(256, (s.M, 256, s.D)),
            "code": Below("256"),
        },
        formula=lambda query, centre, code, M, K: tuple(
            quantised_distances(query, centre, code, M).contiguous().topk(K, largest=False)
        ),
        reference=lambda query, centre, code, M, K: smallest(
            quantised_distances(query, centre, code, M), K
        ),
    ),
    job(
        "ball_query",
        "PyTorch3D, ball_query",
        sizes={"B": 16, "M": 1024, "N": 4096, "K": 32},
        tiny={"K": 3, "N": 200},
        data={
            "centre": lambda s: lattice(s.B, s.M, 3),
            "point": lambda s: lattice(s.B, s.N, 3),
            "radius": 0.125,
        },
        formula=ball_query,
    ),
    job(
        "farthest_points",
        "PyTorch3D, sample_farthest_points",
        sizes={"B": 32, "N": 4096, "K": 512},
        data={"point": lambda s: lattice(s.B, s.N, 3)},
        formula=farthest_points,
        compiles=False,
    ),
    job(
        "render_packed_rays",
        "nerfacc, rendering",
        sizes={"R": 65536, "S": 1 << 22},
        tiny={"S": 40},
        data={
            "start": ray_starts,
            "near": lambda s: 2 + torch.arange(s.S) % 256 / 64,
            "far": lambda s: 2 + (torch.arange(s.S) % 256 + 1) / 64,
            "density": Scaled(2, positive=True),
            "colour": lambda s: torch.rand(s.S, 3),
        },
        formula=render,
    ),
    job(
        "log_mel_spectrogram",
        "Whisper, log_mel_spectrogram",
        sizes={"B": 32, "F": 201, "T": 3000, "M": 80},
        data={"bank": Scaled(0.01, positive=True)},
        formula=log_mel,
    ),
    job(
        "graph_attention",
        "PyTorch Geometric, GATConv",
        sizes={"N": 169343, "E": 1166243, "G": 8, "D": 16},
        data={"edge": Below("N"), "left": Scaled(0.25), "right": Scaled(0.25)},
        formula=graph_attention,
    ),
    job(
        "pricing_summary",
        "cuDF, groupby and agg in TPC-H query 1",
        sizes={"N": 6001215},
        data={
            "flag": Below("3"),
            "status": Below("2"),
            "day": Below("2526"),
            **dict.fromkeys(["quantity", "price"], Scaled(50, positive=True)),
            **dict.fromkeys(["discount", "tax"], Scaled(0.05, positive=True)),
            "last_day": 2436,
        },
        formula=pricing_summary,
    ),
]
