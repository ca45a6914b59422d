"""Image processing."""

import torch
import torch.nn.functional as F

from .helpers import between
from .targets import job


def pixels(*shape):
    return torch.randint(256, shape, dtype=torch.uint8)


def gaussian(taps):
    w = torch.exp(-(torch.linspace(-2, 2, taps) ** 2) / 2)
    return w / w.sum()


def box_blur(x):
    x = x.int()
    x = (x[:, :-2] + x[:, 1:-1] + x[:, 2:]) // 3
    return ((x[:-2] + x[1:-1] + x[2:]) // 3).to(torch.uint16)


def gaussian_blur(x, w):
    p = F.pad(x.permute(0, 3, 1, 2).float(), (4, 4, 4, 4), mode="replicate")
    p = F.conv2d(p, w.view(1, 1, 1, 9).repeat(3, 1, 1, 1), groups=3)
    p = F.conv2d(p, w.view(1, 1, 9, 1).repeat(3, 1, 1, 1), groups=3)
    return p.round().byte().permute(0, 2, 3, 1).contiguous()


def harris(x):
    g = 0.299 * x[0] + 0.587 * x[1] + 0.114 * x[2]
    dx, dy = g[:, 2:] - g[:, :-2], g[2:] - g[:-2]
    ix, iy = (dx[:-2] + 2 * dx[1:-1] + dx[2:]) / 12, (dy[:, :-2] + 2 * dy[:, 1:-1] + dy[:, 2:]) / 12
    xx, yy, xy = (
        F.avg_pool2d(t[None], 3, 1, divisor_override=1)[0] for t in (ix * ix, iy * iy, ix * iy)
    )
    return xx * yy - xy * xy - 0.04 * (xx + yy) ** 2


def demosaic(raw, H, W):
    p = raw.int()
    own, h, v = p[1:-1, 1:-1], p[1:-1, :-2] + p[1:-1, 2:], p[:-2, 1:-1] + p[2:, 1:-1]
    corners = (p[:-2, :-2] + p[:-2, 2:] + p[2:, :-2] + p[2:, 2:]) // 4
    top, left = torch.arange(H)[:, None] % 2 == 0, torch.arange(W) % 2 == 0
    r = torch.where(top, torch.where(left, own, h // 2), torch.where(left, v // 2, corners))
    b = torch.where(top, torch.where(left, corners, v // 2), torch.where(left, h // 2, own))
    return torch.stack([r, torch.where(top == left, (h + v) // 4, own), b], 2).to(torch.uint16)


def rotations(s):
    t = between(-0.5, 0.5, s.B)
    return torch.stack([t.cos(), -t.sin(), 0.1 * t, t.sin(), t.cos(), -0.1 * t], 1).view(s.B, 2, 3)


def nl_means(x, h, H, W):
    moved = x.unfold(1, H + 6, 1).unfold(2, W + 6, 1)
    d = (moved - x[:, None, None, 3:-3, 3:-3]).square().sum(0)
    w = torch.exp(-F.avg_pool2d(F.avg_pool2d(d, (7, 1), 1), (1, 7), 1) / h**2)
    return (w * moved[..., 3:-3, 3:-3]).sum((1, 2)) / w.sum((0, 1))


def ycbcr(x):
    r, g, b = x.int().unbind(-1)
    return torch.stack(
        [
            ((66 * r + 129 * g + 25 * b + 128 >> 8) + 16).byte(),
            ((-38 * r - 74 * g + 112 * b + 128 >> 8) + 128).byte(),
            ((112 * r - 94 * g - 18 * b + 128 >> 8) + 128).byte(),
        ],
        -1,
    )


def equalize(x, B, H, W):
    level = x.flatten(1).long()
    count = torch.zeros(B, 256, dtype=torch.int32).scatter_add(
        1, level, torch.ones(1, 1, dtype=torch.int32).expand(B, H * W)
    )
    return (count.cumsum(1) * 255 // (H * W)).byte().gather(1, level).view(B, H, W)


def median_3x3(x):
    def low(a, b, c):
        return a.minimum(b).minimum(c)

    def high(a, b, c):
        return a.maximum(b).maximum(c)

    def middle(a, b, c):
        return a.minimum(b).maximum(a.maximum(b).minimum(c))

    lo, mid, hi = (f(x[:, :-2], x[:, 1:-1], x[:, 2:]) for f in (low, middle, high))
    return middle(
        *(
            f(t[..., :-2], t[..., 1:-1], t[..., 2:])
            for f, t in ((high, lo), (middle, mid), (low, hi))
        )
    )


JOBS = [
    job(
        "box_blur_u16",
        "Halide, blur",
        sizes={"H": 8192, "W": 8192},
        tiny={"H": 5, "W": 7},
        data={"x": lambda s: torch.randint(4096, (s.H + 2, s.W + 2), dtype=torch.int32)},
        formula=box_blur,
    ),
    job(
        "gaussian_blur_rgb8",
        "OpenCV, GaussianBlur",
        sizes={"B": 4, "H": 2160, "W": 3840},
        tiny={"B": 2, "H": 5, "W": 11},
        data={"x": lambda s: pixels(s.B, s.H, s.W, 3), "w": lambda s: gaussian(9)},
        formula=gaussian_blur,
        tolerance=5e-3,
    ),
    job(
        "harris_corners",
        "Halide, harris",
        sizes={"H": 4000, "W": 6000},
        tiny={"H": 5, "W": 7},
        data={"x": lambda s: torch.rand(3, s.H + 4, s.W + 4)},
        formula=harris,
    ),
    job(
        "demosaic_bilinear",
        "Halide, camera_pipe",
        sizes={"H": 6000, "W": 8000},
        tiny={"H": 6, "W": 10},
        data={"raw": lambda s: torch.randint(4096, (s.H + 2, s.W + 2), dtype=torch.int32)},
        formula=demosaic,
    ),
    job(
        "warp_affine_bilinear",
        "Kornia, warp_affine",
        sizes={"B": 16, "C": 3, "H": 1024, "W": 1024},
        tiny={"B": 2, "C": 3, "H": 5, "W": 7},
        data={"m": rotations},
        formula=lambda x, m: F.grid_sample(
            x, F.affine_grid(m, list(x.shape), align_corners=False), align_corners=False
        ),
        tolerance=2e-3,
    ),
    job(
        "non_local_means",
        "Halide, nl_means",
        sizes={"H": 1024, "W": 1536},
        tiny={"H": 3, "W": 5},
        data={"x": lambda s: torch.rand(3, s.H + 12, s.W + 12), "h": 0.5},
        formula=nl_means,
    ),
    job(
        "rgb8_to_ycbcr",
        "NPP, RGBToYCbCr",
        sizes={"B": 4, "H": 2160, "W": 3840},
        tiny={"B": 2, "H": 3, "W": 5},
        data={"x": lambda s: pixels(s.B, s.H, s.W, 3)},
        formula=ycbcr,
    ),
    job(
        "histogram_equalization",
        "Halide, hist",
        sizes={"B": 8, "H": 2160, "W": 3840},
        tiny={"B": 2, "H": 5, "W": 7},
        data={"x": lambda s: (110 + 30 * torch.randn(s.B, s.H, s.W)).clamp(0, 255)},
        formula=equalize,
    ),
    job(
        "dilate_u8",
        "Halide, max_filter",
        sizes={"B": 8, "H": 2160, "W": 3840, "R": 3},
        tiny={"B": 2, "H": 5, "W": 7, "R": 1},
        data={"x": lambda s: pixels(s.B, s.H, s.W)},
        formula=lambda x, R: F.max_pool2d(x.half(), 2 * R + 1, 1, R).byte(),
    ),
    job(
        "median_3x3_u8",
        "cupyx.scipy.ndimage, median_filter",
        sizes={"B": 8, "H": 2160, "W": 3840},
        tiny={"B": 2, "H": 5, "W": 7},
        data={"x": lambda s: pixels(s.B, s.H + 2, s.W + 2)},
        formula=median_3x3,
    ),
]
