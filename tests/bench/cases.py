"""A workload made real: its kernel, random arguments, and the check against PyTorch."""

import functools
import math
from pathlib import Path
from typing import Any

import tkc
import torch
from tkc._values import TYPE_NAMES
from workloads import Below, Made, Scaled, Workload

HERE = Path(__file__).resolve().parent

# The most that an output's error may be, relative to its norm. One element may be further out,
# relative to itself and the typical element, but not by more than WORST_ELEMENT times that.
TOLERANCES = {torch.float32: 1e-4, torch.float16: 5e-4, torch.bfloat16: 4e-3}
WORST_ELEMENT = 25


class WrongResult(Exception):
    pass


@functools.cache
def kernel_files() -> dict[str, Path]:
    files = [*sorted((HERE.parents[1] / "samples").glob("*.tk")), HERE / "sweeps.tk"]
    return {kernel.name: file for file in files for kernel in tkc.load(file)}


def load_kernel(work: Workload) -> tkc.Kernel:
    name = work.kernel or work.name
    return tkc.load(kernel_files()[name])[name]


class Case:
    def __init__(self, work: Workload, device: str, tiny: bool) -> None:
        self.work, self.device = work, device
        self.parameters = load_kernel(work).parameters
        self.sizes = work.sizes
        if tiny:
            self.sizes = {k: v if v < 5 else 5 + v % 7 for k, v in work.sizes.items()} | work.tiny

    @functools.cached_property
    def inputs(self) -> dict[str, Any]:
        torch.manual_seed(0)
        return {it.name: self.random(it) for it in self.parameters if it.role != "output"}

    @functools.cached_property
    def peer_inputs(self) -> dict[str, Any]:
        return self.inputs | (self.work.tables(**self.inputs) if self.work.tables else {})

    def size(self, expression: str) -> int:
        return int(eval(expression, dict(self.sizes)))

    def empty(self, parameter: tkc.Parameter) -> torch.Tensor:
        element = self.work.element if parameter.type == "T" else parameter.type
        shape = [self.size(dimension) for dimension in parameter.shape]
        return torch.empty(shape, dtype=getattr(torch, TYPE_NAMES[element]), device=self.device)

    def random(self, parameter: tkc.Parameter) -> Any:
        kind = self.work.data.get(parameter.name, Scaled())
        if isinstance(kind, Below):
            return self.empty(parameter).random_(self.size(kind.limit))
        if isinstance(kind, Made):
            return self.empty(parameter).copy_(kind.make(**self.sizes))
        if isinstance(kind, Scaled):
            values = self.empty(parameter).normal_(std=kind.factor)
            return values.abs_() if kind.positive else values
        return kind

    def poisoned_outputs(self) -> dict[str, torch.Tensor]:
        outputs = {it.name: self.empty(it) for it in self.parameters if it.role == "output"}
        return {k: v.fill_(math.nan if v.is_floating_point() else -99) for k, v in outputs.items()}

    def least_bytes(self, outputs: dict[str, torch.Tensor]) -> int:
        tensors = self.inputs | outputs
        passes = {"scalar": 0, "input": 1, "output": 1, "inout": 2}
        return self.work.least_bytes or sum(
            passes[it.role] * getattr(tensors[it.name], "nbytes", 0) for it in self.parameters
        )

    def expected(self) -> dict[str, torch.Tensor]:
        """Each output and inout as PyTorch computes it in f32. The inputs are left alone."""
        copies = dict(self.inputs)
        for it in self.parameters:
            if it.role in ("input", "inout") and copies[it.name].is_floating_point():
                copies[it.name] = copies[it.name].to(torch.float32, copy=it.role == "inout")
        results = (self.work.reference or self.work.formula)(**copies)
        if not isinstance(results, tuple):
            results = () if results is None else (results,)
        outputs = [it.name for it in self.parameters if it.role == "output"]
        inouts = {it.name: copies[it.name] for it in self.parameters if it.role == "inout"}
        return dict(zip(outputs, results, strict=True)) | inouts


def relative_error(name: str, got: torch.Tensor, expected: torch.Tensor) -> float:
    """Raises WrongResult unless `got` is right. No comparison here passes on NaN."""
    if got.shape != expected.shape:
        raise WrongResult(f"{name} has shape {list(got.shape)}, not {list(expected.shape)}")
    if not got.is_floating_point():
        if wrong := int((got != expected).sum()):
            raise WrongResult(f"{wrong} of {got.numel()} elements of {name} are wrong")
        return 0
    expected = expected.to(got.dtype).float()
    difference = (got.float() - expected).abs_()
    norm = math.sqrt(expected.square().sum())
    error = math.sqrt(difference.square().sum()) / norm
    typical = norm / got.numel() ** 0.5 + torch.finfo(got.dtype).tiny
    worst = float(difference.div_(expected.abs().add_(typical)).max())
    if not (error <= TOLERANCES[got.dtype] and worst <= WORST_ELEMENT * TOLERANCES[got.dtype]):
        raise WrongResult(f"{name} has error {error:.1e}, and {worst:.1e} in its worst element")
    return error
