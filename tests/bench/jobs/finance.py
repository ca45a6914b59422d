"""Pricing."""

import torch

from .helpers import between
from .targets import job


def black_scholes(spot, strike, years, rate, vol):
    spread = vol * years.sqrt()
    d1 = ((spot / strike).log() + (rate + vol * vol / 2) * years) / spread
    bond = strike * (-rate * years).exp()
    call = spot * torch.special.ndtr(d1) - bond * torch.special.ndtr(d1 - spread)
    return call, call - spot + bond


JOBS = [
    job(
        "black_scholes",
        "CUDA samples, BlackScholes",
        sizes={"N": 24000000},
        tiny={"N": 13},
        data={
            "spot": lambda s: between(5, 30, s.N),
            "strike": lambda s: between(1, 100, s.N),
            "years": lambda s: between(0.25, 10, s.N),
            "rate": 0.02,
            "vol": 0.3,
        },
        formula=black_scholes,
    ),
]
