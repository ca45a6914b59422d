"""Whether a result is right. Each check gives the error or raises, and none passes on NaN."""

import math
from collections.abc import Collection

import torch

# The most that an output's error may be, relative to its norm. One element may be further out,
# relative to itself and the typical element, but not by more than WORST_ELEMENT times that.
TOLERANCES = {torch.float32: 1e-4, torch.float16: 5e-4, torch.bfloat16: 4e-3}
WORST_ELEMENT = 25
# A job's formula rounds each step to the job's own types, so the narrowest of them decides.
JOB_TOLERANCES = {"bf16": 2e-2, "f16": 4e-3, "f32": 1e-4}
F64_TOLERANCE = 1e-9


class WrongResult(Exception):
    pass


def check_shape(name: str, got: torch.Tensor, expected: torch.Tensor) -> None:
    if got.shape != expected.shape:
        raise WrongResult(f"{name} has shape {list(got.shape)}, not {list(expected.shape)}")


def integer_error(name: str, got: torch.Tensor, expected: torch.Tensor, share: float = 0) -> float:
    wrong = int((got.long() != expected.long()).sum())
    if wrong > share * got.numel():
        raise WrongResult(f"{wrong} of {got.numel()} elements of {name} are wrong")
    return wrong / got.numel()


def relative_error(name: str, got: torch.Tensor, expected: torch.Tensor) -> float:
    """Against an answer that was worked out in f32."""
    check_shape(name, got, expected)
    if not got.is_floating_point():
        return integer_error(name, got, expected)
    expected = expected.to(got.dtype).float()
    difference = (got.float() - expected).abs_()
    norm = math.sqrt(expected.square().sum())
    error = math.sqrt(difference.square().sum()) / norm
    typical = norm / got.numel() ** 0.5 + torch.finfo(got.dtype).tiny
    worst = float(difference.div_(expected.abs().add_(typical)).max())
    if not (error <= TOLERANCES[got.dtype] and worst <= WORST_ELEMENT * TOLERANCES[got.dtype]):
        raise WrongResult(f"{name} has error {error:.1e}, and {worst:.1e} in its worst element")
    return error


def job_tolerance(types: Collection[str]) -> float:
    return max(JOB_TOLERANCES.get(each, F64_TOLERANCE) for each in types)


def job_error(
    name: str,
    got: torch.Tensor,
    expected: torch.Tensor,
    types: Collection[str],
    tolerance: float | None,
) -> float:
    """Against an answer in the job's own types: by the 2-norm, or the share of wrong integers."""
    check_shape(name, got, expected)
    if not got.is_floating_point():
        return integer_error(name, got, expected, tolerance or 0)
    got, expected = (it if it.dtype == torch.float64 else it.float() for it in (got, expected))
    difference = torch.where(got == expected, 0, got - expected)  # infinities may agree
    error = float(difference.norm() / expected.nan_to_num(0, 0, 0).norm().clamp_min(1e-30))
    allowed = tolerance or job_tolerance(types)
    if not error <= allowed:
        raise WrongResult(f"{name} has error {error:.1e}, over {allowed:.1e}")
    return error
