"""Signal processing."""

import torch
import torch.nn.functional as F
from workload import Scaled

from .targets import job


def resample(x, h, UP, DOWN, T):
    p, t = torch.arange(UP)[:, None] * DOWN, torch.arange(T)
    bank = torch.zeros(UP, DOWN + T - 1).scatter(1, p // UP - t + T - 1, h[p % UP + t * UP])
    return F.conv1d(F.pad(x, (T - 1, 0))[:, None], bank[:, None], stride=DOWN).mT.flatten(1)


def rolling_zscore(x, W):
    var, mu = torch.var_mean(x.unfold(1, W, 1), 2)
    return (x[:, W - 1 :] - mu) * var.rsqrt()


JOBS = [
    job(
        "fir_filter",
        "cuSignal, firfilter",
        sizes={"C": 64, "N": 500000, "T": 127},
        tiny={"C": 3, "N": 13, "T": 5},
        data={"h": Scaled(0.1)},
        formula=lambda x, h, T: F.conv1d(F.pad(x, (T - 1, 0))[:, None], h.flip(0)[None, None])[
            :, 0
        ],
    ),
    job(
        "polyphase_resample",
        "cuSignal, resample_poly",
        sizes={"C": 64, "N": 441000, "UP": 160, "DOWN": 147, "T": 21},
        tiny={"C": 2, "N": 12, "UP": 5, "DOWN": 3, "T": 3},
        data={"h": Scaled(0.2)},
        formula=resample,
    ),
    job(
        "rolling_zscore",
        "cuDF, rolling mean and std",
        sizes={"C": 3000, "N": 8000, "W": 60},
        tiny={"C": 3, "N": 13, "W": 5},
        formula=rolling_zscore,
    ),
    job(
        "complex_beamformer",
        "radio astronomy, coherent beamforming",
        sizes={"C": 128, "B": 96, "A": 64, "T": 2048},
        tiny={"C": 2, "B": 3, "A": 5, "T": 7},
        formula=lambda w, x: torch.view_as_real(
            torch.view_as_complex(w) @ torch.view_as_complex(x)
        ),
    ),
]
